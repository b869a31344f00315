"""The implementation of `hrrp report`: validate all output paths, then write page and exports."""

from collections.abc import Mapping
from pathlib import Path

from pipeline.report.page import validate_page_path
from pipeline.report.run_page import write_run_page
from pipeline.report.tables import get_export_suffixes, iter_export_lines
from pipeline.store.format import LOG_FILE_NAME
from pipeline.store.reader import open_run
from pipeline.summaries.summary import summarise_run
from schemas.errors import InputError
from schemas.results import Summary
from stages.ingest.files.native_writer import open_atomic


def write_report(
    run_directory: Path, page_path: Path, export_paths: Mapping[str, Path], overwrite: bool
) -> Summary:
    """Write the report to `page_path`, and each table in `export_paths` in its suffix's format."""
    with open_run(run_directory) as run:
        paths = [run_directory / LOG_FILE_NAME, page_path, *export_paths.values()]
        for path in paths:
            if [other.resolve() for other in paths].count(path.resolve()) > 1:
                raise InputError(f"{path} is the run's log or a duplicate output. Change the path.")
        validate_page_path(page_path)
        for name, path in export_paths.items():
            if path.suffix.lower() not in (suffixes := get_export_suffixes(name)):
                raise InputError(f"--{name} {path}: the name must end in {' or '.join(suffixes)}.")
            if path.exists() and not overwrite:
                raise InputError(f"--{name} {path} already exists. Rename it, or add --overwrite.")
        summary = summarise_run(run)
        if not summary.results:
            raise InputError(f"{run_directory} has no results to report. Run its command again.")
        write_run_page(run, summary, page_path)
        for name, path in export_paths.items():
            lines = iter_export_lines(name, path.suffix.lower(), run, summary)
            with open_atomic(path) as file:
                file.writelines(line.encode() for line in lines)
    return summary
