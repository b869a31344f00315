"""Classification of the columns of a table of sweeps: frequencies, parameters and samples."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from schemas.reading import ReadOptions
from stages.ingest.files.axes import compute_step
from stages.ingest.files.content import Column
from stages.ingest.files.fields import convert_to_strings
from stages.ingest.files.inference.headings import (
    ANGLE_ROLES,
    Heading,
    get_parameter_role,
    parse_frequency_factor,
    parse_heading,
    parse_hertz_factor,
)
from stages.ingest.files.inference.sweeps import is_frequency_axis
from stages.ingest.files.names import POLARISATIONS, get_role, is_cell_heading

TRACE_PARAMETER = "trace"
_MIN_SERIES_LENGTH = 4
_MAX_TRACE_COUNT = 32


@dataclass(frozen=True, slots=True)
class SweepColumns:
    """The columns of one block, by index."""

    frequencies_hz: Mapping[int, Column]
    parameters: list[tuple[str, Column]]
    """The names and values of the columns that distinguish sweeps. Angles are in degrees."""
    samples: Mapping[int, Heading]


def find_frequency_columns(names: list[str], columns: Mapping[int, Column]) -> dict[int, Column]:
    """Return the frequency columns among `columns`, in Hz, by index.

    Next to complex components, a unit in `names` or the values suffice to identify one.
    """
    numeric = {i: column.real for i, column in columns.items() if column.dtype.kind != "U"}
    factors = {i: factor for i in numeric if (factor := parse_frequency_factor(names[i]))}
    if not factors and any(names) and len(numeric) > 1:
        for index in (i for i in list(numeric)[:3] if get_role(names[i]) in (None, "frequency")):
            factor = parse_hertz_factor(names[index])
            is_named = factor or "freq" in names[index].lower()
            is_quantity = bool(parse_heading(names[index]).parameters)
            if not is_quantity and (is_named or is_frequency_axis(numeric[index])):
                return {index: numeric[index] * (factor or 1)}
    return {index: numeric[index] * factor for index, factor in factors.items()}


def classify_columns(
    names: list[str], columns: Mapping[int, Column], options: ReadOptions
) -> SweepColumns:
    frequencies = find_frequency_columns(names, columns)
    axis = next(iter(frequencies.values()), None)
    headings = {i: parse_heading(names[i]) for i in columns if i not in frequencies}
    has_components = any(h.component and not get_parameter_role(h.text) for h in headings.values())
    parameters: list[tuple[str, Column]] = []
    samples = {}
    for index, heading in headings.items():
        column = columns[index]
        is_real = column.dtype.kind == "c" and not column.imag.any()
        column = column.real if is_real else column
        role = _get_column_role(heading, column, options.labels)
        if role in ANGLE_ROLES:
            is_first = axis is None and not any(name in ANGLE_ROLES for name, _ in parameters)
            if is_first or _is_aspect_angle(heading, column, axis, has_components=has_components):
                parameters.append((role, np.degrees(column) if heading.unit == "rad" else column))
            else:
                samples[index] = heading
        elif role in ("labels", "polarisation"):
            parameters.append((role, column))
        elif role or (has_components and axis is not None and not heading.component):
            if role != "remark" and (axis is None or _is_crossed(column, axis)):
                parameters.append((role if role == TRACE_PARAMETER else heading.text, column))
            elif not role and (heading.text or index):
                samples[index] = heading
        elif heading.text or index:  # a pandas index has no heading
            samples[index] = heading
    return SweepColumns(frequencies, parameters, _name_repeated_traces(samples))


def _get_column_role(heading: Heading, column: Column, labels_option: str | None) -> str | None:
    if heading.text.casefold() == (labels_option or "\0").casefold():
        return "labels"
    role = get_parameter_role(heading.text)
    if column.dtype.kind == "U":
        is_polarisation = np.isin(np.strings.upper(convert_to_strings(column)), POLARISATIONS).all()
        is_trace = role is None or role in ANGLE_ROLES
        return "polarisation" if is_polarisation else TRACE_PARAMETER if is_trace else role
    # `Gain(Theta) [dB]` and a complex `Theta` are components of a field.
    is_sample = heading.parameters or heading.component == "magnitude" or column.dtype.kind == "c"
    return None if is_sample else role


def _is_aspect_angle(
    heading: Heading, column: Column, axis: Column | None, *, has_components: bool
) -> bool:
    """Return whether `column` is an aspect angle.

    A phase whose `heading` is `Angle` is not, and neither is a field component such as `Field
    Theta`.
    """
    may_be_phase = has_components and "ang" in heading.text.lower() and not heading.trace
    if axis is None:
        return not may_be_phase
    is_named = not may_be_phase and get_role(heading.text.replace("/", " ")) is not None
    return is_named or _is_crossed(column, axis)


def _is_crossed(column: Column, axis: Column) -> bool:
    """Return whether every value of `column` occurs at every frequency of `axis`."""
    (values, codes), (points, indices) = (np.unique(c, return_inverse=True) for c in (column, axis))
    return np.unique(codes * points.size + indices).size == values.size * points.size


def _name_repeated_traces(samples: dict[int, Heading]) -> dict[int, Heading]:
    """Append a number to the trace of each repeated heading in `samples`, as in `re,im,re,im`."""
    counts = Counter((h.trace, h.component, h.unit, h.parameters) for h in samples.values())
    seen: Counter[object] = Counter()
    for index, heading in samples.items():
        key = heading.trace, heading.component, heading.unit, heading.parameters
        seen[key] += 1
        if heading.component and counts[key] > 1:
            samples[index] = replace(heading, trace=f"{heading.trace}{seen[key]}")
    return samples


def has_profile_rows(columns: SweepColumns, options: ReadOptions) -> bool:
    """Return whether each row of `columns` is a range profile, so any frequency is a carrier."""
    headings = list(columns.samples.values())
    axis = next(iter(columns.frequencies_hz.values()), None)
    if axis is None or not headings:
        return not headings
    has_parameters = any(heading.parameters for heading in headings)
    patterns = Counter(re.sub(r"\d+([.,]\d+)?", "#", heading.text) for heading in headings)
    is_series = max(patterns.values()) >= _MIN_SERIES_LENGTH and not has_parameters
    if np.ptp(axis) == 0 or (is_series and options.layout == "rows"):
        return True
    is_long_series = is_series and len(headings) > _MAX_TRACE_COUNT
    if is_long_series and not headings[0].component and is_cell_heading(headings[0].text):
        return True
    points = np.unique(axis)
    is_axis = compute_step(points) is not None and axis.size % points.size == 0
    is_grid = is_axis and all(_is_crossed(column, axis) for _, column in columns.parameters)
    has_components = any(heading.component or heading.parameters for heading in headings)
    is_plain = len(headings) >= _MIN_SERIES_LENGTH and not has_components
    return (is_plain or is_long_series) and (not is_grid or options.layout == "rows")
