"""Appending of profiles to the arrays of a library, in the representation of each array."""

from typing import get_args

import numpy as np

from schemas.arrays import Float64Array, SampleArray
from schemas.dataset import Dataset
from schemas.errors import InputError
from schemas.reading import ReadOptions, Scale
from stages.ingest.files.fields import FIELDS, TEXT_FIELDS, convert_to_strings
from stages.ingest.files.names import get_role, get_unit_factor
from stages.ingest.files.profile_matrix import convert_to_linear

type LibraryArrays = dict[str, np.ndarray]

UNKNOWN_POLARISATION = "UNKNOWN"

_FILE_LEVEL_ROLES = ("class_names", "resolution", "bandwidth", "domain", "units")
_COMPARED_ROW_COUNT = 16
_MIN_AMPLITUDE = 1e-15  # keeps a zero cell finite in dB


def append_rows(
    arrays: LibraryArrays, stored: Dataset, added: Dataset, options: ReadOptions
) -> LibraryArrays:
    """Return `arrays`, which are read as `stored`, with the profiles of `added` at the end.

    `added` must be in the domain and on the grid of `stored`.
    """
    matrix_name, row_axis, scale = _find_profile_matrix(arrays, stored, options)
    matrix = arrays[matrix_name]
    rows = _encode_rows(added.rows[np.arange(len(added))], matrix, scale)
    matrix = np.atleast_2d(matrix)
    updated = {matrix_name: np.concatenate([matrix, rows.T if row_axis else rows], row_axis)}
    label_name = _find_label_array(arrays, options)
    updated[label_name] = _append_labels(arrays[label_name], stored, added)
    absent_fields = set(FIELDS) - {"labels"}
    for name, values in arrays.items():
        if name in updated:
            continue
        field = get_role(name)
        if field in FIELDS and field != "labels" and values.size in (1, len(stored)):
            absent_fields.discard(field)
            updated[name] = _append_metadata(name, values, len(stored), added)
        elif (axis := _find_row_axis(name, values, stored)) is not None:
            updated[name] = _pad_array(values, axis, len(added))
    for field in sorted(absent_fields):
        if (column := getattr(added, field)) is not None and getattr(stored, field) is None:
            updated[field] = np.concatenate([_make_placeholders(field, 0, len(stored)), column])
    return arrays | updated


def _find_profile_matrix(
    arrays: LibraryArrays, stored: Dataset, options: ReadOptions
) -> tuple[str, int, Scale]:
    """Return the key, row axis and scale of the item of `arrays` that reproduces `stored.rows`."""
    expected = stored.rows[np.arange(min(len(stored), _COMPARED_ROW_COUNT))]
    scales = [options.scale] if options.scale else get_args(Scale)
    for name in sorted(arrays, key=lambda name: name != (options.variable or "profiles")):
        matrix = np.atleast_2d(arrays[name])
        for row_axis, rows in enumerate((matrix, matrix.T)):
            if rows.shape != stored.rows.shape or rows.dtype.kind not in "iufc":
                continue
            for scale in scales:
                with np.errstate(all="ignore"):
                    if np.allclose(
                        convert_to_linear(rows[: len(expected)], scale), expected, atol=0
                    ):
                        return name, row_axis, scale
    raise InputError("its profiles are not one matrix. Save it with `hrrp convert` first.")


def _encode_rows(rows: SampleArray, matrix: np.ndarray, scale: Scale) -> SampleArray:
    if matrix.dtype.kind != "c":
        amplitudes: Float64Array = np.abs(rows).astype(np.float64)
        if scale == "db":
            rows = 20 * np.log10(np.maximum(amplitudes, _MIN_AMPLITUDE))
        else:
            rows = amplitudes**2 if scale == "power" else amplitudes
    return rows.astype(np.result_type(matrix.dtype, np.float32))


def _find_label_array(arrays: LibraryArrays, options: ReadOptions) -> str:
    for name in (options.labels, "labels"):
        if name is not None and name in arrays:
            return name
    names = [name for name in arrays if get_role(name) == "labels"]
    if len(names) != 1:
        raise InputError("it has no array `labels`. Save it with `hrrp convert` first.")
    return names[0]


def _append_labels(values: np.ndarray, stored: Dataset, added: Dataset) -> np.ndarray:
    """Append `added.labels` as strings: class numbers and one-hot rows cannot encode new names."""
    assert stored.labels is not None
    assert added.labels is not None
    is_text = values.dtype.kind == "U" and values.size == len(stored)
    return np.concatenate([values.ravel() if is_text else stored.labels, added.labels])


def _append_metadata(name: str, values: np.ndarray, row_count: int, added: Dataset) -> np.ndarray:
    field = get_role(name)
    assert field is not None
    column = getattr(added, field)
    if values.size < row_count or values.ndim == 0:  # one value for the whole file
        if column is None:
            return values
        values = values.repeat(row_count)
    values = values.ravel()
    if field in TEXT_FIELDS:
        if column is None and field == "track" and values.dtype.kind in "iuf":
            return np.append(values, np.full(len(added), np.nanmax(values) + np.int64(1)))
        if column is None:
            column = _make_placeholders(field, row_count, len(added))
        return np.concatenate(
            [values if values.dtype.kind == "U" else convert_to_strings(values), column]
        )
    if values.dtype.kind in "iu":
        values = values.astype(np.float64)
    if column is None:
        return _pad_array(values, 0, len(added))
    return np.concatenate([values, column / get_unit_factor(name)])


def _make_placeholders(field: str, first_index: int, row_count: int) -> np.ndarray:
    """Return `row_count` placeholders for `field`; never '', which would discard the column."""
    if field == "polarisation":
        return np.full(row_count, UNKNOWN_POLARISATION)
    if field != "track":
        return np.full(row_count, np.nan)
    if first_index:  # profiles that are added together are one track
        return np.full(row_count, f"added-{first_index}")
    return np.array([f"row-{index}" for index in range(row_count)])


def _find_row_axis(name: str, values: np.ndarray, stored: Dataset) -> int | None:
    """Return the axis of `values` with one entry per profile; None if absent or ambiguous."""
    row_count = len(stored)
    if row_count == stored.cell_count or row_count not in values.shape:
        return None
    return None if get_role(name) in _FILE_LEVEL_ROLES else values.shape.index(row_count)


def _pad_array(values: np.ndarray, axis: int, row_count: int) -> np.ndarray:
    """Pad `axis` of `values` by `row_count`: NaN, NaT or -1 if the dtype has it, else zero."""
    shape = (*values.shape[:axis], row_count, *values.shape[axis + 1 :])
    padding = np.zeros(shape, values.dtype)
    missing_values = {"f": np.nan, "c": np.nan, "i": -1, "M": "NaT", "m": "NaT"}
    if values.dtype.kind in missing_values:
        padding[...] = missing_values[values.dtype.kind]
    return np.concatenate([values, padding], axis)
