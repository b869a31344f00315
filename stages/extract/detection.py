"""Detection: the test of whether a profile contains a target or only noise.

The null hypothesis is stationary noise of unknown level, spread and correlation length. The peak
and extent tests use the square root of the amplitude, which is nearly Gaussian for real, complex
and multi-look noise alike, and they measure the spread and the correlation in the profile itself.
docs/matcher.md gives the measured rates.
"""

import math

import numpy as np

from schemas.arrays import BoolArray, Float64Array
from stages.extract.cells import normalise_peaks, sum_windows
from stages.extract.padding import find_padding, iter_unpadded_rows

PEAK_FALSE_ALARM_RATE = 0.005
EXTENT_FALSE_ALARM_RATE = 0.01
DEGREES_OF_FREEDOM_PER_SAMPLE = 0.65
"""Below 1, because the spread is not a plain variance and the correlation is estimated too."""
MIN_TESTED_CELLS = 16
"""A shorter profile has too few cells to estimate its noise from."""

MAX_CORRELATION_CELLS = 16
"""The cells per independent sample of noise: a tapered sweep that is zero-padded eight times."""
MIN_INDEPENDENT_SAMPLES = 16
"""Noise in a long profile may exceed MAX_CORRELATION_CELLS if it keeps this many samples."""
SAMPLE_COUNT_MARGIN = 0.6
"""For noise, the estimated count of independent samples is above this fraction of the true one."""
SHORT_CORRELATION_CELLS = 1.75
"""Fitting a window hides a correlation up to this length, so it is measured before the fit."""

MAX_PEAK_TO_QUARTILE = 30.0
MAX_PEAK_TO_QUIET_WINDOW = 12.0
"""Amplitude ratios that even real-valued or correlated noise rarely reaches."""
MIN_GAP_CELLS = 8
MAX_GAP_CORRELATION_CELLS = 3.0
MIN_QUANTUM_FRACTION = 0.2

_MEDIAN_ABSOLUTE_GAUSSIAN = 0.6745
_EPSILON = 1e-12


def detect_targets(amplitudes: Float64Array) -> BoolArray:
    """Return, per row of `amplitudes` (profiles x cells), False for pure noise or a constant.

    The result does not depend on gain, circular shift or padding.
    """
    amplitudes = normalise_peaks(amplitudes)
    is_varying: BoolArray = np.ptp(amplitudes, axis=1) > _EPSILON
    if amplitudes.shape[1] < MIN_TESTED_CELLS:
        return is_varying
    is_detected = np.zeros(len(amplitudes), dtype=np.bool_)
    for row_indices, rows in iter_unpadded_rows(amplitudes, find_padding(amplitudes)):
        for detect in (_detect_contrast, _detect_peak, _detect_extent):
            is_target = detect(rows)
            is_detected[row_indices[is_target]] = True
            row_indices, rows = row_indices[~is_target], rows[~is_target]
            if not row_indices.size:
                break
    return is_detected & is_varying


def _detect_contrast(amplitudes: Float64Array) -> BoolArray:
    """Test whether the peak-to-floor ratio of `amplitudes` exceeds that of any type of noise."""
    cell_count = amplitudes.shape[1]
    quartiles = np.partition(amplitudes, cell_count // 4, axis=1)[:, cell_count // 4]
    limits = MAX_PEAK_TO_QUARTILE * (quartiles + _estimate_quantum(amplitudes) / 2)
    return (amplitudes.max(axis=1) > limits) | _detect_gap(amplitudes, MAX_CORRELATION_CELLS)


def _detect_gap(amplitudes: Float64Array, min_width: int) -> BoolArray:
    """Test the peak of `amplitudes` against the lowest-power window of `min_width`+ cells."""
    width = max(amplitudes.shape[1] // 8, min_width)
    levels = np.sqrt(sum_windows(np.square(amplitudes), width).min(axis=1) / width)
    limits = MAX_PEAK_TO_QUIET_WINDOW * (levels + _estimate_quantum(amplitudes) / 2)
    return amplitudes.max(axis=1) > limits


def _detect_peak(amplitudes: Float64Array) -> BoolArray:
    """Test the peak of `amplitudes` against the cells below the median, which have no returns."""
    cell_count = amplitudes.shape[1]
    middle = cell_count // 2
    ranked = np.partition(amplitudes, middle, axis=1)
    rounding = _estimate_quantum(amplitudes) / 2
    medians, peaks = np.sqrt([ranked[:, middle] + rounding, ranked.max(axis=1) - rounding])
    # Half of a Gaussian lies sqrt(2 / pi) standard deviations from its median, on average.
    variances = np.pi / 2 * np.square(medians - np.sqrt(ranked[:, :middle]).mean(axis=1)) + _EPSILON
    median_steps = np.partition(_compute_steps(np.sqrt(amplitudes)), middle, axis=1)[:, middle]
    lengths = _estimate_correlation_cells(median_steps / _MEDIAN_ABSOLUTE_GAUSSIAN, variances)
    sample_counts = np.maximum(cell_count / lengths, 4)
    p_values = _compute_t_tail(np.square(peaks - medians) / variances, sample_counts)
    is_detected: BoolArray = p_values * sample_counts < PEAK_FALSE_ALARM_RATE
    return is_detected


def _detect_extent(amplitudes: Float64Array) -> BoolArray:
    """Test every window of 2, 4, 8, ... cells of `amplitudes` against the cells outside it.

    A profile with too few independent samples to be noise is a target as well.
    """
    cell_count = amplitudes.shape[1]
    roots = np.sqrt(amplitudes)
    roots -= roots.mean(axis=1, keepdims=True)
    variances = np.square(roots).mean(axis=1) + _EPSILON
    step_deviations = math.sqrt(math.pi / 2) * _compute_steps(roots).mean(axis=1)
    overall_lengths = _estimate_correlation_cells(step_deviations, variances)
    min_sample_count = min(cell_count / MAX_CORRELATION_CELLS, MIN_INDEPENDENT_SAMPLES)
    is_smooth = cell_count / overall_lengths < SAMPLE_COUNT_MARGIN * min_sample_count
    # Without a long correlation, a shorter window than in `_detect_contrast` averages enough noise.
    has_gap = (overall_lengths < MAX_GAP_CORRELATION_CELLS) & _detect_gap(amplitudes, MIN_GAP_CELLS)

    # Arrays below are widths x profiles.
    widths = 2 ** np.arange(1, cell_count.bit_length() - 1)[:, None]
    sums = np.array([_find_extreme_sum(roots, width) for width in widths.ravel().tolist()])
    outside_counts = cell_count - widths
    differences = sums * cell_count / (widths * outside_counts)
    residuals = np.maximum(variances - differences * sums / cell_count, _EPSILON)
    lengths = np.maximum(
        _estimate_correlation_cells(step_deviations, residuals),
        np.minimum(overall_lengths, SHORT_CORRELATION_CELLS),
    )
    errors_squared = residuals * (np.minimum(lengths / widths, 1) + lengths / outside_counts)
    p_values = _compute_t_tail(np.square(differences) / errors_squared, cell_count / lengths)
    # A moving sum has about z^2 trials per window length to cross a level z; here z^2 ~ 4 ln N.
    trials_per_cell = np.minimum(4 * math.log(cell_count) / np.maximum(widths, lengths), 1)
    p_value = (p_values * trials_per_cell).min(axis=0) * cell_count * len(widths)
    is_detected: BoolArray = is_smooth | has_gap | (p_value < EXTENT_FALSE_ALARM_RATE)
    return is_detected


def _find_extreme_sum(centred: Float64Array, width: int) -> Float64Array:
    """Return the maximum window sum of `centred`; by magnitude if `width` exceeds 1/16 of a row.

    A long low-power window is the only evidence of a target that fills the other cells.
    """
    sums = sum_windows(centred, width)
    return (np.abs(sums) if 16 * width > centred.shape[1] else sums).max(axis=1)


def _compute_steps(rows: Float64Array) -> Float64Array:
    return np.abs(np.diff(rows, append=rows[:, :1]))


def _estimate_quantum(amplitudes: Float64Array) -> Float64Array:
    """Return each row's minimum step in `amplitudes` if frequent (coarse quantisation), else 0."""
    steps = _compute_steps(amplitudes)
    quanta = np.where(steps > 0, steps, 1).min(axis=1, keepdims=True)
    fractions = (np.abs(steps - quanta) < 1e-3 * quanta).mean(axis=1)
    return np.where(fractions > MIN_QUANTUM_FRACTION, quanta[:, 0], 0)


def _estimate_correlation_cells(
    step_deviations: Float64Array, variances: Float64Array
) -> Float64Array:
    """Return the cells per independent sample: the sum of a Gaussian autocorrelation function."""
    correlations = np.clip(1 - step_deviations**2 / (2 * variances), _EPSILON, 1 - _EPSILON)
    return np.maximum(np.sqrt(-np.pi / np.log(correlations)), 1 + 2 * correlations)


def _compute_t_tail(t_squared: Float64Array, sample_counts: Float64Array) -> Float64Array:
    """Return Student's t upper tail at `t_squared`, by Wallace's approximation and Mills' ratio."""
    degrees_of_freedom = np.maximum(DEGREES_OF_FREEDOM_PER_SAMPLE * sample_counts, 2)
    z_squared = (degrees_of_freedom - 0.5) * np.log1p(t_squared / degrees_of_freedom)
    tail: Float64Array = np.exp(-np.minimum(z_squared, 200) / 2)
    tail /= np.sqrt(2 * np.pi * z_squared + 4)
    return tail
