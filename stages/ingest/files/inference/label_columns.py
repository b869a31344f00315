"""Inference of unnamed label columns at the edges of a numeric matrix."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from schemas.errors import InputError
from stages.ingest.files.content import Column
from stages.ingest.files.fields import decode_one_hot
from stages.ingest.files.lazy_matrix import Matrix, iter_row_blocks
from stages.ingest.files.names import parse_column_index

MAX_SMALL_CLASS_COUNT = 12  # up to this many rows may each be of a different class
_MIN_CELL_COUNT = 8
_MAX_CLASS_COUNT = 256
_SAMPLE_ROW_COUNT = 2048


@dataclass(frozen=True, slots=True, eq=False)
class LabelColumns:
    indices: range
    labels: Column
    position: str
    """`first` or `last` if the columns were inferred; empty if --labels selects the column."""


def select_label_column(rows: Matrix, labels_option: str, numbers: Sequence[int]) -> LabelColumns:
    """Return the column of `rows` that `labels_option` selects. `numbers` refer to the file."""
    numbers = numbers or range(1, rows.shape[1] + 1)
    file_index = parse_column_index(labels_option, numbers[-1])
    if file_index is None or file_index + 1 not in numbers:
        raise InputError(
            f"no variable, column or file is named {labels_option!r}. Give --labels a variable "
            "name, a column name, a column number, first, last or a file."
        )
    index = numbers.index(file_index + 1)
    indices = range(index, index + 1)
    return LabelColumns(indices, read_columns(rows, indices)[:, 0], "")


def find_label_columns(rows: Matrix) -> LabelColumns | None:
    """Return the one-hot or integer columns at an edge of `rows`, after any row index."""
    height, width = rows.shape
    if width <= _MIN_CELL_COUNT:
        return None
    sample = np.asarray(rows[:_SAMPLE_ROW_COUNT, :])
    start = int(height > MAX_SMALL_CLASS_COUNT and is_row_index(sample[:, 0]))
    max_count = min(_MAX_CLASS_COUNT, width - start - _MIN_CELL_COUNT // 2)
    if count := _count_one_hot_columns(sample[:, start : start + max_count]):
        position, indices = "first", range(start, start + count)
    elif count := _count_one_hot_columns(sample[:, ::-1][:, :max_count]):
        position, indices = "last", range(width - count, width)
    else:
        return _find_integer_column(rows, sample, start)
    return LabelColumns(indices, decode_one_hot(read_columns(rows, indices)), position)


def _count_one_hot_columns(sample: Column) -> int:
    is_binary = (sample == 0) | (sample == 1)
    count = int(np.append(is_binary.all(axis=0), False).argmin())
    # Before dense data, an all-zero column is an absent class. In sparse data it is a range cell,
    # as are all later columns.
    rest = is_binary[:, count:]
    is_dense = rest.size and not rest[:, 0].any() and rest.mean() < 0.5
    if not is_dense:
        count = int(np.append(sample[:, :count].any(axis=0), False).argmin())
    is_plausible = count >= 2 and (is_dense or len(sample) >= 2 * count)
    return count if is_plausible and np.mean(sample[:, :count].sum(axis=1) == 1) >= 0.8 else 0


def _find_integer_column(rows: Matrix, sample: Column, start: int) -> LabelColumns | None:
    height, width = rows.shape
    has_integer_cells = is_integral(sample[:, width // 2 - 2 : width // 2 + 2])
    candidates = []
    for position, index, offset in (("first", start, 1), ("last", width - 1, -1)):
        if not is_integral(sample[:, index]):
            continue
        column = read_columns(rows, indices := range(index, index + 1))[:, 0].real
        max_count = min(_MAX_CLASS_COUNT, max(MAX_SMALL_CLASS_COUNT, height // 2))
        if has_integer_cells:  # labels must have far fewer distinct values than the adjacent cell
            max_count = min(max_count, (np.unique(sample[:, index + offset]).size - 1) // 3)
        if is_integral(column) and 2 <= np.unique(column).size <= max_count:
            candidates.append(LabelColumns(indices, column, position))
    if len(candidates) + has_integer_cells > 1 and candidates:
        names = ["2" if found.indices.start == 1 else found.position for found in candidates]
        raise InputError(
            f"the {' and the '.join(found.position for found in candidates)} column may contain "
            f"classes or range cells. Pass --labels {', --labels '.join(names)} or --labels none."
        )
    return next(iter(candidates), None)


def is_row_index(column: Column) -> bool:
    return bool(column[0] in (0, 1) and (np.diff(column) == 1).all())


def is_integral(values: Column) -> bool:
    return bool(np.isfinite(values).all() and (values == np.round(values.real)).all())


def read_columns(rows: Matrix, indices: range) -> Column:
    columns = slice(indices.start, indices.stop)
    return np.concatenate([np.asarray(rows[b, columns]) for b in iter_row_blocks(*rows.shape)])
