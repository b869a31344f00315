"""Set-up of the standard streams and the text encoding, shared by all commands."""

import io
import os
import sys
from collections.abc import Buffer
from typing import TextIO, override

from schemas.errors import StorageError

_STDOUT, _STDERR = 1, 2


class _StderrFile(io.FileIO):
    """A file that ignores write errors, so that an unwritable stderr does not stop the command."""

    @override
    def write(self, data: Buffer, /) -> int:
        try:
            return super().write(data)
        except OSError:
            return memoryview(data).nbytes


class _StdoutFile(io.FileIO):
    """A file that raises on the first failed write only, so that the flush at exit succeeds."""

    has_failed = False

    @override
    def write(self, data: Buffer, /) -> int:
        if self.has_failed or not memoryview(data).nbytes:
            return memoryview(data).nbytes
        try:
            return super().write(data)
        except OSError as error:
            self.has_failed = True
            if isinstance(error, BrokenPipeError):  # as in `hrrp ... | head`; click exits with 1
                raise
            raise StorageError(
                f"Cannot write to stdout: {error.strerror}. The output is incomplete; "
                "redirect it to a writable file and run the command again."
            ) from error


def restart_in_utf8_mode() -> None:
    """In an ASCII locale, replace this process with one in Python's UTF-8 mode.

    Otherwise non-ASCII arguments and file names are undecodable. The file system encoding cannot
    be changed after start-up. Worker processes inherit the mode.
    """
    if sys.getfilesystemencoding() == "ascii" and os.environ.get("PYTHONUTF8") != "1":
        arguments = [sys.executable, "-X", "utf8", *sys.orig_argv[1:]]
        os.execve(sys.executable, arguments, os.environ | {"PYTHONUTF8": "1"})


def configure_streams() -> None:
    """Make a failed write to stdout a `StorageError`, and escape unencodable characters."""
    _reserve_closed_descriptors()
    sys.stdout = _reopen_stream(sys.stdout, _STDOUT, _StdoutFile)
    sys.stderr = _reopen_stream(sys.stderr, _STDERR, _StderrFile)


def _reserve_closed_descriptors() -> None:
    """Open the null device on closed standard descriptors; libuv aborts if it is assigned one.

    A closed stdout is reopened read-only, so that writing to it still fails.
    """
    for descriptor, mode in enumerate((os.O_RDONLY, os.O_RDONLY, os.O_WRONLY)):
        try:
            os.fstat(descriptor)
        except OSError:
            os.set_inheritable(os.open(os.devnull, mode), True)


def _reopen_stream(stream: TextIO | None, descriptor: int, file_type: type[io.FileIO]) -> TextIO:
    if stream and sys.platform == "win32" and stream.isatty():
        return stream  # a Windows console has its own Unicode API
    return io.TextIOWrapper(
        io.BufferedWriter(file_type(descriptor, "w", closefd=False)),
        encoding=stream.encoding if stream and stream.encoding != "ascii" else "utf-8",
        errors="backslashreplace",
        line_buffering=True,
    )
