"""A run's key-value metadata, stored as JSON in the `facts` table."""

import sqlite3
from typing import Any

import orjson

SERVED_MODELS_KEY = "served_models"
SPENT_USD_KEY = "spent_usd"
DROPPED_USD_KEY = "dropped_usd"
"""The part of the spent total that belongs to models whose calls have been deleted."""


def format_json(value: object) -> str:
    return orjson.dumps(value).decode()


def read_metadata(db: sqlite3.Connection, key: str, default: Any = None) -> Any:
    row = db.execute("SELECT value FROM facts WHERE name = ?", (key,)).fetchone()
    return orjson.loads(row[0]) if row else default


def set_metadata(db: sqlite3.Connection, key: str, value: object) -> None:
    db.execute("REPLACE INTO facts VALUES (?, ?)", (key, format_json(value)))
