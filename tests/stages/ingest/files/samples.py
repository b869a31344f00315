"""Synthetic profiles, writers for every file layout, and shared assertions."""

import csv

import h5py
import hdf5storage
import numpy as np
import openpyxl
import pytest
from scipy.io import savemat

from schemas.errors import InputError
from schemas.reading import ReadOptions
from stages.ingest.files import read_dataset


def make_echoes(profile_count=12, cell_count=48, seed=0):
    """Return `profile_count` x `cell_count` complex noise with three strong central returns."""
    rng = np.random.default_rng(seed)
    samples = rng.normal(size=(profile_count, cell_count)) + 1j * rng.normal(
        size=(profile_count, cell_count)
    )
    samples[:, cell_count // 2 - 3 : cell_count // 2 + 4 : 3] *= 3
    samples[:, cell_count // 2] += 30
    return samples


ECHOES = make_echoes()
PROFILES = np.abs(ECHOES)
LABELS = np.repeat(["An26", "F15", "歼20"], 4)
NUMERIC_LABELS = np.repeat([1, 2, 3], 4)
HEADINGS = [f"c{n}" for n in range(48)]


def read_source(source, **options):
    return read_dataset(str(source), ReadOptions(**options))


def get_all_rows(dataset):
    return dataset.rows[np.arange(len(dataset))]


def assert_dataset_equal(dataset, profiles=PROFILES, labels=LABELS):
    np.testing.assert_allclose(get_all_rows(dataset), profiles, rtol=1e-9)
    if labels is None:
        assert dataset.labels is None
    else:
        assert dataset.labels.tolist() == [str(label) for label in labels]


def get_error_message(source, **options):
    with pytest.raises(InputError) as error_info:
        read_source(source, **options)
    return str(error_info.value)


def make_table_rows(profiles=PROFILES, labels=LABELS):
    rows = [[label, *row] for label, row in zip(labels.tolist(), profiles.tolist(), strict=True)]
    return [["label", *(f"c{n}" for n in range(profiles.shape[1]))], *rows]


def save_table(path, rows, delimiter=","):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=delimiter, lineterminator="\n").writerows(rows)
    return path


def save_workbook(path, **sheets):
    workbook = openpyxl.Workbook(write_only=True)
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append([str(cell) if isinstance(cell, complex) else cell for cell in row])
    workbook.save(path)
    return path


def save_mat(path, **variables):
    path.parent.mkdir(parents=True, exist_ok=True)
    savemat(path, variables)
    return path


def save_mat73(path, **variables):
    hdf5storage.savemat(str(path), variables, store_python_metadata=False, truncate_existing=True)
    return path


def save_hdf5(path, **variables):
    with h5py.File(path, "w") as file:
        for name, value in variables.items():
            is_text = np.asarray(value).dtype.kind == "U"
            file[name] = np.asarray(value).astype(object) if is_text else value
    return path


def save_npz(path, **variables):
    np.savez(path, **variables)
    return path


def save_npy(path, array):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.save(path, array)
    return path


def make_cell_array(items):
    cells = np.empty((len(items), 1), dtype=object)
    for index, item in enumerate(items):
        cells[index, 0] = item
    return cells


def _save_file_per_profile(directory, profiles, labels):
    for n, (profile, label) in enumerate(zip(profiles, labels, strict=True)):
        save_mat(directory / f"{label}_hrrp_measured_{n}.mat", hrrp=profile[:, None])
    return directory


def _save_directory_per_class(directory, profiles, labels):
    for n, (profile, label) in enumerate(zip(profiles, labels, strict=True)):
        save_npy(directory / label / f"{n}.npy", profile)
    return directory


def _save_matrix_per_class(directory, profiles, labels):
    for label in set(labels):
        save_mat(directory / f"{label}.mat", data=profiles[labels == label].T)
    return directory / "*.mat"


def _save_npy_with_sidecar(directory, profiles, labels):
    save_npy(directory / "set_labels.npy", labels)
    return save_npy(directory / "set.npy", np.asfortranarray(profiles))


def _save_struct_array(directory, profiles, labels):
    records = np.empty(len(labels), dtype=[("echo", object), ("label", object)])
    records[:] = list(zip(profiles, labels, strict=True))
    return save_mat(directory / "a.mat", scans=records)


def _save_label_last_without_header(directory, profiles, labels):
    return save_table(
        directory / "a.tsv", [[*r[1:], r[0]] for r in make_table_rows(profiles, labels)[1:]], "\t"
    )


LAYOUTS = {
    "npz": lambda d, p, c: save_npz(d / "a.npz", profiles=p, labels=c),
    "npy with a sidecar": _save_npy_with_sidecar,
    "MAT with a char matrix": lambda d, p, c: save_mat(d / "a.mat", X=p, labels=c),
    "MAT in columns": lambda d, p, c: save_mat(d / "a.mat", X=p.T, y=make_cell_array(c)),
    "MAT cells": lambda d, p, c: save_mat(d / "a.mat", X=make_cell_array(p), y=make_cell_array(c)),
    "MAT struct array": _save_struct_array,
    "MAT v7.3": lambda d, p, c: save_mat73(d / "a.mat", hrrp=p, labels=make_cell_array(c.tolist())),
    "HDF5": lambda d, p, c: save_hdf5(d / "a.h5", **{"set/hrrp": p, "set/labels": c}),
    "CSV": lambda d, p, c: save_table(d / "a.csv", make_table_rows(p, c)),
    "TSV, label last": _save_label_last_without_header,
    "xlsx": lambda d, p, c: save_workbook(d / "a.xlsx", data=make_table_rows(p, c)),
    "file per profile": _save_file_per_profile,
    "directory per class": _save_directory_per_class,
    "matrix per class": _save_matrix_per_class,
}
