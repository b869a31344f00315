"""The reader of FEKO's far-field files (.ffe), which have one block of rows per solution."""

import re
from pathlib import Path

import numpy as np

from schemas.errors import InputError
from schemas.reading import ReadOptions
from stages.ingest.files.content import ParsedTable
from stages.ingest.files.readers.dialect import iter_lines
from stages.ingest.files.readers.text import iter_text_chunks

_NAME_KEYS = ("Configuration Name", "Request Name")


def read_feko(path: Path, options: ReadOptions) -> ParsedTable:
    """Return all blocks of `path` as one table, with the block header keys as leading columns."""
    keys: dict[str, str] = {}
    headings: list[str] = []
    line_numbers: list[int] = []
    names, rows = [], []
    for number, line in iter_lines(iter_text_chunks(path, options.encoding)):
        text = line.strip()
        if text.startswith(("##", "**")):
            continue
        if text.lstrip("# \t").startswith('"'):
            # The first header line has the headings; any further ones have units.
            keys.setdefault("header", text)
        elif text.startswith("#"):
            key, _, value = text.lstrip("# ").partition(":")
            keys[key.strip().title()] = value.strip()
            keys.pop("header", None)
        else:
            row_headings, row = _parse_row(number, text, keys)
            headings = headings or row_headings
            if row_headings != headings:
                raise InputError(f"row {number} has other columns than row {line_numbers[0]}.")
            line_numbers.append(number)
            names.append(" ".join(keys.get(key, "") for key in _NAME_KEYS))
            rows.append(row)
    if not rows:
        raise InputError("the file has no far-field samples. Export the far field again.")
    text_columns, indices = {len(headings): np.array(names)}, list(range(len(headings)))
    return ParsedTable([*headings, "Request"], line_numbers, text_columns, indices, np.array(rows))


def _parse_row(number: int, text: str, keys: dict[str, str]) -> tuple[list[str], list[float]]:
    """Return the headings and values of the row `text`.

    The frequency and incident direction from `keys` precede them.
    """
    if "Frequency" not in keys or "header" not in keys:
        raise InputError(f"row {number} has no '#Frequency:' and headings above it. Export again.")
    direction = re.findall(r"[^\s(),]+", keys.get("Incident Wave Direction", ""))
    headings = ["Frequency (Hz)", "Incident theta", "Incident phi"][: 1 + len(direction)]
    headings += keys["header"].split('"')[1::2]
    entries = [keys["Frequency"], *direction, *text.split()]
    try:
        return headings, [float(entry) for entry, _ in zip(entries, headings, strict=True)]
    except ValueError as error:
        raise InputError(f"row {number} is truncated or not numeric. Export it again.") from error
