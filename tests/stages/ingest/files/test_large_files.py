import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest

from schemas.reading import ReadOptions
from stages.ingest.files import lazy_matrix, load_array_dataset, profile_matrix, write_npz
from stages.ingest.files.readers import hdf5, numpy_files
from tests.stages.ingest.files.samples import (
    get_all_rows,
    get_error_message,
    make_echoes,
    read_source,
    save_hdf5,
    save_mat73,
    save_npy,
    save_npz,
)

ECHOES = make_echoes(3000, 400)
PROFILES = np.abs(ECHOES)
LABELS = np.repeat([1, 2, 3], 1000)


@pytest.fixture(autouse=True)
def low_size_thresholds(monkeypatch):
    for module in (numpy_files, hdf5):
        monkeypatch.setattr(module, "LAZY_THRESHOLD_BYTES", 2**16)
    monkeypatch.setattr(profile_matrix, "MAX_IN_MEMORY_BYTES", 0)
    monkeypatch.setattr(lazy_matrix, "BLOCK_VALUE_COUNT", 2**15)


def save_compressed_npz(directory):
    np.savez_compressed(directory / "a.npz", profiles=PROFILES, labels=LABELS)
    return directory / "a.npz"


def save_chunked_hdf5(directory):
    with h5py.File(save_hdf5(directory / "a.h5", labels=LABELS), "a") as file:
        file.create_dataset("hrrp", data=PROFILES.T, chunks=True)
    return directory / "a.h5"


def save_npy_per_class(directory):
    for label in (1, 2, 3):
        save_npy(directory / f"{label}.npy", PROFILES[label == LABELS].astype(">f8"))
    return directory


WRITERS = {
    "npz": lambda root: save_npz(root / "a.npz", profiles=PROFILES, labels=LABELS),
    "Fortran npz": lambda root: save_npz(root / "a.npz", x=np.asfortranarray(PROFILES), y=LABELS),
    "compressed npz": save_compressed_npz,
    "HDF5": lambda root: save_hdf5(root / "a.h5", hrrp=PROFILES, labels=LABELS),
    "chunked HDF5": save_chunked_hdf5,
    "npy with a label column": lambda root: save_npy(root / "a.npy", np.c_[LABELS, PROFILES]),
    "npy per class": save_npy_per_class,
}


@pytest.mark.parametrize("variant", WRITERS)
def test_large_dataset_is_disk_backed_and_supports_random_access(tmp_path, variant):
    source = WRITERS[variant](tmp_path)
    tracemalloc.start()
    dataset = read_source(source)
    allocated_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    requests = [*np.random.default_rng(0).integers(0, 3000, (8, 40)), np.arange(990, 1010)]

    with ThreadPoolExecutor(4) as pool:
        responses = list(pool.map(dataset.rows.__getitem__, requests))

    assert allocated_bytes < PROFILES.nbytes / 4
    np.testing.assert_array_equal(np.vstack(responses), PROFILES[np.concatenate(requests)])
    assert (
        dataset.fingerprint == load_array_dataset(PROFILES, LABELS, ReadOptions(), "").fingerprint
    )


def test_large_complex_mat73_matrix_preserves_orientation(tmp_path):
    dataset = read_source(save_mat73(tmp_path / "a.mat", hrrp=ECHOES[:100], labels=LABELS[:100]))

    np.testing.assert_array_equal(get_all_rows(dataset), ECHOES[:100])


def test_lazy_db_values_are_converted_on_access(tmp_path):
    dataset = read_source(
        save_npz(tmp_path / "a.npz", profiles=20 * np.log10(PROFILES)), scale="db"
    )

    np.testing.assert_allclose(dataset.rows[np.array([7, 7, 2999])], PROFILES[[7, 7, 2999]])


def test_nan_in_later_block_reports_row(tmp_path):
    invalid_profiles = PROFILES.copy()
    invalid_profiles[2500, 3] = np.nan

    assert "row 2501 is NaN" in get_error_message(
        save_npz(tmp_path / "a.npz", profiles=invalid_profiles)
    )


def test_write_npz_over_lazy_source_preserves_values(tmp_path):
    path = WRITERS["npz"](tmp_path)

    write_npz(read_source(path), path)

    np.testing.assert_array_equal(get_all_rows(read_source(path)), PROFILES)
