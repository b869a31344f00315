"""The insertion of an accepted plan's tasks and trials into a store."""

import sqlite3
import sys
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

from pipeline.planning.tasks import Task
from pipeline.planning.trials import Trial
from pipeline.planning.versions import get_code_version, get_package_versions
from pipeline.store.identity import make_run_identity, make_trial_fingerprint
from pipeline.store.metadata import format_json, read_metadata, set_metadata
from schemas.plan import Plan
from schemas.settings import EpisodeSettings
from stages.call.adapters.endpoints import get_public_url


def register_plan(
    db: sqlite3.Connection, plan: Plan, trials: Sequence[Trial], stored_task_ids: Mapping[Task, int]
) -> list[int]:
    """Write `plan` in the caller's transaction, and return the id of each of `trials`."""
    invocation = {
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        **plan.origin,
        **plan.options.model_dump(),
        "versions": {"python": sys.version.split()[0], **get_package_versions()},
    }
    set_metadata(db, "identity", make_run_identity(plan))
    set_metadata(db, "launches", [*read_metadata(db, "launches", []), invocation])
    task_ids = {
        task: _register_task(db, trial, stored_task_ids.get(task))
        for task, trial in {trial.task: trial for trial in trials}.items()
    }
    return [_register_trial(db, trial, task_ids[trial.task]) for trial in trials]


def make_task_key(trial: Trial) -> str:
    return trial.task.pool_fingerprint + trial.config.settings.model_dump_json(
        include=set(EpisodeSettings.model_fields), exclude_defaults=True
    )


def _register_trial(db: sqlite3.Connection, trial: Trial, task_id: int) -> int:
    config = trial.config
    entry = trial.model.model_copy(update={"base_url": get_public_url(trial.model)})
    return _upsert_row(
        db,
        "trials",
        cell=trial.configuration_index,
        model=trial.model.title,
        is_control=trial.is_control,
        entry=entry.model_dump_json(exclude_unset=True),
        settings=config.settings.model_dump_json(),
        task=task_id,
        episodes=trial.episode_count,
        repeats=config.repeat_count,
        scores_shown=config.builder.shows_scores if config.uses_llm else None,
        not_applicable=config.not_applicable,
        stopped=None,
        fingerprint=format_json(make_trial_fingerprint(trial)),
    )


def _register_task(db: sqlite3.Connection, trial: Trial, stored_id: int | None) -> int:
    task, noise = trial.task, trial.task.added_noise
    stored = db.execute("SELECT key, pool FROM tasks WHERE id = ?", (stored_id,)).fetchone()
    supports = f" Supports: {task.support.name}: {task.support.reading}" if task.support else ""
    return _upsert_row(
        db,
        "tasks",
        key=stored[0] if stored else make_task_key(trial),
        pool=stored[1] if stored else _upsert_row(db, "pools", fingerprint=task.pool_fingerprint),
        data=task.data.name,
        reading=task.data.reading + supports,
        resolution_m=task.data.resolution_m,
        queries_per_episode=task.queries_per_episode,
        notes=format_json(task.sampler.notes),
        shortcuts=format_json(task.audit.shortcuts),
        audit=format_json(task.audit),
        snr_reached_db=noise and noise.snr_reached_db,
        noise_added_fraction=noise and noise.noise_added_fraction,
        code_version=get_code_version(),
    )


def _upsert_row(db: sqlite3.Connection, table: str, **columns: object) -> int:
    """Insert `columns` into `table`, or update the row with that unique key; return the row id."""
    updates = ", ".join(f"{name} = excluded.{name}" for name in columns)
    rows = db.execute(
        f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))}) "
        f"ON CONFLICT DO UPDATE SET {updates} RETURNING id",
        tuple(columns.values()),
    )
    return int(rows.fetchall()[0][0])
