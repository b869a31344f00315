import numpy as np
import pytest

from schemas.reading import ReadOptions
from schemas.settings import EpisodeSettings
from stages.extract.detection import detect_targets
from stages.extract.spectrum import compute_idft, convert_to_range_domain
from stages.ingest.episodes.conditions import apply_conditions
from stages.ingest.files.loading import read_dataset
from stages.ingest.simulator import simulate_aspect_grid
from tests.stages.extract.test_noise import make_noise
from tests.stages.ingest.datasets import read_all_rows

pytestmark = pytest.mark.filterwarnings("error")


def make_multi_look(row_count, cell_count, look_count=8):
    return np.sqrt(np.random.default_rng(0).gamma(look_count, size=(row_count, cell_count)))


def make_gaussian_pulse(cell_count, centre, width):
    return np.exp(-0.5 * ((np.arange(cell_count) - centre) / width) ** 2)


NOISE_KINDS = {
    "complex": make_noise,
    "real": lambda rows, cells: make_noise(rows, cells).real,
    "multi-look": make_multi_look,
    "windowed": lambda rows, cells: compute_idft(make_noise(rows, cells), "hann"),
    "oversampled": lambda rows, cells: compute_idft(make_noise(rows, cells // 4), "none", 4),
    "both": lambda rows, cells: compute_idft(make_noise(rows, cells // 4), "hamming", 4),
    "quantised": lambda rows, cells: np.rint(3 * np.abs(make_noise(rows, cells))),
    "one bit": lambda rows, cells: np.abs(make_noise(rows, cells)) > 1,
    "padded": lambda rows, cells: np.pad(make_noise(rows, cells), ((0, 0), (cells // 2, cells))),
}
TARGET_KINDS = {
    "one cell at 20 dB": lambda: make_noise(100, 64) + 10 * np.eye(1, 64, 9),
    "extended at 6 dB": lambda: make_noise(100, 256) * np.where(np.arange(256) < 50, 2.25, 1),
    "most cells": lambda: make_noise(100, 128) * np.where(np.arange(128) < 112, 10, 1),
    "low contrast on clutter": lambda: (
        make_multi_look(100, 128, 30) + 4 * make_gaussian_pulse(128, 60, 8)
    ),
    "smooth in every cell": lambda: np.rint(500 + 10 * make_gaussian_pulse(300, 80, 70))[None],
    "noiseless needles": lambda: np.eye(3, 64, 5) + np.eye(3, 64, 40),
    "noiseless plateau": lambda: np.clip(3 * make_gaussian_pulse(64, 30, 9), 0.01, 1)[None],
    "too short to test": lambda: np.array([[1, 3, 2, 1]]),
}


@pytest.mark.parametrize("cell_count", [32, 64, 256, 2048])
@pytest.mark.parametrize("kind", NOISE_KINDS)
def test_detect_targets_noise_false_alarm_rate_is_at_most_3_percent(kind, cell_count):
    noise = NOISE_KINDS[kind](1000 if cell_count <= 256 else 250, cell_count)

    assert detect_targets(np.abs(noise).astype(float)).mean() <= 0.03


@pytest.mark.parametrize("kind", TARGET_KINDS)
def test_detect_targets_detection_rate_is_at_least_98_percent(kind):
    assert detect_targets(np.abs(TARGET_KINDS[kind]()).astype(float)).mean() >= 0.98


@pytest.mark.parametrize("cell_count", [1, 8, 64])
def test_detect_targets_constant_rows_returns_false(cell_count):
    assert not detect_targets(np.outer([0, 1e-30, 5.0], np.ones(cell_count))).any()


def test_detect_targets_empty_block_returns_empty_array():
    assert detect_targets(np.empty((0, 64))).shape == (0,)


@pytest.mark.parametrize("gain", [1e-200, 1e200])
@pytest.mark.parametrize("padded_count", [0, 100])
def test_detect_targets_is_invariant_to_gain_shift_and_padding(gain, padded_count):
    rows = np.abs(make_noise(200, 128) + 2.5 * make_gaussian_pulse(128, 60, 3))
    changed = gain * np.roll(np.pad(rows, ((0, 0), (0, padded_count))), 66, axis=1)

    expected = detect_targets(rows)

    assert 0.1 < expected.mean() < 0.9
    assert np.array_equal(detect_targets(changed), expected)


def test_detect_targets_controlled_simulated_aircraft_are_detected():
    dataset = convert_to_range_domain(simulate_aspect_grid(10), ReadOptions())
    controlled = apply_conditions(dataset, EpisodeSettings(protocol="controlled"))

    assert detect_targets(np.abs(read_all_rows(controlled))).all()


def test_detect_targets_controlled_measured_aircraft_are_detected(real_file):
    dataset = read_dataset(str(real_file), ReadOptions())
    controlled = apply_conditions(dataset, EpisodeSettings(protocol="controlled"))

    assert detect_targets(np.abs(read_all_rows(controlled))).mean() >= 0.98
