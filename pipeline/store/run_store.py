"""Write access to the store of a run in progress."""

import logging
import threading
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, contextmanager
from time import perf_counter, time

import numpy as np
from anyio.to_thread import run_sync

from pipeline.planning.trials import Trial
from pipeline.runtime.messages import AnswerBatch
from pipeline.store import directory, identity, spending
from pipeline.store.format import IS_FINISHED_SQL
from pipeline.store.metadata import SERVED_MODELS_KEY, SPENT_USD_KEY, format_json, read_metadata
from pipeline.store.resuming import PlanAdmission
from pipeline.store.writer import RunWriter
from schemas.arrays import BoolArray
from schemas.plan import Plan
from stages.call.cache import ReplyCache
from stages.call.cost.budget import Budget
from stages.call.served_model import ServedModelTracker

log = logging.getLogger(__name__)


class RunStore:
    """The open store of a registered plan. Each `commit_` method is one transaction."""

    def __init__(self, admission: PlanAdmission, trial_ids: list[int], cache: ReplyCache | None):
        self.run_directory, self.trial_ids = admission.run_directory, trial_ids
        self._db, self._plan, self._trackers = admission.db, admission.plan, admission.trackers
        self._cache = cache
        self._writer = RunWriter(self._db)
        self._served_models = read_metadata(self._db, SERVED_MODELS_KEY, {})
        self._lock = threading.Lock()

    def read_completed_mask(self, trial_id: int, trial: Trial) -> BoolArray:
        """Return the mask (episodes x queries x repeats) of the finished answers of `trial_id`."""
        shape = trial.episode_count, trial.task.queries_per_episode, trial.config.repeat_count
        is_completed = np.zeros(shape, bool)
        with directory.translate_storage_errors(self.run_directory):
            rows = self._db.execute(
                "SELECT episode, position, repeat FROM answers "
                f"WHERE trial = ? AND episode < ? AND {IS_FINISHED_SQL}",
                (trial_id, trial.episode_count),
            )
            while page := rows.fetchmany(10_000):
                is_completed[tuple(np.array(page).T)] = True
        return is_completed

    def restore_budget(self, budget: Budget) -> None:
        with directory.translate_storage_errors(self.run_directory):
            spending.restore_budget(self._db, self._plan, budget)

    async def commit_total_cost(self, total_usd: float) -> None:
        await run_sync(self._commit_row, "facts", SPENT_USD_KEY, format_json(total_usd))

    async def commit_sample(self, sample: Mapping[str, object]) -> None:
        await run_sync(self._commit_row, "samples", sample["launch"], time(), format_json(sample))

    async def commit_batches(self, batches: Sequence[AnswerBatch], spent_usd: float | None) -> None:
        """Flush the cache, then commit `batches`, the served models and `spent_usd`, if given."""
        metadata: dict[str, object] = {} if spent_usd is None else {SPENT_USD_KEY: spent_usd}
        served_models = self._served_models | {
            title: {"model": tracker.model, "replacement": tracker.replacement}
            for title, tracker in self._trackers.items()
        }
        if served_models != self._served_models:
            metadata[SERVED_MODELS_KEY] = served_models
        await run_sync(self._write_batches, batches, metadata)
        self._served_models = served_models

    def commit_final_state(
        self, spent_usd: float, sample: Mapping[str, object], stop_reasons: Mapping[int, str]
    ) -> None:
        """Commit synchronously, to complete under cancellation. `stop_reasons` is by trial id."""
        with self._open_transaction() as writer:
            writer.add_row("facts", SPENT_USD_KEY, format_json(spent_usd))
            writer.add_row("samples", sample["launch"], time(), format_json(sample))
            for trial_id, reason in stop_reasons.items():
                self._db.execute("UPDATE trials SET stopped = ? WHERE id = ?", (reason, trial_id))

    def _commit_row(self, table: str, *values: object) -> None:
        with self._open_transaction() as writer:
            writer.add_row(table, *values)

    def _write_batches(self, batches: Sequence[AnswerBatch], metadata: dict[str, object]) -> None:
        start_time = perf_counter()
        if self._cache:
            self._cache.flush()
        with self._open_transaction() as writer:
            for batch in batches:
                if batch.step_batch:
                    writer.add_block(batch.step_batch.trial, batch.step_batch.block)
                writer.add_answers(batch.answers, wait_ms=(start_time - batch.ready_time) * 1e3)
            for key, value in metadata.items():
                writer.add_row("facts", key, format_json(value))

    @contextmanager
    def _open_transaction(self) -> Iterator[RunWriter]:
        with self._lock, directory.translate_storage_errors(self.run_directory):
            start_time = perf_counter()
            yield self._writer
            self._writer.commit(start_time)


@asynccontextmanager
async def open_run_store(
    plan: Plan,
    trials: Sequence[Trial],
    backend_identities: Mapping[str, identity.Identity],
    trackers: Mapping[str, ServedModelTracker],
    cache: ReplyCache | None,
) -> AsyncIterator[RunStore]:
    """Register `plan` in `plan.run_directory`, or else in the first compatible default directory.

    `backend_identities` and `trackers` are keyed by model title.
    """
    models = {
        model.title: identity.make_model_identity(model) | backend_identities[model.title]
        for model in plan.models
    }
    change = None
    paths = [plan.run_directory] if plan.run_directory else identity.iter_default_directories(plan)
    for path in paths:
        with ExitStack() as stack:
            with directory.translate_storage_errors(path):
                db = stack.enter_context(directory.open_store_for_writing(path))
                is_new = read_metadata(db, "identity") is None
                admission = PlanAdmission(db, path, plan, trials, models, trackers)
                try:
                    trial_ids = await run_sync(admission.admit_plan)
                except identity.ChangedRunError as error:
                    if plan.run_directory:
                        raise
                    change = error.cause
                    continue
                stack.enter_context(directory.enable_wal_mode(db))
                store = RunStore(admission, trial_ids, cache)
            if change and is_new:
                log.warning("Starting a new run, because %s.", change)
            yield store
            return
