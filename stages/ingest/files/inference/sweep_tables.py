"""Inference on tables of sweeps over frequency and angle: long, wide or in blocks."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from schemas.errors import InputError
from schemas.reading import ReadOptions
from stages.ingest.files.content import Column, ParsedTable, TableBlock
from stages.ingest.files.fields import METADATA_ROLES, infer_fields
from stages.ingest.files.inference.components import (
    combine_pair,
    combine_unnamed_pair,
    find_component_pair,
)
from stages.ingest.files.inference.headings import (
    ANGLE_ROLES,
    Component,
    Parameters,
    get_parameter_role,
    parse_heading,
)
from stages.ingest.files.inference.sweep_columns import (
    classify_columns,
    find_frequency_columns,
    has_profile_rows,
)
from stages.ingest.files.inference.sweep_grid import Samples, SweepGrid, make_grid
from stages.ingest.files.inference.sweep_samples import (
    TraceSamples,
    collect_samples,
    parse_block_parameters,
)
from stages.ingest.files.inference.sweeps import (
    make_sweep_schema,
    select_traces,
    split_polarisation,
)
from stages.ingest.files.names import format_names, parse_scale
from stages.ingest.files.schema import Inferred, ProfileSchema

_S_PARAMETER = re.compile(r"S\d\d")


def infer_table_sweeps(table: ParsedTable, options: ReadOptions) -> ProfileSchema | None:
    """Return the sweeps of `table`, or None if it has no frequency axis."""
    columns = dict(zip(table.numeric_indices, table.numbers.T, strict=True)) | table.text_columns
    columns = dict(sorted(columns.items()))
    blocks = table.blocks or (TableBlock(0, table.headings, ()),)
    if not _has_frequency_axis(blocks, columns, options):
        return None
    traces, parameters = collect_samples(blocks, columns, np.asarray(table.line_numbers), options)
    _join_single_pair(traces)
    grids = {
        name: grid
        for name, components in traces.items()
        if (grid := _combine_trace(components, parameters, options))
    }
    if not grids:
        is_complex = table.numbers.dtype.kind == "c"
        return _infer_unpaired_sweeps(traces, parameters, options, is_complex=is_complex)
    schema = _select_sweeps(grids, parameters, options)
    ignored = [s[0].heading.text for n in traces if n not in grids for s in traces[n].values()]
    return schema.with_notes(f"ignored: {format_names(ignored)}") if ignored else schema


def _has_frequency_axis(
    blocks: tuple[TableBlock, ...], columns: Mapping[int, Column], options: ReadOptions
) -> bool:
    """Return whether frequency varies by row of `columns`, by heading or between `blocks`."""
    names = blocks[0].headings
    if find_frequency_columns(names, columns):
        return not has_profile_rows(classify_columns(names, columns, options), options)
    groups = [parse_heading(name).parameters for name in names if re.search(r"(?i)hz|freq", name)]
    groups += map(parse_block_parameters, blocks[:3] if len(blocks) > 2 else ())
    return len({dict(group).get("frequency") for group in groups} - {None}) > 2


def _join_single_pair(traces: TraceSamples) -> None:
    """Merge the unpaired components in `traces`, if there are exactly two and they form a pair.

    Examples are `RCS (dBsm),Phase` and `Trc1_S21[dB],Trc2_S21[°]`.
    """
    names = [
        name
        for name, found in traces.items()
        if not find_component_pair(found) and None not in found
    ]
    if len(names) == 2 and find_component_pair(
        [component for name in names for component in traces[name]]
    ):
        first, second = sorted(names)
        if not first or _S_PARAMETER.findall(first) == _S_PARAMETER.findall(second) != []:
            traces[second] |= traces.pop(first)


def _combine_trace(
    components: Mapping[Component | None, list[Samples]],
    parameters: list[Parameters],
    options: ReadOptions,
) -> SweepGrid | None:
    """Return the complex sweeps of one trace, or None if its `components` contain no pair."""
    if (pair := find_component_pair(components)) is None:
        return None
    first, second = (_keep_first_unit(components[component]) for component in pair)
    if len({item.heading.factor for item in first + second}) > 1:  # such as V beside mV
        first, second = (
            [replace(s, values=s.values * s.heading.factor) for s in c] for c in (first, second)
        )
    grid, other = make_grid(first, parameters), make_grid(second, parameters)
    headings = first[0].heading, second[0].heading
    if not (
        np.array_equal(grid.frequencies_hz, other.frequencies_hz)
        and np.array_equal(grid.parameter_indices, other.parameter_indices)
    ):
        raise InputError(
            f"{headings[0].text!r} and {headings[1].text!r} do not cover the same frequencies and "
            "angles. Export both components of every sweep."
        )
    return replace(grid, values=combine_pair(headings, grid.values, other.values, options.scale))


def _keep_first_unit(samples: list[Samples]) -> list[Samples]:
    """Drop the `samples` that duplicate others in another unit, such as `mag` after `dB`."""
    unit = samples[0].heading.unit
    covered = {item.parameter_indices[0] for item in samples if item.heading.unit == unit}
    return [s for s in samples if s.heading.unit == unit or s.parameter_indices[0] not in covered]


def _infer_unpaired_sweeps(
    traces: TraceSamples, parameters: list[Parameters], options: ReadOptions, *, is_complex: bool
) -> ProfileSchema:
    """Return the schema of the sweeps in `traces`, whose headings name no component pair."""
    samples = [item for found in traces.values() for items in found.values() for item in items]
    by_heading = defaultdict(list)
    for item in samples:
        name = item.heading.trace if item.heading.parameters else item.heading.text
        by_heading[name].append(item)
    texts = [item.heading.text for item in samples]
    is_named = any(item.heading.component or item.heading.parameters for item in samples)
    is_named = is_named or len({*_S_PARAMETER.findall(" ".join(traces))}) > 1
    if is_complex:
        grids = {n: make_grid(items, parameters) for n, items in by_heading.items()}
        grids = {name: grid for name, grid in grids.items() if grid.values.imag.any()} or grids
        if options.channel or all(re.fullmatch(r"S\d\d|", parse_heading(n).trace) for n in grids):
            grids = {parse_heading(name).trace: grid for name, grid in grids.items()}
            return _select_sweeps(grids, parameters, options)
        return _stack_sweeps(grids, parameters, "")
    if options.domain == "range" or options.scale == "signed":
        schema = _stack_sweeps(
            {n: make_grid(s, parameters) for n, s in by_heading.items()}, parameters, ""
        )
        scale = parse_scale(texts[0])
        return replace(schema, scale=Inferred(scale, repr(texts[0]))) if scale else schema
    if len(samples) == 2 and not is_named:
        first, second = (make_grid([item], parameters) for item in samples)
        values = combine_unnamed_pair(first.values, second.values, options)
        return _stack_sweeps({"": replace(first, values=values)}, parameters, "")
    may_be_cells = len(set(texts)) > 3 and not samples[0].heading.parameters
    advice = " If each row is a range profile, pass --layout rows." if may_be_cells else ""
    raise InputError(
        f"the table is a frequency sweep, and the IDFT needs its phase, but the columns "
        f"{format_names(dict.fromkeys(texts), 4)} contain no pair of components. Export real and "
        "imaginary parts, or a magnitude and a phase, under headings such as 'S21 real' and 'S21 "
        f"imag'.{advice}"
    )


def _select_sweeps(
    grids: Mapping[str, SweepGrid], parameters: list[Parameters], options: ReadOptions
) -> ProfileSchema:
    names = select_traces({name: grid.values for name, grid in grids.items()}, options.channel)
    return _stack_sweeps({name: grids[name] for name in names}, parameters, ", ".join(names[:4]))


def _stack_sweeps(
    grids: Mapping[str, SweepGrid], parameters: list[Parameters], trace: str
) -> ProfileSchema:
    """Concatenate the sweeps of `grids`, each in the order of the file, with their metadata."""
    frequencies_hz = next(iter(grids.values())).frequencies_hz
    has_polarisations = len(grids) > 1 and all(split_polarisation(name)[1] for name in grids)
    sweeps, sweep_parameters, headings = [], [], []
    for name, grid in grids.items():
        if not np.array_equal(grid.frequencies_hz, frequencies_hz):
            raise InputError(
                f"the traces {format_names(grids)} differ in frequency. Pass --channel."
            )
        if (is_invalid := ~np.isfinite(grid.values)).any():
            number = grid.line_numbers[is_invalid].min()
            raise InputError(f"row {number} is NaN or infinite. Export the sweep again.")
        order = np.argsort(grid.line_numbers.min(axis=1), kind="stable")
        extra = (("polarisation", split_polarisation(name)[1]),) if has_polarisations else ()
        sweeps.append(grid.values[order])
        sweep_parameters += [parameters[i] + extra for i in grid.parameter_indices[order]]
        headings += [name] * len(order)
    schema = make_sweep_schema(frequencies_hz, np.concatenate(sweeps), trace)
    has_classes = len(grids) > 1 and not has_polarisations and not all(map(str.isdecimal, grids))
    schema = replace(schema, headings=headings if has_classes else ())
    return _attach_parameters(schema, sweep_parameters)


def _attach_parameters(schema: ProfileSchema, sweep_parameters: list[Parameters]) -> ProfileSchema:
    """Add `sweep_parameters` to `schema` as fields. Of two with one role, use the varying one."""
    values: dict[tuple[str, int], list[float | str]] = defaultdict(list)
    for parameters in sweep_parameters:
        names = [name for name, _ in parameters]
        for index, (name, value) in enumerate(parameters):
            values[name, names[:index].count(name)].append(value)
    columns: dict[str, Column] = {}
    ignored = []
    for (name, _), column in sorted(values.items(), key=lambda item: len(set(item[1])) == 1):
        role = get_parameter_role(name)
        is_usable = role in ("labels", *METADATA_ROLES) and len(column) == len(sweep_parameters)
        if is_usable and role not in map(get_parameter_role, columns):
            columns[str(role) if role in ANGLE_ROLES else name] = np.array(column)
        elif len(set(column)) > 1 or len(column) < len(sweep_parameters):
            ignored.append(name)
    notes = [f"the sweeps also differ in {format_names(ignored)}"] if ignored else []
    return schema.with_fields(infer_fields(columns)).with_notes(*notes)
