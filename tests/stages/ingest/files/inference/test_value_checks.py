import numpy as np
import pytest

from tests.stages.ingest.files.samples import (
    assert_dataset_equal,
    get_error_message,
    make_echoes,
    read_source,
    save_mat,
    save_npz,
)


def make_noise(*shape):
    return np.random.default_rng(1).normal(size=(*shape, 2)) @ [1, 1j]


def make_sweeps(return_count):
    delays = np.random.default_rng(0).uniform(0.1, 0.5, (3, return_count, 1))
    return np.exp(-2j * np.pi * delays * np.arange(64)).sum(axis=1) + 0.1 * make_noise(3, 64)


ECHOES = make_echoes(12, 64)
AVERAGED = np.sqrt(np.mean([np.abs(make_echoes(12, 64, seed)) ** 2 for seed in range(16)], axis=0))
PLATEAU = np.abs(np.pad(np.ones(56), 4) + 0.05 * make_noise(12, 64))


@pytest.mark.parametrize("window", [np.ones(64), np.hamming(64)], ids=["none", "hamming"])
@pytest.mark.parametrize("return_count", [1, 2, 3])
def test_sweeps_without_axis_require_domain_option(tmp_path, return_count, window):
    sweeps = make_sweeps(return_count) * window
    path = save_mat(tmp_path / "a.mat", field=sweeps.T)

    message = get_error_message(path)

    assert all(text in message for text in ("a.mat", "--domain frequency", "--domain range"))
    for domain in ("frequency", "range"):
        assert_dataset_equal(dataset := read_source(path, domain=domain), sweeps, None)
        assert dataset.domain == domain


@pytest.mark.parametrize(
    "profiles",
    [ECHOES, np.fft.ifft(make_sweeps(6)), make_noise(1, 64), make_noise(12, 64) + 2],
    ids=["returns", "IDFT", "noise", "DC offset"],
)
def test_complex_profiles_require_no_domain_option(tmp_path, profiles):
    assert read_source(save_npz(tmp_path / "a.npz", profiles=profiles)).domain == "range"


@pytest.mark.parametrize("offset_db", [50, 120])
@pytest.mark.parametrize("amplitudes", [np.abs(ECHOES), AVERAGED], ids=["Rayleigh", "averaged"])
def test_positive_decibels_require_scale_option(tmp_path, amplitudes, offset_db):
    path = save_npz(tmp_path / "a.npz", profiles=20 * np.log10(amplitudes) + offset_db)

    message = get_error_message(path)

    assert all(text in message for text in ("a.npz", "--scale db", "--scale amplitude"))
    assert_dataset_equal(read_source(path, scale="db"), amplitudes * 10 ** (offset_db / 20), None)
    assert read_source(path, scale="amplitude").cell_count == 64


@pytest.mark.parametrize("peak", [1, 30, 100, 255])
@pytest.mark.parametrize(
    "values",
    [np.abs(ECHOES), np.abs(ECHOES) ** 2, AVERAGED, PLATEAU, np.abs(make_noise(12, 64))],
    ids=["amplitude", "power", "averaged", "plateau", "speckle"],
)
def test_linear_values_require_no_scale_option(tmp_path, values, peak):
    values = values * peak / values.max()

    assert_dataset_equal(read_source(save_npz(tmp_path / "a.npz", profiles=values)), values, None)


def test_native_file_skips_value_checks(tmp_path):
    values = 20 * np.log10(np.abs(ECHOES)) + 50
    path = save_npz(tmp_path / "a.npz", profiles=values, domain="range")

    assert_dataset_equal(read_source(path), values, None)
