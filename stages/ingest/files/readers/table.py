"""Parsing of rows of strings into a header, text columns and numeric columns."""

import re
import statistics
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np

from schemas.errors import InputError
from stages.ingest.files.axes import compute_step
from stages.ingest.files.content import Column, ParsedTable
from stages.ingest.files.errors import NoProfilesError
from stages.ingest.files.limits import MAX_EDGE_COLUMNS
from stages.ingest.files.names import get_role, is_unit, parse_column_index

type TableRow = tuple[int, list[str]]  # line number from 1, and entries
type ConvertedRow = tuple[int, list[str], Column | None]  # and its numbers, if already converted

_HEAD_ROW_COUNT = 200
_TEXT_ROLES = ("labels", "polarisation", "track", "remark")
# Thousands separators, as in `1,234.5` and `1 234,5`. In `1,234` the comma is the decimal mark.
_GROUPED = re.compile(r"[-+]?\d{1,3}(?!,\d{3}$|\.\d{3}$)([,.'\s])\d{3}(\1\d{3})*((?!\1)[.,]\d+)?")
_FREQUENCY = re.compile(r"freq|hz", re.IGNORECASE)
_FREQUENCY_UNIT = re.compile(r"\W*[kmgt]?hz\W*", re.IGNORECASE)
_AMBIGUOUS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_SIGN = re.compile(r" ?([-+]) ?")


@dataclass(frozen=True, slots=True)
class TableSchema:
    """The structure of a table. Columns that are neither text nor numeric are empty."""

    first_line_number: int
    width: int
    headings: list[str]
    text_indices: list[int]
    numeric_indices: list[int]


def parse_number(entry: str) -> float | complex | None:
    """Parse `entry` in the form `1.5`, `1,5`, `1+2i` or `(1+2j)`; otherwise return None."""
    if entry.replace(".", "", 1).isdecimal():
        return float(entry)
    text = entry.strip().replace("−", "-")
    if grouped := _GROUPED.fullmatch(text):
        text = text.replace(grouped[1], "")
    text = text.replace(",", ".")
    if "_" in text or not text.isascii():
        return None
    try:
        return float(text)
    except ValueError:
        if any(map(str.isdigit, text)) and text.rstrip(")")[-1] in "ijIJ":
            text = re.sub(r"\*?[iI](?=\)?$)", "j", _SIGN.sub(r"\1", text)).replace("+-", "-")
            with suppress(ValueError):
                return complex(text)
    return None


def infer_table_schema(
    row_count: int,
    get_row: Callable[[int], TableRow],
    labels_option: str | None,
    split_header: Callable[[int, int], list[str]] | None = None,
) -> TableSchema:
    """Infer the schema from the first rows and a sample of the others. No row may be blank.

    `split_header(index, width)` replaces `get_row` for the rows above the data.
    """
    if not row_count:
        raise NoProfilesError("the table is empty. Check the path.")
    is_wide = len(get_row(min(row_count, _HEAD_ROW_COUNT) - 1)[1]) > 64
    head = [get_row(i) for i in range(min(row_count, _HEAD_ROW_COUNT // (5 if is_wide else 1)))]
    sample_indices = np.linspace(len(head), row_count - 1, 40 * (row_count > len(head)), dtype=int)
    sample = [get_row(index) for index in np.unique(sample_indices)]
    start = _find_first_data_row([entries for _, entries in head], labels_option)
    rows = [entries for _, entries in head[start:] + sample]
    may_have_blocks = any(_FREQUENCY.search(" ".join(entries)) for _, entries in head[:start])
    if may_have_blocks and parse_number(rows[0][0]) is not None:
        rows = [row for row in rows if parse_number(row[0]) is not None]
    width = statistics.mode(map(_measure_width, rows))
    preamble = [
        (number, split_header(index, width) if split_header else entries)
        for index, (number, entries) in enumerate(head[:start])
    ]
    headings, _ = parse_header(preamble, width)
    count = _measure_width(preamble[-1][1]) if preamble else 0
    if not headings and count > max(3, width // 2):
        raise InputError(
            f"row {preamble[-1][0]} has {count} headings, but the rows below have {width} "
            "columns. Give every column one heading."
        )
    headings = headings or [""] * width
    column_indices = _classify_columns(rows, headings, labels_option)
    _check_decimal_mark([[row[i] for i in column_indices[1][:64] if i < len(row)] for row in rows])
    return TableSchema(head[start][0], len(headings), headings, *column_indices)


def _find_first_data_row(rows: list[list[str]], labels_option: str | None) -> int:
    counts = [sum(parse_number(entry) is not None for entry in row) for row in rows]
    if not any(counts):  # such as class names, or `file,label`
        names = [entry.strip() for entry in rows[0]]
        return int(len(rows) > 1 and (labels_option in names or any(map(get_role, names))))
    median_count = statistics.median_high(count for count in counts if count)
    start = next((i for i, r in enumerate(rows) if _is_data_row(r, counts[i], median_count)), 0)
    is_below_header = start > 0 and not counts[start - 1]
    is_below_header = is_below_header and _measure_width(rows[start - 1]) == counts[start]
    next_row = rows[start + 1] if start + 1 < len(rows) else []
    if not is_below_header and _is_numeric_header(rows[start], next_row):
        start += 1
        if start == len(rows):
            raise InputError("the table has a header and no rows. Export the data again.")
    elif start > 1 and counts[start - 1] and not counts[start - 2]:
        # A short row below a full header is malformed data, not a title.
        start -= _measure_width(rows[start - 2]) == _measure_width(rows[start]) > 3
    if start and counts[start - 1]:
        # So is a short row that starts with the class name of a data row.
        name = rows[start - 1][0].strip()
        if name and parse_number(name) is None:
            start -= any(row[0].strip() == name for row in rows[start:])
    return start


def _is_data_row(entries: list[str], numeric_count: int, median_count: int) -> bool:
    if "=" in entries or (re.match(r"(?i)\W*freq", entries[0]) and numeric_count < median_count):
        return False  # such as `phi = 10` or `Frequency / GHz  E (90 0 1000)`
    if median_count == 1 or entries[0].lstrip().startswith(("#", "!", "%")):
        return numeric_count >= median_count
    text_count = sum(map(bool, map(str.strip, entries))) - numeric_count
    return numeric_count >= median_count or numeric_count > max(1, text_count)


def _is_numeric_header(row: list[str], next_row: list[str]) -> bool:
    """Return whether `row` lists cell indices or ranges, as in `label,0,1,2` or `0.0,0.15,0.30`."""
    step, next_step = (
        compute_step(np.array([n for n in map(parse_number, entries) if isinstance(n, float)]))
        for entries in (row, next_row)
    )
    pairs = zip_longest(row, next_row)
    has_role = any(get_role(upper) for upper, lower in pairs if upper and upper != lower)
    cell_indices = sorted(int(entry) for entry in row if entry.isdecimal() and len(entry) < 9)
    if has_role and step is None:  # such as 0,1,10,11,2 from headings sorted as text
        return compute_step(np.array(cell_indices)) == 1
    return step is not None and (has_role or (bool(next_row) and next_step is None and step > 0))


def parse_header(preamble: list[TableRow], width: int) -> tuple[list[str], int]:
    """Return the headings in the last rows of `preamble`, and the number of those rows."""
    rows = [_strip_headings(entries, width) for _, entries in preamble] or [[]]
    names, upper_row = rows[-1], rows[-2] if len(rows) > 1 else []
    has_units = any(map(_FREQUENCY_UNIT.fullmatch, names))
    has_units = has_units or (len(names) == width and all(map(is_unit, names)))
    if has_units and len(upper_row) == width > 1 and len(names) <= width:
        return [f"{a} {b}".strip() for a, b in zip_longest(upper_row, names, fillvalue="")], 2
    if len(names) == width - 1 > 2 and len(preamble[-1][1]) < width:
        return ["", *names], 1  # R omits the heading of the row names
    if len(names) >= width and all(map(get_role, names[width:])):
        return names, 1
    # Some analysers write further comments below the header.
    headers = [row for row in rows if len(row) == width > 1 and _FREQUENCY.search(row[0])]
    headers = [r for r in headers if not any(parse_number(e) or is_unit(e) for e in r[1:])]
    return (headers[-1] if headers else []), 0


def _strip_headings(entries: list[str], width: int) -> list[str]:
    names = [entry.strip() for entry in entries[: _measure_width(entries)]] or [""]
    names[0] = names[0].lstrip("#!% ")
    # With space delimiters, the comment marker is a separate entry.
    return names[1:] if not names[0] and len(names) == width + 1 else names


def _classify_columns(
    rows: list[list[str]], headings: list[str], labels_option: str | None
) -> tuple[list[int], list[int]]:
    """Return the indices of the text columns and of the numeric columns of `rows`."""
    text_indices: list[int] = []
    numeric_indices: list[int] = []
    has_integer_cells = all(row[len(row) // 2].strip().isdecimal() for row in rows)
    label_index = parse_column_index(labels_option, len(headings))
    if labels_option in headings and any(headings):
        label_index = headings.index(labels_option)
    edge_width = MAX_EDGE_COLUMNS if len(rows) > 1 else 0
    for index, name in enumerate(headings):
        entries = [entry for row in rows if index < len(row) and (entry := row[index].strip())]
        is_edge = not numeric_indices or index == len(headings) - 1
        # Between range cells, text or an empty entry is an error, never a separate column.
        is_interior = not (name or is_edge) and edge_width < index < len(headings) - 1 - edge_width
        if is_interior and index != label_index:
            numeric_indices.append(index)
        elif entries or (name and not get_role(name)):
            is_text = index == label_index or get_role(name) in _TEXT_ROLES
            is_text = is_text or _is_text_column(entries, is_edge, has_integer_cells)
            (text_indices if is_text else numeric_indices).append(index)
    return text_indices, numeric_indices


def _is_text_column(entries: list[str], is_edge: bool, has_integer_cells: bool) -> bool:
    if not is_edge and entries and parse_number(entries[0]) is not None:
        return False
    numeric = [entry for entry in entries if parse_number(entry) is not None]
    text_count = len(entries) - len(numeric)
    # Classes such as 737 and A320 may be mixed. Among integer cells, a single word is an error.
    is_mixed = is_edge and text_count > has_integer_cells and all(map(str.isdecimal, numeric))
    return text_count > len(numeric) or is_mixed


def _check_decimal_mark(rows: list[list[str]]) -> None:
    """Raise InputError if a decimal mark in `rows`, as in `8,000`, may separate thousands."""
    entries = [entry.strip() for row in rows for entry in row]
    ambiguous = {e[-4]: e for e in reversed(entries) if _AMBIGUOUS.fullmatch(e)}
    others = " ".join(entry for entry in entries if not _AMBIGUOUS.fullmatch(entry))
    for mark, entry in ambiguous.items():
        # The other entries have another decimal mark, or are three-digit integers.
        if mark not in others and re.search(r"[.,]" if mark == "." else r"\.|\d{3}", others):
            raise InputError(
                f"{entry!r} could be {entry.replace(mark, '')} or {entry.replace(mark, '.')}, and "
                f"no other entry has the decimal mark {mark!r}. Remove any thousands separators."
            )


def _measure_width(entries: list[str]) -> int:
    """Return the number of `entries` without the trailing blank ones."""
    return next((width for width in range(len(entries), 0, -1) if entries[width - 1].strip()), 0)


def parse_rows(schema: TableSchema, rows: Iterable[TableRow]) -> ParsedTable:
    """Parse the data `rows`. An InputError names the first malformed row."""
    unconverted = [(number, entries, None) for number, entries in rows]
    return make_table(schema, len(unconverted), unconverted)


def make_table(schema: TableSchema, row_count: int, rows: Iterable[ConvertedRow]) -> ParsedTable:
    width, indices, line_numbers = schema.width, schema.numeric_indices, []
    numbers: Column = np.empty((row_count, len(indices)))
    strings: dict[int, list[str]] = {index: [] for index in schema.text_indices}
    empty_indices = set(range(schema.width)) - {*strings, *indices}
    for position, (number, entries, values) in enumerate(rows):
        if len(entries) != width and not _measure_width(entries) <= width < len(entries):
            raise InputError(
                f"row {number} has {_measure_width(entries)} columns, but the other rows have "
                f"{width}. Profiles must be of equal length; the file may be truncated."
            )
        for index in empty_indices:
            if entries[index].strip():
                raise InputError(f"row {number} has a value in the empty column {index + 1}.")
        if values is None:
            values = _parse_numeric_entries(number, entries, indices)
            numbers = numbers.astype(np.result_type(numbers, values), copy=False)
        numbers[position] = values
        line_numbers.append(number)
        for index, column in strings.items():
            column.append(entries[index])
    text_columns = {index: np.array(column) for index, column in strings.items()}
    return ParsedTable(schema.headings, line_numbers, text_columns, indices, numbers)


def _parse_numeric_entries(line_number: int, entries: list[str], indices: list[int]) -> Column:
    try:
        return np.array([float(entries[index]) for index in indices])
    except ValueError:
        numbers = [parse_number(entries[index]) for index in indices]
    if None in numbers:
        index = indices[numbers.index(None)]
        entry = entries[index].strip()
        cause = f"contains {entry[:40]!r}, which is not a number" if entry else "is empty"
        raise InputError(f"row {line_number}, column {index + 1} {cause}. Correct or remove it.")
    return np.array(numbers)
