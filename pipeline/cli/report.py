"""The `hrrp report` command."""

import sys
from pathlib import Path
from typing import Any

import click

from pipeline.cli import EXIT_INCOMPLETE, options
from pipeline.cli.console import print_stderr
from pipeline.cli.options import make_file_option
from pipeline.cli.results import print_summary
from pipeline.report.outputs import write_report
from pipeline.store.format import REPORT_FILE_NAME


@click.command("report")
@options.run_directory
@make_file_option("--out", f"HTML file for the report.  [default: RUN/{REPORT_FILE_NAME}]")
@make_file_option("--results", "Export the results as .csv, .jsonl, .md or .tex.")
@make_file_option("--comparisons", "Export the paired differences as .csv, .jsonl, .md or .tex.")
@make_file_option("--queries", "Export one row per query as .csv or .jsonl.")
@click.option("--overwrite", is_flag=True, help="Let an export replace an existing file.")
@options.as_json
def run_command(run: Path, out: Path | None, overwrite: bool, as_json: bool, **paths: Any) -> None:
    """Write the report of RUN as one HTML file, and export its tables. RUN may be in progress."""
    page_path = out or run / REPORT_FILE_NAME
    export_paths = options.drop_unset_options(paths)
    summary = write_report(run, page_path, export_paths, overwrite)
    print_summary(summary, as_json, suggest_report=False)
    for path in (page_path, *export_paths.values()):
        print_stderr(f"Wrote {path}")
    sys.exit(0 if summary.complete else EXIT_INCOMPLETE)
