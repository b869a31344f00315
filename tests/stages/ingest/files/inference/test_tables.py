import re

import numpy as np
import pandas as pd
import pytest

from tests.stages.ingest.files.samples import (
    ECHOES,
    HEADINGS,
    LABELS,
    NUMERIC_LABELS,
    PROFILES,
    assert_dataset_equal,
    get_error_message,
    make_table_rows,
    read_source,
    save_table,
    save_workbook,
)

STANDARD_CSV = "".join(",".join(map(str, row)) + "\n" for row in make_table_rows())
STEPS = np.arange(12) * 0.5


@pytest.fixture
def path(tmp_path):
    return tmp_path / "A.CSV"


def write_text(path, text, encoding="utf-8"):
    path.write_bytes(text.encode(encoding))
    return path


DIALECTS = {
    "decimal commas": STANDARD_CSV.replace(",", ";").replace(".", ","),
    "quoted decimal commas": re.sub(r"(\d+)\.(\d+)", r'"\1,\2"', STANDARD_CSV),
    "tabs": STANDARD_CSV.replace(",", "\t"),
    "spaces": STANDARD_CSV.replace(",", "   "),
    "padding": STANDARD_CSV.replace(",", " , "),
    "CRLF": STANDARD_CSV.replace("\n", "\r\n"),
    "CR": STANDARD_CSV.replace("\n", "\r"),
    "title": "Trial 7, day 2\n2024\n\n" + STANDARD_CSV,
    "padded title": "Trial" + "," * 48 + "\n" + STANDARD_CSV,
    "Excel sep line": "sep=,\n" + STANDARD_CSV,
    "comments": "# made by hand\n# " + STANDARD_CSV + "# end\n",
    "empty rows": STANDARD_CSV.replace("\n", "\n\n,,,\n"),
    "trailing commas": STANDARD_CSV.replace("\n", ",\n"),
    "empty first column": "," + STANDARD_CSV.replace("\n", "\n,"),
    "no header": STANDARD_CSV.partition("\n")[2],
    "quotes": re.sub(r"[^,\n]+", r'"\g<0>"', STANDARD_CSV),
}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_csv_dialect_reads_equal_to_standard_csv(path, dialect):
    assert_dataset_equal(read_source(write_text(path, DIALECTS[dialect])))


def test_encoding_option_decodes_other_encodings(path):
    write_text(path, STANDARD_CSV.replace("歼20", "Су-27"), "cp1251")

    assert read_source(path, encoding="cp1251").labels[-1] == "Су-27"


@pytest.mark.parametrize("unit", ["i", "j"])
def test_complex_entries_are_parsed(path, unit):
    rows = [[f"{z.real!r}{z.imag:+}{unit}" for z in row] for row in ECHOES.tolist()]

    assert_dataset_equal(read_source(save_table(path, rows)), ECHOES, None)


def test_real_and_imaginary_columns_are_combined(path):
    frame = pd.DataFrame(ECHOES.view(float), columns=[f"{p}{n}" for n in range(48) for p in "IQ"])
    frame.assign(label=LABELS).to_csv(path, index=False)

    assert_dataset_equal(read_source(path), ECHOES)


@pytest.mark.parametrize("headings", [HEADINGS, None, np.round(np.arange(48) * 0.15, 2)])
@pytest.mark.parametrize("labels", [LABELS, NUMERIC_LABELS, NUMERIC_LABELS * 1.0])
def test_dataframe_metadata_columns_are_not_range_cells(path, headings, labels):
    frame = pd.DataFrame(PROFILES, columns=headings)
    frame.insert(0, "Azimuth (deg)", STEPS)
    times = pd.date_range("2024-01-01", periods=12, freq="s")
    frame.assign(label=labels, pitch=3, pol="hh", time=times, track=7, snr=9.5).to_csv(path)

    dataset = read_source(path)

    assert_dataset_equal(dataset, labels=LABELS if labels is LABELS else NUMERIC_LABELS)
    assert dataset.azimuth_deg.tolist() == STEPS.tolist()
    assert np.diff(dataset.time_s).tolist() == [1] * 11
    assert (dataset.pitch_deg[0], dataset.polarisation[0], dataset.track[0]) == (3, "HH", "7")
    assert "snr" in dataset.reading


@pytest.mark.parametrize("index", [True, False])
def test_dataframe_with_default_headings_has_no_labels(path, index):
    pd.DataFrame(PROFILES).to_csv(path, index=index)

    assert_dataset_equal(read_source(path), labels=None)


@pytest.mark.parametrize(
    "matrix", [np.c_[NUMERIC_LABELS, PROFILES], np.c_[PROFILES, NUMERIC_LABELS]]
)
def test_numeric_label_column_is_inferred_without_header(path, matrix):
    np.savetxt(path, matrix, delimiter=",")

    assert_dataset_equal(read_source(path), labels=NUMERIC_LABELS)


def test_unnamed_angles_are_not_range_cells(path):
    rows = [[c, a, 3.0, "VV", *p] for c, a, p in zip(LABELS, STEPS, PROFILES, strict=True)]

    assert "--data-columns 5:52" in get_error_message(save_table(path, rows))
    assert_dataset_equal(read_source(path, data_columns="5:52"))


def test_one_hot_headings_become_class_names(path):
    frame = pd.concat([pd.get_dummies(LABELS, dtype=int), pd.DataFrame(PROFILES)], axis=1)
    frame.to_csv(path, index=False)

    assert_dataset_equal(read_source(path))
    assert "duplicates" in get_error_message(
        write_text(path, path.read_text("utf-8").replace("An26", "F15"))
    )


def test_column_layout_uses_headings_as_labels(path):
    frame = pd.DataFrame(PROFILES.T, columns=[f"{c}_{n}" for n, c in enumerate(LABELS)])
    frame.to_csv(path, index=False)
    assert_dataset_equal(read_source(path))

    frame.insert(0, "Range (m)", np.arange(48) * 0.15)
    frame.to_csv(path, index=False)
    assert_dataset_equal(read_source(path))
    assert read_source(path).resolution_m == pytest.approx(0.15)


@pytest.mark.parametrize(
    "rows",
    [
        PROFILES[:1],
        PROFILES[:1].T,
        [["amplitude"], *PROFILES[:1].T],
        np.c_[np.arange(48), PROFILES[0]],
        [["bin", "amplitude"], *np.c_[np.arange(48), PROFILES[0]]],
        [["range_m", "power_dB"], *np.c_[np.arange(48) / 4, 20 * np.log10(PROFILES[0])]],
    ],
)
def test_single_profile_table_has_one_row(path, rows):
    assert_dataset_equal(read_source(save_table(path, rows)), PROFILES[:1], None)


def test_single_column_with_decimal_commas_is_not_split(path):
    write_text(path, "".join(f"{value}\n" for value in PROFILES[0]).replace(".", ","))

    assert_dataset_equal(read_source(path), PROFILES[:1], None)


def test_two_text_columns_require_labels_option(path):
    save_table(
        path, [["site" if n == 0 else "north", *row] for n, row in enumerate(make_table_rows())]
    )
    write_text(path, path.read_text("utf-8").replace("label", "airframe"))

    assert "--labels" in get_error_message(path)
    assert_dataset_equal(read_source(path, labels="airframe"))
    assert_dataset_equal(read_source(path, labels="2"))


@pytest.mark.parametrize("row", [1, 5, 12])
@pytest.mark.parametrize(
    ("corrupt_row", "cause"),
    [
        (lambda entries: entries[:-3], "has 46 columns"),
        (lambda entries: entries[:2], "has 2 columns"),
        (lambda entries: [*entries, 1.5], "has 50 columns"),
        (lambda entries: [*entries[:9], "", *entries[10:]], "column 10 is empty"),
        (lambda entries: [entries[0], "oops", *entries[2:]], "column 2 contains 'oops'"),
        (lambda entries: [*entries[:-1], "NaN"], "is NaN"),
        (lambda entries: [" ", *entries[1:]], "has no class"),
    ],
)
def test_malformed_row_reports_row_and_cause(path, row, corrupt_row, cause):
    rows = make_table_rows()
    rows[row] = corrupt_row(rows[row])

    assert re.search(rf"A\.CSV: row {row + 1},? {cause}", get_error_message(save_table(path, rows)))


def test_workbook_title_and_text_sheet_are_skipped(tmp_path):
    sheets = {
        "about": [["Taken in May"]],
        "data": [["Trial"], [], *make_table_rows(labels=NUMERIC_LABELS)],
    }

    assert_dataset_equal(
        read_source(save_workbook(tmp_path / "a.xlsx", **sheets)), labels=NUMERIC_LABELS
    )


def test_multiple_sheets_require_variable_option(tmp_path):
    path = save_workbook(
        tmp_path / "a.xlsx", An26=PROFILES[:4].tolist(), F15=PROFILES[4:8].tolist()
    )

    assert "--variable" in get_error_message(path)
    assert_dataset_equal(read_source(path, variable="F15"), PROFILES[4:8], None)
    assert_dataset_equal(read_source(path, variable="*"), PROFILES[:8], LABELS[:8])


def test_empty_workbook_entry_reports_sheet_row_and_column(tmp_path):
    rows = make_table_rows()
    rows[3][5] = None

    assert "sheet 'data', row 4, column 6" in get_error_message(
        save_workbook(tmp_path / "a.xlsx", data=rows)
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (STANDARD_CSV + "Total" + ",9.5" * 48, "row 14 is a summary row"),
        ("label,0,1,2,3,4\n", "no rows"),
        ("a,b,c,d,label\n#,1.5,0.2,7\n", "no rows"),
        ("a,1.5,(2.5),3.5,1.5\n", "not a number"),
    ],
    ids=["total", "header only", "comments only", "parenthesised negative"],
)
def test_non_profile_rows_are_rejected(path, text, cause):
    assert cause in get_error_message(write_text(path, text))


def test_thousands_separators_are_parsed(path):
    write_text(path, "a;1.234,5;1 234,5;2,5;1,234\n")

    assert_dataset_equal(read_source(path), [[1234.5, 1234.5, 2.5, 1.234]], ["a"])


@pytest.mark.parametrize("first_row", [0, 1], ids=["header", "none"])
@pytest.mark.parametrize("entry", ["", "n/a"])
def test_invalid_entry_in_single_row_reports_column(path, first_row, entry):
    rows = make_table_rows()[first_row:2]
    rows[-1][20] = entry

    assert "column 21" in get_error_message(save_table(path, rows))


def test_per_profile_target_range_is_not_inferred_as_axis(path):
    frame = pd.DataFrame(PROFILES, columns=HEADINGS)
    frame.insert(0, "range_m", 5000 + STEPS)
    frame.to_csv(path, index=False)

    assert_dataset_equal(read_source(path), labels=None)


def test_long_format_table_is_rejected(path):
    rows = [[n, cell, value] for (n, cell), value in np.ndenumerate(PROFILES)]

    assert "one row or column per profile" in get_error_message(
        save_table(path, [["id", "bin", "amp"], *rows])
    )


def make_profiles(rng, profile_count=30):
    profiles = rng.rayleigh(0.03, (profile_count, 32))
    profiles[:, 12] += 1
    return profiles


def read_headerless_table(tmp_path, *columns):
    labels = np.resize(["a", "b", "c"], len(columns[0]))
    table = pd.concat(map(pd.DataFrame, (labels, *columns)), axis=1)
    table.to_csv(tmp_path / "a.csv", header=False, index=False)
    return read_source(tmp_path / "a.csv")


def test_strong_return_in_first_cell_is_preserved(tmp_path):
    profiles = make_profiles(np.random.default_rng(0))
    profiles[:, 0] += 10

    assert read_headerless_table(tmp_path, profiles).cell_count == 32


def test_space_delimited_savetxt_header_is_parsed(tmp_path):
    header = " ".join(["label", *(f"r{cell}" for cell in range(32))])
    table = np.column_stack([np.arange(30) % 3, make_profiles(np.random.default_rng(0))])
    np.savetxt(tmp_path / "a.txt", table, header=header)

    dataset = read_source(tmp_path / "a.txt")

    assert (dataset.cell_count, dataset.labels[:3].tolist()) == (32, ["0", "1", "2"])


def test_noiseless_unit_return_is_not_inferred_as_one_hot_column(tmp_path):
    profiles = np.zeros((6, 32))
    profiles[:, [9, 20]] = 1, 0.7
    np.savetxt(tmp_path / "bare.csv", profiles, delimiter=",")
    marked = np.hstack([np.eye(3)[np.arange(6) % 3], profiles])
    np.savetxt(tmp_path / "marked.csv", marked, delimiter=",")

    assert (
        read_source(tmp_path / "bare.csv").cell_count
        == read_source(tmp_path / "marked.csv").cell_count
        == 32
    )


def test_counts_with_db_scale_are_rejected_before_overflow(tmp_path):
    np.savetxt(tmp_path / "a.csv", 4000 * make_profiles(np.random.default_rng(0), 3), delimiter=",")

    assert "Check --scale" in get_error_message(tmp_path / "a.csv", scale="db")


def test_truncated_first_row_is_not_skipped_as_title(path):
    rows = [",".join(["F15", *map(str, row)]) for row in make_profiles(np.random.default_rng(0))]

    assert "row 1 has 2 columns" in get_error_message(
        write_text(path, "\n".join(["F15,0.5", *rows]))
    )
