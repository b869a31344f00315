"""Discovery, hashing and unloading of the user modules that a custom encoding imports."""

import ast
import hashlib
import marshal
import site
import sys
import sysconfig
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from importlib.util import cache_from_source, find_spec, resolve_name
from pathlib import Path

_EXCLUDED_PACKAGES = {"__main__", "schemas", "stages", "pipeline", *sys.stdlib_module_names}
_PYC_HEADER_BYTES = 16
_IMPORT_TIME = time.time()
_loaded_sources: dict[Path, bytes] = {}

type UserModules = dict[str, Path]
"""Source files by module name. A namespace package maps to its directory."""


def find_user_modules(source: str) -> UserModules:
    """Return `source`, a module or a .py file, and the user's modules that it imports.

    Imports inside functions count. Installed libraries do not, unless `source` is part of one.
    """
    is_file = source.endswith(".py")
    own_package = "" if is_file else source.partition(".")[0]
    modules = {"": Path(source)} if is_file else dict(_resolve_module(source, own_package))
    pending = list(modules.items())
    for name, path in pending:
        package = name if path.name == "__init__.py" else name.rpartition(".")[0]
        for imported in _parse_source(_read_source(path))[1]:
            with suppress(ImportError):  # a relative import outside a package
                resolved = dict(_resolve_module(resolve_name(imported, package), own_package))
                pending += [item for item in resolved.items() if item[0] not in modules]
                modules |= resolved
    return modules


def hash_user_modules(modules: UserModules) -> str:
    """Return a digest of `modules` that ignores comments, formatting and file paths."""
    sources = sorted(_parse_source(_read_source(path))[0] for path in modules.values())
    return hashlib.sha256("\0".join(sources).encode(errors="replace")).hexdigest()


def unload_stale_modules(modules: UserModules, previous_names: set[str]) -> bool:
    """Unload `modules` if any may differ from its source file, and return whether one did.

    `previous_names` are the modules that were imported before this encoding began to load.
    """
    stale_names = [
        name
        for name, path in modules.items()
        if name and path.is_file() and _detect_source_change(path, name in previous_names)
    ]
    if stale_names:
        for name in modules:
            sys.modules.pop(name, None)
    return bool(stale_names)


def _detect_source_change(path: Path, was_imported: bool) -> bool:
    """Record the source of `path`, and return whether the loaded module may differ from it."""
    source, previous_source = _read_source(path), _loaded_sources.get(path)
    if source == previous_source:
        return False
    _loaded_sources[path] = source
    # Python accepts bytecode by size and whole-second mtime, so it misses a quick edit.
    bytecode_path = Path(cache_from_source(path))
    with suppress(OSError, EOFError, ValueError, SyntaxError):
        bytecode = marshal.loads(bytecode_path.read_bytes()[_PYC_HEADER_BYTES:])
        if bytecode == compile(source, path, "exec", dont_inherit=True):
            return previous_source is not None
        bytecode_path.unlink()
        return True
    return previous_source is not None or (was_imported and path.stat().st_mtime > _IMPORT_TIME)


def _resolve_module(name: str, own_package: str) -> Iterator[tuple[str, Path]]:
    """Yield the user's module `name` and its parent packages, without importing them."""
    name, *submodules = name.split(".")
    try:
        spec = None if name in _EXCLUDED_PACKAGES else find_spec(name)
    except ImportError, ValueError:
        return
    if spec is None:
        return
    directories = list(map(Path, spec.submodule_search_locations or ()))
    path = Path(spec.origin) if spec.origin else next(iter(directories), None)
    if path is None or (name != own_package and _is_installed(path)):
        return
    yield name, path
    for submodule in submodules:
        candidates = [
            directory / relative_path
            for relative_path in (f"{submodule}/__init__.py", f"{submodule}.py", submodule)
            for directory in directories
        ]
        if (path := next(filter(Path.exists, candidates), None)) is None:
            return  # an attribute of the module
        name, directories = f"{name}.{submodule}", [parent / submodule for parent in directories]
        yield name, path


def _is_installed(path: Path) -> bool:
    roots = sysconfig.get_path("purelib"), site.getusersitepackages()
    is_in_site_directory = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return is_in_site_directory or any(map(path.is_relative_to, roots))


def _read_source(path: Path) -> bytes:
    try:
        return path.read_bytes() if path.suffix == ".py" else b""
    except OSError:
        return b""


@lru_cache(maxsize=256)
def _parse_source(source: bytes) -> tuple[str, tuple[str, ...]]:
    """Return the normalised `source` and the module names that `source` may import."""
    try:
        tree = ast.parse(source)
    except SyntaxError, ValueError:
        return repr(source), ()
    names = []
    for node in ast.walk(tree):
        match node:
            case ast.Import():
                names += [alias.name for alias in node.names]
            case ast.ImportFrom():
                prefix = "." * node.level + (f"{node.module}." if node.module else "")
                names += [prefix + alias.name for alias in node.names]
            case ast.Call(
                func=ast.Name(id="import_module" | "__import__")
                | ast.Attribute(attr="import_module"),
                args=[ast.Constant(value=str(name)), *_],
            ):
                names.append(name)
    return ast.unparse(tree), tuple(names)
