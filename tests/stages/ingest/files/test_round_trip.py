import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from schemas.errors import InputError, StorageError
from schemas.reading import ReadOptions
from stages.ingest.files import load_array_dataset, write_npz
from tests.stages.ingest.files.samples import (
    ECHOES,
    LABELS,
    LAYOUTS,
    PROFILES,
    assert_dataset_equal,
    get_all_rows,
    make_echoes,
    read_source,
    save_npz,
)

CLASSES = ["747", "A320", "An-26", "F15", "Mirage 2000", "Су-27", "歼20"]


def make_dataset(profiles=PROFILES, labels=LABELS, **options):
    return load_array_dataset(profiles, labels, ReadOptions(**options), "input")


@pytest.mark.parametrize("layout", LAYOUTS)
@settings(max_examples=8)
@given(
    classes=st.lists(st.sampled_from(CLASSES), min_size=2, max_size=4, unique=True),
    profiles_per_class=st.integers(1, 5),
    cell_count=st.integers(24, 70),
    is_complex=st.booleans(),
    seed=st.integers(0, 999),
)
def test_every_layout_reads_back_with_equal_fingerprint(
    tmp_path_factory, layout, classes, profiles_per_class, cell_count, is_complex, seed
):
    labels = np.repeat(sorted(classes, key=CLASSES.index), profiles_per_class)
    samples = make_echoes(len(labels), cell_count, seed)
    profiles = np.round(samples if is_complex else np.abs(samples), 9)

    dataset = read_source(LAYOUTS[layout](tmp_path_factory.mktemp("data"), profiles, labels))

    assert_dataset_equal(dataset, profiles, labels)
    assert dataset.fingerprint == make_dataset(profiles, labels).fingerprint


def test_measured_file_reads_without_options(real_file):
    dataset = read_source(real_file)

    assert (len(dataset), dataset.cell_count) == (200, 256)
    classes, counts = np.unique(dataset.labels, return_counts=True)
    assert (classes.tolist(), counts.tolist()) == (["1", "2", "3"], [70, 66, 64])
    assert "one-hot" in dataset.reading


def test_write_npz_preserves_all_fields(tmp_path):
    steps = np.arange(12.0)
    dataset = replace(
        make_dataset(ECHOES, domain="frequency", bandwidth=1e9),
        azimuth_deg=steps,
        pitch_deg=-steps,
        time_s=steps / 10,
        polarisation=np.tile(["HH", "VV"], 6),
        track=np.repeat(["a", "b"], 6),
    )
    progress_calls = []

    write_npz(
        dataset, tmp_path / "out.npz", lambda done, total: progress_calls.append((done, total))
    )

    reloaded = read_source(tmp_path / "out.npz")
    assert_dataset_equal(reloaded, ECHOES)
    for field in ("azimuth_deg", "pitch_deg", "time_s", "polarisation", "track"):
        np.testing.assert_array_equal(getattr(reloaded, field), getattr(dataset, field))
    assert (reloaded.domain, reloaded.resolution_m) == ("frequency", pytest.approx(0.1498962))
    assert progress_calls[-1] == (12, 12)
    with np.load(tmp_path / "out.npz") as plain:
        np.testing.assert_array_equal(plain["profiles"], ECHOES)


def test_square_native_matrix_has_row_layout(tmp_path):
    square = PROFILES[:, :12]

    assert_dataset_equal(read_source(save_npz(tmp_path / "a.npz", profiles=square)), square, None)


def test_interrupted_write_npz_preserves_existing_file(tmp_path):
    path = tmp_path / "out.npz"
    path.write_bytes(b"old")

    def raise_interrupt(done, total):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_npz(make_dataset(), path, raise_interrupt)

    assert [(file, file.read_bytes()) for file in tmp_path.iterdir()] == [(path, b"old")]


def test_write_npz_to_unwritable_path_raises_storage_error(tmp_path):
    (tmp_path / "file").touch()

    with pytest.raises(StorageError, match=r"out\.npz"):
        write_npz(make_dataset(), tmp_path / "file" / "out.npz")


def test_fingerprint_depends_on_content_not_path(tmp_path):
    path = save_npz(tmp_path / "a.npz", profiles=PROFILES, labels=LABELS)
    copied_path = shutil.copy(path, tmp_path / "b.npz")
    path_with_azimuth = save_npz(
        tmp_path / "c.npz", profiles=PROFILES, labels=LABELS, azimuth=np.ones(12)
    )
    others = [
        read_source(path_with_azimuth),
        make_dataset(PROFILES * 2),
        make_dataset(labels=LABELS[::-1]),
    ]

    assert read_source(path).fingerprint == read_source(copied_path).fingerprint
    assert len({dataset.fingerprint for dataset in [read_source(path), *others]}) == 4


def test_from_arrays_treats_vector_as_one_profile():
    assert_dataset_equal(make_dataset(PROFILES[0].tolist(), None), PROFILES[:1], None)


def test_from_arrays_does_not_infer_labels():
    profiles = np.hstack([np.eye(3).repeat(4, axis=0), PROFILES])

    assert_dataset_equal(make_dataset(profiles, None), profiles, None)


def test_from_arrays_copies_input():
    profiles = PROFILES.copy()
    dataset = make_dataset(profiles)
    profiles[:] = 0

    assert_dataset_equal(dataset)


@pytest.mark.parametrize(
    ("profiles", "labels", "cause"),
    [
        ([[1, 2, 3], [1, 2]], None, "row 2 has 2 cells"),
        ([[1, 2], [1, np.nan]], None, "row 2 is NaN"),
        ([[1, 2], [1j * np.inf, 1]], None, "row 2 is NaN"),
        ([[1, 2], [1, -3]], None, "--scale db"),
        ([[1, 2], [3, 4]], ["a", "b", "c"], "3 labels"),
        ([[1, 2], [3, 4]], ["a"], "1 label"),
        ([[1, 2], [3, 4]], ["a", np.nan], "row 2 has no class"),
        ([[1, 2], [3, 4]], ["F-22", "f22"], "duplicates"),
        ([["a", "b"]], None, "must be numbers"),
        ([], None, "no profile"),
        (np.empty((0, 8)), None, "no profile"),
    ],
)
def test_from_arrays_invalid_input_reports_cause(profiles, labels, cause):
    with pytest.raises(InputError, match=f"^input: .*{cause}"):
        make_dataset(profiles, labels)


@pytest.mark.parametrize("names", [("-1", "1"), ("1.5", "15"), ("A", "A+"), ("?", "!")])
def test_distinct_class_names_are_accepted(names):
    assert make_dataset(PROFILES[:2], names).labels.tolist() == list(names)


@pytest.mark.parametrize(
    ("scale", "stored"),
    [("db", 20 * np.log10(PROFILES)), ("power", PROFILES**2), ("signed", -PROFILES)],
)
def test_from_arrays_converts_scale_to_amplitude(scale, stored):
    assert_dataset_equal(make_dataset(stored, scale=scale))


def test_signed_minimum_integer_does_not_overflow():
    dataset = make_dataset(np.array([[-32768, 5]], np.int16), None, scale="signed")

    assert get_all_rows(dataset).tolist() == [[32768, 5]]


def test_npz_reader_imports_no_other_format_library(tmp_path):
    script = (
        "import sys; from schemas.reading import ReadOptions;"
        "from stages.ingest.files import read_dataset; read_dataset(sys.argv[1], ReadOptions());"
        "print(*{'scipy', 'h5py', 'pandas', 'skrf', 'python_calamine'} & set(sys.modules), end='')"
    )
    path = save_npz(tmp_path / "a.npz", profiles=PROFILES)

    assert subprocess.check_output([sys.executable, "-c", script, path]) == b""
