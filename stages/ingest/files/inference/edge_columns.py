"""Inference of which unnamed columns of a numeric matrix contain the profiles."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from schemas.errors import InputError
from schemas.reading import ReadOptions
from stages.ingest.files.inference.ambiguous_columns import count_ambiguous_columns, count_axes
from stages.ingest.files.inference.label_columns import (
    LabelColumns,
    find_label_columns,
    select_label_column,
)
from stages.ingest.files.inference.sweeps import infer_unnamed_sweep
from stages.ingest.files.limits import MAX_EDGE_COLUMNS
from stages.ingest.files.names import EXTERNAL_LABEL_OPTIONS
from stages.ingest.files.schema import Inferred, ProfileSchema


def infer_edge_columns(
    schema: ProfileSchema, options: ReadOptions, column_numbers: Sequence[int] = ()
) -> ProfileSchema:
    """Return `schema` without label and axis columns. `column_numbers` refer to the file."""
    if not options.data_columns and (sweep := infer_unnamed_sweep(schema.values, options)):
        notes, line_numbers = schema.notes + sweep.notes, schema.line_numbers
        sweep = replace(sweep, notes=notes, line_numbers=line_numbers, origin=schema.origin)
        return sweep.with_fields(schema.fields)
    if 1 in schema.values.shape and options.labels is None and options.data_columns is None:
        return schema
    numbers = column_numbers or range(1, schema.values.shape[1] + 1)
    selected = _select_data_columns(numbers, options.data_columns)
    schema, indices = _split_labels(schema, options, selected, numbers)
    if selected is not None:
        evidence, indices = "--data-columns", selected
    else:
        evidence = "the other columns hold labels, indices or an axis"
        if options.labels != "none" and min(schema.values.shape) > 1:
            schema, indices = _split_axes(schema, indices, numbers)
    if len(indices) == len(numbers):
        return schema
    window, first, last = slice(indices.start, indices.stop), indices[0], indices[-1]
    source = f"{schema.source.value}, columns {numbers[first]} to {numbers[last]}"
    return replace(
        schema,
        values=schema.values[:, window],
        source=Inferred(source, f"{schema.source.evidence}; {evidence}"),
        headings=schema.headings[window],
        first_column_number=numbers[first],
    )


def _select_data_columns(numbers: Sequence[int], option: str | None) -> range | None:
    if option is None:
        return None
    first, last = map(int, option.split(":"))
    if first > last or first not in numbers or last not in numbers:
        raise InputError(
            f"--data-columns {option} is not within the numeric columns, "
            f"{numbers[0]}:{numbers[-1]}."
        )
    return range(numbers.index(first), numbers.index(last) + 1)


def _split_labels(
    schema: ProfileSchema, options: ReadOptions, selected: range | None, numbers: Sequence[int]
) -> tuple[ProfileSchema, range]:
    """Return `schema` with the labels in its matrix, and the indices of the remaining columns."""
    values, all_columns = schema.values, range(schema.values.shape[1])
    if "labels" in schema.fields or options.labels in EXTERNAL_LABEL_OPTIONS:
        return schema, all_columns
    found, is_transposed = None, schema.is_transposed
    if options.labels is not None:
        found = select_label_column(
            schema.profiles, options.labels, () if is_transposed else numbers
        )
    elif min(values.shape) > 1 and selected != all_columns:
        found = None if is_transposed else find_label_columns(values)
        if found and selected and found.indices.start in selected:
            return schema, all_columns
        if not found and (is_transposed or schema.layout is None):
            found, is_transposed = find_label_columns(values.T), True
    if found is None:
        return schema, all_columns
    noun, length = ("row", len(values)) if is_transposed else ("column", len(all_columns))
    start, stop = found.indices.start, found.indices.stop
    indices = range(stop, length) if start <= length - stop else range(start)
    evidence = _describe_label_columns(found, noun)
    schema = replace(
        schema.with_labels(found.labels, evidence),
        layout=schema.layout or Inferred("columns" if is_transposed else "rows", evidence),
        unnamed_label_position=found.position if len(found.indices) == 1 else "",
    )
    if not selected and (count := length - len(indices) - len(found.indices)):
        if count > MAX_EDGE_COLUMNS:
            raise InputError(f"{evidence} has range cells on both sides. Pass --data-columns.")
        schema = schema.with_notes(f"{count} {noun}(s) beyond the labels ignored")
    if is_transposed:
        return replace(schema, values=values[indices.start : indices.stop, :]), all_columns
    return schema, indices


def _describe_label_columns(found: LabelColumns, noun: str) -> str:
    if len(found.indices) > 1:
        return f"the {found.position} {len(found.indices)} {noun}s (one-hot)"
    return f"the {found.position} {noun}" if found.position else f"{noun} {found.indices.stop}"


def _split_axes(
    schema: ProfileSchema, indices: range, numbers: Sequence[int]
) -> tuple[ProfileSchema, range]:
    """Remove exact axes from `indices`. Raise InputError if other edge columns may be metadata."""
    leading_count, trailing_count = count_axes(schema.values[:, indices.start : indices.stop])
    cells = indices[leading_count : len(indices) - trailing_count]
    has_labels = "labels" in schema.fields and not schema.is_transposed
    sample = schema.values[:, cells.start : cells.stop]
    leading_count, trailing_count = count_ambiguous_columns(sample, has_labels)
    if leading_count or trailing_count:
        inner = cells[leading_count : len(cells) - trailing_count]
        listed = ", ".join(str(numbers[index]) for index in np.setdiff1d(cells, inner))
        raise InputError(
            f"column(s) {listed} differ from the other columns, and may be range cells or unnamed "
            f"angles or times. Pass --data-columns {numbers[inner[0]]}:{numbers[inner[-1]]} to "
            f"omit them, or --data-columns {numbers[cells[0]]}:{numbers[cells[-1]]} to keep them."
        )
    axes = (*range(indices.start, cells.start), *range(cells.stop, indices.stop))
    notes = [f"column {numbers[index]} ignored as an index, angle or axis" for index in axes]
    return schema.with_notes(*notes), cells
