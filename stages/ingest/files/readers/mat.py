"""The reader of MATLAB files of every version."""

import io
from pathlib import Path
from typing import Any

from schemas.errors import InputError
from schemas.reading import ReadOptions
from stages.ingest.files.content import VariableSet
from stages.ingest.files.limits import MAX_LOADED_BYTES, check_size
from stages.ingest.files.readers.flattening import flatten_tree, reject_label_object
from stages.ingest.files.readers.mat_elements import iter_validated_variables
from stages.ingest.files.readers.signatures import check_octave_format

_HEADER_BYTES = 128
# Keyed by the version and the endian indicator, which end the header.
_V5_BYTE_ORDERS = {b"\x00\x01IM": "<", b"\x01\x00MI": ">"}
_V73_SIGNATURES = (b"\x00\x02IM", b"\x02\x00MI")


def read_mat(path: Path, options: ReadOptions) -> VariableSet:
    with path.open("rb", buffering=0) as file:
        header = file.read(_HEADER_BYTES)
        if header[-4:] in _V73_SIGNATURES or header.startswith(b"\x89HDF"):
            from stages.ingest.files.readers.hdf5 import read_hdf5

            return read_hdf5(path, options)
        check_size("the file", file.seek(0, io.SEEK_END), MAX_LOADED_BYTES)
        file.seek(len(header))
        body = file.read()
    tree: dict[str, object] = {}
    if byte_order := _V5_BYTE_ORDERS.get(header[-4:]):
        for name, content, values in iter_validated_variables(memoryview(body), byte_order):
            if name in tree:
                raise InputError(f"two variables are named {name!r}. Rename one.")
            if values is None:
                tree |= _load_variables_with_scipy(header + content)
            elif name:  # MATLAB stores the state of its objects in an unnamed variable
                tree[name] = values
    else:
        check_octave_format(header)
        if 0 not in header[:4]:
            raise InputError("not a MAT file, or truncated. Check the extension and the file size.")
        tree = _load_variables_with_scipy(
            header + body
        )  # version 4 has no header and no compression
    return VariableSet(flatten_tree(tree))


def _load_variables_with_scipy(content: bytes) -> dict[str, object]:
    from scipy.io import loadmat

    file: Any = io.BytesIO(content)
    variables: dict[str, Any] = dict(loadmat(file))
    for record in variables.pop("None", ()):  # scipy's key for an object that it cannot read
        reject_label_object(record[0].decode())
    return {name: value for name, value in variables.items() if not name.startswith("__")}
