"""Resolution of the `prompt` setting to an `Encoding` class."""

import importlib
import inspect
import runpy
import sys

from schemas.errors import InputError
from schemas.validation import suggest_name
from stages.prompt.encoding import Encoding
from stages.prompt.evidence import EvidenceEncoding
from stages.prompt.paper import PaperEncoding
from stages.prompt.user_modules import find_user_modules, hash_user_modules, unload_stale_modules

BUILT_IN_ENCODINGS: dict[str, type[Encoding]] = {
    "evidence": EvidenceEncoding,
    "paper": PaperEncoding,
}


def load_encoding(spec: str) -> type[Encoding]:
    """Return the encoding for `spec`: a built-in name, `module:Class` or `file.py:Class` to run."""
    if spec in BUILT_IN_ENCODINGS:
        return BUILT_IN_ENCODINGS[spec]
    source, _, name = spec.rpartition(":")
    if not source:
        raise InputError(
            f"--prompt {spec}: unknown encoding. {suggest_name(spec, BUILT_IN_ENCODINGS)} "
            "For a custom encoding, use module:Class or file.py:Class."
        )
    value = _load_namespace(source, spec).get(name)
    if not (isinstance(value, type) and issubclass(value, Encoding)) or inspect.isabstract(value):
        raise InputError(
            f"--prompt {spec}: {source} has no encoding named {name!r}. "
            "Name a subclass of stages.prompt.encoding.Encoding that defines encode()."
        )
    return value


def hash_encoding_source(spec: str) -> str | None:
    """Return a digest of the loaded encoding `spec` and its imports; None if `spec` is built in."""
    if spec in BUILT_IN_ENCODINGS:
        return None
    return hash_user_modules(find_user_modules(spec.rpartition(":")[0]))


def _execute_source(source: str) -> dict[str, object]:
    is_file = source.endswith(".py")
    return runpy.run_path(source) if is_file else vars(importlib.import_module(source))


def _load_namespace(source: str, spec: str) -> dict[str, object]:
    """Execute the current version of `source`, even if an earlier one is already imported."""
    try:
        importlib.invalidate_caches()
        previous_names = set(sys.modules)
        unload_stale_modules(find_user_modules(source), previous_names)
        namespace = _execute_source(source)
        # The source may have extended sys.path, so that more of its imports are found now.
        is_stale = unload_stale_modules(find_user_modules(source), previous_names)
        return _execute_source(source) if is_stale else namespace
    except Exception as error:  # the user's code may raise anything
        raise InputError(
            f"--prompt {spec}: cannot load {source} ({type(error).__name__}: {error}). "
            "Give an installed module, or the path of a .py file that executes without error."
        ) from error
