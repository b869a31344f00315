"""Flattening of structs, cell arrays and HDF5 groups into named arrays."""

import numpy as np

from schemas.errors import InputError
from stages.ingest.files.content import Column, Variables
from stages.ingest.files.errors import check_equal_lengths
from stages.ingest.files.lazy_matrix import LazyMatrix, Matrix
from stages.ingest.files.limits import check_nesting_depth
from stages.ingest.files.names import get_role

_MIN_PROFILE_LENGTH = 16


def flatten_tree(value: object, name: str = "", depth: int = 0) -> Variables:
    """Return every non-empty array in `value`, a tree of dicts, lists and arrays, by path."""
    check_nesting_depth(depth)
    if isinstance(value, np.ndarray) and value.dtype.names:
        records = value.reshape(-1, order="F")
        if records.dtype.hasobject:
            value = [dict(zip(value.dtype.names, record, strict=True)) for record in records]
        else:
            value = {key: records[key] for key in value.dtype.names}
    elif isinstance(value, np.ndarray) and value.dtype.kind == "O":
        value = list(value.reshape(-1, order="F"))
    if isinstance(value, dict):
        prefix = f"{name}/" if name else ""
        trees = [flatten_tree(item, f"{prefix}{key}", depth + 1) for key, item in value.items()]
        return {path: array for tree in trees for path, array in tree.items()}
    if isinstance(value, list):
        return _merge_elements(name, [flatten_tree(item, "", depth + 1) for item in value])
    return {name: value} if isinstance(value, np.ndarray | LazyMatrix) and value.size else {}


def _merge_elements(name: str, elements: list[Variables]) -> Variables:
    """Stack the `elements` of a cell or struct array if they are vectors or scalars."""
    paths = {key: f"{name}/{key}".strip("/") for element in elements for key in element}
    if len(elements) == 1:
        return {paths[key]: array for key, array in elements[0].items()}
    columns = {key: [element.get(key, np.empty(0)) for element in elements] for key in paths}
    if all(map(_can_stack, columns.values())):
        return {paths[key]: _stack_arrays(paths[key], arrays) for key, arrays in columns.items()}
    return {
        f"{name}({number})/{key}".strip("/"): array
        for number, element in enumerate(elements, 1)
        for key, array in element.items()
    }


def _can_stack(arrays: list[Matrix]) -> bool:
    sizes = {array.size for array in arrays}
    # Long vectors are profiles, so unequal lengths are an error. Short ones may be ragged.
    are_vectors = all(array.size == max(array.shape, default=1) for array in arrays)
    are_comparable = len(sizes) == 1 or min(sizes) >= _MIN_PROFILE_LENGTH
    return max(sizes) <= 1 or (are_vectors and are_comparable)


def _stack_arrays(name: str, arrays: list[Matrix]) -> Column:
    vectors = [np.asarray(array).reshape(-1) for array in arrays]
    if all(vector.size <= 1 for vector in vectors):
        missing = "" if any(vector.dtype.kind == "U" for vector in vectors) else np.nan
        return np.array([vector.item() if vector.size else missing for vector in vectors])
    check_equal_lengths([vector.size for vector in vectors], f"{name!r} element")
    rows = np.stack(vectors)
    # Each element of a struct array may have its own copy of the axis.
    return rows[0] if get_role(name) in ("range", "frequency") and (rows == rows[0]).all() else rows


def reject_label_object(name: str) -> None:
    """Raise InputError if the MATLAB object `name` (an undocumented format) denotes labels."""
    if get_role(name) == "labels":
        raise InputError(
            f"{name!r} is a MATLAB object, such as a string array or a categorical, which only "
            "MATLAB can read. Save it again as cellstr(...)."
        )
