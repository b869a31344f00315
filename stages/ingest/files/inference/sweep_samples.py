"""Collection of the samples of a table of sweeps, with the frequency and parameters of each."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from schemas.reading import ReadOptions
from stages.ingest.files.content import Column, TableBlock
from stages.ingest.files.inference.headings import (
    Component,
    Parameters,
    parse_comment,
    parse_heading,
)
from stages.ingest.files.inference.sweep_columns import (
    TRACE_PARAMETER,
    SweepColumns,
    classify_columns,
)
from stages.ingest.files.inference.sweep_grid import Samples

type TraceSamples = dict[str, dict[Component | None, list[Samples]]]

_TRACE_NAMES = re.compile(r"\W*PARAMETER:\W*(.*)")  # Anritsu's names of the numbered traces


def collect_samples(
    blocks: tuple[TableBlock, ...],
    columns: Mapping[int, Column],
    line_numbers: Column,
    options: ReadOptions,
) -> tuple[TraceSamples, list[Parameters]]:
    """Return the samples of `blocks` by trace and component, and the parameters they index."""
    indices: dict[Parameters, int] = {}
    traces: TraceSamples = defaultdict(lambda: defaultdict(list))
    ends = [block.start for block in blocks[1:]] + [len(line_numbers)]
    inherited: dict[str, float | str] = {}
    for block, end in zip(blocks, ends, strict=True):
        rows = {index: column[block.start : end] for index, column in columns.items()}
        inherited.update(parse_block_parameters(block))
        numbers = line_numbers[block.start : end]
        for samples in _iter_samples(block, rows, numbers, inherited, indices, options):
            traces[samples.heading.trace][samples.heading.component].append(samples)
    return traces, list(indices)


def parse_block_parameters(block: TableBlock) -> Parameters:
    return tuple(item for text in block.comments for item in parse_comment(text))


def _iter_samples(
    block: TableBlock,
    rows: Mapping[int, Column],
    line_numbers: Column,
    block_parameters: Mapping[str, float | str],
    indices: dict[Parameters, int],
    options: ReadOptions,
) -> Iterator[Samples]:
    """Yield the samples of `block`, and add their distinct parameters to `indices`."""
    columns = classify_columns(block.headings, rows, options)
    groups, group_indices = _group_rows(columns, len(line_numbers))
    names = (m[1] for text in block.comments if (m := _TRACE_NAMES.match(text)))
    aliases = {
        str(n): f"TR{n}{a.upper()}" for n, a in enumerate(re.findall(r"\w+", next(names, "")), 1)
    }
    for index, heading in columns.samples.items():
        shared = dict(block_parameters) | dict(heading.parameters)
        frequency_hz = shared.pop("frequency", None)
        axes = [hz for i, hz in columns.frequencies_hz.items() if i < index][-1:]
        axes += columns.frequencies_hz.values()
        if not axes and frequency_hz is None:
            continue
        axis = axes[0] if axes else np.full(len(line_numbers), frequency_hz)
        values = rows[index].real if heading.component else rows[index]
        for suffix, members in groups.items():
            lookup = np.full(group_indices.max() + 1, -1)
            for group_index, row_parameters in members:
                lookup[group_index] = indices.setdefault(
                    (*row_parameters, *shared.items()), len(indices)
                )
            keep = (found := lookup[group_indices]) >= 0
            trace = aliases.get(heading.trace, heading.trace) + suffix
            yield Samples(
                replace(heading, trace=trace),
                values[keep],
                axis[keep],
                found[keep],
                line_numbers[keep],
            )


def _group_rows(
    columns: SweepColumns, row_count: int
) -> tuple[dict[str, list[tuple[int, Parameters]]], Column]:
    """Return the distinct `columns.parameters` rows by trace, and each row's parameter index."""
    names = [name for name, _ in columns.parameters]
    is_varying = any(n == TRACE_PARAMETER and (c != c[0]).any() for n, c in columns.parameters)
    keys = zip(*(column.tolist() for _, column in columns.parameters), strict=True)
    indices: dict[tuple[float | str, ...], int] = {}
    row_indices = [
        indices.setdefault(key, len(indices)) for key in (keys if names else [()] * row_count)
    ]
    groups = defaultdict(list)
    for key, index in indices.items():
        pairs = list(zip(names, key, strict=True))
        text = " ".join(str(value) for name, value in pairs if name == TRACE_PARAMETER)
        suffix = parse_heading(text).trace if is_varying else ""
        groups[suffix].append((index, tuple(p for p in pairs if p[0] != TRACE_PARAMETER)))
    return groups, np.array(row_indices)
