"""Multi-row inserts, for a thread that runs concurrently with a busy event loop.

`executemany` releases the GIL for every row, and reacquiring it from such a loop is slow. Each
statement therefore inserts many rows, in a few fixed sizes that stay in the statement cache.
"""

import sqlite3
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain

type Row = tuple[object, ...]


def insert_rows(db: sqlite3.Connection, table: str, rows: Sequence[Row], replace: bool) -> None:
    """Insert `rows` into `table`. On a key conflict, overwrite the stored row only if `replace`."""
    start = 0
    for row_count in (256, 64, 16, 4, 1):
        while len(rows) - start >= row_count:
            values = list(chain.from_iterable(rows[start : start + row_count]))
            db.execute(_build_statement(table, len(rows[0]), row_count, replace), values)
            start += row_count


@lru_cache
def _build_statement(table: str, column_count: int, row_count: int, replace: bool) -> str:
    placeholders = ",".join([f"({','.join('?' * column_count)})"] * row_count)
    return f"INSERT OR {'REPLACE' if replace else 'IGNORE'} INTO {table} VALUES {placeholders}"
