"""The reader of JSON lines: a stream's recording, or messages in the format that it accepts."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from pydantic_core import from_json

from schemas.errors import InputError
from schemas.reading import ReadOptions
from stages.ingest.files.content import Column, Variables, VariableSet
from stages.ingest.files.errors import NoProfilesError, check_equal_lengths, prefix_errors
from stages.ingest.files.names import get_role
from stages.ingest.files.readers.text import read_text

# The keys that a stream adds to a profile. Beside one of them, `label` is a prediction too.
_PREDICTION_KEYS = frozenset({"track_label", "track_confidence", "confidence"})
_UNUSED_ROLES = (None, "index", "remark")
_PREDICTION_NOTE = "the recorded `label` is a prediction, not a class (--labels label uses it)"


def read_recording(path: Path, options: ReadOptions) -> VariableSet:
    """Return the profiles in `path` as rows, and one variable per metadata key."""
    records: dict[int, dict[str, Any]] = {}
    for number, line in enumerate(read_text(path, options.encoding).split("\n"), 1):
        with prefix_errors(f"line {number} "):
            if line.strip() and "enrol" not in (record := _parse_record(line)):
                records[number] = record
    missing_numbers = [number for number, record in records.items() if "profile" not in record]
    if len(missing_numbers) == len(records):
        raise NoProfilesError('no line has a "profile". Record a stream with --record.')
    if missing_numbers:
        raise InputError(f'line {missing_numbers[0]} has no "profile". Correct or remove it.')
    profiles = [record.pop("profile") for record in records.values()]
    check_equal_lengths([profile.size for profile in profiles], "profile")
    keys = dict.fromkeys(key for record in records.values() for key in record)
    predicted_keys, notes = find_prediction_keys(keys, options.labels)
    variables: Variables = {
        key: _make_column(key, [record.get(key) for record in records.values()])
        for key in keys
        if key not in predicted_keys
        and (key == options.labels or get_role(key) not in _UNUSED_ROLES)
    }
    return VariableSet(variables | {"profiles": np.stack(profiles)}, is_npz=True, notes=notes)


def find_prediction_keys(
    keys: Iterable[str], labels_option: str | None
) -> tuple[frozenset[str], tuple[str, ...]]:
    """Return the keys to omit if `keys` are those of a recording, and notes on the omission."""
    if _PREDICTION_KEYS.isdisjoint(keys):
        return frozenset(), ()
    omitted_keys = (_PREDICTION_KEYS | {"label", "outcome"}) - {labels_option}
    return omitted_keys, () if labels_option else (_PREDICTION_NOTE,)


def _parse_record(line: str) -> dict[str, Any]:
    try:
        record = from_json(line, allow_inf_nan=True)
    except ValueError as error:
        cause = str(error).replace("line 1 ", "")
        raise InputError(f"is not JSON ({cause}). Write one complete object per line.") from None
    if not isinstance(record, dict):
        raise InputError('is not an object such as {"track": "a", "profile": [0.1, 0.7]}.')
    if "profile" in record:
        record["profile"] = _parse_profile(record["profile"])
    return record


def _parse_profile(profile: Any) -> Column:
    try:
        is_split = isinstance(profile, dict)
        values = np.array([profile["re"], profile["im"]]).T if is_split else np.array(profile)
    except KeyError, ValueError:
        values = np.array(None)
    values = values.squeeze()
    if values.dtype.kind not in "iuf" or not values.ndim or values.shape[1:] not in ((), (2,)):
        raise InputError('has a "profile" that is not numbers or [re, im] pairs. Correct it.')
    return values if values.ndim == 1 else values[:, 0] + 1j * values[:, 1]


def _make_column(key: str, values: list[Any]) -> Column:
    """Return `values` as numbers or strings; one value if `key` is a file-level setting."""
    if any(isinstance(value, list | dict) for value in values):
        raise InputError(f"{key!r} must be one number or string per line. Correct or rename it.")
    if get_role(key) in ("units", "domain", "resolution", "bandwidth"):
        if len(set(values)) > 1:
            raise InputError(f"{key!r} differs between lines. Split the file.")
        values = values[:1]
    missing = "" if any(isinstance(value, str) for value in values) else np.nan
    return np.array([missing if value is None else value for value in values])
