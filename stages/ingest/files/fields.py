"""Normalisation of the spelling and units of labels and other per-profile fields."""

import unicodedata
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

import numpy as np

from schemas.arrays import Float64Array, StringArray
from schemas.errors import InputError
from stages.ingest.files.content import Column
from stages.ingest.files.names import format_names, get_role, get_unit_factor
from stages.ingest.files.schema import Inferred

TEXT_FIELDS = ("labels", "polarisation", "track")
NUMERIC_FIELDS = ("azimuth_deg", "pitch_deg", "time_s")
FIELDS = (*TEXT_FIELDS, *NUMERIC_FIELDS)
METADATA_ROLES = (*FIELDS[1:], "theta")


def convert_to_strings(column: Column) -> StringArray:
    """Convert `column` to canonical strings: 3, 3.0 and b" 3" all become "3"."""
    if column.dtype.kind == "O":
        column = np.array([_convert_to_string(value) for value in column], dtype=np.str_)
    distinct, indices = np.unique(column, return_inverse=True)
    return np.array([_convert_to_string(value) for value in distinct.tolist()], dtype=np.str_)[
        indices
    ]


def _convert_to_string(value: object) -> str:
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    if isinstance(value, float | np.floating):
        value = None if np.isnan(value) else int(value) if float(value).is_integer() else value
    return "" if value is None else unicodedata.normalize("NFC", str(value)).strip()


def parse_metadata(columns: Mapping[str, Column]) -> dict[str, Column]:
    """Convert named `columns` of angles, times, tracks and polarisations to `Dataset` fields."""
    fields: dict[str, Column] = {}
    for name, column in columns.items():
        key = get_role(name) or name
        if key in fields:
            duplicates = format_names(other for other in columns if get_role(other) == key)
            raise InputError(f"{duplicates} all denote the field {key}. Rename all but one.")
        if key in TEXT_FIELDS:
            strings = convert_to_strings(column)
            fields[key] = np.strings.upper(strings) if key == "polarisation" else strings
        else:
            fields[key] = _parse_numeric_field(name, column) * get_unit_factor(name)
    return resolve_theta(fields)


def infer_fields(columns: Mapping[str, Column]) -> dict[str, Inferred[Column]]:
    """Return `parse_metadata(columns)`, with the name of each field's column as its evidence."""
    names = {get_role(name) or name: name for name in columns}
    return {
        key: Inferred(column, repr(names.get(key) or names["theta"]))
        for key, column in parse_metadata(columns).items()
    }


def resolve_theta(fields: dict[str, Column]) -> dict[str, Column]:
    """Interpret `theta` as the zenith angle if `fields` has an azimuth, else as the azimuth."""
    if (theta := fields.pop("theta", None)) is not None:
        if "azimuth_deg" in fields:
            fields.setdefault("pitch_deg", 90 - theta)
        else:
            fields["azimuth_deg"] = theta
    return fields


def _parse_numeric_field(name: str, column: Column) -> Float64Array:
    if column.dtype.kind in "biuf":
        return column.astype(np.float64)
    try:
        return np.array(
            [_parse_number_or_time(text) for text in convert_to_strings(column).tolist()]
        )
    except ValueError as error:
        raise InputError(
            f"{name!r} must contain numbers or ISO 8601 times ({error}). Correct or rename it."
        ) from error


def _parse_number_or_time(text: str) -> float:
    try:
        return float(text.replace(",", ".").removesuffix("°") or "nan")
    except ValueError:
        time = datetime.fromisoformat(f"1970-01-01T{text}" if text[2:3] == ":" else text)
        return time.replace(tzinfo=time.tzinfo or UTC).timestamp()


def decode_one_hot(one_hot: Column, class_names: Sequence[str] = ()) -> StringArray:
    """Return the class of each row of `one_hot`; numbered from 1 if `class_names` is empty."""
    is_valid = np.isin(one_hot, (0, 1)).all(axis=1) & (one_hot.sum(axis=1) == 1)
    if not is_valid.all():
        raise InputError(
            f"profile {is_valid.argmin() + 1} does not have exactly one class in the one-hot "
            "labels. Correct it, or pass --labels none if these are not labels."
        )
    check_distinct_class_names(class_names)
    classes = np.array(class_names or range(1, one_hot.shape[1] + 1)).astype(np.str_)
    return np.asarray(classes[one_hot.argmax(axis=1)])


def check_distinct_class_names(names: Sequence[str]) -> None:
    """Raise InputError if two `names` differ at most in case, spacing or punctuation."""
    name_by_key: dict[str, str] = {}
    for name in names:
        if (key := _normalize_class_name(name)) in name_by_key:
            raise InputError(
                f"the class names {name_by_key[key]!r} and {name!r} are duplicates, apart from "
                "case, spacing or punctuation. Use one spelling per class, or rename a class."
            )
        name_by_key[key] = name


def _normalize_class_name(name: str) -> str:
    folded = unicodedata.normalize("NFKC", name).casefold()
    if folded.lstrip("-").replace(".", "", 1).isdecimal():
        return folded  # -1 differs from 1, and 1.5 from 15
    return "".join(c for c in folded if unicodedata.category(c)[0] not in "PZC") or folded
