"""Detection of copies: profiles whose magnitudes are equal up to a gain and rounding errors."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Self

import numpy as np

from schemas.arrays import BoolArray, Float64Array, IndexArray, SampleArray
from schemas.dataset import Dataset, Rows
from stages.ingest.episodes.quantisation import estimate_errors, estimate_linear_steps
from stages.ingest.episodes.selection import NO_ROWS, sample_indices_evenly
from stages.ingest.files.fields import FIELDS
from stages.ingest.files.lazy_matrix import iter_row_blocks
from stages.ingest.files.profile_matrix import MAX_AMPLITUDE
from stages.ingest.simulator.radar import Sweeps
from stages.views import Transform, TransformedRows

_MIN_COSINE = 0.85  # no rounding that `quantisation` models changes a profile more
_SWEEP_ERROR = 2e-3  # relative to the RMS: the IDFT spreads a sweep's rounding over every cell
_MIN_COARSE_STEP = 5e-3  # relative to the peak
_MAX_SCAN_ROWS = 2048
_MAX_SCAN_VALUES = 2**20
_MAX_SCAN_BLOCKS = 16
_MAX_SPARSE_PAIRS_PER_ROW = 16


@dataclass(frozen=True, slots=True, eq=False)
class CopyScan:
    """Copies detected before any episode is drawn: row `queries[i]` equals row `supports[i]`."""

    queries: IndexArray
    supports: IndexArray
    is_exhaustive: bool
    """Whether every row was compared. Large data sets are only sampled."""


EMPTY_SCAN = CopyScan(NO_ROWS, NO_ROWS, is_exhaustive=True)


class CopyDetector:
    """A comparator of the rows of `data` and `support`, as they were before added noise."""

    def __init__(self, data: Dataset, support: Dataset) -> None:
        self._data, self._support = data, support
        self.is_same_set = data.fingerprint == support.fingerprint and len(data) == len(support)
        queries, supports = make_grid_views(data), make_grid_views(support)
        self._view_pairs = [(queries[0], supports[0])]
        if not self.is_same_set and len(queries) + len(supports) > 2:
            self._view_pairs.append((queries[-1], supports[-1]))
        if not self.is_same_set:  # one of the sets may be min-max normalised
            self._view_pairs.append((_remove_offset(queries[0]), _remove_offset(supports[0])))

    def find_copies(
        self, queries: IndexArray, supports: IndexArray, mask: BoolArray | None = None
    ) -> BoolArray:
        """Return a `queries` x `supports` matrix that marks which pairs in `mask` are copies."""
        is_copy = np.zeros((len(queries), len(supports)), dtype=np.bool_)
        for pairs in self._iter_copies(queries, supports, ~is_copy if mask is None else mask):
            is_copy[pairs[:, 0], pairs[:, 1]] = True
        return is_copy

    def scan_rows(self) -> CopyScan:
        """Compare a bounded number of rows, so that the cost is independent of the data size."""
        data, support = self._data, self._support
        if self.is_same_set and isinstance(self._view_pairs[0][0].rows, Sweeps):
            return EMPTY_SCAN  # simulated sweeps have independent noise
        max_count = min(_MAX_SCAN_ROWS, _MAX_SCAN_VALUES // data.cell_count + 1)
        queries = sample_indices_evenly(np.arange(len(data)), max_count)
        supports = sample_indices_evenly(np.arange(len(support)), max_count)
        is_exhaustive = max(len(data), len(support)) <= max_count
        if not (is_exhaustive or self.is_same_set):
            matched = sample_indices_evenly(_match_metadata(data, support), max_count // 4 + 1)
            queries = np.union1d(queries, matched[:, 0])
            supports = np.union1d(supports, matched[:, 1])
        mask = (queries[:, None] != supports) | (not self.is_same_set)
        blocks = islice(self._iter_copies(queries, supports, mask), _MAX_SCAN_BLOCKS)
        pairs = np.concatenate([NO_ROWS.reshape(0, 2), *blocks])
        return CopyScan(queries[pairs[:, 0]], supports[pairs[:, 1]], is_exhaustive)

    def _iter_copies(
        self, queries: IndexArray, supports: IndexArray, mask: BoolArray
    ) -> Iterator[IndexArray]:
        for query_view, support_view in self._view_pairs:
            first, second = query_view.read_rows(queries), support_view.read_rows(supports)
            yield from _iter_copy_pairs(first, second, mask)


@dataclass(frozen=True, slots=True, eq=False)
class GridRows:
    """Rows as stored, and their amplitudes on one range grid."""

    stored: SampleArray
    amplitudes: Float64Array
    is_sweep: bool


@dataclass(frozen=True, slots=True, eq=False)
class GridView:
    """Stored rows, and the transforms that map them to one range grid."""

    rows: Rows
    transforms: tuple[Transform, ...]
    is_sweep: bool

    def read_rows(self, indices: IndexArray) -> GridRows:
        stored = self.rows[indices]
        peaks = np.abs(stored).max(axis=1, keepdims=True).astype(np.float64)
        if (peaks > MAX_AMPLITUDE).any():  # squares would overflow; the file readers reject these
            stored = stored / np.maximum(peaks / MAX_AMPLITUDE, 1)
        values = stored
        for transform in self.transforms:
            values = transform(values, indices)
        return GridRows(stored, np.abs(values).astype(np.float64, copy=False), self.is_sweep)


def make_grid_views(dataset: Dataset) -> list[GridView]:
    """Return views of `dataset` on its stored grid and, if the grids differ, on its final grid.

    Transforms that preserve the grid, such as added noise, shift and gain, are omitted.
    """
    rows, is_sweep = dataset.rows, False
    transforms: list[Transform] = []
    while isinstance(rows, TransformedRows):
        is_sweep = rows.source_domain == "frequency"
        is_tapered = is_sweep and rows.step != "IDFT"
        if transforms or is_tapered or rows.cell_count != rows.source.shape[1]:
            transforms.insert(0, rows.transform)
        rows = rows.source
    views = [GridView(rows, (_apply_idft,) if is_sweep else (), is_sweep)]
    return [*views, GridView(rows, tuple(transforms), is_sweep)] if transforms else views


def normalise_rows(amplitudes: Float64Array) -> Float64Array:
    """Scale each row of `amplitudes` to unit norm. An all-zero row is unchanged."""
    return amplitudes / _compute_norms(amplitudes)


def _compute_norms(values: Float64Array) -> Float64Array:
    norms: Float64Array = np.sqrt(np.vecdot(values, values))[:, None]
    return np.maximum(norms, np.finfo(np.float64).tiny)


def _apply_idft(sweeps: SampleArray, _indices: IndexArray) -> SampleArray:
    return np.fft.ifft(sweeps, norm="ortho")


def _remove_offset(view: GridView) -> GridView:
    def subtract_minimum(values: SampleArray, _indices: IndexArray) -> SampleArray:
        amplitudes: SampleArray = np.abs(values)
        return amplitudes - amplitudes.min(axis=1, keepdims=True)

    return replace(view, transforms=(*view.transforms, subtract_minimum))


def _match_metadata(data: Dataset, support: Dataset) -> IndexArray:
    """Return (`data`, `support`) row index pairs with equal metadata: the most likely copies."""
    keys = np.zeros(len(data) + len(support), dtype=np.intp)
    for name in FIELDS:
        columns = getattr(data, name), getattr(support, name)
        if columns[0] is not None and columns[1] is not None:
            column = np.concatenate(columns)
            column = column.round(2) if column.dtype.kind == "f" else column
            values, codes = np.unique(column, return_inverse=True)
            keys = keys * len(values) + codes  # an overflow only adds pairs that are not copies
    _, queries, supports = np.intersect1d(keys[: len(data)], keys[len(data) :], return_indices=True)
    return np.column_stack([queries, supports])


@dataclass(frozen=True, slots=True, eq=False)
class _RoundedProfiles:
    """Amplitudes with the maximum rounding error per cell and the quantisation step per row."""

    amplitudes: Float64Array
    errors: Float64Array
    linear_steps: Float64Array

    @classmethod
    def from_rows(cls, rows: GridRows, indices: IndexArray, cell_count: int) -> Self:
        stored, amplitudes = rows.stored[indices], rows.amplitudes[indices, :cell_count]
        steps = estimate_linear_steps(stored)
        errors = estimate_errors(stored, steps, amplitudes)
        if rows.is_sweep:
            errors += _SWEEP_ERROR * _compute_norms(amplitudes) / np.sqrt(cell_count)
        return cls(amplitudes, errors, steps[:, 0])

    @property
    def max_error_angles(self) -> Float64Array:
        ratios = _compute_norms(self.errors) / _compute_norms(self.amplitudes)
        return np.arcsin(np.minimum(ratios, 1))


def _iter_copy_pairs(
    queries: GridRows, supports: GridRows, mask: BoolArray
) -> Iterator[IndexArray]:
    """Yield blocks of the (query index, support index) pairs in `mask` that are copies.

    Two cheap necessary conditions on the cosine precede the per-cell test. Only the cells
    common to both grids are compared.
    """
    cell_count = min(queries.amplitudes.shape[1], supports.amplitudes.shape[1])
    unit_queries = normalise_rows(queries.amplitudes[:, :cell_count])
    unit_supports = normalise_rows(supports.amplitudes[:, :cell_count])
    cosines = _compute_cosines(unit_queries, unit_supports, mask)
    is_candidate = mask & (cosines > _MIN_COSINE)
    rows, columns = (np.flatnonzero(is_candidate.any(axis=axis)) for axis in (1, 0))
    if not rows.size:
        return
    first = _RoundedProfiles.from_rows(queries, rows, cell_count)
    second = _RoundedProfiles.from_rows(supports, columns, cell_count)
    window = np.ix_(rows, columns)
    min_cosines = 1 - (first.max_error_angles + second.max_error_angles.T) ** 2 / 2
    candidates = np.argwhere(is_candidate[window] & (cosines[window] >= min_cosines))
    for block in iter_row_blocks(len(candidates), 8 * cell_count):
        pairs = candidates[block][_compare_pairs(first, second, *candidates[block].T)]
        if pairs.size:
            yield np.column_stack([rows[pairs[:, 0]], columns[pairs[:, 1]]])


def _compute_cosines(
    queries: Float64Array, supports: Float64Array, mask: BoolArray
) -> Float64Array:
    """Return `queries` x `supports` cosines of unit rows. Only the entries in `mask` are valid."""
    if np.count_nonzero(mask) > _MAX_SPARSE_PAIRS_PER_ROW * sum(mask.shape):
        return np.asarray(queries @ supports.T, dtype=np.float64)
    # A matrix product wakes the BLAS threads, whose spinning would double the CPU of a run.
    rows, columns = mask.nonzero()
    cosines = np.zeros(mask.shape)
    cosines[rows, columns] = np.vecdot(queries[rows], supports[columns])
    return cosines


def _compare_pairs(
    first: _RoundedProfiles, second: _RoundedProfiles, rows: IndexArray, columns: IndexArray
) -> BoolArray:
    """Return, per (`rows`, `columns`) pair, if one gain overlaps every cell's error intervals."""
    a, a_errors, a_steps = first.amplitudes[rows], first.errors[rows], first.linear_steps[rows]
    b, b_errors = second.amplitudes[columns], second.errors[columns]
    # Truncation lowers a value by up to a step; rounding raises it by up to half a step.
    a_low, b_low = np.maximum(a - 0.75 * a_errors, 0), np.maximum(b - 0.75 * b_errors, 0)
    min_gains, min_inverse_gains = a_low / (b + b_errors), b_low / (a + a_errors)
    has_overlap = min_gains.max(axis=1) * min_inverse_gains.max(axis=1) <= 1

    # With equal quantiser and gain a copy has equal levels, so any difference is signal.
    a_peaks, b_peaks = a.max(axis=1), b.max(axis=1)
    has_same_levels = (
        np.isclose(a_steps, second.linear_steps[columns], rtol=1e-3, atol=0)
        & (np.abs(a_peaks - b_peaks) < 2.5 * a_steps)
        & (a_steps > _MIN_COARSE_STEP * a_peaks)
    )
    return np.where(has_same_levels, np.abs(a - b).max(axis=1) < a_steps / 2, has_overlap)
