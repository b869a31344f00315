"""Limits on the bounding rectangle of an xlsx sheet, which calamine allocates even if sparse."""

import io
import re
import zipfile
from pathlib import Path
from typing import IO

from schemas.errors import InputError
from stages.ingest.files.limits import MAX_TABLE_BYTES, check_size

_BYTES_PER_ENTRY = 32
_MAX_SPARSE_ENTRY_COUNT = 2**21
_MIN_DENSITY = 1 / 8
# The row number and the column letters in the XML tag of a non-empty entry.
_ROW_NUMBER = re.compile(rb""" r=["'][A-Z]+([0-9]+)["'][^>/]*>""")
_COLUMN_LETTERS = re.compile(rb""" r=["']([A-Z]+)[0-9]+["'][^>/]*>""")
_ENTRY = re.compile(rb"<(?:\w+:)?c( [^>/]*)>(.*?)</(?:\w+:)?c>", re.DOTALL)
_SHARED_STRING = re.compile(rb"<(?:\w+:)?si(?:/>|>(.*?)</(?:\w+:)?si>)", re.DOTALL)
_MARKUP = re.compile(rb"<f[ >][^<]*</f>|<[^>]*>")


def open_bounded_workbook(path: Path) -> IO[bytes]:
    """Open `path`; if a sheet is sparse, open a copy without its whitespace entries instead."""
    with zipfile.ZipFile(path) as archive:
        size_bytes = sum(member.file_size for member in archive.infolist())
        check_size("the workbook", size_bytes, MAX_TABLE_BYTES)
        names = archive.namelist()
        sparse_names = [
            n for n in names if "worksheets/" in n and _find_sparse_range_end(archive.read(n))
        ]
        if not sparse_names:
            return path.open("rb")
        members = {name: archive.read(name) for name in names}
    strings = _SHARED_STRING.findall(members.get("xl/sharedStrings.xml", b""))
    with zipfile.ZipFile(file := io.BytesIO(), "w") as copy:
        for name, xml in members.items():
            if name in sparse_names:
                xml = _ENTRY.sub(lambda entry: entry[0] * _has_content(entry, strings), xml)
                if corner := _find_sparse_range_end(xml):
                    raise InputError(
                        f"a sheet is nearly empty but extends to {corner}, which exceeds the size "
                        "limit. Delete the entries that are far from the table."
                    )
            copy.writestr(name, xml)
    file.seek(0)
    return file


def _find_sparse_range_end(xml: bytes) -> str | None:
    """Return the last cell of the bounding rectangle in `xml`, if it is large and sparse."""
    row_numbers = _ROW_NUMBER.findall(xml)
    height = max(map(int, set(row_numbers)), default=0)
    letters = max(set(_COLUMN_LETTERS.findall(xml)), key=_parse_column_letters, default=b"")
    area = height * _parse_column_letters(letters)
    if area > _MAX_SPARSE_ENTRY_COUNT and len(row_numbers) < area * _MIN_DENSITY:
        return f"{letters.decode()}{height}"
    check_size("a sheet", area * _BYTES_PER_ENTRY, MAX_TABLE_BYTES)
    return None


def _parse_column_letters(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(letters[::-1]))


def _has_content(entry: re.Match[bytes], shared_strings: list[bytes]) -> bool:
    text = _MARKUP.sub(b"", entry[2])
    if b' t="s"' in entry[1]:
        text = _MARKUP.sub(b"", shared_strings[int(text)])
    return bool(text.decode().strip())
