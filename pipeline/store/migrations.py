"""The named migrations from store format 1 (tables.sql) to the current format."""

import sqlite3
from collections import defaultdict
from typing import NamedTuple


class Migration(NamedTuple):
    """A schema change that belongs to store format `version`."""

    name: str
    version: int
    column: tuple[str, str, str] | None = None
    """A nullable column to append, as (table, name, type)."""
    statement: str = ""
    """SQL for objects that readers do not query."""


MIGRATIONS = (
    Migration("add_served_model", 2, ("calls", "served_model", "TEXT")),
    Migration("add_original_cost", 2, ("calls", "original_cost_usd", "REAL")),
    Migration("add_original_latency", 2, ("calls", "original_latency_ms", "REAL")),
    Migration("add_reached_snr", 2, ("tasks", "snr_reached_db", "REAL")),
    Migration("add_noise_fraction", 2, ("tasks", "noise_added_fraction", "REAL")),
    Migration("add_trial_fingerprint", 2, ("trials", "fingerprint", "TEXT")),
    Migration("add_code_version", 2, ("tasks", "code_version", "TEXT")),
    Migration(
        "add_superseded_answers",
        2,
        statement="CREATE TABLE superseded_answers AS SELECT cell, model, is_control, task, "
        "fingerprint, answers.* FROM answers, trials WHERE FALSE",
    ),
)
FORMAT_VERSION = MIGRATIONS[-1].version


def read_format_version(db: sqlite3.Connection) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])


def migrate_store(db: sqlite3.Connection) -> None:
    """Apply pending migrations to `db`. The caller commits or rolls back the open transaction."""
    assert db.in_transaction
    for migration in _get_pending_migrations(db):
        if migration.column:
            db.execute("ALTER TABLE {} ADD COLUMN {} {}".format(*migration.column))
        db.execute(migration.statement)
    db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")


def create_compatibility_views(db: sqlite3.Connection) -> None:
    """Shadow each outdated table of `db` with a temporary view whose missing columns are NULL."""
    null_columns = defaultdict(list)
    for table, name, _ in filter(None, (step.column for step in _get_pending_migrations(db))):
        null_columns[table].append(f"NULL AS {name}")
    for table, columns in null_columns.items():
        db.execute(f"CREATE TEMP VIEW {table} AS SELECT *, {', '.join(columns)} FROM main.{table}")


def _get_pending_migrations(db: sqlite3.Connection) -> list[Migration]:
    version = read_format_version(db)
    return [migration for migration in MIGRATIONS if migration.version > version]
