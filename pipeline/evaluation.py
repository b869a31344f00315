"""`eval` and `sweep`: runs the offline graph on the queries that the run store lacks."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from pipeline.planning.trials import Trial, iter_episode_blocks, plan_trials
from pipeline.resources import Resources, open_resources, validate_callable_models
from pipeline.runtime.graph import ModelPipeline, TrialJob
from pipeline.runtime.messages import AnswerBatch
from pipeline.runtime.stage_graph import open_stage_graph
from pipeline.store.identity import make_default_directory
from pipeline.store.run_store import RunStore, open_run_store
from pipeline.telemetry.logs import open_run_log
from pipeline.telemetry.monitor import Monitor
from pipeline.telemetry.progress import ProgressCallback, ProgressTracker
from schemas.plan import Plan
from stages.call.client import ModelClient


@dataclass(slots=True)
class PreparedRun:
    plan: Plan
    trials: Sequence[Trial]
    run_directory: Path
    """`execute_run` replaces a default directory that holds an incompatible run."""


def prepare_run(plan: Plan) -> PreparedRun:
    """Validate `plan` and expand it into trials, without model calls or file writes."""
    validate_callable_models(plan.models, plan.options)
    return PreparedRun(plan, plan_trials(plan), plan.run_directory or make_default_directory(plan))


async def execute_run(run: PreparedRun, on_start: ProgressCallback | None = None) -> None:
    plan, trials = run.plan, run.trials

    async def commit_total_cost(total_usd: float) -> None:
        await store.commit_total_cost(total_usd)

    async with (
        open_resources(plan.models, plan.options, plan.ray_address, commit_total_cost) as resources,
        resources.open_clients([(t.model, t.config.settings) for t in trials]) as clients,
    ):
        llms = {t.model.title: c for t, c in zip(trials, clients, strict=True) if c}
        identities = {
            model.title: llms[model.title].identity if model.is_llm else {"base_url": None}
            for model in plan.models
        }
        trackers = {title: client.tracker for title, client in llms.items()}
        async with open_run_store(plan, trials, identities, trackers, resources.cache) as store:
            run.run_directory = store.run_directory
            store.restore_budget(resources.budget)
            await _run_pipelines(
                resources, store, _build_pipelines(store, trials, clients), on_start
            )


def _build_pipelines(
    store: RunStore, trials: Sequence[Trial], clients: Sequence[ModelClient | None]
) -> list[ModelPipeline]:
    pipelines = {trial.model.title: ModelPipeline(trial.model) for trial in trials}
    for trial_id, trial, client in zip(store.trial_ids, trials, clients, strict=True):
        completed = store.read_completed_mask(trial_id, trial)
        blocks = iter_episode_blocks(trial, np.flatnonzero(~completed.all(axis=(1, 2))))
        job = TrialJob(trial.config, blocks, completed, client, is_scored=not trial.is_control)
        pipelines[trial.model.title].jobs[trial_id] = job
    return list(pipelines.values())


async def _run_pipelines(
    resources: Resources,
    store: RunStore,
    pipelines: Sequence[ModelPipeline],
    on_start: ProgressCallback | None,
) -> None:
    budget, run_name = resources.budget, store.run_directory.name

    async def commit_batches(batches: Sequence[AnswerBatch]) -> None:
        # Under a cap the budget persists its own total, before the calls that it covers.
        await store.commit_batches(batches, None if budget.is_capped else budget.liability_usd)

    with open_run_log(store.run_directory, pipelines) as run_log:
        progress = ProgressTracker(pipelines, on_start)
        monitor = Monitor(progress.models, budget)
        try:
            async with open_stage_graph() as background:
                background.start_task(monitor.measure_lag)
                background.start_task(
                    partial(monitor.commit_samples_periodically, store.commit_sample)
                )
                async with resources.open_offline_graph(
                    pipelines, commit_batches, [run_log, progress], run_name
                ) as graph:
                    monitor.stage_stats = graph.stats
                background.cancel()
        finally:
            stop_reasons = {
                trial_id: reason
                for pipeline in pipelines
                for trial_id, job in pipeline.jobs.items()
                if job.client and (reason := job.client.stop_reason)
            }
            store.commit_final_state(budget.liability_usd, monitor.take_sample(), stop_reasons)
            run_log.log_run_end(stop_reasons)
