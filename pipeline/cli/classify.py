"""The `hrrp classify` command."""

import sys
import textwrap
from dataclasses import asdict
from typing import Any

import click

from pipeline.classification import Classification
from pipeline.cli import EXIT_INCOMPLETE, EXIT_INTERRUPTED, options
from pipeline.cli.console import load_pair_with_progress, print_json, print_stdout
from pipeline.cli.progress import display_progress
from pipeline.cli.results import print_estimate
from pipeline.planning.estimates import Workload, estimate_workloads
from pipeline.runtime.blocking import make_blocking
from pipeline.summaries.escaping import format_single_line
from pipeline.summaries.formatting import describe_served_models, describe_usage, format_percent
from schemas.calls import NONE_OF_THESE, UNFINISHED
from schemas.errors import InputError
from schemas.models import MATCHER, CallSettings
from schemas.plan import CostOptions
from schemas.reading import ReadOptions
from schemas.results import Prediction
from schemas.settings import SAMPLING_ONLY, Settings
from schemas.validation import validate_known_fields
from stages.call.adapters.endpoints import validate_models


@click.command("classify", cls=options.SectionedCommand)
@click.argument("query")
@click.option("--support", required=True, metavar="DATA", help="Labelled examples of each class.")
@click.option(
    "--model", multiple=True, metavar="SPEC", help=f"{options.MODEL_HELP}  [default: {MATCHER}]"
)
@click.option("--shots", type=int, help="Maximum number of supports per class.  [default: all]")
@options.base_url
@options.as_json
@options.dry_run
@options.add_field_options(Settings, skip={"shots", *SAMPLING_ONLY})
@options.add_field_options(CostOptions, CallSettings, ReadOptions)
@options.support_read
def run_command(
    query: str, support: str, model: tuple[str, ...], as_json: bool, dry_run: bool, **values: Any
) -> None:
    """Classify each profile in QUERY and explain the prediction. --where filters the supports."""
    values = options.drop_unset_options(values)
    if len(model) > 1:
        raise InputError("classify takes one --model. To compare several, use `hrrp eval`.")
    (entrant,) = options.parse_model_options(model or [MATCHER], values)
    validate_models([entrant], require_keys=not dry_run)
    settings = validate_known_fields(Settings, values)
    cost_options = validate_known_fields(CostOptions, values)
    queries, supports = load_pair_with_progress(query, support, values, is_labelled=False)
    job = Classification(queries, supports, entrant, settings)
    if dry_run:
        _print_dry_run(job, as_json)
        return
    exit_status = 0
    try:
        with display_progress(is_scored=False) as set_models:
            make_blocking(job.run_graph)(cost_options, set_models)
    except KeyboardInterrupt:
        exit_status = EXIT_INTERRUPTED
    predictions, usage = job.get_predictions(), job.summarise_usage()
    if as_json:
        print_json({"predictions": predictions, **asdict(usage)})
    else:
        for row, prediction in enumerate(predictions):
            print_stdout(f"Profile {row}: {_format_prediction(prediction)}")
        if entrant.is_llm:
            parts = filter(None, [describe_served_models(usage), describe_usage(usage)])
            print_stdout("\n" + format_single_line(f"{entrant.title}: {'; '.join(parts)}."))
    sys.exit(exit_status or EXIT_INCOMPLETE * any(p.outcome in UNFINISHED for p in predictions))


def _print_dry_run(job: Classification, as_json: bool) -> None:
    if len(job) and job.model.is_llm:
        workload = Workload(job.model, job.config, next(job.iter_blocks()), len(job))
        print_estimate(estimate_workloads([workload]), as_json)
    elif len(job) or as_json:
        print_estimate(estimate_workloads([]), as_json)
    else:
        print_stdout("No profile has a target, so there are 0 calls.")


def _format_prediction(prediction: Prediction) -> str:
    answer = (
        "no target" if prediction.outcome == "no_target" else f"no class ({prediction.outcome})"
    )
    if prediction.outcome == "answered":
        answer = format_single_line(prediction.label or NONE_OF_THESE)
    if prediction.confidence is not None:
        answer += f" ({format_percent(prediction.confidence, 0)})"
    explanation = prediction.explanation
    if prediction.invented:
        explanation += f"\nCited, but not in the data: {', '.join(map(str, prediction.invented))}"
    return f"{answer}\n{textwrap.indent(explanation, '    ')}"
