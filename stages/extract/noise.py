"""The noise floor estimate that all stages share."""

import math
from dataclasses import dataclass

import numpy as np

from schemas.arrays import BoolArray, Float64Array
from stages.extract.cells import sum_windows
from stages.extract.padding import find_padding, iter_unpadded_rows

QUIET_WINDOW_FRACTION = 1 / 8
MIN_QUIET_WINDOW_CELLS = 4
EXPECTED_MINIMUM_Z = -1.5
"""The typical minimum of a moving average over eight window lengths, in standard deviations."""
QUIET_WINDOW_TOLERANCE = 2.0
"""The factor by which the quietest window may underestimate the noise."""


@dataclass(frozen=True, slots=True, eq=False)
class NoiseFloor:
    power: Float64Array
    """Per profile: the mean noise power per cell, in the squared unit of the amplitudes."""
    upper_bound: Float64Array
    """The highest plausible `power`, for uses where an underestimate turns noise into signal."""
    padding: BoolArray
    """Profiles x cells: the cells that hold no measurement."""

    def fill_padding(self, amplitudes: Float64Array) -> Float64Array:
        """Return `amplitudes` with `padding` cells at the noise level, so they add no signal."""
        if not self.padding.any():
            return amplitudes
        levels = np.minimum(np.sqrt(self.power), amplitudes.max(axis=1))
        return np.where(self.padding, levels[:, None], amplitudes)

    def compute_signal_power(self, amplitudes: Float64Array) -> Float64Array:
        """Return, per row of `amplitudes`, the mean power above `upper_bound`, without padding."""
        mean_power: Float64Array = np.square(amplitudes).mean(axis=1, where=~self.padding)
        return np.maximum(mean_power - self.upper_bound, 0)


def estimate_noise_floor(amplitudes: Float64Array) -> NoiseFloor:
    """Estimate the noise of each row of `amplitudes`, invariant to padding and circular shift.

    A target can only raise an estimate, so the lower of two is used. The median is more precise;
    the minimum window stays valid if the target fills most of the cells. `power` is 0 for an
    all-zero row, and for a noiseless target on a background of zeros.
    """
    padding = find_padding(amplitudes)
    from_median, from_quietest = np.empty((2, len(amplitudes)))
    for row_indices, rows in iter_unpadded_rows(amplitudes, padding):
        power = np.square(rows)
        from_median[row_indices] = _estimate_median_noise(power)
        from_quietest[row_indices] = _estimate_min_window_noise(power)
    return NoiseFloor(
        power=np.minimum(from_median, from_quietest),
        upper_bound=np.minimum(from_median, QUIET_WINDOW_TOLERANCE * from_quietest),
        padding=padding,
    )


def _estimate_median_noise(power: Float64Array) -> Float64Array:
    """Return median(`power`) / ln 2, the mean exponential power of complex Gaussian noise."""
    middle = power.shape[1] // 2
    ranked = np.partition(power, middle, axis=1)
    medians = ranked[:, middle]
    if power.shape[1] % 2 == 0:  # equals `np.median`, which is several times slower
        medians = (medians + ranked[:, :middle].max(axis=1)) / 2
    return medians / math.log(2)


def _estimate_min_window_noise(power: Float64Array) -> Float64Array:
    cell_count = power.shape[1]
    width = min(max(int(cell_count * QUIET_WINDOW_FRACTION), MIN_QUIET_WINDOW_CELLS), cell_count)
    # The mean over a window is gamma distributed; this is Wilson and Hilferty's quantile.
    expected_minimum = (1 - 1 / (9 * width) + EXPECTED_MINIMUM_Z / (3 * math.sqrt(width))) ** 3
    return sum_windows(power, width).min(axis=1) / (width * expected_minimum)
