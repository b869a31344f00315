"""The `hrrp eval` command."""

from pathlib import Path
from typing import Any

import click

from pipeline.cli import options
from pipeline.cli.console import load_dataset_from_options, load_pair_with_progress
from pipeline.cli.running import get_command_origin, run_plan
from pipeline.planning.datasets import SIMULATED
from pipeline.planning.plans import redact_origin, validate_single_provider
from pipeline.planning.trials import deduplicate_models
from schemas.models import CallSettings
from schemas.plan import Plan, RunOptions
from schemas.reading import ReadOptions
from schemas.settings import Settings
from schemas.validation import validate_known_fields
from stages.call.adapters.endpoints import validate_models
from stages.match.registry import CLASSIFIERS


@click.command("eval", cls=options.SectionedCommand)
@click.argument("data", default=SIMULATED)
@click.option(
    "--model",
    "models",
    multiple=True,
    metavar="SPEC",
    help=f"{options.MODEL_HELP} May be repeated.  [default: all built-in classifiers]",
)
@options.base_url
@click.option("--support", metavar="DATA", help="Draw the supports from this data set.")
@options.output_directory
@options.as_json
@options.dry_run
@options.add_field_options(RunOptions, Settings, CallSettings, ReadOptions)
@options.support_read
@options.ray
def run_command(
    data: str,
    models: tuple[str, ...],
    support: str | None,
    run_directory: Path | None,
    ray: str | None,
    as_json: bool,
    dry_run: bool,
    **values: Any,
) -> None:
    """Score models on few-shot episodes.

    DATA is a file, a directory or a glob; the default is simulated aircraft.
    Repeating the command resumes the run.
    """
    values = options.drop_unset_options(values)
    entrants = deduplicate_models(options.parse_model_options(models or list(CLASSIFIERS), values))
    validate_models(entrants, require_keys=not dry_run)
    if "base_url" in values:
        validate_single_provider(entrants)
    settings = validate_known_fields(Settings, values)
    run_options = validate_known_fields(RunOptions, values)
    if support:
        dataset, supports = load_pair_with_progress(data, support, values, is_labelled=True)
    else:
        dataset, supports = load_dataset_from_options(data, values), None
    plan = Plan(
        models=entrants,
        grid=(settings,),
        options=run_options,
        datasets=(dataset,),
        support=supports,
        run_directory=run_directory,
        ray_address=ray,
        origin=redact_origin(get_command_origin(), entrants),
    )
    run_plan(plan, dry_run, as_json)
