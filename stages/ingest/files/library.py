"""Editing of a library: a labelled `.npz` file that several processes may modify.

Every edit starts from the file's current arrays, under a lock. The result is read back before it
replaces the file, so a failed edit leaves the file unchanged.
"""

import os
import shutil
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO

import numpy as np
from filelock import FileLock, Timeout

from schemas.dataset import Dataset
from schemas.errors import InputError, StorageError
from schemas.reading import ReadOptions
from stages.extract.resampling import resample_to_match
from stages.ingest.files.errors import prefix_errors
from stages.ingest.files.fields import check_distinct_class_names, convert_to_strings
from stages.ingest.files.lazy_matrix import iter_row_blocks
from stages.ingest.files.library_arrays import LibraryArrays, append_rows
from stages.ingest.files.loading import read_dataset
from stages.ingest.files.native_writer import open_atomic, write_npz

LOCK_TIMEOUT_S = 30.0
_READ_BACK_TOLERANCE = 1e-4


@dataclass(frozen=True, slots=True)
class LibraryFile:
    """A library on disk. Call the methods that write only inside `hold_lock()`."""

    path: Path
    read_options: ReadOptions

    @contextmanager
    def hold_lock(self) -> Iterator[None]:
        """Hold the exclusive write lock of `self.path`, which symbolic links to it share."""
        target = Path(os.path.realpath(self.path))
        lock = FileLock(target.with_name(f".{target.name}.lock"), timeout=LOCK_TIMEOUT_S)
        try:
            with lock:
                yield
        except Timeout:
            raise StorageError(
                f"Cannot write {self.path}: another process has held its lock for "
                f"{LOCK_TIMEOUT_S:g} s."
            ) from None
        except StorageError:
            raise
        except OSError as error:
            raise StorageError(f"Cannot write {self.path}: {error.strerror or error}.") from error

    def has_content(self) -> bool:
        return self.path.is_file() and self.path.stat().st_size > 0

    def read_dataset(self) -> Dataset:
        """Return the dataset at `self.path` as stored: sweeps are not transformed."""
        stored = read_dataset(str(self.path), self.read_options)
        if stored.labels is None:
            raise InputError(f"{self.path} has no class labels, so it is not a library.")
        return stored

    def write_dataset(self, dataset: Dataset) -> None:
        write_npz(dataset, self.path)

    def copy_from(self, source: Path) -> None:
        with open_atomic(self.path) as file, source.open("rb") as original:
            shutil.copyfileobj(original, file)

    def check_appendable(self, profiles: Dataset) -> None:
        """Raise InputError if `profiles` are incompatible with the file's layout or grid."""
        self._build_arrays(self.read_dataset(), profiles)

    def append_profiles(self, profiles: Dataset) -> None:
        """Append the labelled range `profiles`, converted to the file's grid, domain and scale."""
        stored = self.read_dataset()
        arrays, added = self._build_arrays(stored, profiles)
        self.replace_arrays(arrays, [stored, added])

    def load_arrays(self) -> LibraryArrays:
        with np.load(self.path, allow_pickle=False) as archive:
            return {name: item for name, item in archive.items() if isinstance(item, np.ndarray)}

    def replace_arrays(self, arrays: LibraryArrays, expected: list[Dataset]) -> None:
        """Write `arrays`, if they read back as the concatenation of `expected`."""
        if not os.access(self.path, os.W_OK):
            raise StorageError(f"Cannot write {self.path}: the file is read-only.")
        with open_atomic(self.path, ".npz") as file:
            self._write_archive(arrays, file)
            file.flush()
            with suppress(InputError):
                if _is_concatenation(read_dataset(file.name, self.read_options), expected):
                    return
            raise InputError(
                f"{self.path} would not read back with the same profiles and labels, so it is "
                "unchanged. Save it with `hrrp convert` first."
            )

    def _build_arrays(self, stored: Dataset, profiles: Dataset) -> tuple[LibraryArrays, Dataset]:
        assert stored.labels is not None
        assert profiles.labels is not None
        labels = convert_to_strings(profiles.labels)
        with prefix_errors(f"Cannot add to {self.path}: "):
            check_distinct_class_names(np.union1d(stored.labels, labels).tolist())
            added = resample_to_match(replace(profiles, labels=labels), stored, self.read_options)
            return append_rows(self.load_arrays(), stored, added, self.read_options), added

    def _write_archive(self, arrays: LibraryArrays, file: IO[bytes]) -> None:
        """Write `arrays` to `file` with the original compression; copy all non-array members."""
        with zipfile.ZipFile(self.path) as original:
            compression = max(member.compress_type for member in original.infolist())
            with zipfile.ZipFile(file, "w", compression) as archive:
                archive.comment = original.comment
                for name, values in arrays.items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as array_file:
                        np.save(array_file, values, allow_pickle=False)
                for member in original.infolist():
                    if not member.filename.endswith(".npy"):
                        archive.writestr(member, original.read(member))


def _is_concatenation(actual: Dataset, parts: list[Dataset]) -> bool:
    labels = [label for part in parts if part.labels is not None for label in part.labels.tolist()]
    if actual.labels is None or actual.labels.tolist() != labels:
        return False
    if (actual.cell_count, actual.domain) != (parts[0].cell_count, parts[0].domain):
        return False
    offset = 0
    for part in parts:
        for block in iter_row_blocks(len(part), part.cell_count):
            indices = np.arange(block.start, block.stop)
            rows, expected = actual.rows[offset + indices], part.rows[indices]
            if not np.iscomplexobj(rows):
                rows, expected = np.abs(rows), np.abs(expected)
            tolerance = _READ_BACK_TOLERANCE * np.abs(expected).max(axis=1, keepdims=True)
            if not (np.abs(rows - expected) <= tolerance).all():
                return False
        offset += len(part)
    return True
