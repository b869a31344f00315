"""The reader of HDF5 files, including those with the conventions of MATLAB v7.3, Octave and CF."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from schemas.arrays import SampleArray
from schemas.errors import InputError
from schemas.reading import ReadOptions
from stages.ingest.files.content import Column, VariableSet
from stages.ingest.files.lazy_matrix import (
    LAZY_THRESHOLD_BYTES,
    LazyMatrix,
    Matrix,
    make_file_opener,
    map_raw_matrix,
)
from stages.ingest.files.limits import (
    MAX_LAZY_BYTES,
    MAX_LOADED_BYTES,
    check_nesting_depth,
    check_size,
)
from stages.ingest.files.names import get_role, get_unit_factor, make_natural_sort_key
from stages.ingest.files.readers.flattening import flatten_tree, reject_label_object
from stages.ingest.files.readers.selection import find_unselected_names

_MATLAB_ARRAY_CLASSES = {"double", "single", "logical", "char", "cell", "canonical empty"}
_PACKING_ATTRIBUTES = ("scale_factor", "add_offset", "_fillvalue", "missing_value", "_unsigned")


def read_hdf5(path: Path, options: ReadOptions) -> VariableSet:
    with h5py.File(path, "r", locking=False) as file:
        loader = _TreeLoader(path.absolute(), _find_skipped_names(file, options))
        return VariableSet(flatten_tree(loader.load_node(file, depth=0)))


def _find_skipped_names(file: Any, options: ReadOptions) -> set[str]:
    """Return the unselected dataset paths in `file` that are unwritten, or large non-metadata."""
    names: list[str] = []
    file.visit(names.append)
    nodes = {n: node for n in names if n[0] != "#" and isinstance(node := file[n], h5py.Dataset)}
    return {
        f"/{name}"
        for name in find_unselected_names(nodes, options)
        if (nodes[name].nbytes > LAZY_THRESHOLD_BYTES and not get_role(name))
        or not nodes[name].id.get_storage_size()
    }


class _TreeLoader:
    """Loads an HDF5 tree, with size and depth limits that also cover links and references."""

    def __init__(self, path: Path, skipped_names: set[str]) -> None:
        self._path, self._skipped_names = path, skipped_names
        self._loaded_bytes = 0
        self._visited_ids: set[Any] = set()

    def load_node(self, node: Any, depth: int) -> object:
        check_nesting_depth(depth)
        if isinstance(node, h5py.Group):
            load = (
                self._load_octave_value if "OCTAVE_NEW_FORMAT" in node.attrs else self._load_group
            )
            return load(node, depth) if self._record_visit(node) else None
        if not isinstance(node, h5py.Dataset) or not node.size or node.attrs.get("MATLAB_empty"):
            return None
        if self._skipped_names and node.name in self._skipped_names:
            return None
        if node.is_virtual or node.external:
            raise InputError(f"{node.name!r} is stored in other files. Read those files instead.")
        class_name = _decode_text(node.attrs.get("MATLAB_class", ""))
        if class_name and class_name not in _MATLAB_ARRAY_CLASSES and "int" not in class_name:
            reject_label_object(node.name)
            return None
        if h5py.check_ref_dtype(node.dtype):
            self._reserve_bytes(node.size * 8)
            references, file = np.ravel(node[()]) if self._record_visit(node) else (), node.file
            return [self.load_node(file[reference], depth + 1) for reference in references]
        values = self._load_array(node)
        if class_name == "char":
            lines = np.atleast_2d(np.asarray(values).T).astype("<u2")
            return np.array([line.tobytes().decode("utf-16-le") for line in lines])
        return values.T if class_name else values

    def _load_group(self, group: Any, depth: int) -> dict[str, object]:
        tree = dict(_iter_metadata_attributes(group))
        for name in sorted(group, key=make_natural_sort_key):
            if name[0] != "#" and isinstance(group.get(name, getlink=True), h5py.HardLink):
                node, key = group[name], name
                if isinstance(node, h5py.Dataset) and get_role(name):
                    key = _append_unit(name, _decode_text(node.attrs.get("units", "")))
                value = tree[key] = self.load_node(node, depth + 1)
                if isinstance(value, np.ndarray | LazyMatrix) and not get_role(name):
                    tree |= {f"{key}/{k}": v for k, v in _iter_metadata_attributes(node)}
        return tree

    def _load_octave_value(self, group: Any, depth: int) -> object:
        """Load `group`, a `save -hdf5` variable with a `type` and a transposed `value`."""
        members = self._load_group(group, depth)
        type_name, value = str(members["type"]), members["value"]
        if isinstance(value, dict):
            if type_name == "cell":
                return [element for name, element in value.items() if name != "dims"]
            return value if type_name.endswith("struct") else None
        if not isinstance(value, np.ndarray | LazyMatrix) or value.ndim == 1:
            return None  # the value of an empty array is its dimensions
        if type_name.endswith("range"):
            base, limit, increment = np.asarray(value).item()
            count = int((limit - base) / increment + 1 + 1e-9) if increment else 0
            self._reserve_bytes(8 * max(count, 0))
            return base + increment * np.arange(count)
        if type_name.endswith("string"):
            return np.array([_decode_text(line.tobytes()) for line in np.asarray(value).T])
        return value.T

    def _load_array(self, node: Any) -> Matrix:
        packing = {n.lower(): node.attrs[n] for n in node.attrs if n.lower() in _PACKING_ATTRIBUTES}
        dtype = _convert_compound(np.empty(0, node.dtype)).dtype
        is_large = node.nbytes > LAZY_THRESHOLD_BYTES
        if is_lazy := is_large and node.ndim == 2 and dtype.kind in "iufc":
            check_size(repr(node.name), node.nbytes, MAX_LAZY_BYTES)
        else:
            self._reserve_bytes(node.nbytes)
        if is_large and not node.id.get_storage_size():
            raise InputError(
                f"{node.name!r} was declared but never written. Save it again, or pass "
                "--variable with the dataset that holds the profiles."
            )
        if h5py.check_string_dtype(node.dtype):
            return np.array(node.asstr("utf-8", "backslashreplace")[()], dtype=np.str_)
        unpack = partial(_unpack_values, packing)
        if not is_lazy:
            return unpack(_convert_compound(np.asarray(node[()])))
        stored = _map_dataset(self._path, node, dtype)
        return replace(
            stored,
            read_window=lambda rows, columns: unpack(stored.read_window(rows, columns)),
            dtype=unpack(np.empty(0, dtype)).dtype,
        )

    def _record_visit(self, node: Any) -> bool:
        """Record `node`, and return whether this is its first visit."""
        is_new = node.id not in self._visited_ids
        self._visited_ids.add(node.id)
        return is_new

    def _reserve_bytes(self, size_bytes: int) -> None:
        self._loaded_bytes += size_bytes
        check_size("the file", self._loaded_bytes, MAX_LOADED_BYTES)


def _map_dataset(path: Path, node: Any, dtype: np.dtype[Any]) -> LazyMatrix:
    """Return a lazy view of `node`, which bypasses h5py if the storage is contiguous."""
    name, offset, open_file = node.name, node.id.get_offset(), make_file_opener(path)
    if offset is not None and dtype.itemsize == node.dtype.itemsize:
        return map_raw_matrix(open_file, offset, node.shape, dtype)

    def read_window(rows: range, columns: range) -> SampleArray:
        with open_file(), h5py.File(path, "r", locking=False) as file:
            values = file[name][rows.start : rows.stop, columns.start : columns.stop]
        return _convert_compound(values)

    height, width = node.shape
    return LazyMatrix(read_window, dtype, range(height), range(width), is_contiguous=False)


def _unpack_values(packing: dict[str, Any], values: SampleArray) -> SampleArray:
    """Apply the CF attributes in `packing` to `values`. A fill value becomes NaN."""
    if values.dtype.kind not in "iuf":
        return values
    stored = values
    if values.dtype.kind == "i" and _decode_text(packing.get("_unsigned")).lower() == "true":
        values = values.view(values.dtype.str.replace("i", "u"))
    for name in packing.keys() & {"_fillvalue", "missing_value"}:
        values = np.where(np.isin(stored, packing[name]), np.nan, values)
    if packing.keys() & {"scale_factor", "add_offset"}:
        factor, offset = packing.get("scale_factor", 1), packing.get("add_offset", 0)
        values = np.asarray(values.astype(np.float64) * np.float64(factor) + np.float64(offset))
    return values


def _append_unit(name: str, units: str) -> str:
    """Return `name` with the unit from the attribute `units`, unless it is the default unit."""
    unit = units.partition(" since ")[0]
    return f"{name} ({unit})" if get_unit_factor(unit) != 1 == get_unit_factor(name) else name


def _iter_metadata_attributes(node: Any) -> Iterator[tuple[str, object]]:
    for name in filter(get_role, node.attrs):
        value = np.asarray(node.attrs[name])
        if value.dtype.kind in "SO":
            value = np.array([_decode_text(item) for item in value.reshape(-1)])
        yield name, value


def _decode_text(value: object) -> str:
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def _convert_compound(values: Column) -> SampleArray:
    """Convert `values` to complex if it is a compound of real and imaginary members."""
    names = values.dtype.names or ()
    if [name[:1].lower() for name in names] not in (["r", "i"], ["i", "q"]):
        return values
    return np.asarray(values[names[0]] + 1j * values[names[1]])
