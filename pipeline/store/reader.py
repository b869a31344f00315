"""Read-only access to the store of a finished or unfinished run."""

import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import orjson
from pydantic import ValidationError

from pipeline.store import format as store_format
from pipeline.store.metadata import read_metadata
from pipeline.store.migrations import create_compatibility_views
from schemas.arrays import Float64Array
from schemas.calls import Finish, Outcome, Reply, Usage
from schemas.episodes import Episode
from schemas.errors import InputError
from schemas.plan import Entrant
from schemas.settings import Settings


@dataclass(frozen=True, slots=True, kw_only=True)
class StoredTrial:
    """A row of `trials` joined with its row of `tasks`, in the order of `read_trials`' SELECT."""

    id: int
    configuration_index: int
    model: str
    is_control: bool
    entry: Entrant
    settings: Settings
    episode_count: int
    repeat_count: int
    scores_shown: bool | None
    not_applicable: str | None
    stopped: str | None
    task_id: int
    pool_id: int
    data: str
    read_summary: str
    resolution_m: float | None
    queries_per_episode: int
    notes: tuple[str, ...]
    shortcuts: tuple[str, ...]
    audit: dict[str, Any]
    snr_reached_db: float | None
    """Median SNR of the profiles after adding noise; None without added noise, or in format 1."""
    noise_added_fraction: float | None

    @property
    def query_count(self) -> int:
        return self.episode_count * self.queries_per_episode


class StoredAnswer(NamedTuple):
    """The scoring columns of a row of `answers`. `cited` and `invented` are counts."""

    episode: int
    position: int
    outcome: Outcome
    choice: int | None
    call: int | None
    offline_choice: int | None
    confidence: float | None
    novelty: float | None
    cited: int
    invented: int


class CallUsage(NamedTuple):
    """The billing columns of a row of `calls`."""

    finish: Finish
    cached: bool
    cost_usd: float | None
    input_tokens: int
    """0 if the provider reported no usage. For a cache hit, the count of the original call."""
    output_tokens: int
    latency_ms: float
    detail: str
    served_model: str | None
    original_cost_usd: float | None
    original_latency_ms: float | None

    @classmethod
    def from_reply(cls, reply: Reply) -> Self:
        usage = reply.usage or Usage()
        return cls(
            *(reply.finish, reply.cached, reply.cost_usd, usage.input_tokens, usage.output_tokens),
            *(sum(reply.phases_ms[1:4]), reply.detail, reply.served_model),
            *(reply.original_cost_usd, reply.original_latency_ms),
        )


@dataclass(frozen=True, slots=True)
class RunReader:
    """A snapshot of the store at the time of opening. Only this package may query `db`."""

    db: sqlite3.Connection
    run_directory: Path

    def read_metadata(self, key: str, default: Any = None) -> Any:
        return read_metadata(self.db, key, default)

    def read_trials(self) -> list[StoredTrial]:
        rows = self.db.execute(
            "SELECT trials.id, cell, model, is_control, entry, settings, episodes, repeats, "
            "scores_shown, not_applicable, stopped, task, pool, data, reading, resolution_m, "
            "queries_per_episode, notes, shortcuts, audit, snr_reached_db, noise_added_fraction "
            "FROM trials JOIN tasks ON task = tasks.id ORDER BY cell, trials.id"
        )
        names = [field.name for field in fields(StoredTrial)]
        return [_decode_trial(dict(zip(names, row, strict=True))) for row in rows]

    def read_episodes(self, task_id: int, numbers: range) -> dict[int, Episode]:
        """Return the stored episodes `numbers` of `task_id`, with profile ids for row indices."""
        rows = self.db.execute(
            "SELECT number, episode FROM episodes WHERE task = ? AND number >= ? AND number < ?",
            (task_id, numbers.start, numbers.stop),
        )
        return {number: Episode(number, *map(tuple, orjson.loads(text))) for number, text in rows}

    def iter_answers(self, trial: StoredTrial) -> Iterator[StoredAnswer]:
        """Yield the stored answers of `trial`, ordered by episode, position and repeat."""
        rows = self.db.execute(
            "SELECT episode, position, outcome, choice, call, offline_choice, confidence, novelty, "
            "json_array_length(cited), json_array_length(invented) FROM answers "
            "WHERE trial = ? AND episode < ? ORDER BY episode, position, repeat",
            (trial.id, trial.episode_count),
        )
        return map(StoredAnswer._make, rows)

    def iter_calls(self) -> Iterator[tuple[int, CallUsage]]:
        """Yield the trial id and usage of every call, including failed calls."""
        rows = self.db.execute(
            "SELECT trial, finish, cached, cost_usd, input_tokens, output_tokens, "
            "connect_ms + first_byte_ms + body_ms, detail, served_model, original_cost_usd, "
            "original_latency_ms FROM calls"
        )
        return ((row[0], CallUsage._make(row[1:])) for row in rows)

    def read_profiles(self, pool_id: int, profile_ids: Sequence[int]) -> Float64Array:
        """Return the amplitudes (profiles x cells) of `profile_ids`, each scaled to a peak of 1."""
        select = "SELECT amplitudes FROM profiles WHERE pool = ? AND profile = ?"
        rows = [self.db.execute(select, (pool_id, key)).fetchone() for key in profile_ids]
        if None in rows:
            raise sqlite3.DatabaseError("a profile is missing")
        return np.array([np.frombuffer(blob, "<f4") for (blob,) in rows], dtype=np.float64)


def find_store(run_directory: Path) -> Path:
    path = run_directory / store_format.STORE_FILE_NAME
    if not path.is_file():
        raise InputError(
            f"{run_directory} is not a run directory: it has no {path.name}. "
            "Pass the directory that `hrrp eval` or `hrrp sweep` printed."
        )
    return path


@contextmanager
def open_run(run_directory: Path) -> Iterator[RunReader]:
    """Yield a reader of `run_directory`; translate database and decoding errors to InputError."""
    path = find_store(run_directory)
    try:
        with closing(_connect_read_only(path.resolve())) as db:
            db.execute("BEGIN")
            if store_format.is_empty_store(db):
                raise InputError(f"{path} is empty: its run never started. Rerun the command.")
            store_format.validate_format(db, path)
            create_compatibility_views(db)
            yield RunReader(db, run_directory)
    except (sqlite3.DatabaseError, orjson.JSONDecodeError, ValidationError) as error:
        raise store_format.make_corrupt_store_error(run_directory, error) from error


def _connect_read_only(path: Path) -> sqlite3.Connection:
    # A store in WAL mode needs an index file, which cannot be created in a read-only directory.
    has_journal = any(Path(f"{path}{suffix}").exists() for suffix in ("-wal", "-journal"))
    is_immutable = not has_journal and not os.access(path.parent, os.W_OK)
    return sqlite3.connect(f"{path.as_uri()}?mode=ro&immutable={is_immutable:d}", uri=True)


def _decode_trial(row: dict[str, Any]) -> StoredTrial:
    decoded = {
        "is_control": bool(row["is_control"]),
        "scores_shown": None if row["scores_shown"] is None else bool(row["scores_shown"]),
        "entry": Entrant.model_validate(orjson.loads(row["entry"])),
        "settings": Settings.model_validate(orjson.loads(row["settings"])),
        "notes": tuple(orjson.loads(row["notes"])),
        "shortcuts": tuple(orjson.loads(row["shortcuts"])),
        "audit": orjson.loads(row["audit"]),
    }
    return StoredTrial(**(row | decoded))
