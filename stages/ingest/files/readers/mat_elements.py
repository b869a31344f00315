"""Validation of the data elements of MAT files of versions 5 to 7.

`scipy.io.loadmat` trusts sizes and type codes: an unknown code causes a segmentation fault in
scipy 1.18, and a corrupt size can exhaust memory. Each variable is therefore validated first.
"""

import math
import struct
import zlib
from collections.abc import Iterator

import numpy as np

from schemas.arrays import SampleArray
from schemas.errors import InputError
from stages.ingest.files.limits import MAX_LOADED_BYTES, check_nesting_depth, check_size

# Element type codes, array class codes and flags, from MathWorks' "MAT-File Format".
_MATRIX, _COMPRESSED = 14, 15
_INTEGER_TYPES = {1: "i1", 2: "u1", 3: "i2", 4: "u2", 5: "i4", 6: "u4", 12: "i8", 13: "u8"}
_NUMERIC_TYPES = _INTEGER_TYPES | {7: "f4", 9: "f8"}
_KNOWN_TYPES = frozenset({*_NUMERIC_TYPES, _MATRIX, 16, 17, 18})
_STRUCT, _CHAR, _SPARSE, _FIRST_NUMERIC, _LAST_NUMERIC, _OPAQUE = 2, 4, 5, 6, 15, 17
_COMPLEX_FLAG = 0x800

type MatElement = tuple[int, memoryview]  # type code and data


def iter_validated_variables(
    body: memoryview, byte_order: str
) -> Iterator[tuple[str, memoryview, SampleArray | None]]:
    """Yield the name, decompressed element and, if numeric, values of each variable in `body`.

    Decoding numeric arrays here instead of in scipy halves the read time of small files.
    """
    decompressed_bytes = offset = 0
    while offset < len(body):
        type_code, size = struct.unpack_from(f"{byte_order}II", body, offset)
        content = body[offset : offset + 8 + size]
        _check_integrity(len(content) == 8 + size)
        offset += len(content)
        if type_code == _COMPRESSED:
            stream = zlib.decompressobj()
            tag = stream.decompress(content[8:], 8)
            type_code, size = struct.unpack(f"{byte_order}II", tag)
            decompressed_bytes += size
            check_size("the file", decompressed_bytes, MAX_LOADED_BYTES)
            content = memoryview(tag + stream.decompress(stream.unconsumed_tail, size + 1))
            _check_integrity(stream.eof and len(content) == 8 + size)
        _check_integrity(type_code == _MATRIX)
        elements = _split_elements(content[8:], byte_order)
        values = _validate_matrix(elements, byte_order, depth=0)
        yield str(elements[2][1], "latin-1"), content, values


def _validate_matrix(elements: list[MatElement], byte_order: str, depth: int) -> SampleArray | None:
    """Validate the `elements` of a matrix recursively; return its values if dense and numeric."""
    check_nesting_depth(depth)
    _check_integrity(len(elements) >= 3 and len(elements[0][1]) == 8)
    (flags,) = struct.unpack_from(f"{byte_order}I", elements[0][1])
    array_class = flags & 0xFF
    children = [data for type_code, data in elements if type_code == _MATRIX]
    if array_class != _OPAQUE:
        shape = struct.unpack(f"{byte_order}{len(elements[1][1]) // 4}I", elements[1][1])
        count = math.prod(shape)
        if array_class != _SPARSE:
            check_size("a variable", count, MAX_LOADED_BYTES)
            _check_integrity(len(shape) >= 2 and count <= sum(len(data) for _, data in elements))
        if array_class == _STRUCT:
            (name_length,) = struct.unpack(f"{byte_order}I", elements[3][1])
            _check_integrity(len(children) * name_length == count * len(elements[4][1]))
        if _CHAR <= array_class <= _LAST_NUMERIC:
            expected_count = (6 if array_class == _SPARSE else 4) + bool(flags & _COMPLEX_FLAG)
            _check_integrity(len(elements) == expected_count and not children)
        if _FIRST_NUMERIC <= array_class <= _LAST_NUMERIC:
            return _decode_values(elements[3:], byte_order, count).reshape(shape, order="F")
    for child in filter(len, children):
        _validate_matrix(_split_elements(child, byte_order), byte_order, depth + 1)
    return None


def _decode_values(elements: list[MatElement], byte_order: str, count: int) -> SampleArray:
    _check_integrity(all(type_code in _NUMERIC_TYPES for type_code, _ in elements))
    components = [np.frombuffer(data, byte_order + _NUMERIC_TYPES[code]) for code, data in elements]
    _check_integrity(all(component.size == count for component in components))
    if len(components) == 1:
        return components[0]
    values = components[0].astype(np.result_type(*components, np.complex64))
    values.imag = components[1]
    return values


def _split_elements(content: memoryview, byte_order: str) -> list[MatElement]:
    elements = []
    offset = 0
    while offset < len(content):
        type_code, size = struct.unpack_from(f"{byte_order}II", content, offset)
        start, end = offset + 8, offset + 8 + size + -size % 8
        if type_code >> 16:  # small data element: up to four bytes inside the tag
            type_code, size, start, end = type_code & 0xFFFF, type_code >> 16, offset + 4, start
        _check_integrity(type_code in _KNOWN_TYPES and start + size <= min(len(content), end))
        elements.append((type_code, content[start : start + size]))
        offset = end
    return elements


def _check_integrity(is_valid: bool) -> None:
    if not is_valid:
        raise InputError("a variable is corrupt or truncated. Copy or save the file again.")
