import numpy as np
import pytest

from schemas.reading import ReadOptions
from stages.ingest.files.readers.delimited import read_delimited_file
from tests.stages.ingest.files.samples import (
    assert_dataset_equal,
    get_error_message,
    make_table_rows,
    read_source,
    save_table,
)


def save_encoded_table(path, label, encoding):
    save_table(path, make_table_rows(labels=np.repeat([label, "Kite", "Heron"], 4)))
    path.write_bytes(path.read_text("utf-8").encode(encoding))
    return path


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("label", ["Ñamcú", "歼-20", "Су-27"])
def test_unicode_table_requires_no_encoding_option(tmp_path, label, encoding):
    assert read_source(save_encoded_table(tmp_path / "a.csv", label, encoding)).labels[0] == label


@pytest.mark.parametrize(
    ("label", "encoding"),
    [("歼-20", "gbk"), ("歼-20", "cp936"), ("Ñamcú", "latin-1"), ("F15", "utf-16-le")],
)
def test_other_encoding_requires_encoding_option(tmp_path, label, encoding):
    path = save_encoded_table(tmp_path / "a.csv", label, encoding)

    assert "--encoding" in get_error_message(path)
    assert read_source(path, encoding=encoding).labels[0] == label


def test_unknown_encoding_is_rejected(tmp_path):
    path = save_table(tmp_path / "a.csv", make_table_rows())

    assert "--encoding utf-9 is unknown" in get_error_message(path, encoding="utf-9")


@pytest.mark.parametrize("label", ["grey\nheron", 'a "b",\n\nc'])
@pytest.mark.parametrize("delimiter", ",;\t")
def test_quoted_line_break_is_part_of_label(tmp_path, label, delimiter):
    labels = np.repeat(["kite", label, "swift"], 4)
    rows = make_table_rows(labels=labels)

    assert_dataset_equal(
        read_source(save_table(tmp_path / "a.csv", rows, delimiter)), labels=labels
    )

    rows[-1][3] = "oops"
    row_number = 13 + 4 * label.count("\n")
    assert f"row {row_number}, column 4" in get_error_message(save_table(tmp_path / "a.csv", rows))


def test_unclosed_quote_reports_row(tmp_path):
    path = save_table(tmp_path / "a.csv", make_table_rows())
    path.write_text(path.read_text("utf-8").replace("F15", '"F15', 1), "utf-8")

    assert "row 6 has a quotation mark" in get_error_message(path)


def test_repeated_header_is_skipped(tmp_path):
    rows = make_table_rows()

    assert_dataset_equal(
        read_source(save_table(tmp_path / "a.csv", rows[:5] + rows[:1] + rows[5:]))
    )


@pytest.mark.parametrize("entries", [["lost"], ["n/a"] * 48])
def test_text_between_profiles_is_rejected(tmp_path, entries):
    rows = [row[1:] for row in make_table_rows()]
    rows.insert(5, entries)

    assert "above row 7" in get_error_message(save_table(tmp_path / "a.csv", rows))


def test_short_row_does_not_shift_values_into_text_column(tmp_path):
    rows = [[*row, "track" if n == 0 else 7] for n, row in enumerate(make_table_rows())]
    del rows[5][9]

    assert "row 6 has 49 columns" in get_error_message(save_table(tmp_path / "a.csv", rows))


def test_table_blocks_have_separate_headings_and_comments(tmp_path):
    path = tmp_path / "a.txt"
    path.write_text("Trial\nFreq Re\nGHz V\n1 2\n3 4\n# second\nFreq Im\nGHz V\n1 5\n3 6\n")

    table = read_delimited_file(path, ReadOptions())

    assert table.numbers[:, 1].tolist() == [2, 4, 5, 6]
    assert [(block.start, block.headings, block.comments) for block in table.blocks] == [
        (0, ["Freq GHz", "Re V"], ("Trial",)),
        (2, ["Freq GHz", "Im V"], ("# second",)),
    ]


@pytest.mark.parametrize("row", ["8,000;0.5;1.25;2", "8.000;0,5;1,25;2", "8,000;512;1,024;7"])
def test_ambiguous_thousands_separator_is_rejected(tmp_path, row):
    (tmp_path / "a.csv").write_text(f"{row}\n")

    assert "could be 8000 or 8.000" in get_error_message(tmp_path / "a.csv")


@pytest.mark.parametrize("entry", ["-0", "+1", ".5", "5.", "007", "1E+03", "0.1234567890123456789"])
def test_entry_equals_python_float(tmp_path, entry):
    (tmp_path / "a.csv").write_text(f"a,1.5,{entry},0.2,7\n")

    assert repr(
        read_delimited_file(tmp_path / "a.csv", ReadOptions()).numbers[0, 1].item()
    ) == repr(float(entry))


@pytest.mark.parametrize("entry", ["true", "false", "null", "[1]"])
def test_json_literal_is_not_parsed_as_number(tmp_path, entry):
    rows = make_table_rows()
    rows[5][9] = entry

    assert f"column 10 contains {entry!r}" in get_error_message(
        save_table(tmp_path / "a.csv", rows)
    )
