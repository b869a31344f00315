"""The `hrrp simulate` command."""

from pathlib import Path

import click

from pipeline.cli import convert, options
from pipeline.planning.datasets import filter_dataset
from schemas.reading import ReadOptions
from stages.extract.spectrum import convert_to_range_domain
from stages.ingest.files import check_output_path
from stages.ingest.simulator import DEFAULT_SNR_DB, simulate_aspect_grid


@click.command("simulate", context_settings={"show_default": True})
@convert.output_path
@click.option("--per-class", type=click.IntRange(1), default=200, help="Profiles per class.")
@click.option("--full", is_flag=True, help="Write the full grid: 634,128 profiles, 5 GB.")
@click.option("--seed", type=click.IntRange(0, 2**63 - 1), default=0, help="Random seed.")
@click.option("--snr-db", type=click.FloatRange(-60, 100), default=DEFAULT_SNR_DB, help="SNR (dB).")
@click.option("--spectra", is_flag=True, help="Write the frequency sweeps, before the IDFT.")
@options.where
@convert.overwrite
@options.as_json
def run_command(
    output_path: Path,
    per_class: int,
    full: bool,
    seed: int,
    snr_db: float,
    spectra: bool,
    where: tuple[str, ...],
    overwrite: bool,
    as_json: bool,
) -> None:
    """Write profiles of twelve fictional aircraft, on the aspect grid of the HRRPLLM paper."""
    check_output_path(output_path, overwrite)
    sweeps = filter_dataset(simulate_aspect_grid(None if full else per_class, seed, snr_db), where)
    dataset = sweeps if spectra else convert_to_range_domain(sweeps, ReadOptions())
    convert.save_dataset(dataset, output_path, as_json)
