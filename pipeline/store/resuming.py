"""The compatibility checks and the clean-up that precede a plan's registration in a store."""

import logging
import sqlite3
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import orjson

from pipeline.planning.tasks import Task
from pipeline.planning.trials import Trial
from pipeline.planning.versions import get_code_version
from pipeline.store import identity
from pipeline.store.format import IS_FINISHED_SQL
from pipeline.store.metadata import DROPPED_USD_KEY, SERVED_MODELS_KEY, read_metadata, set_metadata
from pipeline.store.migrations import migrate_store
from pipeline.store.registration import make_task_key, register_plan
from pipeline.store.rescoring import rescore_answers
from pipeline.store.verification import find_prompt_change, find_task_change
from schemas.plan import Plan
from stages.call.served_model import ServedModel, ServedModelTracker

log = logging.getLogger(__name__)


class _TrialRow(NamedTuple):
    id: int
    configuration_index: int
    model: str
    is_control: int
    task_id: int
    fingerprint_json: str | None
    """None for a trial that was registered in format 1."""
    has_answers: int
    has_llm_answers: int

    @property
    def fingerprint(self) -> identity.Identity:
        return dict(orjson.loads(self.fingerprint_json or "{}"))


@dataclass(frozen=True, slots=True)
class PlanAdmission:
    """One attempt to add a plan to a store. `models` and `trackers` are keyed by model title."""

    db: sqlite3.Connection
    run_directory: Path
    plan: Plan
    trials: Sequence[Trial]
    models: Mapping[str, identity.Identity]
    trackers: Mapping[str, ServedModelTracker]

    def admit_plan(self) -> list[int]:
        """Migrate the store and register `plan` in one transaction. Return each trial's id.

        Raise ChangedRunError, and write nothing, if a result would mix two versions of any input.
        """
        db, directory, current = self.db, self.run_directory, identity.make_run_identity(self.plan)
        identity.validate_identity(directory, read_metadata(db, "identity", current), current)
        with db:
            db.execute("BEGIN")
            migrate_store(db)
            rows = self._read_trial_rows()
            llm_rows = [row for row in rows if row.has_llm_answers]
            answered_titles = {row.model for row in llm_rows}
            models = read_metadata(db, "models", {})
            for title in sorted(answered_titles & self.models.keys()):
                identity.validate_identity(directory, models[title], self.models[title], title)
            served_models = self._validate_served_models(answered_titles)
            task_ids = self._validate_tasks(rows)
            self._validate_prompts(llm_rows)

            # All answers of one result must come from one version of the parser.
            versions = {row.fingerprint.get("code") for row in llm_rows}
            rescored_count = rescore_answers(db) if versions - {get_code_version()} else 0
            trial_ids = register_plan(db, self.plan, self.trials, task_ids)
            superseded_titles = self._supersede_outdated_trials(rows, trial_ids)
            dropped_titles = self._drop_unanswered_models(rows)
            models = {title: models[title] for title in models if title not in dropped_titles}
            set_metadata(db, "models", models | dict(self.models))
        for title, served_model in served_models.items():
            self.trackers[title].pin_model(served_model)
        if rescored_count:
            log.warning("This version parses %d stored replies differently.", rescored_count)
        for title in superseded_titles:
            log.warning("%s is recomputed: its stored answers are from another version.", title)
        for title in dropped_titles:
            log.warning("%s is dropped: it has no answers and is no longer in the plan.", title)
        return trial_ids

    def _read_trial_rows(self) -> list[_TrialRow]:
        answers = f"SELECT 1 FROM answers WHERE trial = trials.id AND {IS_FINISHED_SQL}"
        rows = self.db.execute(
            f"SELECT id, cell, model, is_control, task, fingerprint, EXISTS ({answers}), "
            # Only an LLM has `scores_shown`, which avoids a scan of an offline trial's answers.
            f"scores_shown NOT NULL AND EXISTS ({answers} AND call NOT NULL) FROM trials"
        )
        return list(map(_TrialRow._make, rows))

    def _validate_served_models(self, answered_titles: Collection[str]) -> dict[str, ServedModel]:
        """Return the stored served models of `answered_titles`; raise if any has changed."""
        records = read_metadata(self.db, SERVED_MODELS_KEY, {})
        served_models = {}
        for title, tracker in self.trackers.items():
            if title not in answered_titles:
                continue
            record = records.get(title, {})
            stored = served_models[title] = ServedModel(**record.get("model", {}))
            # Observations of earlier runs may be stale. They select a default directory, but with
            # --out only the server's own report, now or in its first reply, rejects a run.
            current = ServedModel(tracker.model.description if tracker.is_confirmed else None)
            if self.plan.run_directory is None:
                current, replacement = tracker.model, ServedModel(**record.get("replacement") or {})
                if not current.describe_change(replacement):
                    current = current.merge_observation(replacement)
            if change := stored.describe_change(current):
                raise identity.make_changed_run_error(self.run_directory, change, title)
        return served_models

    def _validate_tasks(self, rows: Sequence[_TrialRow]) -> dict[Task, int]:
        """Return the id of each task that is stored with the same episodes and profiles."""
        # A task's key may change with the code while its content does not.
        fallback_ids = {(row.configuration_index, row.is_control): row.task_id for row in rows}
        scored_ids = {row.task_id for row in rows if row.has_answers and not row.is_control}
        db, task_ids = self.db, {}
        for task, trial in {trial.task: trial for trial in self.trials}.items():
            fallback_id = fallback_ids.get((trial.configuration_index, trial.is_control))
            stored = db.execute(
                "SELECT id, pool, code_version FROM tasks WHERE key = ?1 OR id = ?2 "
                "ORDER BY key != ?1",
                (make_task_key(trial), fallback_id),
            ).fetchone()
            if stored is None:
                continue
            task_id, pool_id, version = stored
            if not (change := find_task_change(db, task_id, trial, version != get_code_version())):
                task_ids[task] = task_id
            elif task_id in scored_ids:
                raise identity.make_changed_run_error(self.run_directory, change)
            else:  # only control trials, which cost nothing, lose their answers
                assignment = "= 'superseded ' || id WHERE id = ?"
                db.execute(f"UPDATE tasks SET key {assignment}", (task_id,))
                db.execute(f"UPDATE pools SET fingerprint {assignment}", (pool_id,))
        return task_ids

    def _validate_prompts(self, llm_rows: Sequence[_TrialRow]) -> None:
        """Raise if a prompt of `llm_rows` changed, even an unplanned LLM's: results compare all."""
        llm_trials = (trial for trial in self.trials if trial.config.uses_llm)
        for index, trial in {trial.configuration_index: trial for trial in llm_trials}.items():
            rows = (row for row in llm_rows if row.configuration_index == index)
            if not (stored := {row.id: row.fingerprint for row in rows}):
                continue
            fingerprint = identity.make_trial_fingerprint(trial)
            encoding = fingerprint["encoding"]
            if any(old.get("encoding", encoding) != encoding for old in stored.values()):
                source = f"the source of the prompt {trial.config.settings.prompt}"
                change = f"{source}, or of a module that it imports, has changed"
                raise identity.make_changed_run_error(self.run_directory, change)
            # A user's encoding may also depend on files that it reads.
            is_exhaustive = bool(encoding) or any(old != fingerprint for old in stored.values())
            if cause := find_prompt_change(self.db, list(stored), trial, is_exhaustive):
                raise identity.make_changed_run_error(self.run_directory, cause)

    def _supersede_outdated_trials(
        self, previous_rows: Sequence[_TrialRow], planned_ids: Sequence[int]
    ) -> list[str]:
        """Move offline answers of another version to `superseded_answers`; return their models."""
        current_rows = {row.id: row for row in self._read_trial_rows()}
        unplanned_ids = current_rows.keys() - planned_ids
        titles = set()
        for row in previous_rows:
            is_current = row == current_rows[row.id] and row.id not in unplanned_ids
            if is_current or row.has_llm_answers or row.model not in self.models:
                continue
            self.db.execute(
                "INSERT INTO superseded_answers SELECT ?, ?, ?, ?, ?, * FROM answers "
                f"WHERE trial = ? AND {IS_FINISHED_SQL}",
                (*row[1:6], row.id),
            )
            self.db.execute("DELETE FROM answers WHERE trial = ?", (row.id,))
            if row.id in unplanned_ids:  # a control trial that the audit no longer requires
                self.db.execute("DELETE FROM trials WHERE id = ?", (row.id,))
            if row.has_answers:
                titles.add(row.model)
        return sorted(titles)

    def _drop_unanswered_models(self, rows: Sequence[_TrialRow]) -> list[str]:
        """Delete unplanned, unanswered models in `rows`, keeping their cost; return the titles."""
        db, dropped_titles = self.db, []
        for title in sorted({row.model for row in rows}.difference(self.models)):
            model_rows = [row for row in rows if row.model == title]
            ids = ",".join(str(row.id) for row in model_rows)
            select = f"SELECT count(*), total(cost_usd) FROM calls WHERE trial IN ({ids})"
            call_count, cost_usd = db.execute(select).fetchone()
            # In a cascade whose calls all failed, the answers are the matcher's.
            if any(row.has_llm_answers if call_count else row.has_answers for row in model_rows):
                continue
            set_metadata(db, DROPPED_USD_KEY, read_metadata(db, DROPPED_USD_KEY, 0.0) + cost_usd)
            db.execute(f"DELETE FROM answers WHERE trial IN ({ids})")
            db.execute(f"DELETE FROM calls WHERE trial IN ({ids})")
            db.execute(f"DELETE FROM trials WHERE id IN ({ids})")
            dropped_titles.append(title)
        return dropped_titles
