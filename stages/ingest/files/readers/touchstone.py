"""The reader of Touchstone files, which network analysers write."""

import io
import re
from collections import Counter
from pathlib import Path

import numpy as np
from skrf.io.touchstone import Touchstone

from schemas.errors import InputError
from schemas.reading import ReadOptions
from stages.ingest.files.content import FrequencySweep
from stages.ingest.files.limits import GIB, check_size
from stages.ingest.files.readers.table import parse_number
from stages.ingest.files.readers.text import read_text

_INFORMATION = re.compile(r"(?is)\[begin information\].*?\[end information\]")
# The patterns of the fields of the option line, which may be in any order, and their defaults.
_OPTION_DEFAULTS = {
    r"[kmg]?hz": "ghz",
    r"[syzgh]": "s",
    r"ri|ma|db": "ma",
    r"r( [\d.+e]+)+": "r 50",
}
_TWO_PORT_WIDTH = 9


def read_touchstone(path: Path, options: ReadOptions) -> FrequencySweep:
    text = _INFORMATION.sub(lambda m: "\n" * m[0].count("\n"), read_text(path, options.encoding))
    for port_count in re.findall(r"(?i)\[number of ports\]\s*([0-9]+)", text):
        check_size("the S-parameter matrix", int(port_count) ** 2 * 16, GIB)
    lines = [_normalize_line(line.strip()) for line in io.StringIO(text, newline=None)]
    rows = {i: line.split() for i, line in enumerate(lines) if line and line[0] not in "!#["}
    try:
        if path.suffix.lower() == ".s2p":
            # skrf reads all rows after a decrease in frequency as noise parameters.
            indices = [index for index, row in rows.items() if len(row) == _TWO_PORT_WIDTH]
            ordered = sorted(indices, key=lambda index: float(rows[index][0]))
            for index, source_index in zip(indices, ordered, strict=True):
                lines[index] = " ".join(rows[source_index])
        file = io.StringIO("\n".join(lines))
        file.name = path.name.lower()
        # Unlike skrf.Network, this parser never tries to unpickle the file.
        frequencies_hz, parameters = Touchstone(file).get_sparameter_arrays()
    except ValueError, IndexError:
        _check_rows(rows)
        raise
    if not len(frequencies_hz):
        raise InputError("the file has no frequency points. Export the sweep again.")
    traces = {f"S{i + 1}{j + 1}": parameters[:, i, j] for i, j in np.ndindex(parameters.shape[1:])}
    return FrequencySweep(frequencies_hz, traces)


def _normalize_line(line: str) -> str:
    """Return `line` with the order of options and the separators that skrf requires."""
    if line.startswith(("!", "[")):
        return line
    text = " ".join(line.partition("!")[0].lower().split())
    if not text.startswith("#"):
        has_decimal_commas = " " in text and not re.search(r"\.|, | ,", text)
        return text.replace(",", "." if has_decimal_commas else " ").replace(";", " ")
    fields, rest = [], re.sub(r"[#,\s]+", " ", text) + " "
    for pattern, default in _OPTION_DEFAULTS.items():
        match = re.search(rf" ({pattern}) ", rest)
        fields.append(match[1] if match else default)
        rest = rest.replace(match[0], " ", 1) if match else rest
    if rest.split() not in ([], ["r"]):
        raise InputError(f"the option line {line[:60]!r} has an unknown field, {rest.strip()!r}.")
    return " ".join(["#", *fields])


def _check_rows(rows: dict[int, list[str]]) -> None:
    """Raise InputError with the number of the first malformed of `rows`, which skrf omits."""
    width_counts = Counter(map(len, rows.values()))
    for index, entries in rows.items():
        if width_counts[len(entries)] == 1 or None in map(parse_number, entries):
            raise InputError(f"row {index + 1} is truncated or not numeric. Export it again.")
