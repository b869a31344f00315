"""Exclusive write access to a run directory."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from pipeline.store import format as store_format
from schemas.errors import InputError, StorageError


@contextmanager
def translate_storage_errors(run_directory: Path) -> Iterator[None]:
    """Raise StorageError for a failed write, and InputError for a corrupt store."""
    try:
        yield
    except StorageError:
        raise
    except (OSError, sqlite3.OperationalError) as error:
        raise StorageError(
            f"Cannot write to {run_directory}: {error}. Committed results are intact. "
            "Free disk space or fix the permissions, then rerun the command to resume."
        ) from error
    except sqlite3.DatabaseError as error:
        raise store_format.make_corrupt_store_error(run_directory, error) from error


@contextmanager
def open_store_for_writing(run_directory: Path) -> Iterator[sqlite3.Connection]:
    """Lock `run_directory` and connect to its store, creating both if necessary."""
    path = run_directory / store_format.STORE_FILE_NAME
    with lock_run_directory(run_directory):
        with translate_storage_errors(run_directory):
            db = sqlite3.connect(path, check_same_thread=False)
        with closing(db):
            with translate_storage_errors(run_directory):
                if store_format.is_empty_store(db):
                    store_format.create_tables(db)
                store_format.validate_format(db, path)
            yield db


@contextmanager
def enable_wal_mode(db: sqlite3.Connection) -> Iterator[None]:
    """Enable WAL mode on `db` for fast commits and concurrent readers; remove the WAL on exit."""
    db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;")
    try:
        yield
    finally:
        with suppress(sqlite3.Error):  # with a reader attached or a full disk, the WAL stays valid
            db.executescript("PRAGMA busy_timeout = 0; PRAGMA journal_mode = DELETE;")


@contextmanager
def lock_run_directory(directory: Path) -> Iterator[None]:
    """Create and lock `directory`. Raise InputError if it is in use or has outputs but no store."""
    if not (directory / store_format.STORE_FILE_NAME).exists():
        for name in (store_format.LOG_FILE_NAME, store_format.REPORT_FILE_NAME):
            if (directory / name).exists():
                raise InputError(f"{directory} has {name} but no run store. Change --out.")
    lock = FileLock(directory / "run.lock", blocking=False, thread_local=False)
    try:
        directory.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise InputError(
            f"{directory} is locked by another process. Wait for it to exit, or change --out."
        ) from None
    except OSError as error:
        raise InputError(
            f"{directory} cannot be used as a run directory: {error.strerror}. Change --out."
        ) from None
    try:
        yield
    finally:
        lock.release()
