"""Parses and validates a sweep file as untrusted input."""

import math
import os
import re
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import webencodings

from pipeline.planning.datasets import SIMULATED, is_simulated
from pipeline.planning.trials import MAX_TRIALS
from schemas.errors import InputError
from schemas.models import CallSettings
from schemas.plan import Entrant, RunOptions
from schemas.reading import ReadOptions
from schemas.settings import Settings
from schemas.validation import suggest_name, validate_known_fields, validate_model
from stages.call.adapters.endpoints import get_untrusted_host, resolve_endpoint
from stages.prompt.loading import BUILT_IN_ENCODINGS

MAX_FILE_BYTES = 2**20
_INTEGER_RANGE_ERROR = "outside TOML's 64-bit integer range. Use a smaller value."

type TomlTable = Mapping[str, Any]

_SHARED = (Settings, CallSettings, ReadOptions, RunOptions)
_KEYS = {"data", "support", "grid", "models", *(k for cls in _SHARED for k in cls.model_fields)}


@dataclass(frozen=True, slots=True)
class DataSource:
    path: str
    options: ReadOptions


@dataclass(frozen=True, slots=True)
class Sweep:
    data: tuple[DataSource, ...]
    support: DataSource | None
    models: tuple[Entrant, ...]
    grid: tuple[Settings, ...]
    options: RunOptions
    text: str


def read_sweep(
    path: Path, overrides: TomlTable, allowed_hosts: Sequence[str] = (), allow_code: bool = False
) -> Sweep:
    """Parse the file `path`. `overrides` (settings, `models`, `base_url`) take precedence."""
    text, document = _parse_toml(path)
    for key in document:
        if key not in _KEYS:
            raise InputError(f"{path}: unknown key {key!r}. {suggest_name(key, _KEYS)}")
    grid = _expand_grid(path, document, overrides)
    if not allow_code and "prompt" not in overrides:
        _reject_custom_encodings(path, grid)
    data = _convert_to_list(document.get("data", SIMULATED))
    if not data:
        raise InputError(f'{path}: data is empty. Specify a path, or "{SIMULATED}".')
    support = document.get("support")
    models = _parse_models(path, document, overrides)
    if "base_url" not in overrides:
        _reject_untrusted_hosts(path, models, allowed_hosts)
    return Sweep(
        data=tuple(_parse_data_source(path, item, document, overrides) for item in data),
        support=None if support is None else _parse_data_source(path, support, document, overrides),
        models=models,
        grid=grid,
        options=validate_known_fields(RunOptions, {**document, **overrides}, str(path)),
        text=text,
    )


def _parse_toml(path: Path) -> tuple[str, TomlTable]:
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Give the path of a sweep file.") from None
    if len(raw) > MAX_FILE_BYTES:
        raise InputError(f"{path} exceeds the 1 MB size limit of a sweep file. Check the path.")
    try:
        text, _ = webencodings.decode(raw, "utf-8", errors="strict")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8. Save it as UTF-8, which TOML requires.") from None
    try:
        document = tomllib.loads(text)
        _check_integers(path, document)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        windows_path = re.search(r'"[^"\n]*\\[^"\n]*"', text)
        hint = "Write paths with / or in 'single quotes'." if windows_path else "Correct that line."
        raise InputError(f"{path} is not valid TOML: {error}. {hint}") from None
    except InputError:
        raise
    except ValueError:  # tomllib converts at most sys.get_int_max_str_digits() digits
        raise InputError(f"{path}: an integer is {_INTEGER_RANGE_ERROR}") from None
    return text, document


def _check_integers(path: Path, value: object, key: str = "") -> None:
    if isinstance(value, dict):
        for child_key, child in value.items():
            _check_integers(path, child, f"{key}.{child_key}" if key else child_key)
    elif isinstance(value, list):
        for child in value:
            _check_integers(path, child, key)
    elif isinstance(value, int) and not -(2**63) <= value < 2**63:
        raise InputError(f"{path}: {key} is {_INTEGER_RANGE_ERROR}")


def _convert_to_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _convert_to_table(
    path: Path, value: Any, name: str, shorthand_key: str | None = None
) -> TomlTable:
    if shorthand_key and isinstance(value, str):
        return {shorthand_key: value}
    if not isinstance(value, dict):
        raise InputError(f"{path}: {name} must be a table, not {value!r}. See docs/sweeps.md.")
    return value


def _expand_grid(path: Path, document: TomlTable, overrides: TomlTable) -> tuple[Settings, ...]:
    axes = {
        k: _convert_to_list(v)
        for k, v in _convert_to_table(path, document.get("grid", {}), "grid").items()
    }
    for key, values in axes.items():
        if key not in Settings.model_fields:
            hint = (
                "Move it above [grid]."
                if key in _KEYS
                else suggest_name(key, Settings.model_fields)
            )
            raise InputError(f"{path}: [grid] cannot vary {key!r}. {hint}")
        if not values or key in document:
            raise InputError(f"{path}: set {key} at top level or as a non-empty [grid] list.")
    if math.prod(map(len, axes.values())) > MAX_TRIALS:
        raise InputError(f"{path}: [grid] exceeds {MAX_TRIALS:,} configurations. Split the sweep.")
    configurations = (dict(zip(axes, values, strict=True)) for values in product(*axes.values()))
    tables = ({**document, **configuration, **overrides} for configuration in configurations)
    return tuple(dict.fromkeys(validate_known_fields(Settings, t, str(path)) for t in tables))


def _parse_data_source(
    path: Path, entry: Any, document: TomlTable, overrides: TomlTable
) -> DataSource:
    table = dict(_convert_to_table(path, entry, "data", shorthand_key="path"))
    name = table.pop("path", None)
    if not isinstance(name, str):
        raise InputError(f'{path}: a data set has no path. Write it as {{path = "file.npz"}}.')
    validate_model(ReadOptions, table, f"{path}: data {name}")
    options = validate_known_fields(ReadOptions, {**document, **table, **overrides}, str(path))
    if is_simulated(name):
        return DataSource(name, options)
    if re.search("[\x00-\x1f]", name):  # "C:\temp\new.npz" is valid TOML, with two escapes
        raise InputError(
            f"{path}: the path {name!r} has a control character. "
            "Write paths with / or in 'single quotes'."
        )
    # Path.expanduser raises for a name such as ~old.npz.
    expanded = os.path.expanduser(name.replace("\\", "/"))  # noqa: PTH111
    return DataSource(str(path.parent / expanded), options)


def _parse_models(path: Path, document: TomlTable, overrides: TomlTable) -> tuple[Entrant, ...]:
    entries = [
        _convert_to_table(path, item, "a model", "name")
        for item in _convert_to_list(document.get("models", []))
    ]
    if names := overrides.get("models"):
        entries = [
            entry
            for name in names
            for entry in [e for e in entries if e.get("name") == name] or [{"name": name}]
        ]
    if not entries:
        raise InputError(f'{path} has no models. Add [[models]] with a name such as "matcher".')
    shared = {k: v for k, v in document.items() if k in CallSettings.model_fields}
    model_overrides = {k: v for k, v in overrides.items() if k in Entrant.model_fields}
    return tuple(
        validate_model(Entrant, {**shared, **entry, **model_overrides}, f"{path}: model {number}")
        for number, entry in enumerate(entries, 1)
    )


def _reject_custom_encodings(path: Path, grid: Sequence[Settings]) -> None:
    for settings in grid:
        if settings.prompt not in BUILT_IN_ENCODINGS and ":" in settings.prompt:
            raise InputError(
                f"{path}: prompt = {settings.prompt!r} would run Python code. "
                "If you trust it, add --allow-code."
            )


def _reject_untrusted_hosts(
    path: Path, models: Sequence[Entrant], allowed_hosts: Sequence[str]
) -> None:
    for model in models:
        host = get_untrusted_host(model)
        if host and host not in map(str.lower, allowed_hosts) and resolve_endpoint(model).key:
            variables = " and ".join(resolve_endpoint(model).provider.key_variables)
            raise InputError(
                f"{path} would send your {model.provider} key to {host}, which is neither this "
                f"machine nor the vendor over HTTPS. If you trust it, add --allow-host {host}; "
                f"to call it without a key, unset {variables}."
            )
