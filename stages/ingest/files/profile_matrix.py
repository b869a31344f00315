"""Validation, conversion to linear amplitude and hashing of profiles, in memory or on disk."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import xxhash

from schemas.arrays import IndexArray, SampleArray
from schemas.dataset import Rows
from schemas.errors import InputError
from schemas.reading import Scale
from stages.ingest.files.lazy_matrix import (
    LazyMatrix,
    TemporaryBuffer,
    iter_row_blocks,
    map_raw_matrix,
)
from stages.ingest.files.schema import Inferred, ProfileSchema

MAX_IN_MEMORY_BYTES = 2**27
MAX_AMPLITUDE = 1e100  # above this, or below its inverse, a profile's power leaves float64's range
_HASH_BATCH_SIZE = 2**15


class ProfileMatrix:
    """The profiles of several schemas, as one matrix of linear values."""

    def __init__(self, schemas: Sequence[ProfileSchema], scale: Scale, *, is_sweep: bool) -> None:
        self._schemas = schemas
        self._matrices = [schema.profiles for schema in schemas]
        self._offsets = np.cumsum([0, *map(len, self._matrices)])
        self._scale = scale
        self._is_sweep = is_sweep
        self.shape = (int(self._offsets[-1]), self._matrices[0].shape[1])
        types = {np.result_type(matrix.dtype, np.float32) for matrix in self._matrices}
        self.dtype: np.dtype[Any] = np.result_type(*types, np.complex64 if is_sweep else np.float32)
        if scale in ("db", "power") or self.dtype.char in "gG":
            self.dtype = np.dtype(complex if self.dtype.kind == "c" else float)
        self.is_zero = np.zeros(self.shape[0], dtype=np.bool_)
        self.content_hash = b""

    def __getitem__(self, indices: IndexArray, /) -> SampleArray:
        rows = np.arange(self.shape[0])[indices] if (indices < 0).any() else indices
        matrix_indices = np.searchsorted(self._offsets, rows, side="right") - 1
        # Consecutive rows of one matrix are read together.
        breaks = np.flatnonzero((np.diff(rows) != 1) | (np.diff(matrix_indices) != 0)) + 1
        values = np.empty((len(rows), self.shape[1]), self.dtype)
        for start, stop in pairwise([0, *breaks, len(rows)] if len(rows) else []):
            first_row = rows[start] - self._offsets[matrix_indices[start]]
            window = self._matrices[matrix_indices[start]][first_row : first_row + stop - start, :]
            values[start:stop] = self._convert_to_linear(np.asarray(window))
        return values

    def load_rows(self) -> Rows:
        """Validate all profiles, set `is_zero` and `content_hash`, and return random-access rows.

        Large data stays on disk, in a row-major temporary copy if the file is not row-major.
        """
        digest = xxhash.xxh3_128()
        lazy = [matrix for matrix in self._matrices if isinstance(matrix, LazyMatrix)]
        size_bytes = self.shape[0] * self.shape[1] * self.dtype.itemsize
        loaded = buffer = None
        if not lazy or size_bytes <= MAX_IN_MEMORY_BYTES:
            loaded = np.empty(self.shape, self.dtype)
        elif any(matrix.is_transposed or not matrix.is_contiguous for matrix in lazy):
            buffer = TemporaryBuffer()
        for block in iter_row_blocks(*self.shape):
            pieces = list(self._iter_linear_pieces(block))
            values = pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
            values = np.ascontiguousarray(values, self.dtype)
            self._check_values(values, block.start)
            _update_hash(digest, values)
            if loaded is not None:
                loaded[block] = values
            elif buffer:
                buffer.append_bytes(values.tobytes())
        self.content_hash = digest.digest()
        if buffer:
            copy = map_raw_matrix(buffer.open_file, 0, self.shape, self.dtype)
            schema = ProfileSchema(values=copy, source=Inferred("a temporary copy", "the layout"))
            rows = ProfileMatrix([schema], "amplitude", is_sweep=self._is_sweep)
            rows.is_zero, rows.content_hash = self.is_zero, self.content_hash
            return rows
        return self if loaded is None else loaded

    def format_location(self, row: int, cell: int | None = None) -> str:
        """Return the file of `row` and its position in that file, for messages."""
        index = int(np.searchsorted(self._offsets, row, side="right")) - 1
        return self._schemas[index].format_location(row - int(self._offsets[index]), cell)

    def _iter_linear_pieces(self, block: slice) -> Iterator[SampleArray]:
        """Yield the rows of `block`, matrix by matrix, after checking their sign."""
        first, last = np.searchsorted(self._offsets, (block.start, block.stop - 1), "right") - 1
        offsets = self._offsets[first : last + 1].tolist()
        for matrix, offset in zip(self._matrices[first : last + 1], offsets, strict=True):
            start = max(offset, block.start)
            piece = np.asarray(matrix[start - offset : block.stop - offset, :])
            if piece.dtype.kind != "c" and self._scale in ("amplitude", "power"):
                self._check_sign(piece, start)
            yield self._convert_to_linear(piece)

    def _convert_to_linear(self, values: SampleArray) -> SampleArray:
        return values if self._is_sweep else convert_to_linear(values, self._scale)

    def _check_sign(self, values: SampleArray, first_row: int) -> None:
        if values.min() < 0:
            row, cell = np.argwhere(values < 0)[0].tolist()
            raise InputError(
                f"{self.format_location(first_row + row, cell)} has a negative value, "
                f"{values[row, cell]:.4g}, which is not a valid {self._scale}. Pass --scale db for "
                "values in dB, or --scale signed to use the magnitudes of signed samples."
            )

    def _check_values(self, values: SampleArray, first_row: int) -> None:
        components = values.view(values.real.dtype)
        maxima, minima = components.max(axis=1), components.min(axis=1)
        if not (is_finite := np.isfinite(maxima) & np.isfinite(minima)).all():
            row = int(is_finite.argmin())
            cell = int(np.isfinite(values[row]).argmin())
            raise InputError(
                f"{self.format_location(first_row + row, cell)} is NaN or infinite in cell {cell}. "
                "Export the profile again or remove it."
            )
        peaks = np.maximum(maxima, -minima.astype(np.float64))
        self.is_zero[first_row : first_row + len(peaks)] = peaks == 0
        is_extreme = (peaks > MAX_AMPLITUDE) | ((peaks < 1 / MAX_AMPLITUDE) & (peaks > 0))
        if is_extreme.any():
            row = int(is_extreme.argmax())
            raise InputError(
                f"{self.format_location(first_row + row)} has peak amplitude {peaks[row]:.3g}, "
                f"outside {1 / MAX_AMPLITUDE:g} to {MAX_AMPLITUDE:g}. Check --scale, or rescale it."
            )


def convert_to_linear(values: SampleArray, scale: Scale) -> SampleArray:
    if values.dtype.kind == "c" or scale == "amplitude":
        return values
    real = values.astype(np.float64)
    if scale == "db":
        return np.power(10, real / 20)
    return np.sqrt(real) if scale == "power" else np.abs(real)


def hash_rows(rows: Rows) -> bytes:
    """Return the `content_hash` of a `ProfileMatrix` with the same values as `rows`."""
    digest = xxhash.xxh3_128()
    for block in iter_row_blocks(*rows.shape):
        _update_hash(digest, np.ascontiguousarray(rows[np.arange(block.start, block.stop)]))
    return digest.digest()


def _update_hash(digest: xxhash.xxh3_128, values: SampleArray) -> None:
    """Update `digest` with `values` as float64, so the hash is independent of the stored dtype."""
    flat = values.view(values.real.dtype).reshape(-1)
    for start in range(0, flat.size, _HASH_BATCH_SIZE):
        digest.update(flat[start : start + _HASH_BATCH_SIZE].astype("<f8", copy=False).data)
