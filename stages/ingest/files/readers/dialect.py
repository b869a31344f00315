"""Splitting of delimited text into lines, and of lines into entries."""

import csv
import io
import re
from collections.abc import Iterable, Iterator

import numpy as np

from schemas.errors import InputError

type NumberedLine = tuple[int, str]

COMMENT_MARKERS = ("#", "!", "%")
_DELIMITERS = ("\t", ";", ",", "|", " ")
_NUMBER = re.compile(
    r"\(?[-+−]?(\d+([.,]\d+|\.)?|\.\d+)(e[-+]?\d+)?([-+ ][-+\d.,e ]*[ij]|[ij])?\)?", re.I
)
_INTEGER_PAIR = re.compile(r"\s*[0-9]+,-?[0-9]+\s*")
# Analysers terminate data with END, and solvers underline the header.
_BLANK_LINE = re.compile(r"""[\s,;|"\x1a]*+(END[\s,;]*|#?\s*[-=]{3}[-=\s,;]*)?""")
_OPEN_QUOTE = re.compile(r'(^|[,;|\t]) *"([^"]|"")*+$')
_MARKER_BEFORE_QUOTE = re.compile(r'^[#!%]\s*(?=")')
# For a header that the delimiter of the rows does not split into one heading per column.
_HEADING_SEPARATORS = (
    re.compile(r"\s*\t\s*|\s{2,}"),
    re.compile(r"[,;](?![^(]*\))"),
    re.compile(r"(?<![\s/])\s+(?![\s(\[/])"),
)


def iter_lines(chunks: Iterable[str]) -> Iterator[NumberedLine]:
    """Yield the non-blank lines of `chunks`. A line break inside quotes does not end a line."""
    lines = enumerate(_split_chunks(chunks), 1)
    for number, line in lines:
        if '"' in line and line.count('"') % 2 and _has_open_quote(line):
            line = _join_quoted_lines(number, line, lines)
        if not _BLANK_LINE.fullmatch(line):
            yield number, line


def _split_chunks(chunks: Iterable[str]) -> Iterator[str]:
    newlines, pieces = io.IncrementalNewlineDecoder(None, translate=True), []
    for chunk in chunks:
        first, *others = newlines.decode(chunk).split("\n")
        pieces.append(first)
        if others:
            yield "".join(pieces)
            pieces = [others.pop()]
            yield from others
    yield "".join(pieces)


def _has_open_quote(line: str) -> bool:
    return not line.startswith(COMMENT_MARKERS) and bool(_OPEN_QUOTE.search(line))


def _join_quoted_lines(number: int, first_line: str, lines: Iterator[NumberedLine]) -> str:
    pieces = [first_line]
    for _, line in lines:
        pieces.append(line)
        if line.count('"') % 2:
            return "\n".join(pieces)
    raise InputError(f"row {number} has a quotation mark that is never closed. Correct it.")


def detect_delimiter(lines: list[NumberedLine]) -> str:
    """Return the delimiter that maximises the fraction of numeric entries in `lines`.

    General sniffers test for equal column counts, which decimal commas also produce.
    """
    middle = [(number, text[:2000]) for number, text in lines[len(lines) // 2 :][:12]]
    sample = sorted(middle, key=lambda line: sum(map(str.isdigit, line[1])))[-5:]

    def score_delimiter(delimiter: str) -> float:
        entries = [entry.strip() for line in sample for entry in split_line(line, delimiter)]
        numeric_count = sum(bool(_NUMBER.fullmatch(entry)) for entry in entries)
        # Spaces also occur inside names, so they have a lower weight.
        return numeric_count / max(1, sum(map(bool, entries))) * (0.6 if delimiter == " " else 1)

    if all(_INTEGER_PAIR.fullmatch(text) for _, text in middle):
        # `3,25` is a cell index and a value if the indices are consecutive, and otherwise 3.25.
        steps = np.diff([float(text.partition(",")[0]) for _, text in middle])
        if steps.size > 1 and (steps == 1).all():
            return ","
    if not any(map(score_delimiter, _DELIMITERS)):  # no numbers, as in a table of class names
        return max(_DELIMITERS[:-1], key=lambda d: min(len(split_line(x, d)) for x in lines[:50]))
    best = max(_DELIMITERS, key=score_delimiter)  # with one column, any absent delimiter is valid
    for delimiter in "\t;|" if best == "," else "":  # in `k1;F15;5,2`, the comma is a decimal mark
        rows = [split_line(line, delimiter) for line in sample]
        has_stray_comma = any(entry.strip().endswith(",") for row in rows for entry in row)
        if min(map(len, rows)) > 1 and score_delimiter(delimiter) and not has_stray_comma:
            return delimiter
    return best


def split_line(line: NumberedLine, delimiter: str) -> list[str]:
    number, text = line
    if '"' not in text:
        return text.split(None if delimiter == " " else delimiter)
    text = _MARKER_BEFORE_QUOTE.sub("", text)
    text = text.replace("\t", " ").strip() if delimiter == " " else text
    try:
        return next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))
    except csv.Error as error:
        raise InputError(f"row {number} cannot be split into columns ({error}).") from error


def split_header(line: NumberedLine, delimiter: str, width: int) -> list[str]:
    """Split `line` into `width` headings if possible, as in `Freq / GHz   S1,1 [Re]`."""
    entries = split_line(line, delimiter)
    text = line[1].lstrip("#!% ").rstrip(",; \t")
    if len(entries) == width and entries[0] not in COMMENT_MARKERS:
        return entries
    # Only a header of a sweep is split again, because a title can have `width` words by chance.
    for separator in _HEADING_SEPARATORS if re.search(r"(?i)freq|hz", text) else ():
        if len(headings := separator.split(text)) == width:
            return [heading.strip('" ') for heading in headings]
    return entries
