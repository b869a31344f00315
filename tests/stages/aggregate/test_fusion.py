import tracemalloc
from dataclasses import astuple

import numpy as np
import pytest

from schemas.episodes import Matches
from schemas.reading import ReadOptions
from schemas.settings import EpisodeSettings
from stages.aggregate.fusion import TrackFusion
from stages.ingest.episodes.conditions import apply_conditions
from stages.ingest.episodes.sampler import EpisodeSampler
from stages.ingest.files import read_dataset
from stages.match.matcher import Gallery

CERTAIN_A, CERTAIN_B, LIKELY_A, LIKELY_B = [1.0, 0.0], [0.0, 1.0], [0.8, 0.2], [0.4, 0.6]


@pytest.fixture
def fusion():
    return TrackFusion()


def update_fusion(fusion, probabilities, tracks=None, novelty=0.0, similarity=0.8):
    profile_count = len(probabilities)
    zeros = np.zeros((profile_count, 2))
    scores = zeros + np.reshape(similarity, (-1, 1))
    matches = Matches(np.array(probabilities), np.zeros(profile_count) + novelty, scores, zeros)
    return fusion.update_tracks(tracks or ["track"] * profile_count, matches)


def test_fusion_repeated_pulse_does_not_change_confidence(fusion):
    assert update_fusion(fusion, [LIKELY_A] * 500).confidence == pytest.approx(0.8, abs=0.01)


def test_fusion_near_copies_increase_confidence_negligibly(fusion):
    similarity = np.random.default_rng(0).normal(0.8, 0.003, 500)

    assert update_fusion(fusion, [LIKELY_A] * 500, similarity=similarity).confidence.max() < 0.82


def test_fusion_distinct_agreeing_profiles_increase_confidence(fusion):
    assert update_fusion(fusion, [LIKELY_A] * 20, similarity=[0.6, 0.8] * 10).confidence[-1] > 0.9


def test_fusion_disagreeing_profile_lowers_confidence(fusion):
    rng = np.random.default_rng(0)
    fractions = rng.beta(2, 1, 2000)

    decisions = update_fusion(
        fusion, np.column_stack([fractions, 1 - fractions]), similarity=rng.random(2000)
    )

    is_unchanged = decisions.class_indices[1:] == decisions.class_indices[:-1]
    is_disagreeing = is_unchanged & (decisions.class_indices[1:] != (fractions[1:] < 0.5))
    assert is_disagreeing.sum() > 100
    assert (np.diff(decisions.confidence)[is_disagreeing] < 0).all()


def test_fusion_novelty_near_threshold_lowers_confidence(fusion):
    decisions = update_fusion(fusion, [CERTAIN_A] * 30, novelty=0.5)

    assert not decisions.is_unknown.any()
    assert decisions.confidence.max() < 0.75


def test_fusion_few_outliers_do_not_change_class(fusion):
    assert not update_fusion(fusion, [LIKELY_A] * 30 + [CERTAIN_B] * 2).class_indices.any()


def test_fusion_class_change_in_old_track_updates_class(fusion):
    assert update_fusion(fusion, [CERTAIN_A] * 5000 + [CERTAIN_B] * 9).class_indices[-1] == 1


def test_fusion_marks_unknown_only_during_high_novelty(fusion):
    novelty = np.repeat([0.1, 0.95, 0.1], 30)

    decisions = update_fusion(fusion, [CERTAIN_A] * 90, novelty=novelty)

    assert decisions.is_unknown[[29, 31, 59, 89]].tolist() == [False, False, True, False]
    assert 0.5 < decisions.confidence[59] < 0.99


def test_fusion_result_is_independent_of_batching_and_other_tracks(fusion):
    rng = np.random.default_rng(0)
    probabilities, tracks = rng.dirichlet([1, 1], 60), rng.choice(list("abc"), 60)
    similarity = rng.random(60)

    batched = update_fusion(fusion, probabilities, tracks.tolist(), similarity=similarity)

    rows = np.flatnonzero(tracks == "a")
    unbatched = [
        astuple(update_fusion(fusion, probabilities[[row]], similarity=similarity[row]))
        for row in rows
    ]
    np.testing.assert_allclose(np.hstack(unbatched), np.array(astuple(batched))[:, rows])


def test_remove_track_resets_track_state(fusion):
    update_fusion(fusion, [CERTAIN_A] * 50)
    fusion.remove_track("track")
    fusion.remove_track("absent")

    assert len(fusion) == 0
    assert update_fusion(fusion, [LIKELY_B]).class_indices.tolist() == [1]


def test_fusion_retains_no_reference_to_batch(fusion):
    tracemalloc.start()
    for track in range(20):
        update_fusion(fusion, [CERTAIN_A] * 1000, [track] * 1000)
    retained_bytes = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()

    assert retained_bytes < 200_000  # the batches total 960 kB


def test_fusion_twenty_measured_profiles_halve_error_rate(real_file):
    settings = EpisodeSettings(protocol="controlled", shots=5, queries=20)
    data = apply_conditions(read_dataset(str(real_file), ReadOptions()), settings)
    block = EpisodeSampler(data, settings).draw_block(range(60))
    single_errors, fused_errors = [], []

    for episode in block.episodes:
        true_classes = np.array([episode.classes.index(truth) for truth in episode.truths])
        gallery = Gallery(block.amplitudes[list(episode.supports)], np.arange(15) // 5)
        queries = block.amplitudes[list(episode.queries)]
        matches = gallery.match_profiles(queries)
        decisions = TrackFusion().update_tracks(episode.truths, matches)
        single_errors.append(matches.probabilities.argmax(axis=1) != true_classes)
        is_wrong = (decisions.class_indices != true_classes) | decisions.is_unknown
        fused_errors += [is_wrong[true_classes == class_index][-1] for class_index in range(3)]

    assert np.mean(fused_errors) < np.mean(single_errors) / 2
