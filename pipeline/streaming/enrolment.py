"""Saves a stream's enrolments to the library file that `--save-support` names."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from pipeline.planning.datasets import filter_dataset
from pipeline.streaming.files import is_same_file
from pipeline.streaming.plan import StreamPlan
from schemas.dataset import Dataset
from schemas.errors import InputError, StorageError
from schemas.reading import ReadOptions
from stages.extract.spectrum import convert_to_range_domain
from stages.ingest.episodes.selection import make_subset
from stages.ingest.files.library import LibraryFile

_FIRST_ROW = np.arange(1)


class EnrolmentWriter:
    """Appends enrolments to the library file. Its methods block and are not thread-safe."""

    def __init__(self, path: Path, plan: StreamPlan) -> None:
        """Raise InputError if `path` exists and profiles cannot be appended to it."""
        self.path, self._support = path, plan.support
        self._polarisations = filter_dataset(plan.support, plan.settings.where).polarisation
        self._is_support_file = is_same_file(path, plan.support.name)
        read_options = plan.support_read_options if self._is_support_file else ReadOptions()
        self._file = LibraryFile(path, read_options)
        self._unsaved: list[Dataset] = []
        if self._file.has_content():
            self._validate_file()

    def save_examples(self, examples: Dataset) -> None:
        """Append `examples` after any that an earlier StorageError left unsaved.

        If all selected supports have the same polarisation, it is assigned to `examples`. After
        an InputError, `examples` are discarded.
        """
        if (column := self._polarisations) is not None and column[0] and len(set(column)) == 1:
            examples = replace(examples, polarisation=np.full(len(examples), str(column[0])))
        try:
            with self._file.hold_lock():
                self._store_supports()
                while self._unsaved:
                    self._file.append_profiles(self._unsaved[0])
                    del self._unsaved[0]
                self._file.append_profiles(examples)
        except StorageError:
            self._unsaved.append(examples)
            raise

    def _validate_file(self) -> None:
        first_support = make_subset(self._support, _FIRST_ROW)
        if self._is_support_file:
            stored_row = _read_profiles(self._file).rows[_FIRST_ROW]
            if not np.array_equal(stored_row, first_support.rows[_FIRST_ROW]):
                raise InputError(
                    f"{self.path} does not hold the supports as they were loaded, so its scale is "
                    "unknown. Pass the supports as a path, or save to another file."
                )
        self._file.check_appendable(first_support)

    def _store_supports(self) -> None:
        """Initialise a new file with `_support`, or add missing classes to a non-support file."""
        support = self._support
        if not self._file.has_content():
            if _is_self_describing_npz(support):
                self._file.copy_from(Path(support.name))
            else:
                self._file.write_dataset(support)
                self._file = LibraryFile(self.path, ReadOptions())
        elif not self._is_support_file:
            stored_labels = self._file.read_dataset().labels
            assert stored_labels is not None
            assert support.labels is not None
            if (missing_rows := np.flatnonzero(~np.isin(support.labels, stored_labels))).size:
                self._file.append_profiles(make_subset(support, missing_rows))


def _read_profiles(file: LibraryFile) -> Dataset:
    return convert_to_range_domain(file.read_dataset(), file.read_options)


def _is_self_describing_npz(support: Dataset) -> bool:
    """Return whether `support.name` is an appendable .npz that reads as `support` by default."""
    file = LibraryFile(Path(support.name), ReadOptions())
    if file.path.suffix.lower() == ".npz" and file.has_content():
        with suppress(InputError):
            file.check_appendable(make_subset(support, _FIRST_ROW))
            return _read_profiles(file).fingerprint == support.fingerprint
    return False
