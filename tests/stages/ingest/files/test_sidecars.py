import itertools

import numpy as np
import pandas as pd
import pytest

from tests.stages.ingest.files.samples import (
    LABELS,
    NUMERIC_LABELS,
    PROFILES,
    assert_dataset_equal,
    get_error_message,
    read_source,
    save_mat,
    save_npy,
    save_npz,
    save_table,
)

AZIMUTHS = np.arange(12) * 30.0
METADATA = pd.DataFrame({"index": range(12), "class_name": LABELS, "azimuth_deg": AZIMUTHS})


def save_frame(path, frame):
    (frame.to_excel if path.suffix == ".xlsx" else frame.to_csv)(path, index=False)
    return path


@pytest.mark.parametrize("header", [[], ["label"]])
@pytest.mark.parametrize("labels", [LABELS, NUMERIC_LABELS, np.repeat(["B 747", "A 3", "C"], 4)])
def test_label_table_beside_profile_table_is_read(tmp_path, header, labels):
    profiles_path = save_table(tmp_path / "X.csv", PROFILES)
    labels_path = save_table(tmp_path / "y.csv", [[label] for label in [*header, *labels]])

    assert_dataset_equal(read_source(tmp_path), labels=labels)
    assert_dataset_equal(read_source(profiles_path), labels=labels)
    other_path = labels_path.rename(tmp_path / "answers.csv")
    assert_dataset_equal(read_source(profiles_path, labels=str(other_path)), labels=labels)


@pytest.mark.parametrize("labels", [NUMERIC_LABELS, np.eye(3).repeat(4, axis=0)])
def test_numeric_label_table_in_exponent_notation_is_read(tmp_path, labels):
    np.savetxt(tmp_path / "X_train.csv", PROFILES, delimiter=",")
    np.savetxt(tmp_path / "y_train.csv", labels, delimiter=",")

    assert_dataset_equal(read_source(tmp_path), labels=NUMERIC_LABELS)


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
@pytest.mark.parametrize("order", list(itertools.permutations(METADATA))[::2])
def test_metadata_sidecar_of_array_sets_labels_and_angles(tmp_path, suffix, order):
    array_path = save_npy(tmp_path / "hrrp.npy", PROFILES)
    table_path = save_frame(tmp_path / f"metadata.{suffix}", METADATA[list(order)])

    for dataset in read_source(tmp_path), read_source(array_path, labels=str(table_path)):
        assert_dataset_equal(dataset)
        assert dataset.azimuth_deg.tolist() == AZIMUTHS.tolist()
        assert "skipped" not in dataset.reading


def test_metadata_table_determines_layout_of_only_data_file(tmp_path):
    save_mat(tmp_path / "trial.mat", echo=PROFILES.T)
    save_frame(tmp_path / "Metadata.csv", METADATA.assign(class_id=NUMERIC_LABELS))

    assert_dataset_equal(read_source(tmp_path))


def test_two_text_columns_in_metadata_table_require_heading(tmp_path):
    array_path = save_npy(tmp_path / "hrrp.npy", PROFILES)
    frame = pd.DataFrame({"site": "north", "airframe": LABELS, "az": AZIMUTHS})
    table_path = save_frame(tmp_path / "metadata.csv", frame)

    assert "--labels" in get_error_message(tmp_path)
    assert ":HEADING" in get_error_message(array_path, labels=str(table_path))
    assert_dataset_equal(read_source(tmp_path, labels="airframe"))
    assert_dataset_equal(read_source(array_path, labels=f"{table_path}:airframe"))


@pytest.mark.parametrize(
    ("frame", "cause"), [(METADATA[1:], "11 labels"), (METADATA[::-1], "out of order")]
)
def test_metadata_table_that_does_not_match_rows_is_rejected(tmp_path, frame, cause):
    save_npy(tmp_path / "hrrp.npy", PROFILES)
    save_frame(tmp_path / "metadata.csv", frame)

    assert cause in get_error_message(tmp_path)


def test_labelled_file_ignores_sidecars(tmp_path):
    save_frame(tmp_path / "metadata.csv", METADATA[1:])

    path = save_npz(tmp_path / "data.npz", profiles=PROFILES, labels=NUMERIC_LABELS)

    assert_dataset_equal(read_source(path), labels=NUMERIC_LABELS)


def test_class_name_list_with_single_data_file_is_not_read_as_sidecar(tmp_path):
    (tmp_path / "labels.txt").write_text("An26\nF15\nYak42\n")

    assert_dataset_equal(read_source(save_npy(tmp_path / "set.npy", PROFILES)), labels=None)


@pytest.mark.parametrize(
    "text",
    [
        " ".join("111122223333"),
        ",".join("111122223333"),
        ",0\n" + "".join(f"{index},{label}\n" for index, label in enumerate("111122223333")),
    ],
)
def test_labels_in_single_row_or_pandas_series_are_read(tmp_path, text):
    (tmp_path / "y.csv").write_text(text)
    assert_dataset_equal(read_source(save_npy(tmp_path / "X.npy", PROFILES)), labels="111122223333")


def test_sidecar_with_one_extra_label_error_suggests_renaming_heading(tmp_path):
    (tmp_path / "y.csv").write_text("\n".join(["species", *"111122223333"]))
    assert "rename it 'label'" in get_error_message(save_npy(tmp_path / "X.npy", PROFILES))
