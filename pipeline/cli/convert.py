"""The `hrrp convert` command."""

from pathlib import Path
from typing import Any

import click

from pipeline.cli import options
from pipeline.cli.console import (
    load_dataset_from_options,
    open_progress_bar,
    print_json,
    print_stdout,
)
from pipeline.planning.datasets import filter_dataset
from schemas.dataset import Dataset
from schemas.reading import ReadOptions
from stages.ingest.files import check_output_path, write_npz

output_path = click.argument("output_path", type=click.Path(path_type=Path), metavar="OUT.npz")
overwrite = click.option("--overwrite", is_flag=True, help="Replace OUT.npz if it exists.")


@click.command("convert", cls=options.SectionedCommand)
@click.argument("data")
@output_path
@overwrite
@options.as_json
@options.where
@options.add_field_options(ReadOptions)
def run_command(
    data: str, output_path: Path, overwrite: bool, as_json: bool, **values: Any
) -> None:
    """Convert DATA to the native .npz format, with the read options applied."""
    check_output_path(output_path, overwrite)
    dataset = load_dataset_from_options(data, options.drop_unset_options(values))
    save_dataset(filter_dataset(dataset, values["where"]), output_path, as_json)


def save_dataset(dataset: Dataset, path: Path, as_json: bool) -> None:
    with open_progress_bar("Writing") as progress:
        write_npz(dataset, path, progress)
    if as_json:
        print_json({"path": str(path), "profiles": len(dataset), "cells": dataset.cell_count})
    else:
        print_stdout(f"Wrote {len(dataset):,} profiles of {dataset.cell_count:,} cells to {path}.")
