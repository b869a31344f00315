"""Validates input with pydantic, and reports the first error as an InputError."""

import reprlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches

from pydantic import BaseModel, ValidationError

from schemas.errors import InputError

_SHORT_REPR = reprlib.Repr(maxstring=80, maxother=80)


def suggest_name(name: str, valid_names: Iterable[str], max_count: int = 60) -> str:
    """Return a hint with the closest of `valid_names` to `name`, else up to `max_count` names."""
    names = {valid_name.casefold(): valid_name for valid_name in sorted(valid_names)}
    if matches := get_close_matches(name.casefold(), names, n=1):
        return f"Did you mean {names[matches[0]]!r}?"
    remainder = f" and {len(names) - max_count} more" if len(names) > max_count else ""
    return f"Choose from: {', '.join([*names.values()][:max_count])}{remainder}."


def validate_model[M: BaseModel](
    cls: type[M], values: Mapping[str, object], source: str | None = None
) -> M:
    """Build `cls` from `values`. Errors name the file `source`, or else a command option."""
    with translate_validation_errors(cls, values, source):
        return cls.model_validate(values)


@contextmanager
def translate_validation_errors(
    cls: type[BaseModel], values: Mapping[str, object], source: str | None
) -> Iterator[None]:
    """Raise InputError if a key of `values` is not in `cls`, or on a ValidationError."""
    for key in values:
        if key not in cls.model_fields:
            hint = suggest_name(key, cls.model_fields)
            raise InputError(f"{source or 'options'}: unknown key {key!r}. {hint}")
    try:
        yield
    except ValidationError as error:
        details = error.errors()[0]
        name = ".".join(part for part in details["loc"] if isinstance(part, str))
        location = f"{source}: {name}" if source else f"--{name.replace('_', '-')}"
        if details["type"] == "missing":
            raise InputError(f"{location} is missing. Add it.") from None
        value = _SHORT_REPR.repr(details["input"])
        raise InputError(f"{location} cannot be {value}. {details['msg']}.") from None


def validate_known_fields[M: BaseModel](
    cls: type[M], values: Mapping[str, object], source: str | None = None
) -> M:
    """Build `cls` from the keys of `values` that are its fields, and ignore the other keys."""
    return validate_model(cls, {k: v for k, v in values.items() if k in cls.model_fields}, source)
