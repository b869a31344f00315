"""Detection of unnamed edge columns that are not range cells.

Only an exact arithmetic progression is removed. A statistical match causes an InputError.
"""

from collections.abc import Callable

import numpy as np

from schemas.arrays import BoolArray
from stages.ingest.files.content import Column
from stages.ingest.files.lazy_matrix import Matrix
from stages.ingest.files.limits import MAX_EDGE_COLUMNS

_MIN_OUTLIER_ROW_COUNT = 4
_MIN_PATTERN_ROW_COUNT = 8  # in fewer rows, a pattern may occur by chance
_MIN_TREND_ROW_COUNT = 24
_SAMPLE_VALUE_COUNT = 2**18
# Minimum ratios to the peak of the row. Nearly constant columns, such as dates, need the higher
# one, because leakage into the first cell is nearly constant too.
_MIN_VARYING_RATIO, _MIN_CONSTANT_RATIO = 3, 1000


def count_axes(rows: Matrix) -> tuple[int, int]:
    """Count the leading and trailing columns of `rows` that have a constant non-zero step."""
    if len(rows) < _MIN_PATTERN_ROW_COUNT:
        return 0, 0
    sample = _sample_rows(rows)
    leading_count, trailing_count = _count_edge_columns(sample, _is_progression)
    return leading_count, trailing_count if rows.shape[1] > 2 * MAX_EDGE_COLUMNS else 0


def count_ambiguous_columns(rows: Matrix, has_labels: bool) -> tuple[int, int]:
    """Count the leading and trailing columns of `rows` that resemble angles or times."""
    height, width = rows.shape
    if height < _MIN_OUTLIER_ROW_COUNT or width < 2:
        return 0, 0
    sample, edge_width = _sample_rows(rows), min(MAX_EDGE_COLUMNS, width // 4)
    cells = sample[:, edge_width : width - edge_width]
    # In quantised or clipped data, range cells repeat too.
    can_repeat = min(np.unique(cells[:, index]).size for index in (0, -1)) < 0.7 * len(cells)

    def is_ambiguous(values: Column) -> bool:
        if height >= _MIN_PATTERN_ROW_COUNT and _is_regular(values, can_repeat):
            return True
        tests = (_is_above_peaks, _is_increasing, _has_different_precision)
        return has_labels and any(test(values, cells) for test in tests)

    return _count_edge_columns(sample, is_ambiguous)


def _sample_rows(rows: Matrix) -> Column:
    return np.asarray(rows[: max(_SAMPLE_VALUE_COUNT // rows.shape[1], _MIN_TREND_ROW_COUNT), :])


def _count_edge_columns(sample: Column, test: Callable[[Column], bool]) -> tuple[int, int]:
    """Count the real columns at each edge of `sample` that pass `test`; 0 if a whole edge does."""

    def count_leading_matches(columns: Column) -> int:
        for count, column in enumerate(columns[: min(MAX_EDGE_COLUMNS, len(columns) // 2) + 1]):
            is_real = not column.imag.any() and np.isfinite(column).all()
            if not (is_real and test(column.real.astype(np.float64))):
                return count
        return 0

    return count_leading_matches(sample.T), count_leading_matches(sample.T[::-1])


def _is_progression(values: Column) -> bool:
    steps = np.diff(values)
    return bool(np.ptp(steps) < 1e-3 * abs(steps[0]))


def _is_regular(values: Column, can_repeat: bool) -> bool:
    """Return whether `values` have a mostly constant step or, unless `can_repeat`, repeat."""
    if np.mean(values == 0) > 0.6 or np.mean(values == 1) > 0.6:
        return False  # padding, or the normalised peak
    steps = np.diff(values)
    if (step := np.median(steps)) and np.mean(np.abs(steps - step) <= 0.1 * abs(step)) > 0.7:
        return True
    return not can_repeat and np.unique(values).size * 3 <= values.size


def _has_different_precision(values: Column, cells: Column) -> bool:
    """Return whether `values` and `cells` differ in being complex, integer or rounded."""
    if np.ptp(values) <= 1:
        return False
    if np.iscomplexobj(cells):
        return bool(np.mean(cells.imag != 0) > 0.9)
    if _is_rounded(cells, 0).all():
        return bool(np.mean(_is_rounded(values, 0)) <= 0.5)
    return bool(_is_rounded(values, 2).all() and np.mean(_is_rounded(cells, 3)) < 0.3)


def _is_rounded(values: Column, decimals: int) -> BoolArray:
    return np.equal(np.round(values.astype(np.float64), decimals), values)


def _is_above_peaks(values: Column, cells: Column) -> bool:
    magnitudes, peaks = np.abs(values), np.abs(cells).max(axis=1)
    # A return is proportional to the gain of its row, and stable within a class.
    variation = min(np.std(series) / np.mean(series) for series in (magnitudes, magnitudes / peaks))
    min_ratio = _MIN_VARYING_RATIO if variation > 0.2 else _MIN_CONSTANT_RATIO
    is_normalized_peak = np.median(magnitudes) <= 1
    return bool(np.mean(magnitudes > min_ratio * peaks) >= 0.6 and not is_normalized_peak)


def _is_increasing(values: Column, cells: Column) -> bool:
    """Return whether `values` mostly increase, like angles or times sorted within each class."""
    fraction, cell_fraction = np.mean(np.diff([values, cells[:, 0].real]) > 0, axis=1)
    return bool(len(values) >= _MIN_TREND_ROW_COUNT and fraction >= 0.9 and cell_fraction < 0.7)
