"""Disk-backed matrices. They avoid memory maps, whose pages count as resident memory."""

import os
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

import numpy as np

from schemas.arrays import SampleArray
from schemas.errors import InputError, StorageError

BLOCK_VALUE_COUNT = 2**21
LAZY_THRESHOLD_BYTES = 2**23

type FileOpener = Callable[[], AbstractContextManager[IO[bytes]]]
type Matrix = SampleArray | LazyMatrix


@dataclass(frozen=True, slots=True)
class LazyMatrix:
    """A view of a stored matrix. Slicing and transposing do no I/O; `np.asarray` reads it."""

    read_window: Callable[[range, range], SampleArray]
    """Takes row and column indices in storage order."""
    dtype: np.dtype[Any]
    rows: range
    columns: range
    is_contiguous: bool
    """Whether a stored row can be read without reading other rows."""
    is_transposed: bool = False

    ndim = 2

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), len(self.columns)

    @property
    def size(self) -> int:
        return len(self.rows) * len(self.columns)

    @property
    def T(self) -> LazyMatrix:
        is_transposed = not self.is_transposed
        return replace(self, rows=self.columns, columns=self.rows, is_transposed=is_transposed)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, window: tuple[slice, slice]) -> LazyMatrix:
        return replace(self, rows=self.rows[window[0]], columns=self.columns[window[1]])

    def __array__(self, dtype: object = None, copy: object = None) -> SampleArray:
        if self.is_transposed:
            return self.read_window(self.columns, self.rows).T
        return self.read_window(self.rows, self.columns)


def iter_row_blocks(row_count: int, cell_count: int) -> Iterator[slice]:
    """Yield consecutive row slices of about `BLOCK_VALUE_COUNT` values."""
    step = max(1, BLOCK_VALUE_COUNT // max(1, cell_count))
    return (slice(start, min(start + step, row_count)) for start in range(0, row_count, step))


def get_file_version(status: os.stat_result) -> tuple[int, ...]:
    """Return the fields of `status` that detect any write, even if mtime is restored (`cp -p`)."""
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def make_file_opener(path: Path) -> FileOpener:
    """Return a function that opens `path` for one read, so no file descriptor stays open.

    A read raises InputError if the file has changed since this call.
    """
    absolute_path = path.absolute()
    with absolute_path.open("rb") as file:
        version = get_file_version(os.fstat(file.fileno()))

    @contextmanager
    def open_verified_file() -> Iterator[IO[bytes]]:
        try:
            with absolute_path.open("rb") as file:
                try:
                    yield file
                finally:  # after the read, to detect a concurrent write too
                    if get_file_version(os.fstat(file.fileno())) != version:
                        raise InputError(
                            f"{path} was modified or replaced while it was in use. Results stored "
                            "so far come from the original. Restore it and run again to resume, "
                            "or load the new file to start a new run."
                        )
        except OSError as error:
            raise InputError(
                f"{path} can no longer be read ({error.strerror or error}); it may have been "
                "moved or deleted while it was in use. Restore it and run again to resume."
            ) from error

    return open_verified_file


def map_raw_matrix(
    open_file: FileOpener, offset: int, shape: tuple[int, ...], dtype: np.dtype[Any]
) -> LazyMatrix:
    """Return a view of the row-major matrix that starts `offset` bytes into the file."""
    height, width = shape

    def read_window(rows: range, columns: range) -> SampleArray:
        values = np.empty((len(rows), len(columns)), dtype)
        # Full rows are contiguous, so they need only one read.
        buffers = values.reshape(1, -1) if len(columns) == width else values
        with open_file() as file:
            for row, buffer in zip(rows, buffers, strict=False):
                file.seek(offset + (row * width + columns.start) * dtype.itemsize)
                if file.readinto(buffer.view(np.uint8)) != buffer.nbytes:  # type: ignore[attr-defined]
                    raise InputError(f"{file.name} was truncated while it was being read.")
        return values

    return LazyMatrix(read_window, dtype, range(height), range(width), is_contiguous=True)


class TemporaryBuffer:
    """An anonymous temporary file that is deleted when this object is garbage collected."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def append_bytes(self, data: bytes) -> None:
        try:
            self._file.write(data)
        except OSError as error:
            raise StorageError(
                f"Cannot write a temporary file in {tempfile.gettempdir()}: {error.strerror}. "
                "Set TMPDIR to a directory with more free space."
            ) from error

    @contextmanager
    def open_file(self) -> Iterator[IO[bytes]]:
        with self._lock:
            yield self._file
