"""File operations for a stream's output. A full disk or SIGKILL may leave a partial last line."""

import os
from contextlib import suppress
from pathlib import Path

import orjson

LOG_FILE, PROFILES_FILE, CALLS_FILE = "events.jsonl", "profiles.jsonl", "calls.jsonl"
_SCAN_BYTES = 2**16


def append_lines(path: Path, lines: bytes) -> None:
    """Append complete `lines` to `path`. Repair its last line first, and again after a failure."""
    repair_last_line(path)
    try:
        with path.open("ab") as file:
            file.write(lines)
    except OSError:
        with suppress(OSError):
            repair_last_line(path)
        raise


def repair_last_line(path: Path) -> None:
    """Terminate an unterminated last line of `path` if it is valid JSON; otherwise remove it."""
    if not path.is_file():
        return
    with path.open("r+b") as file:
        start, newline_index = file.seek(0, os.SEEK_END), -1
        while start and newline_index < 0:
            end, start = start, file.seek(max(start - _SCAN_BYTES, 0))
            newline_index = file.read(end - start).rfind(b"\n")
        line_start = file.seek(start + newline_index + 1)
        if last_line := file.read():
            try:
                orjson.loads(last_line)
            except orjson.JSONDecodeError:
                file.truncate(line_start)
            else:
                file.write(b"\n")


def is_same_file(path: Path, other: str | int) -> bool:
    """Return whether `path` has the inode of `other`, which is a path or a file descriptor."""
    with suppress(OSError, ValueError):
        return os.path.samestat(path.stat(), os.stat(other))  # noqa: PTH116
    return False
