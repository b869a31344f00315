"""Direct access to a run store, for tests that inspect or corrupt it."""

import sqlite3
from contextlib import closing
from pathlib import Path


def execute_sql(statement, run_directory="run"):
    with closing(sqlite3.connect(Path(run_directory, "run.sqlite"))) as db, db:
        return db.execute(statement).fetchall()
