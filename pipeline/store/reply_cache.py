"""The on-disk cache of LLM replies, shared by all runs and processes of one user."""

import logging
import os
import sqlite3
import threading
import time
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import orjson
import platformdirs

from pipeline.store.bulk_insert import insert_rows
from schemas.calls import UNFINISHED, Reply, Usage

CACHE_FILE_NAME = "replies-v1.sqlite"
MAX_BUFFERED_BYTES = 32 * 2**20
_FLUSH_BUSY_TIMEOUT_MS = 100
_CLOSE_BUSY_TIMEOUT_MS = 2000
_WRITE_RETRY_DELAY_S = 2.0
_ENTRY_FORMAT = 2
"""XORed into the checksum, so that a release that reads only format 1 gets a cache miss."""
_SETUP_SQL = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS replies (key BLOB PRIMARY KEY, reply BLOB, checksum INTEGER);
CREATE TABLE IF NOT EXISTS endpoints (key BLOB PRIMARY KEY, record BLOB, checksum INTEGER);
"""

log = logging.getLogger(__name__)


def get_cache_directory() -> Path:
    return Path(os.environ.get("HRRP_CACHE_DIR") or platformdirs.user_cache_path("hrrp-pipeline"))


class SqliteReplyCache:
    """A `ReplyCache` for the event loop, whose `flush` may be called from another thread.

    The run store holds the results, so an error here only causes a miss: it is logged, not raised.
    """

    def __init__(self, directory: Path) -> None:
        self._path = directory / CACHE_FILE_NAME
        self._reader: sqlite3.Connection | None = None
        self._writer: sqlite3.Connection | None = None
        self._replies: dict[bytes, bytes] = {}
        self._records: dict[bytes, bytes] = {}
        self._buffered_bytes = 0
        self._buffer_lock, self._write_lock = threading.Lock(), threading.Lock()
        self._has_tables = self._has_warned = False
        self._retry_time = 0.0

    def __enter__(self) -> Self:
        self._write_buffers(_FLUSH_BUSY_TIMEOUT_MS)
        return self

    def __exit__(self, *_: object) -> None:
        if self._replies or self._records:
            self._write_buffers(_CLOSE_BUSY_TIMEOUT_MS, is_final=True)
        with self._write_lock:
            for connection in filter(None, (self._reader, self._writer)):
                connection.close()
            self._reader = self._writer = None

    def get_replies(self, keys: Sequence[bytes]) -> dict[bytes, Reply]:
        """Return the cached replies among `keys`, with one query."""
        # Read the buffer first: a concurrent flush may move a reply from there to the disk.
        entries = {key: encoded for key in keys if (encoded := self._replies.get(key))}
        entries |= self._read_entries("replies", "reply", keys)
        return {key: _decode_reply(encoded) for key, encoded in entries.items()}

    def put_reply(self, key: bytes, reply: Reply) -> None:
        """Buffer `reply` until the next `flush`, unless it is unfinished or the buffer is full."""
        if reply.finish in UNFINISHED or self._buffered_bytes > MAX_BUFFERED_BYTES:
            return
        latency_ms = sum(reply.phases_ms[1:4]) if reply.attempts else None
        content = reply.finish, reply.text, reply.thinking, reply.detail, reply.usage
        try:
            encoded = orjson.dumps((*content, reply.served_model, reply.cost_usd, latency_ms))
        except orjson.JSONEncodeError:
            return
        with self._buffer_lock:
            if key not in self._replies:
                self._replies[key] = bytes(memoryview(encoded))  # orjson over-allocates
                self._buffered_bytes += len(encoded)

    def get_endpoint_record(self, key: bytes) -> Any:
        """Return the record that `put_endpoint_record` last stored under `key`, or None."""
        text = self._records.get(key) or self._read_entries("endpoints", "record", [key]).get(key)
        return text and orjson.loads(text)

    def put_endpoint_record(self, key: bytes, record: object) -> None:
        """Buffer the JSON `record` of an endpoint's served model until the next `flush`."""
        with self._buffer_lock:
            self._records[key] = orjson.dumps(record)

    def flush(self) -> None:
        if (self._replies or self._records) and time.monotonic() >= self._retry_time:
            self._write_buffers(_FLUSH_BUSY_TIMEOUT_MS)

    def _read_entries(self, table: str, column: str, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        """Return the stored values of `keys` whose checksum is valid in entry format 1 or 2."""
        if self._reader is None:
            return {}
        select = f"SELECT key, CAST({column} AS BLOB), checksum FROM {table} WHERE key IN "
        try:
            rows = self._reader.execute(f"{select}({','.join('?' * len(keys))})", keys).fetchall()
        except sqlite3.Error as error:
            self._log_first_warning(error)
            return {}
        return {
            key: value
            for key, value, checksum in rows
            if isinstance(value, bytes) and checksum in _compute_checksums(key, value)
        }

    def _write_buffers(self, busy_timeout_ms: int, is_final: bool = False) -> None:
        """Write the buffered entries to disk. After an error they remain buffered for a retry."""
        with self._write_lock:
            with self._buffer_lock:
                replies, records = list(self._replies.items()), list(self._records.items())
            try:
                with self._connect_writer(busy_timeout_ms) as writer:
                    for table, entries in (("replies", replies), ("endpoints", records)):
                        rows = [(*entry, _compute_checksums(*entry)[0]) for entry in entries]
                        insert_rows(writer, table, rows, replace=True)
            except (sqlite3.Error, OSError) as error:
                self._retry_time = time.monotonic() + _WRITE_RETRY_DELAY_S
                self._log_first_warning(error, is_final)
                return
            with self._buffer_lock:
                for key, _ in replies:
                    self._buffered_bytes -= len(self._replies.pop(key))
                for key, encoded in records:
                    if self._records[key] is encoded:
                        del self._records[key]

    def _connect_writer(self, busy_timeout_ms: int) -> sqlite3.Connection:
        """Open the connections and create the tables if necessary, and return the writer."""
        if self._reader is None:
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._reader = sqlite3.connect(self._path, timeout=0, check_same_thread=False)
        self._writer = self._writer or sqlite3.connect(self._path, check_same_thread=False)
        self._writer.execute(f"PRAGMA busy_timeout = {busy_timeout_ms}")
        if not self._has_tables:
            self._writer.executescript(_SETUP_SQL)
            self._has_tables = True
        return self._writer

    def _log_first_warning(self, error: Exception, is_final: bool = False) -> None:
        is_transient = "locked" in str(error) or "no such table" in str(error)
        if not self._has_warned and (is_final or not is_transient):
            self._has_warned = True
            log.warning(
                "Cannot use the reply cache %s (%s). The run continues, but a later run may pay "
                "for these replies again. Delete the file, or change HRRP_CACHE_DIR.",
                self._path,
                error,
            )


def _decode_reply(encoded: bytes) -> Reply:
    finish, text, thinking, detail, usage, *original = orjson.loads(encoded)
    served_model, cost_usd, latency_ms = original or (None, None, None)  # absent in format 1
    return Reply(
        *(finish, text, thinking, detail, usage and Usage(**usage)),
        cached=True,
        served_model=served_model,
        original_cost_usd=cost_usd,
        original_latency_ms=latency_ms,
    )


def _compute_checksums(key: bytes, value: bytes) -> tuple[int, int]:
    """Return the checksums of `key` and `value` in entry formats 2 and 1.

    SQLite itself does not detect a corrupt `value`.
    """
    checksum = zlib.crc32(value, zlib.crc32(key))
    return checksum ^ _ENTRY_FORMAT, checksum
