"""The extent of the target in a profile, and its envelope with the noise subtracted.

Range is circular, as after the IDFT, so a target may wrap around the end of the profile.
"""

from dataclasses import dataclass

import numpy as np

from schemas.arrays import Float64Array, IndexArray
from stages.extract.cells import count_run_lengths, normalise_peaks, roll_rows
from stages.extract.noise import estimate_noise_floor

_MIN_NOISE_TO_PEAK = 3e-4  # in power; keeps sidelobes from lengthening a noiseless target
_TARGET_SNR = 1.7  # an interval with a higher mean power over noise belongs to the target
_DETECTION_SNR = 14.0  # noise alone exceeds this power ratio in one cell of a million
_BATCH_CELLS = 32_768  # keeps the working arrays in the CPU cache


@dataclass(frozen=True, slots=True, eq=False)
class Envelopes:
    """The target's first cell, length in cells and power, for each of several profiles."""

    starts: IndexArray
    lengths: IndexArray
    cumulative_power: Float64Array
    """Profiles x (cells + 1): the cumulative sum of the power above the noise."""
    offsets: IndexArray
    """The index in `cumulative_power` at which each target starts."""

    def sum_power(self, rows: IndexArray, starts: IndexArray, stops: IndexArray) -> Float64Array:
        """Return the power above the noise in the windows [`starts`, `stops`), as `rows` x windows.

        Windows are counted from each target's start. The power outside the target is 0.
        """
        rows = rows[:, None]
        base = rows * self.cumulative_power.shape[1] + self.offsets[rows]
        before, after = (
            self.cumulative_power.take(base + edges.clip(0, self.lengths[rows]))
            for edges in (starts, stops)
        )
        power: Float64Array = np.maximum(after - before, 0)
        return power


def find_envelopes(amplitudes: Float64Array) -> Envelopes:
    """Locate the target per row of `amplitudes`. Gain-invariant; a shift moves only `starts`."""
    row_count, cell_count = amplitudes.shape
    cumulative_power = np.zeros((row_count, cell_count + 1))
    origins, offsets, stops = np.empty((3, row_count), np.intp)
    batch_size = max(1, _BATCH_CELLS // cell_count)
    for start in range(0, row_count, batch_size):
        rows = slice(start, start + batch_size)
        snr = _compute_snr(amplitudes[rows])
        origins[rows] = _find_gap_centres(snr)
        snr = roll_rows(snr, origins[rows])
        offsets[rows], stops[rows] = _find_target_intervals(snr)
        np.cumsum(snr - 1, axis=1, out=cumulative_power[rows, 1:])
    return Envelopes((origins + offsets) % cell_count, stops - offsets, cumulative_power, offsets)


def _compute_snr(amplitudes: Float64Array) -> Float64Array:
    """Return the power of each cell of `amplitudes` divided by the noise power of its row."""
    scaled = normalise_peaks(amplitudes)
    floor = estimate_noise_floor(scaled)
    power = np.square(floor.fill_padding(scaled))
    return power / np.maximum(floor.upper_bound[:, None], _MIN_NOISE_TO_PEAK)


def _find_gap_centres(snr: Float64Array) -> IndexArray:
    """Return, per row of `snr`, the centre of the longest detection gap, outside the target."""
    gaps = count_run_lengths(snr < np.minimum(snr.max(axis=1, keepdims=True), _DETECTION_SNR))
    middles: IndexArray = (gaps.argmax(axis=1) - gaps.max(axis=1) // 2) % snr.shape[1]
    return middles


def _find_target_intervals(snr: Float64Array) -> tuple[IndexArray, IndexArray]:
    """Return the start and stop of each row's maximum subarray of `snr - _TARGET_SNR`.

    A detection outweighs any gap, so isolated returns such as tail fins are included.
    """
    row_count, cell_count = snr.shape
    gains = snr - _TARGET_SNR
    gains[snr > _DETECTION_SNR] = _TARGET_SNR * cell_count
    totals = np.zeros((row_count, cell_count + 1))
    np.cumsum(gains, axis=1, out=totals[:, 1:])
    minima = np.minimum.accumulate(totals[:, :-1], axis=1)
    last_cells = (totals[:, 1:] - minima).argmax(axis=1)
    return (totals == minima[np.arange(row_count), last_cells, None]).argmax(axis=1), last_cells + 1
