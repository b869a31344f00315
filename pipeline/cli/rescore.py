"""The `hrrp rescore` command."""

import sys
from pathlib import Path

import click

from pipeline.cli import EXIT_INCOMPLETE, options
from pipeline.cli.console import print_stderr
from pipeline.cli.results import print_summary
from pipeline.store.rescoring import rescore_run
from pipeline.summaries.summary import read_summary


@click.command("rescore")
@options.run_directory
@options.as_json
def run_command(run: Path, as_json: bool) -> None:
    """Parse the replies stored in RUN again, without LLM calls, and store the new answers."""
    print_stderr(f"{rescore_run(run):,} answers changed.")
    summary = read_summary(run)
    print_summary(summary, as_json)
    sys.exit(0 if summary.complete else EXIT_INCOMPLETE)
