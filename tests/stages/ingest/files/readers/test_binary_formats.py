import gzip
import subprocess
import sys
import zipfile

import h5py
import numpy as np
import openpyxl
import pytest

from tests.stages.ingest.files.samples import (
    ECHOES,
    LABELS,
    NUMERIC_LABELS,
    PROFILES,
    assert_dataset_equal,
    get_error_message,
    make_table_rows,
    read_source,
    save_hdf5,
    save_workbook,
)

LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 391180\n"
OCTAVE_TEXT = "# name: hrrp\n# type: matrix\n# rows: 2\n# columns: 4\n 1 2 9 1\n 2 1 8 1\n\n\n"


def write_octave_variable(parent, name, value):
    """Write `value` to `parent[name]` in the format of Octave 10's `save -hdf5`."""
    group = parent.create_group(name)
    group.attrs["OCTAVE_NEW_FORMAT"] = np.uint8(1)
    if isinstance(value, dict):
        type_name = "scalar struct"
        for key, member in value.items():
            write_octave_variable(group.require_group("value"), key, member)
    elif isinstance(value, list):
        type_name, group["value/dims"] = "cell", [1, len(value)]
        for index, element in enumerate(value):
            write_octave_variable(group["value"], f"_{index:02}", element)
    elif isinstance(value, str):
        type_name, group["value"] = "sq_string", np.frombuffer(value.encode(), np.int8)[:, None]
    elif isinstance(value, range):
        dtype = [(member, "f8") for member in ("base", "limit", "increment")]
        type_name, group["value"] = (
            "double_range",
            np.array((value[0], value[-1], value.step), dtype),
        )
    elif value is None:
        type_name, group["value"] = "matrix", [0, 0]
    elif np.iscomplexobj(value):
        type_name = "complex matrix"
        group["value"] = value.T.copy().view([("real", "f8"), ("imag", "f8")])
    else:
        type_name, group["value"] = "matrix", np.atleast_2d(value).T.astype(float)
    group["type"] = np.bytes_(type_name)


def save_octave_hdf5(path, **variables):
    with h5py.File(path, "w") as file:
        for name, value in variables.items():
            write_octave_variable(file, name, value)
    return path


def test_octave_hdf5_type_name_is_not_read_as_label(tmp_path):
    path = save_octave_hdf5(tmp_path / "a.mat", hrrp=PROFILES, labels=NUMERIC_LABELS)

    assert_dataset_equal(read_source(path), labels=NUMERIC_LABELS)
    assert_dataset_equal(read_source(path, variable="hrrp", layout="rows"), labels=NUMERIC_LABELS)


def test_octave_hdf5_struct_cell_range_and_complex_are_read(tmp_path):
    scan = {"echo": ECHOES, "type": LABELS.tolist(), "az": range(0, 24, 2), "pitch": None}

    dataset = read_source(save_octave_hdf5(tmp_path / "a.h5", scan=scan))

    assert_dataset_equal(dataset, ECHOES)
    assert (dataset.azimuth_deg.tolist(), dataset.pitch_deg) == (list(range(0, 24, 2)), None)


@pytest.mark.parametrize("repeat_count", [1, 8000], ids=["loaded", "lazy"])
def test_hdf5_scale_factor_and_offset_are_applied(tmp_path, repeat_count):
    packed = np.tile(np.round((PROFILES - 20) / 0.002).astype(np.int16), (repeat_count, 1))
    labels = np.tile(NUMERIC_LABELS, repeat_count)
    path = save_hdf5(tmp_path / "a.h5", profiles=packed, labels=labels)
    with h5py.File(path, "a") as file:
        file["profiles"].attrs.update(scale_factor=[0.002], add_offset=20.0, _FillValue=-32768)

    rows = read_source(path).rows[np.arange(-12, 0)]

    np.testing.assert_allclose(rows, PROFILES, atol=0.001)


def test_hdf5_fill_value_is_not_read_as_amplitude(tmp_path):
    path = save_hdf5(tmp_path / "a.h5", profiles=PROFILES)
    with h5py.File(path, "a") as file:
        file["profiles"].attrs["_FillValue"] = file["profiles"][2, 5] = 9999

    assert "row 3 is NaN" in get_error_message(path)


def test_hdf5_units_attribute_converts_metadata(tmp_path):
    steps = np.arange(12.0)
    path = save_hdf5(tmp_path / "a.h5", profiles=PROFILES, azimuth=np.radians(steps), time=steps)
    with h5py.File(path, "a") as file:
        file["azimuth"].attrs["units"], file["time"].attrs["units"] = "rad", "ms since 1970-01-01"

    dataset = read_source(path)

    np.testing.assert_allclose([dataset.azimuth_deg, dataset.time_s], [steps, steps / 1000])


def test_hdf5_attributes_apply_only_to_their_dataset(tmp_path):
    path = save_hdf5(tmp_path / "a.h5", first=PROFILES[:4], second=20 * np.log10(PROFILES[4:8]))
    with h5py.File(path, "a") as file:
        file["first"].attrs["label"] = "An26"
        file["second"].attrs.update(label="F15", units="dB")

    assert_dataset_equal(read_source(path, variable="first"), PROFILES[:4], LABELS[:4])
    assert_dataset_equal(read_source(path, variable="second"), PROFILES[4:8], LABELS[4:8])


@pytest.mark.parametrize(
    "suffix", ["mat", "h5", "npy", "npz", "csv", "txt", "xlsx", "s2p", "jsonl"]
)
def test_git_lfs_pointer_is_identified(tmp_path, suffix):
    (path := tmp_path / f"a.{suffix}").write_text(LFS_POINTER)

    assert "Git LFS pointer, not the data. Run `git lfs pull`" in get_error_message(path)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (f"# Created by Octave 10.3.0\n{OCTAVE_TEXT}".encode(), "Octave text.*save -v7"),
        (OCTAVE_TEXT.encode(), "Octave text.*save -v7"),
        (b"Octave-1-L\0\4\0\0\0hrrp", "Octave binary.*save -v7"),
        (gzip.compress(OCTAVE_TEXT.encode()), "gzip"),
    ],
)
def test_octave_format_is_identified(tmp_path, content, expected):
    (path := tmp_path / "a.mat").write_bytes(content)

    with pytest.raises(ValueError, match=expected):
        read_source(path)


def measure_peak_mb(path, **options):
    """Read `path` in a new process, check its 12 profiles, and return the peak resident size."""
    script = (
        "from schemas.reading import ReadOptions; from stages.ingest.files import read_dataset;"
        f"assert len(read_dataset({str(path)!r}, ReadOptions(**{options!r}))) == 12;"
        "print(open('/proc/self/status').read().partition('VmHWM:')[2].split()[0])"
    )
    return int(subprocess.check_output([sys.executable, "-c", script])) / 1000


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_unselected_hdf5_datasets_are_not_loaded(tmp_path):
    path = save_hdf5(tmp_path / "a.h5", hrrp=PROFILES, labels=LABELS)
    with h5py.File(path, "a") as file:
        for name, shape in {"time": (10**8,), "raw": (10**4, 10**4), "cube": (500,) * 3}.items():
            file.create_dataset(name, shape, "f8", fillvalue=1)
        file.create_dataset("partial", (500,) * 3, "f8", chunks=(5, 5, 5))[0, 0, 0] = 1

    assert measure_peak_mb(path, variable="hrrp") < 200
    assert "never written" in get_error_message(path, variable="cube")


def test_unselected_large_npz_member_is_not_loaded(tmp_path):
    np.savez(path := tmp_path / "a.npz", hrrp=PROFILES, labels=LABELS)
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("raw.npy", bytes(2**24))  # loading it would fail

    assert_dataset_equal(read_source(path, variable="hrrp"))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("cell", ["BL1048576", "XFD1048576"])
def test_distant_whitespace_in_workbook_is_not_allocated(tmp_path, cell):
    workbook = openpyxl.load_workbook(save_workbook(tmp_path / "a.xlsx", data=make_table_rows()))
    workbook.active[cell] = " "
    workbook.save(path := tmp_path / "b.xlsx")

    assert measure_peak_mb(path) < 200
    assert_dataset_equal(read_source(path))


@pytest.mark.parametrize(
    "attributes",
    [
        {"scale_factor": 1e-3, "add_offset": 2.0},
        {"Scale_Factor": 1e-3, "Add_Offset": 2.0},
        {"scale_factor": "0.001", "add_offset": "2"},
    ],
)
def test_packed_unsigned_values_are_unpacked(tmp_path, attributes):
    counts = np.round(PROFILES * 1500).astype("u2")
    with h5py.File(path := tmp_path / "data.h5", "w") as file:
        file["hrrp"] = counts.view("i2")
        file["hrrp"].attrs.update(attributes, _Unsigned="true")
    assert_dataset_equal(read_source(path), counts * 1e-3 + 2, None)
