"""Inference on tables with one profile per column, next to a range or frequency axis."""

from dataclasses import replace

from schemas.errors import InputError
from schemas.reading import ReadOptions
from stages.ingest.files.axes import compute_step
from stages.ingest.files.content import Column, ParsedTable
from stages.ingest.files.fields import METADATA_ROLES, infer_fields
from stages.ingest.files.inference.headings import parse_heading
from stages.ingest.files.inference.metadata_tables import normalise_headings
from stages.ingest.files.inference.sweep_tables import infer_table_sweeps
from stages.ingest.files.inference.sweeps import combine_components
from stages.ingest.files.names import get_role, get_unit_factor, is_cell_heading, split_words
from stages.ingest.files.schema import Inferred, ProfileSchema

_MAX_TRACE_COLUMNS = 32
_DELAY_UNITS = frozenset({"m", "cm", "mm", "km", "s", "ms", "us", "ns", "ps"})


def infer_column_profiles(table: ParsedTable, options: ReadOptions) -> ProfileSchema | None:
    """Return the schema of the sweeps or column-wise profiles in `table`; None if it has none."""
    if schema := infer_table_sweeps(table, options):
        return schema
    _check_single_block(table)
    return None if options.layout == "rows" else _infer_range_columns(normalise_headings(table))


def _check_single_block(table: ParsedTable) -> None:
    """Raise InputError if rows of `table` are separated by other than comments or its header."""
    for block in table.blocks[1:]:
        titles = [text for text in block.comments if not text.startswith(("#", "!", "%"))]
        if titles or block.headings != table.headings:
            text = titles[0] if titles else ",".join(block.headings)
            raise InputError(
                f"{text[:40]!r} above row {table.line_numbers[block.start]} is not a row of "
                "numbers. Correct or remove it, or put each table in a file of its own."
            )


def _infer_range_columns(table: ParsedTable) -> ProfileSchema | None:
    names = [table.headings[index] for index in table.numeric_indices]
    if len(names) > _MAX_TRACE_COLUMNS and "range" not in map(get_role, names):
        return None
    if len(names) == 3 and _is_delay_axis(names[0], table.numbers[:, 0].real):
        names[0] = "index" if combine_components(names[1:], table.numbers[:, 1:]) else names[0]
    # Next to a magnitude, `angle` is the phase.
    has_components = any(parse_heading(name).component for name in names if not get_role(name))
    data_indices = [
        index
        for index, name in enumerate(names)
        if not get_role(name) or (has_components and name.lower().startswith("angle"))
        if name or index or not any(names)  # a pandas index has no heading
    ]
    axes = [index for index, name in enumerate(names) if get_role(name) == "range"]
    fields = _infer_constant_fields(table, names, data_indices + axes)
    if fields is None or not data_indices or (not axes and len(data_indices) != 2):
        return None
    headings, values = [names[index] for index in data_indices], table.numbers[:, data_indices]
    if len(headings) > _MAX_TRACE_COLUMNS and is_cell_heading(headings[0]):
        return None
    axis = table.numbers[:, axes[:1]].real.ravel() * get_unit_factor(names[(axes or [0])[0]])
    evidence = repr(names[axes[0]]) if axes else "the headings"
    schema = ProfileSchema(
        values=values,
        source=Inferred("the numeric columns", evidence),
        layout=Inferred("columns", evidence),
        fields=fields,
        line_numbers=table.line_numbers,
        first_column_number=table.numeric_indices[data_indices[0]] + 1,
    ).with_range_axis(axis, evidence)
    if values.dtype.kind != "c" and len(traces := combine_components(headings, values)) == 1:
        return replace(schema, values=traces.popitem()[1][:, None])
    # A target range has one value per profile, and is not an axis.
    is_axis_first = bool(axes) and axes[0] < data_indices[0] and not (fields or table.text_columns)
    if compute_step(axis) is None or not (len(headings) == 1 or is_axis_first):
        return None
    return replace(schema, headings=headings)


def _is_delay_axis(name: str, values: Column) -> bool:
    """Return whether `values` are evenly spaced times or distances, which no sweep has."""
    role, has_unit = get_role(name), not _DELAY_UNITS.isdisjoint(split_words(name))
    is_delay = role == "time_s" or (role is None and (has_unit or values.min() <= 0))
    return is_delay and compute_step(values) is not None


def _infer_constant_fields(
    table: ParsedTable, names: list[str], excluded_indices: list[int]
) -> dict[str, Inferred[Column]] | None:
    """Return the label and metadata that are constant in `table`; None if any varies by row."""
    columns = {n: table.numbers[:, i] for i, n in enumerate(names) if i not in excluded_indices}
    columns |= {table.headings[index]: column for index, column in table.text_columns.items()}
    columns = {k: v for k, v in columns.items() if get_role(k) in ("labels", *METADATA_ROLES)}
    if any((column != column[0]).any() for column in columns.values()):
        return None
    return infer_fields({name: column[:1] for name, column in columns.items()})
