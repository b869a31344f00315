"""The re-parsing of a run's stored replies, without any LLM call."""

import sqlite3
from pathlib import Path

import orjson

from pipeline.store.directory import open_store_for_writing, translate_storage_errors
from pipeline.store.metadata import format_json
from pipeline.store.reader import find_store
from schemas.calls import Prompt, Reply
from stages.parse import parse_reply

_PAGE_SIZE = 5000


def rescore_run(run_directory: Path) -> int:
    """Re-parse the replies in `run_directory` atomically; return the number of changed answers."""
    find_store(run_directory)
    with open_store_for_writing(run_directory) as db, translate_storage_errors(run_directory), db:
        return rescore_answers(db)


def rescore_answers(db: sqlite3.Connection) -> int:
    """Re-parse the replies in `db` in the caller's transaction; return the changed answer count."""
    (last_id,) = db.execute("SELECT coalesce(max(id), 0) FROM calls").fetchone()
    return sum(_rescore_page(db, first_id) for first_id in range(1, last_id + 1, _PAGE_SIZE))


def _rescore_page(db: sqlite3.Connection, first_call_id: int) -> int:
    rows = db.execute(
        "SELECT system, shared, query, choices, citable, finish, text, thinking, detail, "
        "outcome, choice, trial, episode, position, repeat "
        "FROM calls CROSS JOIN answers USING (trial, episode, position) "
        "JOIN prompts ON prompts.id = prompt "
        "WHERE calls.id >= ? AND calls.id < ? AND answers.call = calls.id",
        (first_call_id, first_call_id + _PAGE_SIZE),
    ).fetchall()
    changed_count = 0
    for system, shared, query, choices, citable, finish, text, thinking, detail, *answer in rows:
        outcome, class_index, *key = answer
        choices, citable = tuple(orjson.loads(choices)), tuple(orjson.loads(citable))
        prompt = Prompt(system, shared, query, choices, citable)
        parsed = parse_reply(Reply(finish, text, thinking, detail), prompt)
        changed_count += (parsed.outcome, parsed.class_index) != (outcome, class_index)
        citations = format_json(parsed.cited), format_json(parsed.invalid_citations)
        db.execute(
            "UPDATE answers SET outcome = ?, choice = ?, explanation = ?, cited = ?, invented = ? "
            "WHERE trial = ? AND episode = ? AND position = ? AND repeat = ?",
            (parsed.outcome, parsed.class_index, parsed.explanation, *citations, *key),
        )
    return changed_count
