"""Loads the range profiles that a DATA argument names: files, or the simulator."""

import re
from dataclasses import replace
from pathlib import Path

from schemas.dataset import Dataset
from schemas.errors import InputError
from schemas.reading import ReadOptions
from stages.extract.spectrum import convert_to_range_domain
from stages.ingest.episodes.selection import make_subset, select_rows
from stages.ingest.files import read_dataset
from stages.ingest.files.native_writer import FileProgressCallback
from stages.ingest.fingerprints import attach_checksum
from stages.ingest.simulator import simulate_aspect_grid

SIMULATED = "simulated"


def is_simulated(source: str) -> bool:
    """Return whether `source` is `simulated` or `simulated:N`, and not an existing path."""
    return source.partition(":")[0] == SIMULATED and not Path(source).exists()


def parse_profile_count(source: str) -> int | None:
    """Return N of `simulated:N`, or None if `source` has no count."""
    digits = source.partition(":")[2]
    if not re.fullmatch(r"\d{0,18}", digits):
        raise InputError(f"{source[:40]}: expected a profile count, as in {SIMULATED}:200.")
    return int(digits) if digits else None


def load_dataset(
    source: str, options: ReadOptions, progress: FileProgressCallback | None = None
) -> Dataset:
    if not is_simulated(source):
        return prepare_dataset(read_dataset(source, options, progress), options)
    simulated = simulate_aspect_grid(parse_profile_count(source))
    return prepare_dataset(replace(simulated, name=source), options)


def prepare_dataset(dataset: Dataset, options: ReadOptions) -> Dataset:
    """Return `dataset`, which was read with `options`, in the range domain and with a checksum."""
    dataset = replace(dataset, is_scale_stated=options.scale is not None)
    return attach_checksum(convert_to_range_domain(dataset, options))


def filter_dataset(dataset: Dataset, where: tuple[str, ...]) -> Dataset:
    return make_subset(dataset, select_rows(dataset, where)) if where else dataset
