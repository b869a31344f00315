"""The reader of Excel and OpenDocument workbooks."""

import zipfile
from contextlib import suppress
from pathlib import Path

from python_calamine import CalamineSheet, CalamineWorkbook

from schemas.reading import ReadOptions
from stages.ingest.files.content import ParsedTable
from stages.ingest.files.errors import NoProfilesError, prefix_errors
from stages.ingest.files.readers.selection import find_unselected_names
from stages.ingest.files.readers.sheet_extent import open_bounded_workbook
from stages.ingest.files.readers.table import infer_table_schema, parse_rows


def read_spreadsheet(path: Path, options: ReadOptions) -> dict[str, ParsedTable]:
    """Return the sheets of `path` with numbers, by name, unless `options.variable` omits them."""
    tables = {}
    file = open_bounded_workbook(path) if zipfile.is_zipfile(path) else path.open("rb")
    with file, CalamineWorkbook.from_filelike(file) as workbook:
        names = workbook.sheet_names
        excluded_names = find_unselected_names(names, options) if options.variable else ()
        for name in (name for name in names if name not in excluded_names):
            with suppress(NoProfilesError), prefix_errors(f"in sheet {name!r}, "):
                sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
                tables[name] = _parse_sheet(sheet, options.labels)
    return tables


def _parse_sheet(sheet: CalamineSheet, labels_option: str | None) -> ParsedTable:
    rows = [
        (line_number, entries)
        for line_number, values in enumerate(sheet.to_python(skip_empty_area=False), 1)
        if any(map(str.strip, entries := [_format_value(value) for value in values]))
    ]
    schema = infer_table_schema(len(rows), rows.__getitem__, labels_option)
    return parse_rows(schema, (row for row in rows if row[0] >= schema.first_line_number))


def _format_value(value: object) -> str:
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)
