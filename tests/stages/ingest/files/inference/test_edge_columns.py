import re

import numpy as np
import pandas as pd
import pytest

from tests.stages.ingest.files.samples import (
    NUMERIC_LABELS,
    PROFILES,
    assert_dataset_equal,
    get_error_message,
    make_echoes,
    read_source,
    save_npy,
    save_table,
)


def get_offered_columns(path):
    """Return the --data-columns values that omit and that keep the ambiguous columns of `path`."""
    return re.findall(r"--data-columns (\d+:\d+)", get_error_message(path))


@pytest.mark.parametrize(
    "kind", ["angles", "dates", "sorted times", "rounded angles", "beside counts", "constant"]
)
@pytest.mark.parametrize("side", [1, -1])
def test_ambiguous_column_requires_data_columns_option(tmp_path, kind, side):
    rng = np.random.default_rng(0)
    profiles, fractions = rng.rayleigh(0.03, (30, 32)) + np.eye(32)[12], rng.random(30)
    column, profiles = {
        "angles": (60 * fractions, profiles),
        "dates": (45_000 + fractions, profiles),
        "sorted times": (np.sort(fractions), profiles),
        "rounded angles": (np.round(60 * fractions, 1), 1000 * profiles),
        "beside counts": (60 * fractions, np.round(1000 * profiles)),
        "constant": (np.full(30, 3.5), profiles),
    }[kind]
    labels, matrix = np.resize(["a", "b", "c"], 30), np.c_[(column, profiles)[::side]]
    path = tmp_path / "a.csv"
    pd.DataFrame(matrix, index=labels).to_csv(path, header=False)

    omitting, keeping = get_offered_columns(path)

    assert_dataset_equal(read_source(path, data_columns=omitting), profiles, labels)
    assert_dataset_equal(read_source(path, data_columns=keeping), matrix, labels)


def test_data_columns_option_preserves_inferred_labels(tmp_path):
    path = save_npy(tmp_path / "a.npy", np.c_[NUMERIC_LABELS, np.full(12, 3.5), PROFILES])

    assert get_offered_columns(path) == ["3:50", "2:50"]
    assert_dataset_equal(read_source(path, data_columns="3:50"), labels=NUMERIC_LABELS)
    assert read_source(path, data_columns="1:50").labels is None
    assert "1:50" in get_error_message(path, data_columns="3:51")


def test_constant_complex_leakage_is_kept_as_range_cells(tmp_path):
    echoes = make_echoes(24, 64)
    echoes[:, :2] = 3 + 1j

    assert_dataset_equal(read_source(save_npy(tmp_path / "a.npy", echoes)), echoes, None)


def test_constant_real_leakage_is_not_dropped(tmp_path):
    profiles = np.abs(make_echoes(24, 64))
    profiles[:, :2] = 3.3

    assert get_offered_columns(save_npy(tmp_path / "a.npy", profiles)) == ["3:64", "1:64"]


def test_label_column_between_range_cells_is_rejected(tmp_path):
    assert "both sides" in get_error_message(save_npy(tmp_path / "a.npy", PROFILES), labels="20")


def test_integer_column_and_file_names_require_labels_option(tmp_path):
    for name in ("monday", "tuesday"):
        save_table(tmp_path / f"{name}.csv", np.c_[NUMERIC_LABELS, PROFILES])

    assert "--labels first or --labels filename" in get_error_message(tmp_path)
    assert read_source(tmp_path, labels="first").labels.tolist() == [*"111122223333"] * 2


def test_wide_noise_matrix_requires_layout_option(tmp_path):
    noise = np.random.default_rng(0).rayleigh(size=(64, 200))

    assert "--layout columns" in get_error_message(save_npy(tmp_path / "a.npy", noise))


def test_smooth_profiles_with_varying_gain_are_not_transposed(tmp_path):
    gains = np.random.default_rng(0).lognormal(size=(40, 1))
    profiles = gains * (1.5 + np.sin(np.linspace(0, 6, 100)))

    assert "--layout" in get_error_message(save_npy(tmp_path / "a.npy", profiles))


@pytest.mark.parametrize("heading", ["c{}", "{}", "Bin {}"])
def test_cells_are_ordered_by_their_headings(tmp_path, heading):
    frame = pd.DataFrame(PROFILES, columns=list(map(heading.format, range(48))))
    frame.assign(label=NUMERIC_LABELS).sort_index(axis=1).to_csv(tmp_path / "a.csv", index=False)

    assert_dataset_equal(read_source(tmp_path / "a.csv"), labels=NUMERIC_LABELS)
