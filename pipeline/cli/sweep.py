"""The `hrrp sweep` command."""

from pathlib import Path
from typing import Any

import click

from pipeline.cli import options
from pipeline.cli.console import load_dataset_with_progress
from pipeline.cli.running import get_command_origin, run_plan
from pipeline.planning.plans import plan_sweep, validate_single_provider
from pipeline.planning.sweep_file import read_sweep
from schemas.models import CallSettings
from schemas.plan import RunOptions
from schemas.reading import ReadOptions
from schemas.settings import Settings
from schemas.validation import validate_known_fields

_OPTION_MODELS = RunOptions, Settings, CallSettings, ReadOptions


@click.command("sweep", cls=options.SectionedCommand)
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--model", "models", multiple=True, metavar="SPEC", help="Replace FILE's models.")
@options.base_url
@click.option("--allow-host", multiple=True, metavar="HOST", help="Let FILE send API keys to HOST.")
@click.option("--allow-code", is_flag=True, help="Let FILE load a custom prompt encoding.")
@options.output_directory
@options.as_json
@options.dry_run
@options.add_field_options(*_OPTION_MODELS)
@options.ray
def run_command(
    file: Path,
    allow_host: tuple[str, ...],
    allow_code: bool,
    run_directory: Path | None,
    ray: str | None,
    as_json: bool,
    dry_run: bool,
    **values: Any,
) -> None:
    """Score the grid of data sets, models and settings in the TOML FILE.

    Options override the file. Repeating the command resumes the run.
    """
    values = options.drop_unset_options(values)
    for option_model in _OPTION_MODELS:
        validate_known_fields(option_model, values)  # errors must name the option, not the file
    sweep = read_sweep(file, values, allow_host, allow_code)
    if "base_url" in values:
        validate_single_provider(sweep.models)
    plan = plan_sweep(sweep, load_dataset_with_progress, run_directory, ray, get_command_origin())
    run_plan(plan, dry_run, as_json)
