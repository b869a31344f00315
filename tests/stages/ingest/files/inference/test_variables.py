import h5py
import numpy as np
import pytest
from scipy.io import savemat

from tests.stages.ingest.files.samples import (
    ECHOES,
    LABELS,
    NUMERIC_LABELS,
    PROFILES,
    assert_dataset_equal,
    get_error_message,
    make_cell_array,
    make_echoes,
    read_source,
    save_hdf5,
    save_mat,
    save_mat73,
    save_npy,
    save_npz,
)

ONE_HOT = np.eye(3).repeat(4, axis=0)
DECIBELS = 20 * np.log10(PROFILES)
ALL_NAN = np.full_like(PROFILES, np.nan)


@pytest.fixture(params=[save_mat, save_mat73], ids=["v5", "v7.3"])
def write_mat_file(request, tmp_path):
    return lambda **variables: request.param(tmp_path / "a.mat", **variables)


@pytest.mark.parametrize("variant", [{"format": "4"}, {"do_compression": True}])
def test_mat_v4_and_compressed_files_are_read(tmp_path, variant):
    savemat(tmp_path / "a.mat", {"hrrp": ECHOES, "labels": NUMERIC_LABELS}, **variant)

    assert_dataset_equal(read_source(tmp_path / "a.mat"), ECHOES, NUMERIC_LABELS)


@pytest.mark.parametrize(
    "matrix",
    [
        np.c_[ONE_HOT, PROFILES],
        np.c_[PROFILES, ONE_HOT],
        np.c_[ONE_HOT, PROFILES].T,
        np.c_[ONE_HOT, np.zeros(12), PROFILES],
        np.c_[NUMERIC_LABELS, PROFILES],
        np.c_[PROFILES, NUMERIC_LABELS],
        np.c_[NUMERIC_LABELS, PROFILES].T,
        np.c_[NUMERIC_LABELS, np.arange(12) * 0.05, PROFILES],
    ],
)
def test_labels_are_inferred_from_matrix_edge(write_mat_file, matrix):
    assert_dataset_equal(read_source(write_mat_file(aa=matrix)), PROFILES, NUMERIC_LABELS)


def test_zero_padding_is_not_inferred_as_labels(write_mat_file):
    padded = np.pad(PROFILES, [(0, 0), (5, 5)])

    assert_dataset_equal(read_source(write_mat_file(aa=padded)), padded, None)


def test_invalid_one_hot_row_reports_profile(write_mat_file):
    one_hot = ONE_HOT.copy()
    one_hot[6, 0] = 1

    assert "profile 7 does not have exactly one" in get_error_message(
        write_mat_file(aa=np.c_[one_hot, PROFILES])
    )


def test_integer_matrix_requires_labels_option(write_mat_file):
    counts = np.random.default_rng(0).integers(1, 999, (36, 48))
    path = write_mat_file(aa=np.c_[NUMERIC_LABELS.repeat(3), counts])

    assert "--labels first" in get_error_message(path)
    assert_dataset_equal(read_source(path, labels="first"), counts, NUMERIC_LABELS.repeat(3))
    assert read_source(path, labels="none", layout="rows").cell_count == 49


@pytest.mark.parametrize("labels", [ONE_HOT, ONE_HOT.T, NUMERIC_LABELS, NUMERIC_LABELS - 1])
def test_numeric_labels_index_class_names(write_mat_file, labels):
    assert_dataset_equal(
        read_source(
            write_mat_file(
                X=PROFILES, Y=labels, class_names=make_cell_array(["An26", "F15", "歼20"])
            )
        )
    )


def test_duplicate_class_names_are_rejected(write_mat_file):
    path = write_mat_file(
        X=PROFILES, Y=NUMERIC_LABELS, class_names=make_cell_array(["a", "b", "a"])
    )

    assert "duplicates" in get_error_message(path)


def test_multiple_candidates_require_variable_option(write_mat_file):
    path = write_mat_file(
        x_train=PROFILES, y_train=NUMERIC_LABELS, x_test=PROFILES[::-1], y_test=NUMERIC_LABELS[::-1]
    )

    assert all(
        word in get_error_message(path) for word in ("a.mat", "x_train", "x_test", "--variable")
    )
    assert_dataset_equal(read_source(path, variable="x_test"), PROFILES[::-1], NUMERIC_LABELS[::-1])
    assert "x_train" in get_error_message(path, variable="nope")


def test_multiple_selected_variables_become_classes(write_mat_file):
    path = write_mat_file(An26=PROFILES[:4], F15=PROFILES[4:8])

    assert_dataset_equal(read_source(path, variable="*"), PROFILES[:8], LABELS[:8])


def test_polarisation_variables_do_not_become_classes(write_mat_file):
    dataset = read_source(write_mat_file(CoHH=PROFILES[0], CoVV=PROFILES[1]), variable="CoHH,CoVV")

    assert_dataset_equal(dataset, PROFILES[:2], None)
    assert dataset.polarisation.tolist() == ["HH", "VV"]


def test_square_matrix_requires_layout_option(write_mat_file):
    square = np.abs(make_echoes(48))
    path = write_mat_file(hrrp=square)

    assert "--layout" in get_error_message(path)
    assert_dataset_equal(read_source(path, layout="columns"), square.T, None)


@pytest.mark.parametrize("shape", [(30, 200), (200, 64), (5, 64)])
@pytest.mark.parametrize("orient", [np.asarray, np.transpose])
def test_layout_is_inferred_from_returns(tmp_path, shape, orient):
    profiles = np.abs(make_echoes(*shape))

    assert_dataset_equal(
        read_source(save_npy(tmp_path / "a.npy", orient(profiles))), profiles, None
    )


def test_tall_noise_matrix_requires_layout_option(tmp_path):
    noise = np.random.default_rng(0).rayleigh(size=(200, 64))

    assert "--layout" in get_error_message(save_npy(tmp_path / "a.npy", noise))


def test_db_struct_with_nan_channel_is_read(write_mat_file):
    scan = {"power_dB": {"HH": DECIBELS, "HV": ALL_NAN}, "range": np.arange(48) * 0.3, "prf": 1e3}

    dataset = read_source(write_mat_file(scan=scan))

    assert_dataset_equal(dataset, labels=None)
    assert dataset.resolution_m == pytest.approx(0.3)
    assert set(dataset.polarisation) == {"HH"}
    assert "HV" in dataset.reading


def test_unnamed_db_values_require_scale_option(write_mat_file):
    path = write_mat_file(data=DECIBELS)

    assert all(
        option in get_error_message(path) for option in ("a.mat", "--scale db", "--scale signed")
    )
    assert_dataset_equal(read_source(path, scale="db"), labels=None)


def test_3d_array_uses_only_non_nan_channel(write_mat_file):
    assert_dataset_equal(
        read_source(write_mat_file(cube=np.dstack([ALL_NAN, PROFILES, ALL_NAN]))), labels=None
    )


def test_two_valid_channels_require_channel_option(write_mat_file):
    path = write_mat_file(cube=np.dstack([ECHOES.real, ECHOES.imag]))

    assert "--channel" in get_error_message(path)
    assert_dataset_equal(read_source(path, channel="iq"), ECHOES, None)


def test_real_and_imaginary_variables_are_combined(write_mat_file):
    assert_dataset_equal(read_source(write_mat_file(I=ECHOES.real, Q=ECHOES.imag)), ECHOES, None)


def test_angles_and_times_are_converted_to_degrees_and_seconds(write_mat_file):
    steps = np.arange(12.0)
    path = write_mat_file(
        X=PROFILES.T, az_rad=np.radians(steps), elevation=3.0, time_ms=steps, track=NUMERIC_LABELS
    )

    dataset = read_source(path)

    assert_dataset_equal(dataset, labels=None)
    np.testing.assert_allclose(dataset.azimuth_deg, steps)
    np.testing.assert_allclose(dataset.time_s, steps / 1000)
    assert dataset.pitch_deg.tolist() == [3] * 12
    assert dataset.track.tolist() == NUMERIC_LABELS.astype(str).tolist()


def test_complex_matrix_is_sweep_only_with_frequency_axis(write_mat_file):
    assert read_source(write_mat_file(s=ECHOES)).domain == "range"

    dataset = read_source(write_mat_file(s=ECHOES, freq_GHz=9 + np.arange(48) / 48))

    assert_dataset_equal(dataset, ECHOES, None)
    assert (dataset.domain, dataset.resolution_m) == ("frequency", pytest.approx(0.1498962))


def test_real_values_in_frequency_domain_are_rejected(write_mat_file):
    assert "phase" in get_error_message(write_mat_file(s=PROFILES), domain="frequency")


def test_cell_array_with_unequal_lengths_is_rejected(write_mat_file):
    path = write_mat_file(X=make_cell_array([PROFILES[0], PROFILES[1], PROFILES[2, :40]]))

    assert "'X' element 3 has 40 cells" in get_error_message(path)


def test_label_count_mismatch_is_rejected(tmp_path):
    assert "11 labels" in get_error_message(
        save_npz(tmp_path / "a.npz", profiles=PROFILES, labels=LABELS[1:])
    )


def test_labels_option_selects_variable(tmp_path):
    path = save_npz(tmp_path / "a.npz", profiles=PROFILES, labels=LABELS, family=NUMERIC_LABELS)

    assert_dataset_equal(read_source(path, labels="family"), labels=NUMERIC_LABELS)
    assert_dataset_equal(read_source(path, labels="none"), labels=None)
    assert "'kind'" in get_error_message(path, labels="kind")


def test_labels_option_reads_text_file(tmp_path):
    (tmp_path / "truth.txt").write_text("\r\n".join(LABELS), encoding="utf-8-sig")

    assert_dataset_equal(
        read_source(save_npy(tmp_path / "a.npy", PROFILES), labels=str(tmp_path / "truth.txt"))
    )


def test_hdf5_attributes_and_compound_types_are_read(tmp_path):
    pairs = ECHOES.view([("real", float), ("imag", float)])
    path = save_hdf5(tmp_path / "a.h5", **{"a/echo": pairs[:4], "b/echo": pairs[4:8]})
    with h5py.File(path, "a") as file:
        file.attrs["bandwidth"] = 5e8
        file["a"].attrs["label"] = "An26"
        file["b/echo"].attrs["label"] = np.bytes_("F15")
        file["a/loop"] = file["a"]

    dataset = read_source(path, variable="echo")

    assert_dataset_equal(dataset, ECHOES[:8], LABELS[:8])
    assert dataset.resolution_m == pytest.approx(0.2997925)


def test_matlab_string_labels_error_suggests_cellstr(tmp_path):
    path = save_mat73(tmp_path / "a.mat", X=PROFILES, labels=np.ones(6, np.uint32))
    with h5py.File(path, "a") as file:
        file["labels"].attrs["MATLAB_class"] = np.bytes_("string")

    assert "cellstr" in get_error_message(path)


def test_constant_noise_floor_is_not_inferred_as_angles(write_mat_file):
    floored = np.maximum(PROFILES, 9)

    assert_dataset_equal(read_source(write_mat_file(hrrp=floored)), floored, None)


def test_struct_array_elements_preserve_labels(tmp_path):
    targets = np.empty(2, dtype=[("echo", object), ("label", object)])
    targets[:] = [(PROFILES[:4], "An26"), (PROFILES[4:8], "F15")]

    assert_dataset_equal(
        read_source(save_mat(tmp_path / "a.mat", targets=targets), variable="echo"),
        PROFILES[:8],
        LABELS[:8],
    )


def test_fast_time_axis_is_not_profile_time(write_mat_file):
    assert read_source(write_mat_file(hrrp=PROFILES, t=np.arange(48.0))).time_s is None
    assert read_source(write_mat_file(hrrp=PROFILES.T, t=np.arange(12.0))).time_s.tolist() == list(
        range(12)
    )


def test_matrix_named_range_does_not_set_resolution(write_mat_file):
    assert (
        read_source(write_mat_file(hrrp=PROFILES, range=np.arange(36).reshape(12, 3))).resolution_m
        is None
    )


def test_ragged_settings_cell_array_is_ignored(write_mat_file):
    assert_dataset_equal(
        read_source(
            write_mat_file(hrrp=PROFILES, settings=make_cell_array([np.ones(2), np.ones(3), "x"]))
        ),
        labels=None,
    )


def test_rounded_profiles_have_no_label_column(write_mat_file):
    rounded = np.abs(make_echoes(200)).round()

    assert_dataset_equal(read_source(write_mat_file(hrrp=rounded)), rounded, None)


def test_misleading_variable_names_do_not_affect_profiles(write_mat_file):
    assert_dataset_equal(
        read_source(write_mat_file(x=np.arange(48.0), y=PROFILES[0])), PROFILES[:1], None
    )

    path = write_mat_file(
        hrrp=PROFILES,
        label=NUMERIC_LABELS,
        type=-NUMERIC_LABELS,
        time="noon",
        angles=PROFILES[:, :2],
    )
    assert_dataset_equal(read_source(path), labels=NUMERIC_LABELS)
