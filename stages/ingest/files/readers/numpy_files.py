"""The readers of npy and npz files. They validate each header first and never load a pickle."""

import math
import struct
import zipfile
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from schemas.errors import InputError
from schemas.reading import ReadOptions
from stages.ingest.files.content import Variables, VariableSet
from stages.ingest.files.lazy_matrix import (
    LAZY_THRESHOLD_BYTES,
    Matrix,
    TemporaryBuffer,
    make_file_opener,
    map_raw_matrix,
)
from stages.ingest.files.limits import MAX_LAZY_BYTES, MAX_LOADED_BYTES, check_size
from stages.ingest.files.names import get_role
from stages.ingest.files.readers.flattening import flatten_tree
from stages.ingest.files.readers.selection import find_unselected_names

_ZIP_LOCAL_HEADER = struct.Struct("<26xHH")  # ends with the lengths of two variable-size fields


def read_npy(path: Path, options: ReadOptions) -> VariableSet:
    with path.open("rb") as file:
        values = _load_array(file, "the array", path.stat().st_size, path, 0)
    variables = flatten_tree(values, "array")
    return VariableSet(variables, "array" if "array" in variables else None)


def read_npz(path: Path, options: ReadOptions) -> VariableSet:
    variables: Variables = {}
    with zipfile.ZipFile(path) as archive:
        members = {m.filename[:-4]: m for m in archive.infolist() if m.filename.endswith(".npy")}
        for name in find_unselected_names(members, options):
            if members[name].file_size > LAZY_THRESHOLD_BYTES and not get_role(name):
                del members[name]
        compressed = [m for m in members.values() if m.compress_type != zipfile.ZIP_STORED]
        check_size("the archive", sum(member.file_size for member in compressed), MAX_LOADED_BYTES)
        for name, member in members.items():
            with archive.open(member) as file:
                offset = None if member in compressed else _read_data_offset(member, path)
                values = _load_array(file, repr(name), member.file_size, path, offset)
            variables |= flatten_tree(values, name)
    return VariableSet(variables, is_npz=True)


def _read_data_offset(member: zipfile.ZipInfo, path: Path) -> int:
    with path.open("rb") as file:
        file.seek(member.header_offset)
        lengths: tuple[int, int] = _ZIP_LOCAL_HEADER.unpack(file.read(_ZIP_LOCAL_HEADER.size))
        return file.tell() + sum(lengths)


def _load_array(file: IO[bytes], name: str, length: int, path: Path, offset: int | None) -> Matrix:
    """Load `length` bytes of `file`. `offset` is their position in `path`; None if compressed."""
    version = npy.read_magic(file)
    read_header = npy.read_array_header_1_0 if version == (1, 0) else npy.read_array_header_2_0
    shape, is_fortran_order, dtype = read_header(file)
    if dtype.hasobject:
        raise InputError(
            f"{name} contains pickled Python objects, which are never loaded. Save text with "
            "dtype=str, and profiles as one numeric matrix: they must be of equal length."
        )
    size_bytes = math.prod(shape) * max(1, dtype.itemsize)
    shape = tuple(dimension for dimension in shape if dimension != 1)
    is_lazy = len(shape) == 2 and dtype.kind in "iufc" and size_bytes > LAZY_THRESHOLD_BYTES
    check_size(name, size_bytes, MAX_LAZY_BYTES if is_lazy else MAX_LOADED_BYTES)
    if file.tell() + size_bytes > length:
        raise InputError(f"{name} is truncated: it declares {size_bytes:,} bytes. Save it again.")
    if not is_lazy:
        file.seek(0)
        return np.asarray(npy.read_array(file, allow_pickle=False))
    if offset is None:
        buffer = TemporaryBuffer()
        while data := file.read(LAZY_THRESHOLD_BYTES):
            buffer.append_bytes(data)
    open_file = buffer.open_file if offset is None else make_file_opener(path)
    data_offset = 0 if offset is None else offset + file.tell()
    if is_fortran_order:
        return map_raw_matrix(open_file, data_offset, shape[::-1], dtype).T
    return map_raw_matrix(open_file, data_offset, shape, dtype)
