import numpy as np
import pytest

from schemas.settings import ExtractionSettings
from stages.extract.centres import find_centres
from stages.extract.envelope import find_envelopes
from stages.extract.noise import estimate_noise_floor
from stages.match.matcher import Gallery

CELL_INDICES = np.arange(100)
TARGET = np.array([1, 0.7, 0.5]) @ np.exp(-0.5 * ((CELL_INDICES - [[25], [45], [70]]) / 1.5) ** 2)


def make_noise(row_count, cell_count, seed=0):
    """Return `row_count` x `cell_count` complex Gaussian noise of unit power."""
    return np.random.default_rng(seed).normal(size=(row_count, cell_count, 2)) @ [1, 1j] / 2**0.5


def add_padding(rows, value=0.0, shift=0):
    return np.roll(np.pad(rows, ((0, 0), (0, 156)), constant_values=value), shift, axis=1)


@pytest.mark.parametrize("cell_count", [32, 256, 2048])
def test_estimate_noise_floor_any_cell_count_returns_true_power(cell_count):
    floor = estimate_noise_floor(3 * np.abs(make_noise(200, cell_count)))

    assert np.median(floor.power) == pytest.approx(9, rel=0.35)
    assert np.median(floor.upper_bound) == pytest.approx(9, rel=0.1)
    assert not floor.padding.any()


@pytest.mark.parametrize("value", [0, 1e-6, 0.02, 0.3])
@pytest.mark.parametrize("shift", [0, 156, 78, 200], ids=["end", "start", "both", "rolled"])
def test_estimate_noise_floor_padded_rows_ignores_padding(value, shift):
    rows = np.abs(TARGET + 0.05 * make_noise(20, 100))

    floor = estimate_noise_floor(add_padding(rows, value, shift))

    assert floor.power == pytest.approx(estimate_noise_floor(rows).power)
    assert np.array_equal(floor.padding, add_padding(rows * 0, 1, shift))


def test_estimate_noise_floor_long_target_does_not_increase_power():
    rows = np.abs(make_noise(100, 256)) * np.where(np.arange(256) < 210, 20, 1)

    floor = estimate_noise_floor(rows)

    assert np.median(floor.power) < 1.5
    assert np.median(floor.upper_bound) < 3


@pytest.mark.parametrize(
    "target",
    [
        pytest.param(np.tile([1, 0, 0, 0, 0, 0, 0.5, 0, 0], 10), id="needles"),
        pytest.param(np.where(TARGET > 1e-3, TARGET, 0), id="separate returns"),
        pytest.param(np.abs(make_noise(1, 30))[0], id="short speckle"),
        pytest.param(np.hanning(90) * (1.5 + np.cos(np.arange(90))), id="tapered"),
    ],
)
def test_estimate_noise_floor_noiseless_background_is_not_padding(target):
    floor = estimate_noise_floor(np.pad(target, (60, 196 - len(target)))[None])

    assert floor.power == 0
    assert not floor.padding.any()


def test_matcher_and_envelope_with_padding_do_not_treat_noise_as_target():
    classes = np.arange(300) % 3
    rows = np.abs(TARGET + np.array([0.02, 0.08, 0.2])[classes, None] * make_noise(300, 100))

    def compute_accuracy(profiles):
        predictions = [
            Gallery(profiles[start : start + 3], classes[:3])
            .match_profiles(profiles[60:])
            .probabilities
            for start in range(0, 60, 3)
        ]
        return np.mean(np.argmax(predictions, axis=2) == classes[60:])

    assert compute_accuracy(add_padding(rows)) < compute_accuracy(rows) + 0.08
    assert np.median(find_envelopes(add_padding(rows)).lengths) < 60


@pytest.mark.filterwarnings("error")
def test_matcher_and_envelope_all_zero_row_returns_finite_results():
    rows = np.vstack([np.zeros(100), TARGET])

    matches = Gallery(rows, np.arange(2)).match_profiles(rows)

    assert np.isfinite([matches.probabilities, matches.scores]).all()
    assert np.isfinite(matches.novelty).all()
    assert np.isfinite(find_envelopes(rows).cumulative_power).all()
    assert find_centres(rows, ExtractionSettings()).counts.tolist() == [0, 3]
