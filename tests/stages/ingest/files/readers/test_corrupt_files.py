import pickle
import struct
import zipfile
import zlib
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from numpy.lib import format as npy

from schemas.errors import InputError
from tests.stages.ingest.files.samples import (
    LABELS,
    LAYOUTS,
    PROFILES,
    assert_dataset_equal,
    get_all_rows,
    get_error_message,
    make_table_rows,
    read_source,
    save_mat,
    save_table,
    save_workbook,
)

SUFFIXES = ["mat", "h5", "npy", "npz", "csv", "xlsx", "s1p"]
BINARY_LAYOUTS = ["npz", "npy with a sidecar", "MAT struct array", "MAT v7.3", "HDF5", "xlsx"]


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("content", [b"", b"<html>Not found</html>", bytes(range(256))])
def test_empty_or_mislabelled_file_error_starts_with_path(tmp_path, suffix, content):
    path = tmp_path / f"a.{suffix}"
    path.write_bytes(content)

    assert get_error_message(path).startswith(str(path))


@pytest.mark.parametrize("layout", BINARY_LAYOUTS)
@pytest.mark.parametrize("fraction", [0.02, 0.5, 0.98])
def test_truncated_file_error_starts_with_path(tmp_path, layout, fraction):
    path = LAYOUTS[layout](tmp_path, PROFILES, LABELS)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * fraction)])

    assert get_error_message(path).startswith(str(path))


class FileCreatingPickle:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_pickle_is_rejected_without_loading(tmp_path):
    payload = FileCreatingPickle(tmp_path / "unpickled")
    np.save(tmp_path / "objects.npy", np.array([payload]))
    np.savez(tmp_path / "objects.npz", profiles=PROFILES, labels=np.array([payload] * 12))
    for suffix in (*SUFFIXES, "pkl"):
        (tmp_path / f"a.{suffix}").write_bytes(pickle.dumps(payload))

    messages = {path.name: get_error_message(path) for path in list(tmp_path.iterdir())}

    assert not payload.path.exists()
    assert all("pickle" in messages[name] for name in ("objects.npy", "objects.npz", "a.pkl"))


def test_oversized_declared_array_exceeds_size_limit(tmp_path):
    with (tmp_path / "a.npy").open("wb") as file:
        npy.write_array_header_1_0(
            file, {"descr": "<f8", "fortran_order": False, "shape": (10**9, 984)}
        )
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.write(tmp_path / "a.npy", "profiles.npy")
    for name, shape in {"a.h5": (10**9, 984), "b.h5": (10**4, 10**4, 10**4)}.items():
        with h5py.File(tmp_path / name, "w") as file:
            file.create_dataset("hrrp", shape, "f8", chunks=True)
    small = save_mat(tmp_path / "a.mat", hrrp=PROFILES).read_bytes()
    huge = small.replace(struct.pack("<ii", 12, 48), struct.pack("<ii", 10**9, 984))
    (tmp_path / "a.mat").write_bytes(huge)
    compressed = zlib.compress(huge[128:])
    (tmp_path / "b.mat").write_bytes(
        huge[:128] + struct.pack("<II", 15, len(compressed)) + compressed
    )
    (tmp_path / "a.ts").write_text("[Version] 2.0\n# Hz S RI R 50\n[Number of Ports] 999999999\n")

    assert all("size limit" in get_error_message(path) for path in tmp_path.iterdir())


def test_sparse_workbook_exceeds_size_limit(tmp_path):
    plain = save_workbook(tmp_path / "plain.xlsx", data=make_table_rows())
    last_entry = b'<row r="1048576"><c r="XFD1048576"><v>1</v></c></row></sheetData>'
    with zipfile.ZipFile(plain) as source, zipfile.ZipFile(tmp_path / "a.xlsx", "w") as target:
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(b"</sheetData>", last_entry))

    assert "size limit" in get_error_message(tmp_path / "a.xlsx")


def test_deeply_nested_struct_is_rejected(tmp_path):
    tree = PROFILES
    for _ in range(30):
        tree = {"inner": tree}

    assert "nested" in get_error_message(save_mat(tmp_path / "a.mat", tree=tree))


def test_mat_unknown_type_code_is_rejected_before_scipy(tmp_path):
    path = save_mat(tmp_path / "a.mat", hrrp=PROFILES)
    tag = struct.pack("<II", 9, PROFILES.nbytes)
    path.write_bytes(path.read_bytes().replace(tag, struct.pack("<II", 9999, PROFILES.nbytes)))

    assert "corrupt" in get_error_message(path)


def try_read_dataset(path):
    """Return the dataset at `path`; if reading fails, validate the error and return None."""
    try:
        dataset = read_source(path)
    except InputError as error:
        message = str(error)
    else:
        assert np.isfinite(get_all_rows(dataset)).all()
        assert dataset.labels is None or len(dataset.labels) == len(dataset)
        return dataset
    assert message.startswith(str(path))
    # For text, the generic handler of library errors would only hide a bug in the parser.
    assert path.suffix != ".csv" or "cannot be read as" not in message
    return None


VALID_AMPLITUDES = ["1", "0", "2.5", "1e9"]
ENTRIES = [
    *VALID_AMPLITUDES,
    *("-3", "1+2i", "1,5", "nan", "", " ", "#", '"', "END", "²", "F15", "HH", "dB"),
    *("label", "freq", "re", "im", "az", "time", "range", "c1", "c2"),
]
DELIMITERS = st.sampled_from(",;\t ")


def test_arbitrary_table_is_read_or_rejected_with_input_error(tmp_path):
    path = tmp_path / "a.csv"
    outcomes = set()

    @given(st.lists(st.lists(st.sampled_from(ENTRIES), max_size=7), max_size=9), DELIMITERS)
    @example([["F15", "1", "0", "2.5", "1e9"]], ",")
    @example([["F15", "1", "0", "nan", "1e9"]], ",")
    def read_table(rows, delimiter):
        path.write_text("\n".join(map(delimiter.join, rows)), encoding="utf-8")
        outcomes.add("rejected" if try_read_dataset(path) is None else "read")

    read_table()

    assert outcomes == {"read", "rejected"}


@given(
    entry=st.sampled_from([entry for entry in ENTRIES if entry not in ("1+2i", "1,5")]),
    row=st.integers(0, 11),
    cell=st.integers(0, 47),
    delimiter=DELIMITERS,
)
def test_table_with_replaced_entry_is_read_only_if_valid(
    tmp_path_factory, entry, row, cell, delimiter
):
    rows = make_table_rows()
    rows[row + 1][cell + 1] = entry
    path = save_table(tmp_path_factory.getbasetemp() / "replaced.csv", rows, delimiter)

    dataset = try_read_dataset(path)

    assert (dataset is not None) == (entry in VALID_AMPLITUDES)
    if dataset is not None:
        expected = PROFILES.copy()
        expected[row, cell] = float(entry)
        assert_dataset_equal(dataset, expected)


@pytest.mark.parametrize("layout", ["MAT struct array", "MAT cells", "npz", "CSV"])
def test_file_with_two_random_bytes_is_rejected_or_differs_in_two_values(tmp_path, layout):
    profiles, labels = PROFILES[::4, :12], LABELS[::4]
    path = LAYOUTS[layout](tmp_path, profiles, labels)
    assert_dataset_equal(read_source(path), profiles, labels)
    original = np.frombuffer(path.read_bytes(), np.uint8)
    rng = np.random.default_rng(0)
    changed_counts = []

    # Bytes sampled from the file itself are usually digits in a CSV file, which then stays valid.
    for byte_values in [np.arange(256)] * 150 + [original] * 50:
        corrupt = original.copy()
        corrupt[rng.integers(original.size, size=2)] = rng.choice(byte_values, size=2)
        path.write_bytes(corrupt)
        dataset = try_read_dataset(path)
        if dataset is not None and dataset.rows.shape == profiles.shape:
            changed_counts.append(np.count_nonzero(get_all_rows(dataset) != profiles))

    assert 0 < len(changed_counts) < 200
    assert max(changed_counts) <= (0 if layout == "npz" else 2)  # a zip member has a CRC
