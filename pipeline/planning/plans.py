"""Builds and checks the parts of a `Plan`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from pipeline.planning.scale_check import check_matching_scales
from pipeline.planning.sweep_file import Sweep
from pipeline.planning.trials import deduplicate_models
from schemas.dataset import Dataset
from schemas.errors import InputError
from schemas.plan import Entrant, Plan
from schemas.reading import ReadOptions
from stages.call.adapters.endpoints import get_public_url, resolve_endpoint, validate_models
from stages.call.adapters.redaction import redact_urls


def validate_single_provider(models: Sequence[Entrant]) -> None:
    """Reject `models` of several providers: one --base-url would leak a provider's API key."""
    validate_models(models, require_keys=False)
    providers = sorted({model.provider for model in models if get_public_url(model)})
    if len(providers) > 1:
        raise InputError(
            f"--base-url takes one provider, but the models use {' and '.join(providers)}. "
            "Run them separately, or give each its own base_url in a sweep file."
        )


def redact_origin(origin: Mapping[str, str], models: Iterable[Entrant]) -> dict[str, str]:
    """Remove URL credentials from `origin` (command, sweep file), also for unused models."""
    redacted = {name: redact_urls(text) for name, text in origin.items()}
    for model in filter(get_public_url, models):
        for secret in resolve_endpoint(model).secrets:
            if model.base_url and secret in model.base_url:
                redacted = {name: text.replace(secret, "***") for name, text in redacted.items()}
    return redacted


def plan_sweep(
    sweep: Sweep,
    load_dataset: Callable[[str, ReadOptions], Dataset],
    run_directory: Path | None,
    ray_address: str | None,
    origin: Mapping[str, str],
) -> Plan:
    validate_models(sweep.models, require_keys=False)
    datasets: dict[str, Dataset] = {}
    for source in dict.fromkeys(sweep.data):
        dataset = load_dataset(source.path, source.options)
        name = dataset.name + f" #{len(datasets) + 1}" * (dataset.name in datasets)
        datasets[name] = replace(dataset, name=name)
    support = load_dataset(sweep.support.path, sweep.support.options) if sweep.support else None
    if support is not None:
        for dataset in datasets.values():
            check_matching_scales(dataset, support)
    return Plan(
        datasets=tuple(datasets.values()),
        support=support,
        models=deduplicate_models(sweep.models),
        grid=sweep.grid,
        options=sweep.options,
        run_directory=run_directory,
        ray_address=ray_address,
        origin=redact_origin({**origin, "sweep_file": sweep.text}, sweep.models),
    )
