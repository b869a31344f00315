"""Resampling of queries and supports from different radars to one range grid."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from schemas.arrays import Float64Array, IndexArray, SampleArray
from schemas.dataset import Dataset
from schemas.errors import InputError
from stages.extract.noise import estimate_noise_floor
from stages.views import apply_transform

_MIN_DRIFT_CELLS = 0.25  # grids that diverge by less over the whole profile count as equal


def resample_to_common_grid(data: Dataset, support: Dataset) -> tuple[Dataset, Dataset]:
    """Return lazy views of `data` and `support` at the coarser resolution and longer extent.

    Datasets of equal `cell_count` are assumed to share a grid unless both have a `resolution_m`.
    """
    if data.resolution_m is None or support.resolution_m is None:
        if data.cell_count == support.cell_count:
            return data, support
        names = [dataset.name for dataset in (data, support) if dataset.resolution_m is None]
        raise InputError(
            f"{data.name} has {data.cell_count} range cells and {support.name} has "
            f"{support.cell_count}. They cannot be resampled to one grid, because the range "
            f"resolution of {' and '.join(names)} is unknown. Set it with --bandwidth, or export "
            "both with the same cells."
        )
    resolution_m = max(data.resolution_m, support.resolution_m)
    data = _coarsen_dataset(data, resolution_m / data.resolution_m, resolution_m)
    support = _coarsen_dataset(support, resolution_m / support.resolution_m, resolution_m)
    return _extend_dataset(data, support.cell_count), _extend_dataset(support, data.cell_count)


def _coarsen_dataset(dataset: Dataset, ratio: float, resolution_m: float) -> Dataset:
    if dataset.cell_count * (ratio - 1) < _MIN_DRIFT_CELLS:
        return dataset
    new_count = math.ceil(round(dataset.cell_count / ratio, 6))
    step = (
        f"power averaged from {dataset.cell_count} cells into {new_count} of {resolution_m:.6g} m"
    )
    coarsen_rows = partial(_coarsen_rows, ratio, new_count)
    dataset = apply_transform(dataset, coarsen_rows, cell_count=new_count, step=step)
    return replace(dataset, resolution_m=resolution_m)


def _extend_dataset(dataset: Dataset, new_count: int) -> Dataset:
    if dataset.cell_count >= new_count:
        return dataset
    step = f"extended from {dataset.cell_count} to {new_count} cells at each profile's noise floor"
    extend_rows = partial(_extend_rows, new_count)
    return apply_transform(dataset, extend_rows, cell_count=new_count, step=step)


def _coarsen_rows(ratio: float, new_count: int, rows: SampleArray, _: IndexArray) -> Float64Array:
    """Average the power of `rows` into cells `ratio` times as wide, preserving narrow returns."""
    power = np.abs(rows).astype(np.float64) ** 2
    # Cell k of either grid is centred on range k * resolution.
    edges = (np.arange(new_count + 1) - 0.5) * ratio + 0.5
    edges[0], edges[-1] = 0, power.shape[1]
    cells = np.minimum(edges.astype(np.intp), power.shape[1] - 1)
    energy_before = (power.cumsum(axis=1) - power)[:, cells] + power[:, cells] * (edges - cells)
    amplitudes: Float64Array = np.sqrt(np.maximum(np.diff(energy_before), 0) / np.diff(edges))
    return amplitudes


def _extend_rows(new_count: int, rows: SampleArray, _: IndexArray) -> Float64Array:
    """Pad `rows` to `new_count` at the median noise; overwrite old padding to form one run."""
    amplitudes = np.abs(rows).astype(np.float64)
    floor = estimate_noise_floor(amplitudes)
    levels = np.sqrt(math.log(2) * floor.upper_bound)[:, None]
    extension = levels.repeat(new_count - rows.shape[1], axis=1)
    return np.hstack([np.where(floor.padding, levels, amplitudes), extension])
