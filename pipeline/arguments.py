"""Validation of the arguments of the public functions, which must raise only InputError."""

import inspect
import os
from collections.abc import Callable
from functools import wraps
from types import NoneType

from schemas.errors import InputError
from schemas.live import StreamSettings
from schemas.plan import Entrant
from schemas.reading import ReadOptions
from schemas.settings import Settings
from schemas.validation import suggest_name
from stages.ingest.files.fields import FIELDS


def _is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike) and (
        isinstance(text := os.fspath(value), str) and "\0" not in text
    )


def _make_type_predicate(*types: type) -> Callable[[object], bool]:
    return lambda value: isinstance(value, types)


def _make_item_type_predicate(*types: type) -> Callable[[object], bool]:
    def is_valid(value: object) -> bool:
        items = value if isinstance(value, list | tuple | set | frozenset) else [value]
        return all(isinstance(item, types) for item in items)

    return is_valid


# Parameter name: (predicate, description of a valid value). Others are validated where used.
_RULES: dict[str, tuple[Callable[[object], bool], str]] = {
    "settings": (_make_type_predicate(Settings, NoneType), "a pipeline.Settings"),
    "reading": (_make_type_predicate(ReadOptions, NoneType), "a pipeline.ReadOptions"),
    "options": (_make_type_predicate(StreamSettings, NoneType), "a pipeline.StreamSettings"),
    "model": (_make_type_predicate(str, Entrant), "a model name or a pipeline.Entrant"),
    "models": (
        _make_item_type_predicate(str, Entrant),
        "a list of model names or pipeline.Entrant objects",
    ),
    "allow_hosts": (_make_item_type_predicate(str), "a list of host names"),
    "ray": (_make_type_predicate(str, NoneType), "the address of a Ray cluster"),
    **dict.fromkeys(("allow_code", "overwrite"), (_make_type_predicate(bool), "True or False")),
    **dict.fromkeys(("file", "run"), (_is_path, "a path")),
    **dict.fromkeys(("out", "save_support"), (lambda v: v is None or _is_path(v), "a path")),
}


def validate_arguments[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Wrap `function` to raise InputError for a missing, unknown or wrongly typed argument."""
    signature, name = inspect.signature(function), function.__name__.removesuffix("_async")

    @wraps(function)
    def call_function(*args: P.args, **kwargs: P.kwargs) -> T:
        for key in kwargs.keys() - signature.parameters.keys():
            hint = suggest_name(key, signature.parameters)
            if key in Settings.model_fields:
                hint = f"Pass settings=pipeline.Settings({key}=...)."
            elif key in ReadOptions.model_fields:
                hint = f"Use pipeline.load(data, reading=pipeline.ReadOptions({key}=...))."
            elif key in FIELDS:
                hint = f"Use pipeline.load(data, {key}=...), and pass its result."
            raise InputError(f"{name}: unknown argument {key!r}. {hint}")
        try:
            arguments = signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise InputError(f"{name}: {error}.") from None
        for key, (is_valid, description) in _RULES.items():
            if key in arguments and not is_valid(value := arguments[key]):
                raise InputError(f"{name}: `{key}` must be {description}, not {value!r:.80}.")
        return function(*args, **kwargs)

    is_async = inspect.iscoroutinefunction(function)
    return inspect.markcoroutinefunction(call_function) if is_async else call_function
