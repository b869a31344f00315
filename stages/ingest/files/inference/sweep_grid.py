"""Arrangement of the samples of a table, in any order, into sweeps x frequencies."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from schemas.arrays import IndexArray
from schemas.errors import InputError
from stages.ingest.files.content import Column
from stages.ingest.files.inference.headings import Heading, Parameters


@dataclass(frozen=True, slots=True, eq=False)
class Samples:
    """The values of one column in one block, with one entry per row in each array."""

    heading: Heading
    values: Column
    frequencies_hz: Column
    parameter_indices: IndexArray
    """Indices into the table's list of distinct `Parameters`."""
    line_numbers: IndexArray


@dataclass(frozen=True, slots=True, eq=False)
class SweepGrid:
    frequencies_hz: Column
    values: Column
    """Sweeps x frequencies, ordered by `parameter_indices`."""
    parameter_indices: IndexArray
    line_numbers: IndexArray
    """Of the same shape as `values`."""


def make_grid(samples: Sequence[Samples], parameters: Sequence[Parameters]) -> SweepGrid:
    """Arrange `samples` in a grid. The n-th occurrence of a frequency is in the n-th sweep."""
    units = {(item.heading.unit, item.heading.component) for item in samples}
    if len(units) > 1:
        raise InputError(f"the columns like {samples[0].heading.text!r} differ in unit. Use one.")
    values, frequencies_hz, indices, line_numbers = (
        np.concatenate([getattr(item, name) for item in samples])
        for name in ("values", "frequencies_hz", "parameter_indices", "line_numbers")
    )
    axis, points = np.unique(frequencies_hz, return_inverse=True)
    codes = indices * axis.size + points
    order = np.argsort(codes, kind="stable")
    repetitions = np.arange(codes.size) - np.searchsorted(codes[order], codes[order])
    sweep_codes = indices[order] * codes.size + repetitions
    by_sweep = np.argsort(sweep_codes, kind="stable")
    order = order[by_sweep]
    _, starts, counts = np.unique(sweep_codes[by_sweep], return_index=True, return_counts=True)
    if (counts != axis.size).any():
        sample = order[starts[counts.argmin()]]
        where = "".join(f" at {name} {value}," for name, value in parameters[indices[sample]][:3])
        raise InputError(
            f"the sweep in row {line_numbers[sample]}{where and ',' + where} has {counts.min()} of "
            f"the table's {axis.size} frequencies. Every sweep needs the same frequencies once; "
            "the file may be truncated."
        )
    order = order.reshape(-1, axis.size)
    return SweepGrid(axis, values[order], indices[order[:, 0]], line_numbers[order])
