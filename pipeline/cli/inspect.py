"""The `hrrp inspect` command."""

import textwrap
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
import numpy as np

from pipeline.cli import options
from pipeline.cli.console import (
    load_dataset_from_options,
    print_json,
    print_stderr,
    print_stdout,
    print_table,
)
from pipeline.inspection import ClassSample, Inspection, inspect_dataset
from pipeline.report.inspection_page import make_audit_table, write_inspection_page
from pipeline.report.page import validate_page_path
from pipeline.report.shortcuts import get_advice
from pipeline.summaries.escaping import format_single_line
from pipeline.summaries.formatting import format_percent
from schemas.errors import InputError, StorageError
from schemas.reading import ReadOptions
from schemas.settings import EpisodeSettings
from schemas.validation import validate_known_fields
from stages.extract.cells import max_pool, normalise_peaks

SPARKLINE_GLYPHS = "▁▂▃▄▅▆▇█"
MAX_SPARKLINE_WIDTH = 52
TEXT_WIDTH = 96

_SAMPLING_FIELDS = set(EpisodeSettings.model_fields) - {"where", "protocol", "snr_db", "seed"}


@click.command("inspect")
@click.argument("data")
@options.make_file_option("--out", "HTML file for the plots.  [default: under runs/inspect/]")
@options.as_json
@options.add_field_options(EpisodeSettings, ReadOptions, skip=_SAMPLING_FIELDS)
def run_command(data: str, out: Path | None, as_json: bool, **values: Any) -> None:
    """Show how DATA is read, plot each class, and audit it for shortcuts.

    A shortcut is a cue that separates the classes without the target's shape: the noise floor,
    the gain, the position in range, or near copies.
    """
    values = options.drop_unset_options(values)
    settings = validate_known_fields(EpisodeSettings, values)
    if out:
        if out.suffix.lower() not in (".html", ".htm"):
            raise InputError(f"--out {out}: the output is a web page, so it must end in .html.")
        validate_page_path(out)
    inspection, samples = inspect_dataset(load_dataset_from_options(data, values), settings)
    try:
        inspection = replace(inspection, plot=str(write_inspection_page(inspection, samples, out)))
    except (InputError, StorageError) as error:
        if out:
            raise
        print_stderr(f"The plots were not written. {error}")
    if as_json:
        print_json(inspection)
        return
    _print_classes(inspection, samples)
    _print_audit(inspection)
    if inspection.plot:
        print_stdout(f"\nPlots: {inspection.plot}")


def _print_classes(inspection: Inspection, samples: Sequence[ClassSample]) -> None:
    for title, text in inspection.format_properties().items():
        print_stdout(f"{title:<13} {format_single_line(text)}")
    print_stdout()
    if entries := [[entry.name, entry.value, entry.evidence] for entry in inspection.schema]:
        print_table(["Schema", "Value", "Evidence"], entries, text_column_count=3)
        print_stdout()
    rows = [
        [sample.name, _format_sparkline(sample), f"{sample.class_size:,}"] for sample in samples
    ]
    print_table(["Class", "Mean profile", "Profiles"], rows, text_column_count=2)
    if (omitted_count := len(inspection.classes) - len(samples)) > 0:
        print_stdout(f"and {omitted_count:,} more classes, which --json lists")
    print_stdout()


def _format_sparkline(sample: ClassSample) -> str:
    heights, _ = max_pool(normalise_peaks(sample.amplitudes).mean(axis=0), MAX_SPARKLINE_WIDTH)
    levels = np.rint(heights / (heights.max() or 1) * (len(SPARKLINE_GLYPHS) - 1)).astype(int)
    return "".join(SPARKLINE_GLYPHS[level] for level in levels)


def _print_audit(inspection: Inspection) -> None:
    audit, copies = inspection.audit, inspection.audit.near_copies
    if not audit.cues:
        print_stdout(copies.meaning)
        return
    print_stdout(f"Shortcut audit, on {audit.profiles:,} profiles of {audit.classes:,} classes\n")
    table = make_audit_table(audit)
    print_table(table.header, table.rows, text_column_count=sum(table.is_text))
    print_stdout("\n" + textwrap.fill(audit.margin_rule, TEXT_WIDTH))
    remark = "" if copies.is_shortcut else f" {copies.meaning}"
    print_stdout(f"\nNear copies: {format_percent(copies.share, 0)}.{remark}")
    for advice in get_advice(inspection.shortcuts):
        paragraph = f"SHORTCUT: {advice.title.lower()}. {advice.meaning} {advice.remedy}"
        print_stdout("\n" + textwrap.fill(paragraph, TEXT_WIDTH, break_on_hyphens=False))
    if not inspection.shortcuts:
        print_stdout("No shortcut was found.")
