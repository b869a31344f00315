"""Loading of a data set and its supports, which by default share one set of read options."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pipeline.planning.datasets import load_dataset
from pipeline.planning.scale_check import SAMPLE_ROW_COUNT, check_matching_scales
from schemas.dataset import Dataset
from schemas.errors import InputError
from schemas.reading import ReadOptions, SharedReadOptions
from schemas.validation import validate_known_fields, validate_model
from stages.ingest.files.native_writer import read_embedded_option_names

type DatasetLoader = Callable[[str, ReadOptions], Dataset]

LAYOUT_OPTIONS = frozenset({"variable", "layout", "channel", "data_columns"})
"""Options that locate the profiles in a file, and so may apply to only one of the two files."""
SUPPORT_READ_HINT = "To set an option for the supports only, use --support-read KEY=VALUE."


def parse_support_options(support: str, values: Mapping[str, Any]) -> ReadOptions:
    """Return the read options of `support`: `values["support_read"]`, else the shared options."""
    if "support_read" not in values:
        # A native file holds linear amplitudes, even if the other data set is in dB.
        skip = read_embedded_option_names(Path(support))
        return validate_known_fields(ReadOptions, {k: values[k] for k in values.keys() - skip})
    pairs = [pair.partition("=") for pair in values["support_read"]]
    if not all(separator for _, separator, _ in pairs):
        raise InputError("--support-read takes KEY=VALUE, such as scale=db.")
    fields = {key.replace("-", "_"): value for key, _, value in pairs}
    return validate_model(ReadOptions, fields, "--support-read")


def load_dataset_pair(
    source: str,
    support: str,
    values: Mapping[str, Any],
    *,
    is_labelled: bool,
    load: DatasetLoader = load_dataset,
) -> tuple[Dataset, Dataset]:
    """Load `source` and `support`. If not `is_labelled`, --labels applies to `support`."""
    options = validate_known_fields(ReadOptions, values)
    support_options = parse_support_options(support, values)
    if "support_read" in values:
        dataset, supports = load(source, options), load(support, support_options)
    else:
        dataset, supports = _load_pair_with_shared_options(
            source, options, support, support_options, is_labelled, load
        )
        # A shared `power` is wrong for a set of amplitudes; a shared `amplitude` changes no value.
        dataset, supports = (
            replace(item, is_scale_stated=options.scale == "amplitude")
            for item in (dataset, supports)
        )
    check_matching_scales(dataset, supports)
    return dataset, supports


def _load_pair_with_shared_options(
    source: str,
    options: ReadOptions,
    support: str,
    support_options: ReadOptions,
    is_labelled: bool,
    load: DatasetLoader,
) -> tuple[Dataset, Dataset]:
    """Read `source` and `support` once each. A layout or label option must match at least one."""
    with_labels = LAYOUT_OPTIONS | {"labels"}
    names = LAYOUT_OPTIONS if is_labelled else with_labels
    support_names = with_labels if is_labelled else LAYOUT_OPTIONS
    try:
        supports = load(support, _make_shared_options(support_options, support_names))
    except InputError as error:
        if not support_options.model_fields_set:
            raise
        raise InputError(f"{error} {SUPPORT_READ_HINT}") from error
    dataset = load(source, _make_shared_options(options, names, supports.cell_count))
    for name in dataset.unused_options:
        if name in supports.unused_options:
            raise InputError(
                f"--{name.replace('_', '-')} {getattr(options, name)} fits neither {source} nor "
                f"{support}. Correct or omit it; `hrrp inspect` shows how a file is read."
            )
    if options.scale == support_options.scale == "db":
        _validate_db_scale(dataset, supports)
    return dataset, supports


def _make_shared_options(
    options: ReadOptions, optional_names: frozenset[str], cell_count: int | None = None
) -> SharedReadOptions:
    fields = options.model_dump(exclude_unset=True)
    return SharedReadOptions(
        **fields, optional_names=optional_names, expected_cell_count=cell_count
    )


def _validate_db_scale(dataset: Dataset, supports: Dataset) -> None:
    """Raise InputError if only one of `dataset` and `supports` has negative (so dB) values."""
    samples = [d.rows[np.arange(min(len(d), SAMPLE_ROW_COUNT))] for d in (dataset, supports)]
    is_data_db, is_support_db = (bool(np.abs(sample).min() < 1) for sample in samples)
    if is_data_db != is_support_db and not any(map(np.iscomplexobj, samples)):
        negative, other = (dataset, supports) if is_data_db else (supports, dataset)
        remedy = "add --support-read scale=amplitude" if is_data_db else "omit --scale"
        raise InputError(
            f"--scale db applies to both sets, but {negative.name} has negative values and "
            f"{other.name} has none. Pass --support-read scale=db if the supports are in dB; "
            f"if {other.name} holds amplitudes, {remedy}."
        )
