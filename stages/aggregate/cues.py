"""Noise floor, gain and position: cues that can reveal a class regardless of the target's shape.

Any single measure of a cue also depends on shape: a longer target has more energy, and a strong
nose return shifts the centroid. So each cue has several measures that shape affects differently,
and two classes differ in the cue only by the amount on which all measures agree.
"""

from dataclasses import dataclass

import numpy as np

from schemas.arrays import BoolArray, Float64Array, IndexArray
from stages.extract.noise import NoiseFloor, estimate_noise_floor

LEVEL_MARGIN_DB = 3.0
"""Shape alone changes every measure of level by about this much."""
POSITION_MARGIN = 0.25
"""The same for position, as a fraction of the target's length."""
WINDOW_COUNT = 12
MIN_NOISE_POWER = 1e-6
"""Relative to the peak power, like MIN_RETURN_POWER. Anything lower counts as no noise."""
MIN_RETURN_POWER = 0.01
MIN_ROUGHNESS = 0.003
"""Noise varies between adjacent cells by more than this fraction of its power; sidelobes do not."""
DETECTION_SNR = 10.0
"""A cell belongs to the target if its power exceeds the noise power by this factor."""
ECHO_QUANTILES = (0.02, 0.25, 0.5, 0.75, 0.98)


@dataclass(frozen=True, slots=True, eq=False)
class CueMeasurement:
    """One cue's value for each profile, and the pairs of classes that it separates."""

    values: Float64Array
    is_separated: BoolArray
    """Classes x classes: whether they differ in the cue by more than shape would explain."""


def measure_cues(amplitudes: Float64Array, classes: IndexArray) -> dict[str, CueMeasurement]:
    """Measure each cue. `amplitudes` has no row of zeros; `classes` counts from 0 without gaps."""
    peaks = amplitudes.max(axis=1)
    scaled = amplitudes / peaks[:, None]
    floor = estimate_noise_floor(scaled)
    power = np.square(floor.fill_padding(scaled))
    noise = _discard_smooth_floor(scaled, floor)
    # Per measured cell, so that the amount of padding changes neither the gain nor the SNR.
    is_measured = ~floor.padding
    signal = np.maximum(power.mean(axis=1, where=is_measured) - noise, 1 / is_measured.sum(axis=1))
    threshold = np.clip(DETECTION_SNR * noise, MIN_RETURN_POWER, 0.5)
    echo = np.sqrt(np.maximum(power - threshold[:, None], 0))
    per_return = signal / np.count_nonzero(echo, axis=1)

    peak_db = 20 * np.log10(peaks)
    noise_db, signal_db, per_return_db = peak_db + 10 * np.log10([noise, signal, per_return])
    return {
        "noise_floor": _measure_level(classes, noise_db - signal_db, noise_db - peak_db, noise_db),
        "gain": _measure_level(classes, signal_db, peak_db, per_return_db),
        "position": _measure_position(classes, _find_quantile_cells(echo)),
    }


def _discard_smooth_floor(amplitudes: Float64Array, floor: NoiseFloor) -> Float64Array:
    """Return `floor.power`, or `MIN_NOISE_POWER` where `amplitudes` at that level are smooth."""
    is_quiet = (np.square(amplitudes) <= 2 * floor.power[:, None]) & ~floor.padding
    is_quiet_pair = is_quiet & np.roll(is_quiet, 1, axis=1)
    squared_steps = np.square(amplitudes - np.roll(amplitudes, 1, axis=1)) * is_quiet_pair
    roughness = squared_steps.sum(axis=1) / np.maximum(is_quiet_pair.sum(axis=1), 1)
    is_noise = roughness > MIN_ROUGHNESS * floor.power
    return np.maximum(np.where(is_noise, floor.power, 0), MIN_NOISE_POWER)


def _find_quantile_cells(echo: Float64Array) -> Float64Array:
    """Return, per profile, the cells where the cumulative `echo` reaches `ECHO_QUANTILES`."""
    # Range is circular, so count from the middle of the window with the least echo.
    cell_count = echo.shape[1]
    width = max(cell_count // WINDOW_COUNT, 1)
    sums = np.cumsum(np.tile(echo.sum(axis=0), 2))
    start = int(np.argmin(sums[width : width + cell_count] - sums[:cell_count])) + (width + 1) // 2
    cumulative = np.cumsum(np.roll(echo, -start, axis=1), axis=1)
    cells = [(cumulative < level * cumulative[:, -1:]).sum(axis=1) for level in ECHO_QUANTILES]
    return np.column_stack(cells).astype(np.float64)


def _measure_level(classes: IndexArray, *measures_db: Float64Array) -> CueMeasurement:
    medians = _compute_class_medians(classes, np.column_stack(measures_db))
    differences = medians[:, None] - medians
    common_db, spread_db = _compute_common_difference(differences), np.ptp(differences, axis=-1)
    # The spread of the measures grows with the difference in shape, and so does the margin.
    exceeds_margin = common_db > LEVEL_MARGIN_DB + spread_db / 4
    is_pure_offset = common_db > np.maximum(6 * spread_db, 1)  # equal shapes need no margin
    return CueMeasurement(measures_db[0], exceeds_margin | is_pure_offset)


def _measure_position(classes: IndexArray, quantile_cells: Float64Array) -> CueMeasurement:
    medians = _compute_class_medians(classes, quantile_cells)
    differences, lengths = medians[:, None] - medians, medians[:, -1] - medians[:, 0]
    shifts = _compute_common_difference(differences[..., [0, -1]])
    exceeds_margin = shifts > POSITION_MARGIN * np.maximum.outer(lengths, lengths)
    is_pure_shift = shifts > 3 * np.ptp(differences, axis=-1)  # equal shapes need no margin
    centres = quantile_cells[:, [0, -1]].mean(axis=1)
    return CueMeasurement(centres, (exceeds_margin | is_pure_shift) & (shifts > 2))


def _compute_class_medians(classes: IndexArray, measures: Float64Array) -> Float64Array:
    return np.array([np.median(measures[classes == index], axis=0) for index in np.unique(classes)])


def _compute_common_difference(differences: Float64Array) -> Float64Array:
    """Return the minimum magnitude on the last axis of `differences`; at most 0 if signs differ."""
    smallest: Float64Array = np.maximum(differences.min(axis=-1), -differences.max(axis=-1))
    return smallest
