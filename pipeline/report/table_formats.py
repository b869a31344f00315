"""Table serialisers that escape untrusted text for CSV, JSON Lines, Markdown and LaTeX."""

import csv
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from io import StringIO
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

import orjson

from pipeline.summaries.escaping import escape_control_characters, format_single_line

type Record = Mapping[str, object]

# Spreadsheets skip whitespace before a formula, and East Asian ones accept full-width signs.
_FORMULA_PREFIX = re.compile(r"[\t\n]|[\s\u200b\ufeff]*[=+\-@＝＋－＠]")
_MARKDOWN_SYNTAX = re.compile(r"[\\`*_{}\[\]<>|~&$@!#^]|:(?! )|(?<=www)\.", re.IGNORECASE)
_LATEX_ESCAPES = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {sign: f"{{{sign}}}" for sign in "[]*"}  # the previous row's \\ would consume these
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
)


class Table(NamedTuple):
    """Formatted values. Columns with `is_text` are aligned left, and the others right."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    is_text: Sequence[bool]


def format_csv(fields: Sequence[str], records: Iterable[Record]) -> Iterator[str]:
    """Yield `records` as CSV lines after a BOM, which Excel requires to detect UTF-8."""
    buffer = StringIO()
    writer = csv.writer(buffer)
    writer.writerow(fields)
    yield "\ufeff" + buffer.getvalue()
    for record in records:
        buffer.seek(0)
        buffer.truncate()
        writer.writerow([_escape_csv_value(record.get(field)) for field in fields])
        yield buffer.getvalue()


def format_json_lines(fields: Sequence[str], records: Iterable[Record]) -> Iterator[str]:
    for record in records:
        yield orjson.dumps({field: record.get(field) for field in fields}).decode() + "\n"


def format_markdown(table: Table) -> Iterator[str]:
    alignments = [":--" if is_text else "--:" for is_text in table.is_text]
    rows = [
        [_MARKDOWN_SYNTAX.sub(r"\\\g<0>", format_single_line(v)) for v in r] for r in table.rows
    ]
    return (f"| {' | '.join(row)} |\n" for row in (table.header, alignments, *rows))


def format_latex(table: Table) -> Iterator[str]:
    """Yield `table` as a tabular; to fit a page, its first and last columns become full rows."""
    columns = "".join("l" if is_text else "r" for is_text in table.is_text[1:-1])

    def format_row(values: Iterable[str]) -> str:
        return " & ".join(map(_escape_latex, values)) + " \\\\\n"

    def format_wide_row(font: str, text: str) -> str:
        span = rf"\multicolumn{{{len(columns)}}}{{p{{0.9\linewidth}}}}"
        return f"{span}{{{font} {_escape_latex(text)}}} \\\\\n"

    yield f"% Needs \\usepackage{{booktabs}}\n\\begin{{tabular}}{{{columns}}}\n\\toprule\n"
    yield format_row(table.header[1:-1])
    for title, rows in groupby(table.rows, itemgetter(0)):
        yield "\\midrule\n" + format_wide_row(r"\itshape", title)
        for _, *values, note in rows:
            yield format_row(values) + (note and format_wide_row(r"\footnotesize\quad", note))
    yield "\\bottomrule\n\\end{tabular}\n"


def _escape_latex(text: str) -> str:
    return format_single_line(text).translate(_LATEX_ESCAPES)


def _escape_csv_value(value: object) -> object:
    if isinstance(value, list | tuple):
        value = " ".join(map(str, value))
    if not isinstance(value, str):
        return value
    text = escape_control_characters(value.replace("\r\n", "\n"))
    return f"'{text}" if _FORMULA_PREFIX.match(text) else text
