"""The file names of a run directory, and the creation and validation of its store."""

import sqlite3
from importlib.resources import files
from pathlib import Path

from pipeline.store.migrations import FORMAT_VERSION, read_format_version
from schemas.errors import InputError

STORE_FILE_NAME = "run.sqlite"
LOG_FILE_NAME = "log.jsonl"
REPORT_FILE_NAME = "report.html"
STREAM_TIMINGS_FILE_NAME = "timings.json"
"""Written by a live stream, whose directory has no store."""

APPLICATION_ID = int.from_bytes(b"HRRP")
IS_FINISHED_SQL = "outcome NOT IN ('failed', 'skipped')"


def is_empty_store(db: sqlite3.Connection) -> bool:
    """Return whether `db` has no tables: it is new, or its first transaction was interrupted."""
    return not db.execute("SELECT 1 FROM sqlite_master").fetchone()


def create_tables(db: sqlite3.Connection) -> None:
    """Create the tables of format 1 in `db`, which `migrate_store` upgrades."""
    tables = files(__package__).joinpath("tables.sql").read_text(encoding="utf-8")
    pragmas = f"PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = 1;"
    db.executescript(f"BEGIN; {tables} {pragmas} COMMIT;")


def validate_format(db: sqlite3.Connection, path: Path) -> None:
    if db.execute("PRAGMA application_id").fetchone() != (APPLICATION_ID,):
        raise InputError(f"{path} is not a run store. Pass a directory that a run has written.")
    if (version := read_format_version(db)) > FORMAT_VERSION:
        raise InputError(
            f"{path} is in format {version}, from a newer hrrp-pipeline; this version reads up "
            f"to format {FORMAT_VERSION}. Upgrade hrrp-pipeline to open it."
        )


def make_corrupt_store_error(run_directory: Path, cause: object) -> InputError:
    return InputError(
        f"{run_directory / STORE_FILE_NAME} is corrupt or unreadable ({cause}) and was not "
        "modified. Restore it from a backup, or rerun with another --out: cached replies are free."
    )
