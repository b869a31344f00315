"""One dataset in every layout, with seeded random spellings of headings, units and separators."""

import csv
import json
import random
import re
from dataclasses import dataclass, field

import numpy as np
import pytest

from schemas.errors import InputError
from tests.stages.ingest.files import samples

SEEDS = [*range(25), 47, 71]  # the last two give a metadata table with one decimal comma per row
CLASSES = ["747", "A320", "An-26", "Mirage 2000", "Ñamcú", "Су-27", "歼-20"]
NAMES = {
    "labels": ["label", "labels", "class", "target", "class name", "aircraft"],
    "azimuth_deg": ["azimuth", "az", "aspect", "aspect angle", "phi"],
    "pitch_deg": ["pitch", "elevation", "el"],
    "polarisation": ["polarisation", "polarization", "pol"],
    "time_s": ["time", "t", "timestamp"],
    "track": ["track", "track id"],
}
ANGLE_UNITS = {"": 1, "deg": 1, "degrees": 1, "rad": np.pi / 180}
UNITS = {
    "azimuth_deg": ANGLE_UNITS,
    "pitch_deg": ANGLE_UNITS,
    "time_s": {"": 1, "s": 1, "ms": 1e3},
}
TABLE_UNIT_FORMATS = ["{}_{}", "{} ({})", "{} [{}]", "{}/{}", "{}({})"]
SCALES = {"amplitude": np.abs, "db": lambda rows: 20 * np.log10(rows), "power": np.square}


@dataclass
class Case:
    """The expected dataset, and the random choices with which a layout stores it."""

    rng: random.Random
    profiles: np.ndarray
    fields: dict
    options: dict = field(default_factory=dict)
    """Options that are true of the stored file. One is passed only if an error names it."""

    def randomise_field_formats(self, unit_formats=("{}_{}",)):
        """Return the fields in random order, under random names and in random units."""
        columns = {}
        for key in self.rng.sample(list(self.fields), len(self.fields)):
            name, values = self.rng.choice(NAMES[key]), self.fields[key]
            name = self.rng.choice([str.lower, str.upper, str.title])(name)
            name = name.replace(" ", self.rng.choice(["_", " "]) if len(unit_formats) > 1 else "_")
            if key in UNITS and (unit := self.rng.choice(list(UNITS[key]))):
                name = self.rng.choice(unit_formats).format(name, unit)
                values = values * UNITS[key][unit]
            columns[name] = values
        return columns

    def convert_profiles(self, names_by_scale):
        """Return a name from `names_by_scale`, and the profiles converted to that name's scale."""
        scale = self.options["scale"] = self.rng.choice(list(names_by_scale))
        return self.rng.choice(names_by_scale[scale]), SCALES[scale](self.profiles)

    def orient_matrix(self, matrix):
        layout = self.options["layout"] = self.rng.choice(["rows", "columns"])
        return matrix if layout == "rows" else matrix.T

    def keep_only_labels(self):
        self.fields = {"labels": self.fields["labels"]}


def make_case(seed):
    rng = random.Random(seed)
    labels = np.repeat(sorted(rng.sample(CLASSES, 3)), rng.choice([2, 4, 8]))
    count = len(labels)
    metadata = {
        "azimuth_deg": np.arange(count) * 2.5,
        "pitch_deg": np.resize([3.0, 4.5], count),
        "polarisation": np.resize(["HH", "VV"], count),
        "time_s": 10 + np.arange(count) / 8,
        "track": np.resize(["k1", "k2", "k3"], count),
    }
    fields = {"labels": labels} | dict(rng.sample(list(metadata.items()), rng.randint(0, 5)))
    profiles = np.abs(samples.make_echoes(count, rng.choice([24, 48, 65]), seed))
    # The noise is below 0 dB: with no unit and no negative value, dB is only a statistical finding.
    return Case(rng, profiles / profiles.max() * rng.choice([1, 10]), fields)


def make_table_rows(case, has_header=True):
    headings = {
        "amplitude": ["c{}", "cell_{}", "Bin {}", "{}", "amp{}"],
        "db": ["cell {} (dB)", "dB_{}", "c{} [dB]"],
        "power": ["power_{}", "Power {}"],
    }
    if not has_header:
        headings = {"amplitude": [""], "db": [""]}
        case.keep_only_labels()
    heading, matrix = case.convert_profiles(headings)
    first_number = case.rng.randint(0, 1)
    cells = [(heading.format(n), column) for n, column in enumerate(matrix.T, first_number)]
    if has_header and heading.startswith(("c", "Bin")):  # in any order, as after a sort by heading
        cells = case.rng.choice([cells, cells[::-1], sorted(cells, key=lambda cell: cell[0])])
    others = list(case.randomise_field_formats(TABLE_UNIT_FORMATS).items())
    split = case.rng.randint(0, len(others))
    columns = others[:split] + cells + others[split:]
    rows = list(zip(*([name, *values.tolist()] for name, values in columns), strict=True))
    return rows if has_header else rows[1:]


def save_text(case, path, rows):
    delimiter = case.rng.choice(",;\t|" + " " * (path.suffix == ".txt"))
    mark = case.rng.choice(".," if delimiter in ";\t" else ".")
    number_format = case.rng.choice(["{!r}", "{:.12e}", "{:.12E}"])
    text_rows = [
        [number_format.format(v).replace(".", mark) if isinstance(v, float) else v for v in row]
        for row in rows
    ]
    encoding = case.options["encoding"] = case.rng.choice(
        ["utf-8", "utf-8-sig", "utf-16", "gb18030"]
    )
    quoting = case.rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    with path.open("w", newline="", encoding=encoding) as file:
        newline = case.rng.choice(["\n", "\r\n"])
        writer = csv.writer(file, delimiter=delimiter, lineterminator=newline, quoting=quoting)
        writer.writerows(text_rows)
    return path


def save_column_table(case, directory):
    case.keep_only_labels()
    case.options["layout"] = "columns"
    separator = case.rng.choice("_.")
    headings = [f"{label}{separator}{n}" for n, label in enumerate(case.fields["labels"], 1)]
    return save_text(case, directory / "a.csv", [headings, *case.profiles.T.tolist()])


def make_variables(case):
    names = {
        "amplitude": ["hrrp", "X", "data", "echo"],
        "db": ["hrrp_dB", "rcs_dbsm", "data"],
        "power": ["power", "echoPower"],
    }
    name, matrix = case.convert_profiles(names)
    return {name: case.orient_matrix(matrix), **case.randomise_field_formats()}


def make_matlab_variables(case):
    variables = {
        name: samples.make_cell_array(values.tolist()) if values.dtype.kind == "U" else values
        for name, values in make_variables(case).items()
    }
    return case.rng.choice([variables, {"scan": variables}])


def save_struct_array(case, directory):
    case.options["layout"] = "rows"
    columns = {"echo": case.profiles, **case.randomise_field_formats()}
    records = np.empty(len(case.profiles), dtype=[(name, object) for name in columns])
    records[:] = list(zip(*columns.values(), strict=True))
    return samples.save_mat(directory / "a.mat", scans=records)


def save_array_with_metadata_table(case, directory):
    _, matrix = case.convert_profiles({"amplitude": [""], "db": [""]})
    columns = case.randomise_field_formats(TABLE_UNIT_FORMATS)
    rows = [list(columns), *zip(*(values.tolist() for values in columns.values()), strict=True)]
    samples.save_npy(directory / "hrrp.npy", case.orient_matrix(matrix))
    save_text(case, directory / "metadata.csv", rows)
    return directory


def save_json_lines(case, directory):
    columns = {"profile": case.profiles, **case.randomise_field_formats()}
    rows = zip(*(values.tolist() for values in columns.values()), strict=True)
    lines = [json.dumps(dict(zip(columns, row, strict=True))) for row in rows]
    (path := directory / "a.jsonl").write_text(case.rng.choice(["\n", "\r\n"]).join(lines))
    return path


def save_without_metadata(layout):
    def save_layout(case, directory):
        case.keep_only_labels()
        case.options["layout"] = "columns"  # only the matrix per class can be ambiguous
        return samples.LAYOUTS[layout](directory, case.profiles, case.fields["labels"])

    return save_layout


LAYOUTS = {
    "CSV": lambda c, d: save_text(c, d / "a.csv", make_table_rows(c)),
    "text": lambda c, d: save_text(c, d / "a.txt", make_table_rows(c)),
    "CSV without header": lambda c, d: save_text(c, d / "a.csv", make_table_rows(c, False)),
    "CSV in columns": save_column_table,
    "xlsx": lambda c, d: samples.save_workbook(d / "a.xlsx", data=make_table_rows(c)),
    "npz": lambda c, d: samples.save_npz(d / "a.npz", **make_variables(c)),
    "HDF5": lambda c, d: samples.save_hdf5(d / "a.h5", **make_variables(c)),
    "MAT": lambda c, d: samples.save_mat(d / "a.mat", **make_matlab_variables(c)),
    "MAT v7.3": lambda c, d: samples.save_mat73(d / "a.mat", **make_matlab_variables(c)),
    "MAT struct array": save_struct_array,
    "npy with a metadata table": save_array_with_metadata_table,
    "JSON lines": save_json_lines,
} | {
    layout: save_without_metadata(layout)
    for layout in ("file per profile", "directory per class", "matrix per class")
}


def read_source_with_suggested_options(source, true_options):
    """Read `source`, adding only those of `true_options` that an error message names."""
    options = {}
    while True:
        try:
            return samples.read_source(source, **options)
        except InputError as error:
            names = set(re.findall(r"--(\w+)", str(error))) & (true_options.keys() - options.keys())
            if not names:
                raise
            options |= {name: true_options[name] for name in names}


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_file_reads_back_equal_or_error_names_deciding_option(tmp_path, layout, seed):
    case = make_case(seed)

    dataset = read_source_with_suggested_options(LAYOUTS[layout](case, tmp_path), case.options)

    # Files are read in the natural order of their names, which may differ from that of the classes.
    order = np.argsort(dataset.labels, kind="stable")
    np.testing.assert_allclose(dataset.rows[order], case.profiles, rtol=1e-9)
    for key in NAMES:
        actual, expected = getattr(dataset, key), case.fields.get(key)
        assert (actual is None) == (expected is None), key
        if expected is not None:
            assert actual[order].tolist() == pytest.approx(expected.tolist()), key
