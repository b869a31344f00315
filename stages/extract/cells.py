"""Row-wise operations along the range axis of a profiles x cells array."""

import math

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from schemas.arrays import BoolArray, Float64Array, IndexArray


def roll_rows[Real: (np.float32, np.float64)](
    rows: NDArray[Real], origins: IndexArray
) -> NDArray[Real]:
    """Shift each of `rows` circularly so that it starts at its cell index in `origins`."""
    tiled: NDArray[Real] = np.concatenate([rows, rows], axis=1)
    shifts = as_strided(tiled, (*rows.shape, rows.shape[1]), (*tiled.strides, tiled.strides[1]))
    return shifts[np.arange(len(rows)), origins]


def max_pool(rows: Float64Array, max_length: int) -> tuple[Float64Array, int]:
    """Max-pool the last axis of `rows` to at most `max_length`; also return the pool size."""
    step = math.ceil(rows.shape[-1] / max_length)
    return np.maximum.reduceat(rows, np.arange(0, rows.shape[-1], step), axis=-1), step


def sum_windows(rows: Float64Array, width: int) -> Float64Array:
    """Return, per cell of `rows`, the circular sum of the next `width` cells."""
    cumulative = np.concatenate([rows, rows[:, :width]], axis=1).cumsum(axis=1)
    sums: Float64Array = cumulative[:, width:] - cumulative[:, :-width]
    return sums


def count_run_lengths(mask: BoolArray) -> NDArray[np.int32]:
    """Return, per cell of `mask`, the length of the circular run of True ending at that cell."""
    cell_count = mask.shape[1]
    indices = np.arange(cell_count, dtype=np.int32)
    latest = np.maximum.accumulate(np.where(mask, -1, indices), axis=1)
    starts: NDArray[np.int32] = np.where(latest < 0, latest[:, -1:] - cell_count, latest)
    return indices - starts


def normalise_peaks(amplitudes: Float64Array) -> Float64Array:
    """Scale each row of `amplitudes` to a peak of 1. An all-zero row is unchanged."""
    peaks = amplitudes.max(axis=1, keepdims=True)
    normalised: Float64Array = np.divide(amplitudes, np.where(peaks > 0, peaks, 1), dtype=float)
    return normalised
