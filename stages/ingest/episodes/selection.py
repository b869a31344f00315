"""Row selection, including the `--where` clauses on class, polarisation, azimuth and pitch."""

import hashlib
import math
import operator
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from schemas.arrays import BoolArray, Float64Array, IndexArray, StringArray
from schemas.dataset import Dataset
from schemas.errors import InputError
from schemas.validation import suggest_name
from stages.ingest.files.fields import FIELDS
from stages.views import SelectedRows, compute_digest

NO_ROWS = np.empty(0, dtype=np.intp)

_FIELD_BY_KEY = {
    **dict.fromkeys(["class", "label"], "labels"),
    **dict.fromkeys(["pol", "polarisation", "polarization"], "polarisation"),
    **dict.fromkeys(["azimuth", "az"], "azimuth_deg"),
    **dict.fromkeys(["pitch", "elevation"], "pitch_deg"),
}
_CLAUSE = re.compile(r"\s*(\w+)\s*(<=|>=|!=|==|=|<|>)(.+)", re.DOTALL)
_ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_EXAMPLES = "class=A,B  pol=HH  azimuth=0..30  pitch<=3"
_ANGLE_DECIMALS = 4  # coarse enough that a float32 angle equals its decimal notation
_MAX_LISTED_NAMES = 12


def select_rows(dataset: Dataset, where: Sequence[str]) -> IndexArray:
    """Return the sorted row indices matching all of `where`; raise `InputError` if none does."""
    is_selected = np.ones(len(dataset), dtype=np.bool_)
    for clause in where:
        try:
            is_selected &= _match_clause(dataset, clause)
        except InputError as error:
            raise InputError(f"{dataset.name}: --where {clause!r}: {error}") from None
    if where and not is_selected.any():
        raise InputError(
            f"{dataset.name}: no profile matches all of --where {format_names(where)}. "
            "Remove a clause, or list alternatives in one clause, as in class=A,B."
        )
    return np.flatnonzero(is_selected)


def make_subset(dataset: Dataset, indices: IndexArray) -> Dataset:
    """Return a lazy view of the rows of `dataset` at `indices`, in that order."""
    indices = np.asarray(indices, dtype=np.intp)
    if np.array_equal(indices, np.arange(len(dataset))):
        return dataset
    columns = {name: getattr(dataset, name) for name in FIELDS}
    indices_hash = hashlib.sha256(indices.tobytes()).hexdigest()
    return replace(
        dataset,
        rows=SelectedRows(dataset.rows, indices),
        fingerprint=compute_digest(dataset.fingerprint, indices_hash),
        reading=f"{dataset.reading}; {len(indices):,} of {len(dataset):,} profiles selected",
        **{name: column[indices] for name, column in columns.items() if column is not None},
    )


def sample_indices_evenly(indices: IndexArray, max_count: int) -> IndexArray:
    """Return at most `max_count` evenly spaced `indices`, including the first and the last."""
    count = min(len(indices), max_count)
    return indices[np.linspace(0, len(indices) - 1, count).round().astype(np.intp)]


def format_names(names: Iterable[str]) -> str:
    """Return `names` quoted and comma-separated, truncated to `_MAX_LISTED_NAMES`."""
    quoted = [repr(str(name)) for name in names]
    omitted_count = len(quoted) - _MAX_LISTED_NAMES
    suffix = f" and {omitted_count} more" if omitted_count > 0 else ""
    return ", ".join(quoted[:_MAX_LISTED_NAMES]) + suffix


def _match_clause(dataset: Dataset, clause: str) -> BoolArray:
    parts = _CLAUSE.fullmatch(clause)
    if parts is None:
        raise InputError(f"expected a key, a comparison and a value, as in {_EXAMPLES}")
    key, comparison, operand = parts[1].casefold(), parts[2], parts[3]
    if key not in _FIELD_BY_KEY:
        raise InputError(f"unknown key {key!r}. {suggest_name(key, _FIELD_BY_KEY)}")
    column = getattr(dataset, _FIELD_BY_KEY[key])
    if column is None:
        raise InputError(f"the data has no {key} field. Remove this clause.")
    match_column = _match_names if column.dtype.kind == "U" else _match_angles
    return match_column(column, comparison, operand)


def _match_names(column: StringArray, comparison: str, operand: str) -> BoolArray:
    if comparison in _ORDERINGS:
        raise InputError("names are compared with = or != only.")
    known_names: list[str] = np.unique(column).tolist()
    items = [operand] if operand.strip() in known_names else operand.split(",")
    names = [name for item in items for name in _resolve_name(item.strip(), known_names)]
    return np.isin(column, names, invert=comparison == "!=")


def _resolve_name(item: str, known_names: list[str]) -> list[str]:
    """Return the `known_names` equal to `item`, else those equal ignoring case and whitespace."""
    if item in known_names:
        return [item]
    if names := [name for name in known_names if _normalise_name(name) == _normalise_name(item)]:
        return names
    raise InputError(f"no profile has the value {item!r}. {suggest_name(item, known_names)}")


def _match_angles(column: Float64Array, comparison: str, operand: str) -> BoolArray:
    angles = column.round(_ANGLE_DECIMALS)
    is_known = ~np.isnan(angles)
    if comparison in _ORDERINGS:
        is_match: BoolArray = _ORDERINGS[comparison](angles, _parse_angle(operand))
    else:
        is_match = np.any([_match_interval(angles, item) for item in operand.split(",")], axis=0)
        if comparison == "!=":
            is_match = ~is_match & is_known
    if is_known.any() and not is_match.any():
        low, high = angles[is_known].min(), angles[is_known].max()
        raise InputError(f"no profile matches. The angles range from {low:g} to {high:g} degrees.")
    return is_match


def _match_interval(angles: Float64Array, interval: str) -> BoolArray:
    first, separator, last = interval.partition("..")
    low, high = _parse_angle(first), _parse_angle(last if separator else first)
    if low > high:
        raise InputError("write a range from low to high. To cross zero, use 350..360,0..10.")
    return (angles >= low) & (angles <= high)


def _parse_angle(text: str) -> float:
    try:
        angle = float(text)
    except ValueError:
        angle = math.nan
    if not math.isfinite(angle):
        raise InputError(f"{text.strip()!r} is not a number of degrees, such as 12.5 or 0..30.")
    return round(angle, _ANGLE_DECIMALS)


def _normalise_name(name: str) -> str:
    return "".join(unicodedata.normalize("NFKC", name).casefold().split())
