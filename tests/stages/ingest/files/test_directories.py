import numpy as np
import pytest

from schemas.reading import ReadOptions
from stages.ingest.files import read_dataset
from tests.stages.ingest.files.samples import (
    LABELS,
    PROFILES,
    assert_dataset_equal,
    get_error_message,
    make_echoes,
    read_source,
    save_mat,
    save_npy,
)


def save_tree(root, names):
    for name, profile in zip(names.split(), PROFILES, strict=False):
        save_mat(root / f"{name}.mat", hrrp=profile)
    return root


@pytest.mark.parametrize(
    ("names", "classes"),
    [
        ("F15_1 F15_2 F22_1", "F15 F15 F22"),
        ("F15 F22", "F15 F22"),
        ("An26 Citation Yak42", "An26 Citation Yak42"),
        ("737_a 747_a", "737 747"),
        ("hrrp_F15_1 hrrp_F22_1", "F15 F22"),
        ("F15/a F15/b F22/a", "F15 F15 F22"),
        ("F15/hrrp_1 F22/hrrp_1", "F15 F22"),
        ("F_15/F_15_1 F_22/F_22_1", "F_15 F_22"),
        ("test/F15/1 train/F15/1 train/F22/1", "F15 F15 F22"),
        ("test/F15_1 train/F15_1 train/F22_1", "F15 F15 F22"),
        ("HH/F15_1 HH/F22_1 VV/F15_1", "F15 F22 F15"),
        ("F15/day1/1 F15/day2/1 F22/day1/1", "F15 F15 F22"),
        ("001 002", None),
        ("query_1 query_2", None),
    ],
)
def test_labels_are_inferred_from_directory_or_file_names(tmp_path, names, classes):
    assert_dataset_equal(
        read_source(save_tree(tmp_path, names)),
        PROFILES[: len(names.split())],
        classes and classes.split(),
    )


def test_conflicting_directory_and_file_names_require_labels_option(tmp_path):
    save_tree(tmp_path, "north/F15_1 north/F22_1 south/F15_1")

    assert "--labels folder" in get_error_message(tmp_path)
    assert_dataset_equal(
        read_source(tmp_path, labels="filename"), PROFILES[:3], ["F15", "F22", "F15"]
    )
    assert_dataset_equal(
        read_source(tmp_path, labels="folder"), PROFILES[:3], ["north", "north", "south"]
    )


def test_paper_file_names_provide_class_angles_and_polarisation(tmp_path):
    for phi, profile in zip(("0.45", "0.5", "10.0"), PROFILES, strict=False):
        save_mat(tmp_path / f"F15_hrrp_theta_75.0_phi_{phi}_D_353.08.mat", CoHH=profile[:, None])

    dataset = read_source(tmp_path)

    assert_dataset_equal(dataset, PROFILES[:3], ["F15"] * 3)
    assert dataset.azimuth_deg.tolist() == [0.45, 0.5, 10]
    assert (set(dataset.pitch_deg), set(dataset.polarisation)) == ({15}, {"HH"})


def test_discovery_skips_hidden_files_and_documents(tmp_path):
    save_tree(tmp_path, "F15_1 F15_2 F22_1 .git/F18_1 __MACOSX/F18_1")
    for name in ("._F15_1.mat", ".DS_Store", "README.md", "setup.txt", "~$a.xlsx", "notes.csv"):
        (tmp_path / name).write_text("1 2 3 not data")
    (tmp_path / "files.csv").write_text("file,size\nF15_1.mat,3\nF22_1.mat,4\n")
    (tmp_path / "loop").symlink_to(tmp_path)

    dataset = read_source(tmp_path)

    assert_dataset_equal(dataset, PROFILES[:3], ["F15", "F15", "F22"])
    assert "4 other file(s) skipped" in dataset.reading


def test_directory_with_empty_file_is_rejected(tmp_path):
    (save_tree(tmp_path, "F15_1 F15_2") / "F22_1.mat").touch()

    assert "F22_1.mat: the file is empty" in get_error_message(tmp_path)


def test_unequal_lengths_error_names_both_files(tmp_path):
    save_mat(save_tree(tmp_path, "F15_1") / "F22_1.mat", hrrp=PROFILES[0, :40])

    assert all(
        word in get_error_message(tmp_path) for word in ("F15_1.mat", "F22_1.mat", "40", "48")
    )


def test_class_names_differing_only_in_spelling_are_rejected(tmp_path):
    assert "duplicates" in get_error_message(save_tree(tmp_path, "F-22_1 f22_1"))


def test_layout_uses_common_dimension_as_cell_count(tmp_path):
    noise = np.random.default_rng(0).rayleigh(size=(90, 20))
    for name, rows in {"a": noise[:40], "b": noise[40:60], "c": noise[60:]}.items():
        save_npy(tmp_path / f"{name}.npy", rows.T)

    assert_dataset_equal(read_source(tmp_path), noise, np.repeat(list("abc"), [40, 20, 30]))


def test_nonfinite_profile_in_column_layout_reports_column(tmp_path):
    profiles = np.abs(make_echoes(5))
    profiles[3, 7] = np.inf

    assert "a.npy: column 4 is NaN" in get_error_message(save_npy(tmp_path / "a.npy", profiles.T))


def test_discovery_excludes_sidecars(tmp_path):
    save_npy(tmp_path / "X_train.npy", PROFILES)
    save_npy(tmp_path / "y_train.npy", LABELS)

    assert_dataset_equal(read_source(tmp_path))


def test_recursive_glob_reports_progress_per_file(tmp_path):
    save_tree(tmp_path, "a/F15_1 b/F22_1 b/F22_2")
    progress_calls = []

    dataset = read_dataset(
        f"{tmp_path}/**/*_1.mat", ReadOptions(), lambda *n: progress_calls.append(n)
    )

    assert (len(dataset), progress_calls) == (2, [(1, 2), (2, 2)])


def test_existing_path_with_brackets_is_not_expanded_as_glob(tmp_path):
    assert len(read_source(save_tree(tmp_path / "run[1]", "F15_1 F22_1"))) == 2


def test_missing_path_or_empty_directory_is_rejected(tmp_path):
    assert "no such file" in get_error_message(tmp_path / "gone.npz")
    assert "no data files" in get_error_message(tmp_path)


@pytest.mark.parametrize("count", [5, 20, 70])
def test_unequal_lengths_with_equal_profile_counts_are_rejected(tmp_path, count):
    save_npy(tmp_path / "F15.npy", np.abs(make_echoes(count, 128)))
    save_npy(tmp_path / "F22.npy", np.abs(make_echoes(count, 100)))

    assert "equal length" in get_error_message(tmp_path)


def test_discovery_reads_text_files_when_predominant(tmp_path):
    for n, (label, profile) in enumerate(zip(LABELS, PROFILES, strict=True)):
        np.savetxt(tmp_path / f"{label}_{n}.txt", profile)
    (tmp_path / "README.txt").write_text("Taken in May")
    (tmp_path / "files.csv").write_text("file,size\nF15_1.txt,3\n")

    assert_dataset_equal(read_source(tmp_path))
