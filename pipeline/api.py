"""The Python API. Each `name_async` has a blocking version `name`, usable in a notebook."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from anyio.to_thread import run_sync
from numpy.typing import ArrayLike

from pipeline.arguments import validate_arguments
from pipeline.classification import Classification
from pipeline.evaluation import execute_run, prepare_run
from pipeline.extraction import iter_profile_centres
from pipeline.planning.datasets import SIMULATED, load_dataset, prepare_dataset
from pipeline.planning.plans import plan_sweep
from pipeline.planning.scale_check import check_matching_scales
from pipeline.planning.sweep_file import read_sweep
from pipeline.planning.trials import deduplicate_models
from pipeline.runtime.blocking import make_blocking
from pipeline.summaries.summary import read_summary
from schemas.dataset import Dataset
from schemas.errors import InputError
from schemas.models import MATCHER
from schemas.plan import CostOptions, Entrant, Plan, RunOptions
from schemas.reading import ReadOptions
from schemas.results import Prediction, ProfileCentres, Summary
from schemas.settings import ExtractionSettings, Settings
from schemas.validation import validate_model
from stages.ingest.files.in_memory import load_in_memory_dataset
from stages.ingest.fingerprints import refresh_fingerprint
from stages.match.registry import CLASSIFIERS

Location = str | os.PathLike[str]
Data = Dataset | Location | ArrayLike | Mapping[str, Any]
"""A loaded dataset, any DATA argument of the command line, an array of profiles x cells, a pandas
DataFrame (read like a CSV file) or a dict of arrays (read like an npz file)."""


@validate_arguments
def load(
    data: Data,
    labels: ArrayLike | None = None,
    *,
    reading: ReadOptions | None = None,
    azimuth_deg: ArrayLike | None = None,
    pitch_deg: ArrayLike | None = None,
    polarisation: ArrayLike | None = None,
    time_s: ArrayLike | None = None,
    track: ArrayLike | None = None,
) -> Dataset:
    """Read profiles from `data`: a file, a directory, a glob, "simulated" or data in memory.

    `labels` has one entry per profile, or names a column or key of `data`. The metadata has one
    entry per profile or one for all. A `Dataset` is returned with the fingerprint of its content.
    """
    options = reading or ReadOptions()
    fields = {"labels": labels, "azimuth_deg": azimuth_deg, "pitch_deg": pitch_deg}
    fields |= {"polarisation": polarisation, "time_s": time_s, "track": track}
    given_fields = {name: values for name, values in fields.items() if values is not None}
    if not isinstance(data, Dataset | str | os.PathLike):
        return prepare_dataset(load_in_memory_dataset(data, given_fields, options), options)
    for name in given_fields:
        raise InputError(f"`{name}` applies only to data in memory, not to a file or a Dataset.")
    if isinstance(data, Dataset):
        return refresh_fingerprint(data)
    return load_dataset(os.fsdecode(data), options)


@validate_arguments
def extract(data: Data, settings: ExtractionSettings | None = None) -> list[ProfileCentres]:
    """Return the scattering centres of each profile in `data`, strongest first."""
    blocks = iter_profile_centres(load(data), settings or ExtractionSettings())
    return [profile for block in blocks for profile in block]


@validate_arguments
async def evaluate_async(
    data: Data = SIMULATED,
    labels: ArrayLike | None = None,
    *,
    models: Sequence[str | Entrant] = tuple(CLASSIFIERS),
    episodes: int = RunOptions.model_fields["episodes"].default,
    settings: Settings | None = None,
    support: Data | None = None,
    out: Location | None = None,
    max_cost: float | None = None,
    cache: bool = True,
    ray: str | None = None,
    azimuth_deg: ArrayLike | None = None,
    pitch_deg: ArrayLike | None = None,
    polarisation: ArrayLike | None = None,
    time_s: ArrayLike | None = None,
    track: ArrayLike | None = None,
) -> Summary:
    """Score `models` on few-shot episodes of `data`. Repeating the call resumes the run.

    `labels` and the metadata describe `data`, as in `load`.
    """
    options = {"episodes": episodes, "max_cost": max_cost, "cache": cache}
    if not (models := [models] if isinstance(models, str | Entrant) else models):
        raise InputError("evaluate: `models` is empty. Name at least one, such as 'matcher'.")
    metadata: dict[str, Any] = {"azimuth_deg": azimuth_deg, "pitch_deg": pitch_deg}
    metadata |= {"polarisation": polarisation, "time_s": time_s, "track": track}
    dataset = await run_sync(partial(load, data, labels, **metadata))
    if support is not None:
        support = await run_sync(load, support)
        await run_sync(check_matching_scales, dataset, support)
    plan = Plan(
        datasets=(dataset,),
        support=support,
        models=deduplicate_models(map(make_entrant, models)),
        grid=(settings or Settings(),),
        options=validate_model(RunOptions, options, "evaluate"),
        run_directory=None if out is None else Path(out),
        ray_address=ray,
    )
    return await _run_plan(plan)


@validate_arguments
async def sweep_async(
    file: Location,
    *,
    out: Location | None = None,
    allow_hosts: Sequence[str] = (),
    allow_code: bool = False,
    ray: str | None = None,
) -> Summary:
    """Run the sweep in the TOML `file`. Repeating the call resumes the run."""
    hosts = [allow_hosts] if isinstance(allow_hosts, str) else allow_hosts
    sweep_definition = await run_sync(read_sweep, Path(file), {}, hosts, allow_code)
    run_directory = None if out is None else Path(out)
    plan = await run_sync(plan_sweep, sweep_definition, load_dataset, run_directory, ray, {})
    return await _run_plan(plan)


@validate_arguments
async def classify_async(
    queries: Data,
    support: Data,
    labels: ArrayLike | None = None,
    *,
    model: str | Entrant = MATCHER,
    settings: Settings | None = None,
    max_cost: float | None = None,
    cache: bool = True,
) -> list[Prediction]:
    """Return a prediction per row of `queries`. `labels` holds the classes of array `support`."""
    cost_options = validate_model(CostOptions, {"max_cost": max_cost, "cache": cache}, "classify")
    datasets = await run_sync(load, queries), await run_sync(load, support, labels)
    await run_sync(check_matching_scales, *datasets)
    job = await run_sync(Classification, *datasets, make_entrant(model), settings or Settings())
    await job.run_graph(cost_options)
    return job.get_predictions()


@validate_arguments
def results(run: Location) -> Summary:
    """Read the results in the run directory `run`, whether or not the run has finished."""
    return read_summary(Path(run))


evaluate = make_blocking(evaluate_async)
sweep = make_blocking(sweep_async)
classify = make_blocking(classify_async)


def make_entrant(model: str | Entrant) -> Entrant:
    return validate_model(Entrant, {"name": model}, "model") if isinstance(model, str) else model


async def _run_plan(plan: Plan) -> Summary:
    run = await run_sync(prepare_run, plan)
    await execute_run(run)
    return await run_sync(read_summary, run.run_directory, [model.title for model in plan.models])
