"""Execution of a plan with progress, results and an exit status, for `eval` and `sweep`."""

import shlex
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout

from pipeline.cli import EXIT_INCOMPLETE, EXIT_INTERRUPTED
from pipeline.cli.console import print_stderr
from pipeline.cli.progress import display_progress
from pipeline.cli.results import print_estimate, print_summary
from pipeline.evaluation import execute_run, prepare_run
from pipeline.planning.estimates import estimate_plan
from pipeline.runtime.blocking import make_blocking
from pipeline.summaries.summary import read_summary
from pipeline.telemetry.progress import ModelProgress
from schemas.plan import Plan


def get_command_origin() -> dict[str, str]:
    return {"command": shlex.join(["hrrp", *sys.argv[1:]])}


def run_plan(plan: Plan, dry_run: bool, as_json: bool) -> None:
    """Execute `plan`, print its results and exit. With `dry_run`, print only an estimate."""
    if dry_run:
        print_estimate(estimate_plan(plan), as_json)
        return
    run = prepare_run(plan)
    has_started, exit_status = False, 0
    try:
        # Ray or a custom encoding may print, and stdout is reserved for the results.
        with redirect_stdout(sys.stderr), display_progress() as set_models:

            def report_start(models: Sequence[ModelProgress]) -> None:
                nonlocal has_started
                has_started, directory = True, run.run_directory
                if stored_count := sum(model.resumed_count for model in models):
                    print_stderr(f"Resuming {directory}: {stored_count:,} answers are stored.")
                else:
                    print_stderr(f"Run directory: {directory}")
                set_models(models)

            make_blocking(execute_run)(run, report_start)
    except KeyboardInterrupt:
        if not has_started:
            raise
        print_stderr("Interrupted. All received replies are stored.")
        exit_status = EXIT_INTERRUPTED
    summary = read_summary(run.run_directory, [model.title for model in plan.models])
    print_summary(summary, as_json)
    for result in summary.results:
        if as_json and not result.complete:
            print_stderr(f"{result.model} is incomplete. {result.problem or ''}".rstrip())
    sys.exit(exit_status or (0 if summary.complete else EXIT_INCOMPLETE))
