"""Reading of an array, a pandas DataFrame or a dict of arrays, with the same inference as files."""

from collections.abc import Iterator, Mapping, Set, ValuesView
from typing import Any

import numpy as np

from schemas.dataset import Dataset
from schemas.errors import InputError
from schemas.reading import ReadOptions
from stages.ingest.files.content import Column, ParsedTable, VariableSet
from stages.ingest.files.errors import prefix_errors
from stages.ingest.files.fields import convert_to_strings
from stages.ingest.files.limits import check_nesting_depth
from stages.ingest.files.loading import load_array_dataset, load_content_dataset
from stages.ingest.files.names import parse_scale
from stages.ingest.files.readers.flattening import flatten_tree
from stages.ingest.files.readers.recording import find_prediction_keys


def load_in_memory_dataset(data: Any, fields: Mapping[str, Any], options: ReadOptions) -> Dataset:
    """Read `data`. `fields`, keyed as in `Dataset`, override the fields in `data`."""
    columns = {name: _convert_to_array(values, name) for name, values in fields.items()}
    if (labels := columns.pop("labels", None)) is not None and not labels.size:
        raise InputError("`labels` is empty. Give one label per profile, or None.")
    if not isinstance(data, Mapping) and not _has_headings(data):
        return load_array_dataset(data, labels, options, "the array", columns)
    if isinstance(fields.get("labels"), str):
        labels, options = None, options.model_copy(update={"labels": fields["labels"]})
    name = "the dict" if isinstance(data, Mapping) else "the DataFrame"
    with prefix_errors(f"{name}: "):
        convert = _convert_mapping if isinstance(data, Mapping) else _convert_frame
        content = convert(data, options.labels)
    return load_content_dataset(content, options, name, labels, columns)


def _has_headings(data: Any) -> bool:
    """Return whether `data` is a DataFrame with string names, or object or mixed dtype kinds."""
    if not (hasattr(data, "columns") and hasattr(data, "index")):
        return False
    names = (*data.columns, *data.index.names)
    kinds = {dtype.kind for dtype in data.dtypes}
    return any(isinstance(name, str) for name in names) or "O" in kinds or len(kinds) > 1


def _convert_mapping(arrays: Mapping[Any, Any], labels_option: str | None) -> VariableSet:
    """Return `arrays` as the variables of an npz file, without the predictions of a recording."""
    predicted_keys, notes = find_prediction_keys(arrays, labels_option)
    tree = _convert_tree({key: arrays[key] for key in arrays if key not in predicted_keys}, depth=0)
    return VariableSet(flatten_tree(tree), is_npz=True, notes=notes)


def _convert_tree(arrays: Mapping[Any, Any], depth: int) -> dict[str, object]:
    """Convert the values of `arrays` recursively; omit None and the `__*` keys of `loadmat`."""
    check_nesting_depth(depth)
    return {
        str(key): _convert_tree(item, depth + 1)
        if isinstance(item, Mapping)
        else _convert_to_array(item, key)
        for key, item in arrays.items()
        if item is not None and not str(key).startswith("__")
    }


def _convert_frame(frame: Any, labels_option: str | None) -> ParsedTable | VariableSet:
    """Return `frame` as a `ParsedTable`, or as a `VariableSet` if a column contains vectors."""
    if index_names := [name for name in frame.index.names if name not in (None, *frame.columns)]:
        frame = frame.reset_index(index_names)
    headings = [str(name) for name in frame.columns]
    columns = [_convert_to_array(column, name) for name, column in frame.items()]
    if vector_indices := [index for index, column in enumerate(columns) if column.ndim > 1]:
        if len(vector_indices) == 1:
            if scale := parse_scale(headings[vector_indices[0]]):
                headings, columns = [*headings, "units"], [*columns, np.array(scale)]
            headings[vector_indices[0]] = "profiles"
        return _convert_mapping(dict(zip(headings, columns, strict=True)), labels_option)
    indices = [index for index, column in enumerate(columns) if column.dtype.kind in "biufc"]
    if not indices or not len(frame):
        raise InputError("there is no numeric column or no row. Pass one row per profile.")
    text_columns = {
        i: convert_to_strings(columns[i]) for i in {*range(len(columns))}.difference(indices)
    }
    numbers = np.column_stack([columns[index] for index in indices])
    return ParsedTable(headings, range(1, len(frame) + 1), text_columns, indices, numbers)


def _convert_to_array(value: Any, name: object) -> Column:
    """Convert `value` to numbers or strings: times to POSIX seconds, missing strings to ''."""
    if isinstance(value, Iterator | Set | ValuesView):  # NumPy would make it one object
        raise InputError(f"{name!r} must be a list or an array, not a {type(value).__name__}.")
    if hasattr(value, "isna") and getattr(value, "dtype", np.dtype(float)).kind == "M":
        value = value.to_numpy("datetime64[us]")  # pandas converts a time zone to UTC
    elif hasattr(value, "isna") and np.asarray(value).dtype.kind == "O":
        value = value.to_numpy(object, na_value=None)
    try:
        array = np.asarray(value)
        if array.dtype.kind == "U" and not isinstance(value, np.ndarray):
            array = np.asarray(value, dtype=object)  # keeps a NaN among strings from becoming "nan"
        if array.dtype.kind == "O":
            return _convert_objects(array)
    except (ValueError, TypeError) as error:
        raise InputError(
            f"{name!r} must be numbers or text, in rows of equal length ({error})."
        ) from None
    if array.dtype.kind in "mM":
        origin = np.zeros((), array.dtype)
        return np.asarray((array - origin) / np.timedelta64(1, "s"))
    return array


def _convert_objects(array: Column) -> Column:
    items = array.reshape(-1).tolist()
    if any(isinstance(item, np.ndarray) and (item.ndim > 1 or item.size < 2) for item in items):
        return array  # a cell array from `loadmat`, which `flatten_tree` unpacks
    if not any(isinstance(item, str | bytes) for item in items):
        values = np.array([np.nan if item is None else item for item in items])
        if values.dtype.kind != "O":
            return values.reshape(array.shape + values.shape[1:])
    return convert_to_strings(array.reshape(-1)).reshape(array.shape)
