"""The layout of unlabelled matrices that were normalised or thresholded."""

import numpy as np
import pytest

from tests.stages.ingest.files.samples import (
    assert_dataset_equal,
    get_error_message,
    read_source,
    save_npy,
)


def make_sorted_profiles(profile_count, cell_count):
    """Return `profile_count` profiles sorted into three classes, with five isolated returns."""
    rng = np.random.default_rng(0)
    profiles = rng.rayleigh(0.03, (profile_count, cell_count))
    for rows in np.split(profiles, 3):
        rows[:, rng.choice(cell_count, 5, replace=False)] = rng.uniform(0.5, 1, (len(rows), 5))
    return profiles


@pytest.mark.parametrize("is_transposed", [False, True])
def test_peak_normalised_profiles_are_read_in_either_layout(tmp_path, is_transposed):
    profiles = make_sorted_profiles(30, 64)
    profiles /= profiles.max(axis=1, keepdims=True)
    path = save_npy(tmp_path / "data.npy", profiles.T if is_transposed else profiles)
    assert_dataset_equal(read_source(path), profiles, None)


def test_thresholded_profiles_require_layout_option(tmp_path):
    profiles = make_sorted_profiles(150, 100)
    path = save_npy(tmp_path / "data.npy", profiles * (profiles > 0.09))
    assert "--layout" in get_error_message(path)
