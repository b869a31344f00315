"""Inference of the labels among named columns, and of the columns of a metadata table."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from schemas.errors import InputError
from stages.ingest.files.content import Column, ParsedTable, Variables
from stages.ingest.files.fields import METADATA_ROLES, convert_to_strings
from stages.ingest.files.inference.label_columns import is_row_index
from stages.ingest.files.lazy_matrix import Matrix
from stages.ingest.files.names import (
    POLARISATIONS,
    format_names,
    get_role,
    is_unit,
    prefer_label_names,
)
from stages.ingest.files.readers.table import parse_number


def select_label_name(
    columns: Mapping[str, Matrix], name: str | None, option: str = "--labels"
) -> str | None:
    """Return the key of `columns` that matches `name`, or None if there is no match.

    If `name` is None, select the column with the role `labels`, or else the only text column.
    """
    if name is not None:
        matches = (key for key in columns if name.casefold() == key.rpartition("/")[2].casefold())
        return name if name in columns else next(matches, None)
    text_names = [key for key, values in columns.items() if values.dtype.kind in "USO"]
    names = prefer_label_names([key for key in columns if get_role(key) == "labels"])
    names = names or [key for key in text_names if get_role(key) in (None, "class_names")]
    if len(names) == 2 and _have_same_classes(*(np.asarray(columns[key]) for key in names)):
        names = [key for key in names if not _is_numeric(np.asarray(columns[key]))] or names
    if len(names) > 1:
        candidates = format_names(key.removeprefix("column ") for key in names)
        raise InputError(f"the classes could be in any of {candidates}. Pass {option}.")
    return next(iter(names), None)


def _have_same_classes(first: Column, second: Column) -> bool:
    if first.size != second.size:
        return False
    pairs = set(zip(first.ravel().tolist(), second.ravel().tolist(), strict=True))
    return len(pairs) == len(dict(pairs)) == len({value for _, value in pairs})


def _is_numeric(column: Column) -> bool:
    return None not in map(parse_number, np.unique(convert_to_strings(column.ravel())).tolist())


def parse_labels(column: Column) -> Column:
    """Convert labels in `column` such as `1.000e+00` to numbers, but keep `007` as a string."""
    strings = convert_to_strings(column)
    numbers = [parse_number(text) for text in np.unique(strings).tolist() if not text.isdecimal()]
    if numbers and all(isinstance(number, float) and number.is_integer() for number in numbers):
        return np.array([parse_number(text) for text in strings.tolist()])
    return strings


def normalise_headings(table: ParsedTable) -> ParsedTable:
    """Rewrite `time/ms` in `table.headings` as `time (ms)`: a slash otherwise denotes a member."""
    parts = [heading.rpartition("/") for heading in table.headings]
    headings = [
        f"{name.strip()} ({unit.strip()})" if name and is_unit(unit) else name + slash + unit
        for name, slash, unit in parts
    ]
    return replace(table, headings=headings)


def name_columns(table: ParsedTable, columns: Mapping[int, Column]) -> dict[int, str]:
    """Return a distinct name for each of `columns`, in the order of the file."""
    names: dict[int, str] = {}
    for index, column in sorted(columns.items()):
        name = table.headings[index] or f"column {index + 1}"
        is_unnamed_text = index in table.text_columns and not get_role(name)
        if (
            is_unnamed_text
            and np.isin(np.strings.upper(convert_to_strings(column)), POLARISATIONS).all()
        ):
            name = "polarisation"
        if name in names.values() and get_role(name) in ("labels", *METADATA_ROLES):
            raise InputError(f"two columns are named {name!r}. Rename one.")
        names[index] = f"column {index + 1}" if name in names.values() else name
    return names


def infer_table_variables(table: ParsedTable, kind: str, label_name: str | None) -> Variables:
    """Return the columns of the sidecar `table` that may be labels or metadata, by heading."""
    if not any(table.headings) and not table.text_columns:
        return {kind: table.numbers}  # numbers, or one-hot rows
    table = normalise_headings(table)
    columns = dict(zip(table.numeric_indices, table.numbers.T, strict=True)) | table.text_columns
    variables: Variables = {}
    for index, name in name_columns(table, columns).items():
        column, role = columns[index], get_role(name)
        is_index = index not in table.text_columns and (
            role == "index" or not table.headings[index]
        )
        if is_index and is_row_index(np.sort(column)) and not is_row_index(column):
            raise InputError(
                f"{name!r} numbers the rows out of order, so a row may describe the profile of "
                "that number or the profile at its own position. Sort the table by that column, "
                "or remove the column."
            )
        if table.headings == ["", "0"] and index:  # a pandas Series
            variables[kind] = column
        elif role == "labels" or name.casefold() == (label_name or "").casefold():
            variables[name] = parse_labels(column)
        elif role in (None, "class_names", *METADATA_ROLES):
            variables[name] = column
    return variables
