"""The reader of CSV, TSV and other delimited text."""

import re
import struct
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import orjson

from schemas.errors import InputError
from schemas.reading import ReadOptions
from stages.ingest.files.content import Column, ParsedTable, TableBlock
from stages.ingest.files.readers.dialect import (
    COMMENT_MARKERS,
    NumberedLine,
    detect_delimiter,
    iter_lines,
    split_header,
    split_line,
)
from stages.ingest.files.readers.table import (
    ConvertedRow,
    TableSchema,
    infer_table_schema,
    make_table,
    parse_header,
    parse_number,
)
from stages.ingest.files.readers.text import iter_text_chunks

_NUMERIC_START = re.compile(r"""[\s,;|"(]*+[-+−]?\.?\d""")


def read_delimited_file(path: Path, options: ReadOptions) -> ParsedTable:
    if not (lines := list(iter_lines(iter_text_chunks(path, options.encoding)))):
        raise InputError("the file is empty. Export the data again.")
    delimiter = detect_delimiter(lines)
    schema = infer_table_schema(
        len(lines),
        lambda index: (lines[index][0], split_line(lines[index], delimiter)),
        options.labels,
        lambda index, width: split_header(lines[index], delimiter, width),
    )
    data_lines, blocks = _split_blocks(lines, delimiter, schema)
    rows = _iter_rows(data_lines, delimiter, schema)
    return replace(make_table(schema, len(data_lines), rows), blocks=blocks)


def _split_blocks(
    lines: list[NumberedLine], delimiter: str, schema: TableSchema
) -> tuple[list[NumberedLine], tuple[TableBlock, ...]]:
    """Return the data rows in `lines`, and a block per run of non-data lines above data rows."""
    preamble = [line for line in lines if line[0] < schema.first_line_number]
    header = preamble[-1][1] if preamble else None
    first_index = min(schema.numeric_indices + schema.text_indices, default=0)
    starts_with_number = first_index in schema.numeric_indices
    data_lines: list[NumberedLine] = []
    runs = {0: preamble}
    for line in lines[len(preamble) :]:
        text = line[1]
        if text.startswith(COMMENT_MARKERS) and not starts_with_number:
            # A row of full width is data, even if its class is named `#1`.
            is_data = text != header and len(split_line(line, delimiter)) >= schema.width
        elif starts_with_number and not _NUMERIC_START.match(text):
            is_data = _is_malformed_row(line, delimiter, schema.width)
        else:
            is_data = True
        if is_data and text != header:
            data_lines.append(line)
        else:
            runs.setdefault(len(data_lines), []).append(line)
    if not data_lines:
        raise InputError("the table has no rows except comments. Export the data again.")
    footer = runs.pop(len(data_lines), [])
    data_lines += [line for line in footer if not line[1].startswith(COMMENT_MARKERS)]
    blocks: list[TableBlock] = []
    headings = schema.headings
    for start, run in runs.items():
        rows = [(line[0], split_header(line, delimiter, schema.width)) for line in run]
        # `phi = 10` and `Angle 10 deg` can have as many entries as a header.
        is_title = start and any(parse_number(entry) is not None for entry in rows[-1][1])
        is_title = is_title and run[-1][1] != header
        own_headings, header_length = parse_header([] if is_title else rows, schema.width)
        headings = own_headings or headings
        comments = tuple(text for _, text in run[: len(run) - header_length])
        blocks.append(TableBlock(start, headings, comments))
    return data_lines, tuple(blocks)


def _is_malformed_row(line: NumberedLine, delimiter: str, width: int) -> bool:
    """Return whether `line`, which starts with text, is a row rather than a title or header."""
    entries = split_line(line, delimiter)
    numeric_count = sum(parse_number(entry) is not None for entry in entries)
    is_parameter = "=" in line[1] or line[1].startswith(COMMENT_MARKERS)
    return not is_parameter and len(entries) >= width and numeric_count >= max(1, width - 1)


def _iter_rows(
    lines: list[NumberedLine], delimiter: str, schema: TableSchema
) -> Iterator[ConvertedRow]:
    """Split `lines`, without creating a string for each range cell where that is possible.

    The longest run of numeric columns stays one string, which orjson converts exactly and several
    times faster than `float`. A row with any other notation is split in full.
    """
    indices = np.array(schema.numeric_indices or [schema.width])
    run = max(np.split(indices, np.flatnonzero(np.diff(indices) > 1) + 1), key=len).tolist()
    start, end, tail_length = run[0], run[-1] + 1, schema.width - 1 - run[-1]
    before, after = indices[indices < start].tolist(), indices[indices >= end].tolist()
    separator = None if delimiter == " " else delimiter
    packer = struct.Struct(f"{indices.size}d")
    entries = [""] * schema.width  # reused for every row
    for number, text in lines:
        head = text.split(separator, start)
        cells, tail, values = head.pop(), [], None
        if tail_length > 0:
            cells, *tail = cells.rsplit(separator, tail_length)
        if '"' in text:
            others = split_line((number, delimiter.join([*head, "0", *tail])), delimiter)
            head, tail = others[:start], others[start + 1 :]
        if len(head) == start and len(tail) == tail_length:
            entries[:start], entries[end:] = head, tail
            if delimiter != ",":
                cells = cells.replace(",", ".")
                cells = cells.replace(delimiter, ",") if separator else ",".join(cells.split())
            if before or after:
                cells = ",".join(
                    [*(entries[i] for i in before), cells, *(entries[i] for i in after)]
                )
            values = _convert_numbers(cells if tail else cells.rstrip(", "), packer)
        yield number, split_line((number, text), delimiter) if values is None else entries, values


def _convert_numbers(text: str, packer: struct.Struct) -> Column | None:
    """Parse `text` as comma-separated JSON numbers; return None if `packer` cannot pack them."""
    # JSON also has true and false, and its integers have no negative zero.
    if "u" in text or "l" in text or ("-" in text and ("-0," in text or text.endswith("-0"))):
        return None
    try:
        return np.frombuffer(packer.pack(*orjson.loads(f"[{text}]")))
    except orjson.JSONDecodeError, struct.error:
        return None
