"""Small data sets built in memory."""

import hashlib

import numpy as np

from schemas.dataset import Dataset


def make_dataset(rows, name="data.npz", **columns):
    rows = np.asarray(rows)
    columns = {
        key: np.asarray(value) if np.ndim(value) else value for key, value in columns.items()
    }
    fingerprint = hashlib.sha256(rows.tobytes()).hexdigest()
    return Dataset(name=name, rows=rows, fingerprint=fingerprint, reading="read", **columns)


def make_labelled_dataset(labels, seed=0, **columns):
    """Return random profiles with `labels`. A string provides one label per character."""
    rows = np.random.default_rng(seed).random((len(labels), 16))
    return make_dataset(rows, labels=list(labels), **columns)


def read_all_rows(dataset):
    return dataset.rows[np.arange(len(dataset))]
