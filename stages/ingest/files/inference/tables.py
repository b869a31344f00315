"""Inference of which columns of a table are range cells, labels and metadata."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from schemas.errors import InputError
from schemas.reading import ReadOptions
from stages.ingest.files.axes import MIN_FREQUENCY_HZ, compute_step
from stages.ingest.files.content import Column, ParsedTable, Variables
from stages.ingest.files.errors import NoProfilesError, prefix_errors
from stages.ingest.files.fields import METADATA_ROLES, decode_one_hot, infer_fields
from stages.ingest.files.inference.column_profiles import infer_column_profiles
from stages.ingest.files.inference.edge_columns import infer_edge_columns
from stages.ingest.files.inference.label_columns import is_integral
from stages.ingest.files.inference.layout import infer_stated_layout
from stages.ingest.files.inference.metadata_tables import (
    name_columns,
    normalise_headings,
    parse_labels,
    select_label_name,
)
from stages.ingest.files.inference.metadata_variables import infer_metadata
from stages.ingest.files.inference.sweeps import combine_components
from stages.ingest.files.inference.variables import infer_name_labels
from stages.ingest.files.names import (
    EXTERNAL_LABEL_OPTIONS,
    format_names,
    get_role,
    is_cell_heading,
    is_generic_name,
    parse_column_index,
    parse_component,
    parse_scale,
    select_names,
)
from stages.ingest.files.readers.table import parse_number
from stages.ingest.files.schema import Inferred, ProfileSchema

_MIN_CELL_COUNT = 4
_MIN_LONG_SERIES = 16
_SUMMARY_LABELS = ("total", "totals", "sum", "mean", "average")
_NUMBERED_HEADING = re.compile(r"([^\d-]*)([0-9]{1,9})(\D*)")
_NUMERAL = re.compile(r"[-+]?\d+(?:[.,]\d+)?(?:e[-+]?\d+)?")


def infer_sheet_schemas(
    tables: dict[str, ParsedTable], sidecar: Variables, options: ReadOptions
) -> list[ProfileSchema]:
    """Return a schema for each of `tables` with profiles. Several require `options.variable`."""
    schemas = {}
    for name in select_names([*tables], options.variable, "sheet") if options.variable else tables:
        with suppress(NoProfilesError), prefix_errors(f"in sheet {name!r}, "):
            schemas[name] = infer_table_profiles(tables[name], sidecar, options)
    if not schemas:
        raise NoProfilesError("no sheet contains profiles. Check the path.")
    if len(schemas) == 1:
        name, schema = schemas.popitem()
        source = Inferred(f"sheet {name!r}, {schema.source.value}", schema.source.evidence)
        return [replace(schema, source=source, notes=(f"sheet {name!r}", *schema.notes))]
    if options.variable is None:
        raise InputError(
            f"the profiles could be in any of the sheets {format_names(schemas)}. Pass --variable "
            "with one of them, or --variable '*' if each sheet is a class."
        )
    return infer_name_labels(schemas)


def infer_table_profiles(
    table: ParsedTable, sidecar: Variables, options: ReadOptions
) -> ProfileSchema:
    if not (indices := table.numeric_indices):
        raise NoProfilesError("the table has no numeric column. Check the path.")
    if not options.data_columns and (schema := infer_column_profiles(table, options)):
        return infer_metadata(schema, sidecar, options)
    table = normalise_headings(table)
    cells = _find_cell_columns(names := [table.headings[index] for index in indices])
    if len(cells) < _MIN_CELL_COUNT and not (cells and _has_one_profile_per_column(table, names)):
        raise NoProfilesError(
            f"only {len(cells)} column(s) could be range cells. Use one row or column per profile."
        )
    _check_no_text_between(table, [indices[cell] for cell in cells[1:-1]])
    all_columns, cells = list(range(len(names))), _sort_cell_columns(cells, names)
    schema = ProfileSchema(
        values=table.numbers if cells == all_columns else table.numbers[:, cells],
        source=Inferred("the table", "the numeric columns that no heading names as metadata"),
        layout=Inferred(options.layout, "--layout") if options.layout else None,
        headings=[names[cell] for cell in cells] if any(table.headings) else (),
        line_numbers=table.line_numbers,
        first_column_number=indices[cells[0]] + 1,
    )
    others = {indices[i]: np.real_if_close(table.numbers[:, i]) for i in {*all_columns} - {*cells}}
    schema = _infer_other_columns(schema, table, others | table.text_columns, options.labels)
    if is_series := _is_series(schema.headings):
        schema = _infer_heading_axis(schema)
    if 1 in schema.values.shape:
        schema = replace(schema, layout=infer_stated_layout(schema.values, options))
    schema = infer_metadata(schema, sidecar, options)
    # pandas writes integer headings for any matrix, so those do not identify range cells.
    are_cells_named = is_series and not all(map(str.isdecimal, schema.headings))
    needs_labels = options.labels and "labels" not in schema.fields
    if are_cells_named and not (needs_labels or options.data_columns):
        return schema
    is_combined = schema.values.shape[1] != len(cells)
    return infer_edge_columns(schema, options, [indices[c] + 1 for c in cells if not is_combined])


def infer_heading_scale(schema: ProfileSchema) -> ProfileSchema:
    """Apply the scale in `schema.headings`, such as `Magnitude (dB)`, if the values are real."""
    if schema.scale or not schema.headings or schema.values.dtype.kind == "c":
        return schema
    scale = parse_scale(schema.headings[0])
    if schema.is_transposed and any(parse_scale(name) != scale for name in schema.headings):
        raise InputError(
            f"{schema.origin}: the headings {format_names(schema.headings)} state different "
            "scales. Pass --data-columns with the columns of one scale, and --scale."
        )
    return replace(schema, scale=Inferred(scale, repr(schema.headings[0]))) if scale else schema


def infer_heading_labels(schema: ProfileSchema) -> ProfileSchema:
    """Label column-wise profiles from `schema.headings`, such as `F15`, `F15.1` or `F15_2`."""
    if not schema.is_transposed or "labels" in schema.fields or len(schema.headings) < 2:
        return schema
    classes = [re.sub(r"(?<=.)[._#]\d+$", "", heading) for heading in schema.headings]
    are_indices = classes in ([str(n + base) for n in range(len(classes))] for base in (0, 1))
    if are_indices or all(
        is_generic_name(c) or parse_scale(c) or parse_component(c) for c in classes
    ):
        return schema
    return schema.with_labels(np.array(classes), "the headings")


def _has_one_profile_per_column(table: ParsedTable, names: list[str]) -> bool:
    """Return False if the index columns of `table` indicate several concatenated profiles."""
    index_columns = table.numbers[:, [get_role(name) in ("index", "range") for name in names]].real
    are_increasing = bool((np.diff(index_columns, axis=0) > 0).all())
    return are_increasing and not table.text_columns and len(table.numbers) >= _MIN_CELL_COUNT


def _check_no_text_between(table: ParsedTable, indices: list[int]) -> None:
    for index, column in table.text_columns.items():
        is_between = indices and indices[0] < index < indices[-1]
        if is_between and any(table.headings) and not get_role(table.headings[index]):
            raise InputError(
                f"row {table.line_numbers[0]}, column {index + 1} contains "
                f"{str(column[0])[:40]!r}, which is not a number. Correct or remove it."
            )


def _is_series(names: Sequence[str]) -> bool:
    return len(names) >= _MIN_CELL_COUNT and len({_NUMERAL.sub("#", name) for name in names}) <= 2


def _find_cell_columns(names: list[str]) -> list[int]:
    """Return the indices of range cells: a series such as c0, c1, c2, if it is most of `names`."""
    patterns = [_NUMERAL.sub("#", name) for name in names]
    counts = Counter(pattern for pattern in patterns if "#" in pattern)
    length = max(counts.values(), default=0)
    series = {pattern for pattern, count in counts.items() if count == length}
    cells = [index for index, pattern in enumerate(patterns) if pattern in series]
    has_cell_headings = length >= _MIN_CELL_COUNT and is_cell_heading(names[cells[0]])
    if length >= _MIN_LONG_SERIES or has_cell_headings:
        numbers = [parse_number(_NUMERAL.findall(names[index])[-1]) for index in cells]
        is_ordered = len(series) > 1 or compute_step(np.sort(np.array(numbers))) is not None
        # Several long series, such as a_1, a_2, ... and b_1, b_2, ..., are one class each.
        lengths = [count for count in counts.values() if count >= _MIN_LONG_SERIES]
        are_classes = len(lengths) > 2 or len(set(lengths)) > 1
        if is_ordered and len(cells) * 2 > len(names) and not are_classes:
            return cells
    has_header = any(names)
    return [i for i, n in enumerate(names) if not get_role(n) and (n or i or not has_header)]


def _sort_cell_columns(cells: list[int], names: list[str]) -> list[int]:
    """Sort `cells` numerically if their `names` are consecutively numbered: c0, c1, c10, c2."""
    matches = [match for cell in cells if (match := _NUMBERED_HEADING.fullmatch(names[cell]))]
    if len(matches) != len(cells) or len({(match[1], match[3]) for match in matches}) != 1:
        return cells
    numbers = np.array([int(match[2]) for match in matches])
    order = np.argsort(numbers)
    return [cells[index] for index in order] if (np.diff(numbers[order]) == 1).all() else cells


def _infer_other_columns(
    schema: ProfileSchema, table: ParsedTable, columns: dict[int, Column], option: str | None
) -> ProfileSchema:
    """Add the labels and metadata in the non-cell `columns` to `schema`. `option` is --labels."""
    names = name_columns(table, columns)
    named = {name: columns[index] for index, name in names.items()}
    label_names: list[str] = []
    if option not in EXTERNAL_LABEL_OPTIONS:
        index = parse_column_index(option, len(table.headings))
        name = names[index] if index in names else select_label_name(named, option)
        label_names = [name] if name else [] if option else _find_one_hot_names(named)
    if len(label_names) > 1:
        headings = [table.headings[i] or name for i, name in names.items() if name in label_names]
        classes = [re.sub(r"(?i)^(label|class|is)[_ ](?=.)", "", heading) for heading in headings]
        one_hot = np.stack([named.pop(name) for name in label_names], axis=1)
        schema = schema.with_labels(
            decode_one_hot(one_hot, classes), f"{len(classes)} one-hot columns"
        )
    elif label_names:
        labels = parse_labels(named.pop(label_names[0]))
        if str(labels[-1]).casefold() in _SUMMARY_LABELS and labels[-1] not in labels[:-1]:
            raise InputError(f"row {table.line_numbers[-1]} is a summary row. Remove it.")
        schema = schema.with_labels(labels, repr(label_names[0]))
    metadata = {name: named.pop(name) for name in list(named) if get_role(name) in METADATA_ROLES}
    schema = schema.with_fields(infer_fields(metadata))
    if named:
        unknown = {n: c for n, c in named.items() if not get_role(n) and n in table.headings}
        candidates = [n for n, c in unknown.items() if c.dtype.kind in "iuf" and is_integral(c)]
        schema = replace(schema, label_candidates=tuple(candidates))
        schema = schema.with_notes(f"ignored: {format_names(named)}")
    if not schema.fields:
        return schema
    if schema.is_transposed:
        raise InputError("the table has labels or angles per row. Remove --layout columns.")
    return replace(schema, layout=Inferred("rows", "the labels or metadata in each row"))


def _find_one_hot_names(columns: dict[str, Column]) -> list[str]:
    unknown = {n: c for n, c in columns.items() if not get_role(n) and c.dtype.kind in "biufc"}
    names = [name for name, column in unknown.items() if np.isin(column, (0, 1)).all()]
    return names if len(names) > 1 else []


def _infer_heading_axis(schema: ProfileSchema) -> ProfileSchema:
    """Infer the layout, scale and frequency axis from the series in `schema.headings`."""
    headings = list(schema.headings)
    evidence = f"the headings {headings[0]!r} to {headings[-1]!r}"
    in_rows = replace(schema, layout=Inferred("rows", evidence))
    if traces := combine_components(headings, np.asarray(schema.values)):
        return replace(in_rows, values=np.stack(list(traces.values()), axis=1))
    axis = np.array([parse_number(heading) for heading in headings])
    if axis.dtype.kind == "f" and axis.min() >= MIN_FREQUENCY_HZ:
        return in_rows.with_frequency_axis(axis, evidence)
    return in_rows if is_cell_heading(headings[0]) and not schema.layout else schema
