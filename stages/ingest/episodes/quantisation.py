"""Bounds on the rounding error in each cell of a profile, estimated from its values alone."""

import numpy as np

from schemas.arrays import Float64Array, SampleArray

_RELATIVE_ERROR = 5e-4  # float16, or four significant digits
_ABSOLUTE_ERROR = 1e-6  # relative to the peak: float32 arithmetic
_MAX_LINEAR_STEP = 0.13  # relative to the peak; coarser levels are treated as signal
_MAX_DB_STEP = 1.01
_MIN_CELL_COUNT = 8  # a step cannot be estimated from fewer values
_DIFFERENCE_COUNT = 8
_DIVISORS = np.arange(1, 33)


def estimate_linear_steps(rows: SampleArray) -> Float64Array:
    """Return each row's quantisation step, as a column, per component for complex `rows`."""
    parts = np.hstack([rows.real, rows.imag]) if rows.dtype.kind == "c" else rows
    values = np.sort(np.abs(parts), axis=1).astype(np.float64)
    return _estimate_steps(values, _MAX_LINEAR_STEP * values[:, -1:])


def estimate_errors(
    stored: SampleArray, linear_steps: Float64Array, amplitudes: Float64Array
) -> Float64Array:
    """Return the largest rounding error in each cell of `amplitudes`, which derive from `stored`.

    `stored` may have been rounded or truncated as amplitudes, complex parts, power or dB, or
    to two or three significant digits.
    """
    errors = _RELATIVE_ERROR * amplitudes + _ABSOLUTE_ERROR * amplitudes.max(axis=1, keepdims=True)
    if stored.dtype.kind == "c":
        return errors + np.sqrt(2) * linear_steps
    values = np.sort(np.abs(stored), axis=1).astype(np.float64)
    with np.errstate(divide="ignore", invalid="ignore"):
        power_steps = _estimate_steps(values**2, _MAX_LINEAR_STEP**2 * values[:, -1:] ** 2)
        db_steps = _estimate_steps(20 * np.log10(values), _MAX_DB_STEP)
        digits = values / 10 ** (np.floor(np.log10(values)) - 2)
        second_digit_steps = 10 ** (np.floor(np.log10(amplitudes)) - 1)
    is_two_digit, is_three_digit = (
        ~(np.abs(digits - digits.round(decimals)) > 1e-3).any(axis=1, keepdims=True)
        for decimals in (-1, 0)
    )
    linear_steps = np.maximum(linear_steps, second_digit_steps * is_two_digit)
    # In dB, truncation is rounding plus a gain, so the error is half a step.
    relative_errors = np.maximum(10 ** (0.6 * db_steps / 20) - 1, 5e-3 * is_three_digit)
    power_errors = np.sqrt(amplitudes**2 + power_steps) - amplitudes
    errors += np.maximum(np.maximum(linear_steps, power_errors), relative_errors * amplitudes)
    return errors


def _estimate_steps(sorted_values: Float64Array, max_step: Float64Array | float) -> Float64Array:
    """Return, as a column, an upper bound on the quantisation step per row of `sorted_values`.

    The step divides every difference, so equals the smallest difference over an integer. For rows
    that were never rounded no divisor matches, and the bound is negligible.
    """
    if sorted_values.shape[1] < _MIN_CELL_COUNT:
        return np.zeros((len(sorted_values), 1))
    differences = np.diff(sorted_values, axis=1)
    differences[~(differences > 0)] = np.inf
    smallest = np.sort(differences, axis=1)[:, :_DIFFERENCE_COUNT]
    with np.errstate(invalid="ignore"):
        multiples = (smallest / smallest[:, :1])[:, None] * _DIVISORS[:, None]
        is_divisor = ~(np.abs(multiples - multiples.round()) > 0.02).any(axis=2)
    candidates = smallest[:, :1] / _DIVISORS
    is_divisor[:, -1] = True
    steps: Float64Array = np.where(is_divisor & (candidates <= max_step), candidates, 0)
    return steps.max(axis=1, keepdims=True)
