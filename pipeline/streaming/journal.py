"""A stream's output directory: events and timings, and with `--record` profiles and calls."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from errno import EDQUOT, ENOSPC
from functools import partial
from logging.handlers import RotatingFileHandler
from pathlib import Path
from typing import Any

import anyio
import numpy as np
import orjson
from anyio.to_thread import run_sync

from pipeline.store.directory import lock_run_directory
from pipeline.store.format import STORE_FILE_NAME, STREAM_TIMINGS_FILE_NAME
from pipeline.store.reply_cache import SqliteReplyCache
from pipeline.streaming import files
from pipeline.streaming.event_buffer import EventBuffer
from pipeline.streaming.track_classifier import ClassifiedBatch
from pipeline.telemetry.logs import create_json_logger
from schemas.answers import Answer
from schemas.errors import InputError, StorageError
from schemas.events import ErrorEvent, StreamEvent, SummaryEvent, VerdictEvent

MAX_LOG_BYTES = 10 * 2**20
LOG_BACKUP_COUNT = 5
_MAX_BUFFER_BYTES = 2**28
_WARNINGS = ("disconnected", "refused", "rejected", "dropped", "llm_paused", "write_failed")

_encode_line = partial(orjson.dumps, option=orjson.OPT_APPEND_NEWLINE | orjson.OPT_SERIALIZE_NUMPY)


class Journal:
    """Buffers lines and writes them in a thread, so a full or slow disk never stops the stream."""

    def __init__(self, directory: Path, events: EventBuffer, cache: SqliteReplyCache | None):
        self._directory, self._events, self._cache = directory, events, cache
        self._buffers: defaultdict[str, bytearray] = defaultdict(bytearray)
        self._logger = create_json_logger(partial(self._buffer_lines, files.LOG_FILE))
        self._failure_cause: str | None = None
        self.error: str | None = None
        """The latest write failure. It stays set, because the files have a gap."""
        events.listeners.append(self.log_event)

    def log_event(self, event: StreamEvent | SummaryEvent) -> None:
        """Log `event` without the explanation, which is reply text that only `--record` stores."""
        fields: dict[str, Any] = {key: item for key, item in event.items() if key != "explanation"}
        (self._logger.warning if event["event"] in _WARNINGS else self._logger.info)(**fields)

    def record_profiles(self, batch: ClassifiedBatch) -> None:
        rows = zip(batch.answers, batch.amplitudes.astype(np.float32), strict=True)
        lines = [_encode_line({**answer, "profile": row}) for answer, row in rows]
        self._buffer_lines(files.PROFILES_FILE, b"".join(lines))

    def record_call(self, verdict: VerdictEvent, answer: Answer) -> None:
        self._buffer_lines(files.CALLS_FILE, _encode_line({**verdict, "call": answer.call}))

    async def flush_files(self, timings: dict[str, Any]) -> None:
        buffers, self._buffers = self._buffers, defaultdict(bytearray)
        try:
            with anyio.CancelScope(shield=True):
                await run_sync(self._write_files, buffers, orjson.dumps(timings))
            self._failure_cause = None
        except OSError as error:
            self._report_failure(error.strerror or str(error))

    def _buffer_lines(self, name: str, lines: bytes) -> None:
        if len(self._buffers[name]) < _MAX_BUFFER_BYTES:
            self._buffers[name] += lines
        else:
            self._report_failure("the disk is too slow")

    def _report_failure(self, cause: str) -> None:
        if cause != self._failure_cause:
            self._failure_cause = cause
            self.error = f"Cannot write to {self._directory}: {cause}. Its files will have a gap."
            self._events.emit_event(ErrorEvent(event="write_failed", reason=self.error))

    def _write_files(self, buffers: dict[str, bytearray], timings: bytes) -> None:
        """Attempt to write all of `buffers` and `timings`, then raise the first `OSError`."""
        writes = [partial(self._append_lines, name, lines) for name, lines in buffers.items()]
        errors = []
        for write in (*writes, partial(self._write_timings, timings)):
            try:
                write()
            except OSError as error:
                errors.append(error)
        if self._cache:
            self._cache.flush()
        if errors:
            raise errors[0]

    def _append_lines(self, name: str, lines: bytearray) -> None:
        path = self._directory / name
        is_existing_log = name == files.LOG_FILE and path.is_file()
        if is_existing_log and path.stat().st_size + len(lines) >= MAX_LOG_BYTES:
            files.repair_last_line(path)
            RotatingFileHandler(path, backupCount=LOG_BACKUP_COUNT, delay=True).doRollover()
        files.append_lines(path, bytes(lines))

    def _write_timings(self, timings: bytes) -> None:
        temporary_path = self._directory / f".{STREAM_TIMINGS_FILE_NAME}.partial"
        temporary_path.write_bytes(timings)
        temporary_path.replace(self._directory / STREAM_TIMINGS_FILE_NAME)


@contextmanager
def open_journal(
    directory: Path, events: EventBuffer, cache: SqliteReplyCache | None
) -> Iterator[Journal]:
    """Lock `directory`, and yield a journal that logs `events`."""
    if (directory / STORE_FILE_NAME).exists():
        raise InputError(f"{directory} holds a run of `eval` or `sweep`. Choose another --out.")
    with ExitStack() as stack:
        try:
            stack.enter_context(lock_run_directory(directory))
        except InputError as error:
            if isinstance(cause := error.__context__, OSError) and cause.errno in (ENOSPC, EDQUOT):
                raise StorageError(f"Cannot write to {directory}: {cause.strerror}.") from cause
            raise
        yield Journal(directory, events, cache)
