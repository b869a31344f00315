"""All-zero profiles, such as dropped frames, which are never supports or scored queries."""

import numpy as np

from schemas.arrays import BoolArray, IndexArray
from schemas.dataset import Dataset, Rows
from schemas.errors import InputError
from stages.ingest.episodes.selection import format_names
from stages.ingest.files.lazy_matrix import iter_row_blocks
from stages.ingest.files.profile_matrix import ProfileMatrix
from stages.ingest.simulator.radar import Sweeps
from stages.views import SelectedRows, TransformedRows


def drop_zero_rows(dataset: Dataset, indices: IndexArray) -> IndexArray:
    """Return the `indices` of non-zero profiles. Raise `InputError` if a class has none."""
    kept = indices[~find_zero_rows(dataset.rows)[indices]]
    if len(kept) < len(indices) and dataset.labels is not None:
        empty_classes = np.setdiff1d(dataset.labels[indices], dataset.labels[kept])
        if empty_classes.size:
            raise InputError(
                f"{dataset.name}: every profile of class {format_names(empty_classes)} is all "
                "zeros. Export the class again, or remove it from the data."
            )
    return kept


def find_zero_rows(rows: Rows) -> BoolArray:
    """Return which `rows` are all zeros before any transform, without reading a file again."""
    match rows:
        case TransformedRows():
            return find_zero_rows(rows.source)
        case SelectedRows():
            return find_zero_rows(rows.source)[rows.indices]
        case ProfileMatrix():
            return rows.is_zero
    is_zero = np.zeros(rows.shape[0], dtype=np.bool_)
    if not isinstance(rows, Sweeps):  # simulated sweeps always contain noise
        for block in iter_row_blocks(*rows.shape):
            is_zero[block] = ~rows[np.arange(block.start, block.stop)].any(axis=1)
    return is_zero
