import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from schemas.reading import ReadOptions
from schemas.settings import EpisodeSettings
from stages.aggregate.metrics import compute_calibration_error
from stages.ingest.episodes.conditions import apply_conditions
from stages.ingest.episodes.sampler import EpisodeSampler
from stages.ingest.files import read_dataset
from stages.match.classifier import UNKNOWN_THRESHOLD
from stages.match.matcher import Gallery, match_block
from tests.stages.match.matcher.factories import make_block, make_episode, make_profiles

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

ONE_SHOT_CLASSES = np.arange(3)
FIVE_SHOT_CLASSES = np.arange(15) % 3
QUERY_CLASSES = np.arange(90) % 3


def compute_accuracy(matches, true_classes):
    return np.mean(matches.probabilities.argmax(axis=1) == true_classes)


def assert_matches_equal(first, second):
    for actual, expected in zip(astuple(first), astuple(second), strict=True):
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("cell_count", [48, 255, 984, 4096])
@pytest.mark.parametrize("noise", [0, 0.03])
def test_gallery_one_shot_is_accurate_at_any_cell_count(cell_count, noise):
    gallery = Gallery(
        make_profiles(ONE_SHOT_CLASSES, cell_count=cell_count, noise=noise), ONE_SHOT_CLASSES
    )

    assert (
        compute_accuracy(
            gallery.match_profiles(
                make_profiles(QUERY_CLASSES, cell_count=cell_count, noise=noise, seed=1)
            ),
            QUERY_CLASSES,
        )
        > 0.95
    )


def test_gallery_target_filling_profile_is_classified():
    rng = np.random.default_rng(0)
    shapes = rng.lognormal(0, 0.7, (3, 32)).repeat(4, axis=1)
    speckled = shapes[QUERY_CLASSES] * rng.rayleigh(size=(90, 128))

    assert (
        compute_accuracy(
            Gallery(speckled[:3], ONE_SHOT_CLASSES).match_profiles(speckled[3:]), QUERY_CLASSES[3:]
        )
        > 0.9
    )


@given(st.integers(0, 255), st.integers(0, 255), st.integers(-200, 200))
def test_gallery_shift_and_gain_change_only_shifts(query_shift, support_shift, exponent):
    supports, queries = make_profiles(FIVE_SHOT_CLASSES), make_profiles(ONE_SHOT_CLASSES, seed=1)
    before = Gallery(supports, FIVE_SHOT_CLASSES).match_profiles(queries)

    gallery = Gallery(np.roll(supports, support_shift, axis=1) / 10.0**exponent, FIVE_SHOT_CLASSES)
    after = gallery.match_profiles(np.roll(queries, query_shift, axis=1) * 10.0**exponent)

    np.testing.assert_allclose(after.probabilities, before.probabilities, atol=1e-3)
    np.testing.assert_allclose(after.novelty, before.novelty, atol=1e-3)
    assert not ((after.shifts - before.shifts - query_shift + support_shift) % 256).any()


@pytest.mark.parametrize(("cell_count", "shift"), [(64, -9), (256, 101), (984, -333)])
def test_gallery_shift_aligns_support_with_query(cell_count, shift):
    supports = make_profiles(ONE_SHOT_CLASSES, cell_count=cell_count)
    queries = np.roll(
        np.vstack([supports, make_profiles(ONE_SHOT_CLASSES, cell_count=cell_count, seed=1)]),
        shift,
        axis=1,
    )

    matches = Gallery(supports, ONE_SHOT_CLASSES).match_profiles(queries)

    assert matches.shifts[:3].diagonal().tolist() == [shift] * 3
    assert matches.scores[:3].diagonal() == pytest.approx(1, abs=1e-3)
    assert matches.shifts[3:].diagonal() == pytest.approx(shift, abs=cell_count / 200)


def test_gallery_misleading_noise_floor_does_not_change_class():
    levels = 0.003, 0.02, 0.08
    supports = np.vstack(
        [make_profiles([label] * 5, noise=levels[label]) for label in ONE_SHOT_CLASSES]
    )
    queries = np.vstack(
        [make_profiles([label] * 30, noise=levels[label - 1], seed=1) for label in ONE_SHOT_CLASSES]
    )

    assert (
        compute_accuracy(
            Gallery(supports, ONE_SHOT_CLASSES.repeat(5)).match_profiles(queries),
            ONE_SHOT_CLASSES.repeat(30),
        )
        > 0.95
    )


def make_spike_profiles(layouts, classes, cell_count, noise):
    rng = np.random.default_rng(0)
    rows = rng.normal(0, noise, (len(classes), cell_count))
    for row, label in zip(rows, classes, strict=True):
        row[layouts[label]] += rng.lognormal(0, 0.15, len(layouts[label]))
    return np.abs(rows)


def test_gallery_long_targets_differing_in_fine_spacing_are_classified():
    layouts = [[200, 203 + 3 * label, 450, 700 - 4 * label, 720] for label in ONE_SHOT_CLASSES]
    rows = make_spike_profiles(layouts, QUERY_CLASSES, 1024, noise=0.03)

    assert (
        compute_accuracy(
            Gallery(rows[:3], ONE_SHOT_CLASSES).match_profiles(rows[3:]), QUERY_CLASSES[3:]
        )
        > 0.95
    )


def test_gallery_narrow_returns_in_long_noisy_profile_are_classified_and_aligned():
    layouts = np.random.default_rng(1).integers(4096, size=(4, 5))
    rows = make_spike_profiles(layouts, [*QUERY_CLASSES, *[3] * 20], 4096, noise=0.12)
    gallery = Gallery(rows[:3], ONE_SHOT_CLASSES)

    known, unknown = (
        gallery.match_profiles(np.roll(rows[3:90], 777, axis=1)),
        gallery.match_profiles(rows[90:]),
    )

    assert compute_accuracy(known, QUERY_CLASSES[3:]) > 0.95
    assert np.median(known.shifts[np.arange(87), QUERY_CLASSES[3:]]) == 777
    assert np.median(known.novelty) < UNKNOWN_THRESHOLD < np.median(unknown.novelty)


def test_gallery_multimodal_class_matches_each_support():
    gallery = Gallery(make_profiles([0, 1, 2, 3]), np.array([0, 0, 1, 1]))

    matches = gallery.match_profiles(make_profiles([0, 1, 2, 3], seed=1))

    assert matches.probabilities.argmax(axis=1).tolist() == [0, 0, 1, 1]


def test_gallery_imbalanced_classes_are_classified():
    classes = np.array([0] * 40 + [1] + [2] * 7)

    assert (
        compute_accuracy(
            Gallery(make_profiles(classes), classes).match_profiles(
                make_profiles(QUERY_CLASSES, seed=1)
            ),
            QUERY_CLASSES,
        )
        > 0.95
    )


@pytest.mark.parametrize("classes", [ONE_SHOT_CLASSES, FIVE_SHOT_CLASSES, np.zeros(5, int)])
def test_gallery_unknown_target_and_noise_exceed_novelty_threshold(classes):
    gallery = Gallery(make_profiles(classes), classes)
    noise = np.random.default_rng(0).rayleigh(size=(20, 256))

    assert (
        np.median(gallery.match_profiles(make_profiles([3] * 20, seed=1)).novelty)
        > UNKNOWN_THRESHOLD
    )
    assert gallery.match_profiles(noise).novelty.min() > UNKNOWN_THRESHOLD
    assert (
        np.quantile(gallery.match_profiles(make_profiles([0] * 100, seed=1)).novelty, 0.9)
        < UNKNOWN_THRESHOLD
    )


def test_match_block_result_is_independent_of_other_episodes():
    amplitudes = make_profiles(QUERY_CLASSES, noise=0.1)
    episodes = [
        *(
            make_episode(range(start, start + 3), ONE_SHOT_CLASSES, range(start + 3, start + 6))
            for start in range(0, 60, 3)
        ),
        *(
            make_episode(range(start, start + 15), FIVE_SHOT_CLASSES, [start + 20])
            for start in range(0, 30, 3)
        ),
        make_episode([0, 3, 6, 1], [0, 0, 0, 1], range(90)),
        make_episode([0, 1], [0, 1], []),
    ]

    results = match_block(make_block(amplitudes, *episodes))

    for episode, matches in zip(episodes, results, strict=True):
        gallery = Gallery(amplitudes[list(episode.supports)], np.array(episode.support_classes))
        assert_matches_equal(matches, match_block(make_block(amplitudes, episode))[0])
        assert_matches_equal(matches, gallery.match_profiles(amplitudes[list(episode.queries)]))


def test_gallery_concurrent_single_queries_equal_batch():
    gallery, queries = (
        Gallery(make_profiles(QUERY_CLASSES), QUERY_CLASSES),
        make_profiles(QUERY_CLASSES, noise=0.1, seed=1),
    )

    with ThreadPoolExecutor(4) as pool:
        single_results = list(pool.map(gallery.match_profiles, queries[:, None]))

    batch = gallery.match_profiles(queries)
    np.testing.assert_array_equal([m.probabilities[0] for m in single_results], batch.probabilities)
    np.testing.assert_array_equal([m.shifts[0] for m in single_results], batch.shifts)


def test_gallery_2000_supports_bounds_peak_memory():
    classes = np.arange(2000) % 3
    gallery, queries = (
        Gallery(make_profiles(classes), classes),
        make_profiles(QUERY_CLASSES, seed=1),
    )

    tracemalloc.start()
    matches = gallery.match_profiles(queries)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert peak_bytes < 20e6  # all correlations in one batch would need 280 MB
    assert compute_accuracy(matches, QUERY_CLASSES) == 1


@given(
    arrays(
        np.float64,
        st.tuples(st.just(6), st.sampled_from([1, 2, 3, 5, 17, 300])),
        elements=st.sampled_from([0, 1]) | st.floats(0, 1e300),
    )
)
def test_gallery_any_valid_profiles_give_values_in_range(amplitudes):
    amplitudes[~amplitudes.any(axis=1), 0] = 1

    matches = Gallery(amplitudes[:4], np.array([0, 1, 0, 2])).match_profiles(amplitudes)

    assert matches.probabilities.sum(axis=1) == pytest.approx(1)
    for fractions in (matches.probabilities, matches.novelty, matches.scores):
        assert ((fractions >= 0) & (fractions <= 1)).all()
    assert (np.abs(matches.shifts) <= amplitudes.shape[1] / 2).all()


@pytest.mark.parametrize(
    ("protocol", "shots", "min_accuracy"),
    [("controlled", 1, 0.64), ("controlled", 5, 0.78), ("plain", 1, 0.74), ("plain", 5, 0.88)],
)
def test_match_block_measured_aircraft_is_accurate_and_calibrated(
    real_file, protocol, shots, min_accuracy
):
    settings = EpisodeSettings(protocol=protocol, shots=shots, queries=5)
    data = apply_conditions(read_dataset(str(real_file), ReadOptions()), settings)
    block = EpisodeSampler(data, settings).draw_block(range(400))

    probabilities = np.vstack([matches.probabilities for matches in match_block(block)])

    true_classes = [
        episode.classes.index(truth) for episode in block.episodes for truth in episode.truths
    ]
    correct = probabilities.argmax(axis=1) == true_classes
    assert correct.mean() > min_accuracy
    assert compute_calibration_error(probabilities.max(axis=1), correct) < 0.05
