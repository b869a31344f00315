import numpy as np
import pytest

from schemas.reading import SharedReadOptions
from stages.ingest.files import read_dataset
from tests.stages.ingest.files.samples import (
    LABELS,
    LAYOUTS,
    NUMERIC_LABELS,
    PROFILES,
    assert_dataset_equal,
    save_mat,
    save_npy,
)


def read_dataset_with_shared_options(path, expected_cell_count=None, **values):
    options = SharedReadOptions(
        **values, optional_names=frozenset(values), expected_cell_count=expected_cell_count
    )
    return read_dataset(str(path), options)


@pytest.mark.parametrize("layout", ["npz", "CSV", "xlsx", "HDF5", "TSV, label last"])
def test_inapplicable_shared_options_are_unused(tmp_path, layout):
    path = LAYOUTS[layout](tmp_path, PROFILES, LABELS)

    dataset = read_dataset_with_shared_options(
        path, variable="echo", layout="columns", channel="S21", labels="family"
    )

    assert_dataset_equal(dataset)
    assert dataset.unused_options == ("channel", "labels", "layout", "variable")
    assert dataset.reading.endswith("read without --channel, --labels, --layout, --variable")


def test_applicable_shared_options_are_used(tmp_path):
    path = save_mat(tmp_path / "a.mat", echo=PROFILES.T, other=PROFILES, family=NUMERIC_LABELS)

    dataset = read_dataset_with_shared_options(
        path, variable="echo", layout="columns", labels="family"
    )

    assert_dataset_equal(dataset, labels=NUMERIC_LABELS)
    assert dataset.unused_options == ()


def test_label_position_is_used_only_in_longer_rows(tmp_path):
    bare = save_npy(tmp_path / "a.npy", PROFILES)
    labelled = save_npy(tmp_path / "b.npy", np.c_[NUMERIC_LABELS, PROFILES])

    assert_dataset_equal(read_dataset_with_shared_options(bare, 48, labels="first"), labels=None)
    assert_dataset_equal(
        read_dataset_with_shared_options(labelled, 48, labels="first"), labels=NUMERIC_LABELS
    )
