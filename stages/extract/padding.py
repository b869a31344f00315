"""Detection of padding: cells filled with a constant to extend a profile to a common length."""

from collections.abc import Iterator

import numpy as np

from schemas.arrays import BoolArray, Float64Array, IndexArray
from stages.extract.cells import count_run_lengths, roll_rows

MIN_RUN_CELLS = 4
EQUALITY_TOLERANCE = 1e-12
"""Neighbours that differ by less than this fraction of the peak count as equal."""
MAX_TAPER_RATIO = 0.25
"""The largest first step of a noiseless target, over its median distance from the constant."""


def find_padding(amplitudes: Float64Array) -> BoolArray:
    """Return a mask of the padding in `amplitudes`, which is at most one circular run per row.

    Padding is the longest run of equal values below the peak, if the other cells are noisy.
    """
    cell_count = amplitudes.shape[1]
    padding = np.zeros(amplitudes.shape, dtype=np.bool_)
    # Fewer cells than this between constants are more likely a noiseless target than a whole frame.
    min_measured_count = min(max(cell_count // 5, 24), 64, max(cell_count // 2, 16))
    peaks = amplitudes.max(axis=1, keepdims=True)
    is_repeat = np.abs(amplitudes - np.roll(amplitudes, 1, axis=1)) <= EQUALITY_TOLERANCE * peaks
    row_indices = np.flatnonzero(np.count_nonzero(is_repeat, axis=1) >= MIN_RUN_CELLS - 1)
    if not row_indices.size or cell_count <= min_measured_count:
        return padding

    rows = amplitudes[row_indices]
    run_lengths = 1 + count_run_lengths(is_repeat[row_indices] & (rows < peaks[row_indices]))
    origins = (run_lengths.argmax(axis=1) + 1) % cell_count
    measured_counts = cell_count - run_lengths.max(axis=1, keepdims=True)
    is_padded = (
        (measured_counts >= min_measured_count)
        & (measured_counts <= cell_count - MIN_RUN_CELLS)
        & ~_detect_noiseless_rows(roll_rows(rows, origins), measured_counts)
    )
    offsets = (np.arange(cell_count) - origins[:, None]) % cell_count
    padding[row_indices] = is_padded & (offsets >= measured_counts)
    return padding


def iter_unpadded_rows(
    amplitudes: Float64Array, padding: BoolArray
) -> Iterator[tuple[IndexArray, Float64Array]]:
    """Yield (row indices, rows of `amplitudes` without `padding`), grouped by cell count."""
    if not padding.any():
        yield np.arange(len(amplitudes)), amplitudes
        return
    padded_counts = np.count_nonzero(padding, axis=1)
    origins = (np.roll(padding, 1, axis=1) & ~padding).argmax(axis=1)
    for padded_count in np.unique(padded_counts):
        row_indices = np.flatnonzero(padded_counts == padded_count)
        rows = roll_rows(amplitudes[row_indices], origins[row_indices])
        yield row_indices, rows[:, : amplitudes.shape[1] - padded_count]


def _detect_noiseless_rows(rows: Float64Array, measured_counts: IndexArray) -> BoolArray:
    """Return, as rows x 1, whether the final run of each of `rows` is a noiseless background.

    True if the `measured_counts` cells before the run have too few local maxima for noise, contain
    another long run of the same value, or taper into the run at both ends. Padding truncates noise
    without a taper.
    """
    inner = rows[:, 1:-1]
    maximum_counts = ((inner > rows[:, :-2]) & (inner > rows[:, 2:])).sum(axis=1, keepdims=True)
    is_smooth = maximum_counts < np.maximum(measured_counts // 32, 3)

    distances = np.abs(rows - rows[:, -1:])
    is_gap = (distances == 0) & (np.arange(rows.shape[1]) < measured_counts)
    gap_lengths = count_run_lengths(is_gap).max(axis=1, keepdims=True)
    is_sparse = gap_lengths >= np.maximum(measured_counts // 16, MIN_RUN_CELLS)

    middles = rows.shape[1] - 1 - measured_counts // 2
    medians = np.take_along_axis(np.sort(distances, axis=1), middles, axis=1)
    last_cells = np.take_along_axis(distances, measured_counts - [1, 2, 3], axis=1)
    ends = np.stack([distances[:, :3], last_cells])
    is_tapered = (ends[..., :1] <= MAX_TAPER_RATIO * medians) & (np.diff(ends) > 0)
    is_noiseless: BoolArray = is_smooth | is_sparse | is_tapered.all(axis=(0, 2))[:, None]
    return is_noiseless
