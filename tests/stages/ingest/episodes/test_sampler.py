from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from schemas.errors import InputError
from schemas.settings import EpisodeSettings
from stages.ingest.episodes.conditions import apply_conditions
from stages.ingest.episodes.sampler import EpisodeSampler
from tests.stages.ingest.datasets import make_dataset, make_labelled_dataset

FIVE_CLASSES = make_labelled_dataset("abcde" * 20)
TURNTABLE = make_labelled_dataset("abc" * 200, azimuth_deg=np.arange(600) // 3 / 20)
POLARISED = make_labelled_dataset("abc" * 20, polarisation=["HH"] * 30 + ["VV"] * 30)


def make_sampler(data, support=None, **settings):
    return EpisodeSampler(data, EpisodeSettings(**settings), support)


def draw_episodes(data, support=None, episode_count=100, **settings):
    return list(map(make_sampler(data, support, **settings).draw_episode, range(episode_count)))


def get_active_gaps(sampler):
    return [note.split()[0] for note in sampler.notes if "gap: a query is at least" in note]


def get_same_class_pairs(episodes):
    """Return the row indices of same-class (query, support) pairs in `episodes`, as two arrays."""
    pairs = [
        (query, support)
        for episode in episodes
        for query, true_label in zip(episode.queries, episode.truths, strict=True)
        for support, class_index in zip(episode.supports, episode.support_classes, strict=True)
        if episode.classes[class_index] == true_label
    ]
    return np.array(pairs).T


def compute_min_distance(coordinates, episodes):
    queries, supports = get_same_class_pairs(episodes)
    return np.abs(coordinates[queries] - coordinates[supports]).min()


@pytest.mark.parametrize("shots", [0, 1, 18])
def test_episode_has_requested_shape_true_labels_and_distinct_rows(shots):
    labels = FIVE_CLASSES.labels
    for episode in draw_episodes(FIVE_CLASSES, episode_count=20, ways=4, shots=shots, queries=2):
        assert len(set(episode.queries + episode.supports)) == 4 * (shots + 2)
        assert Counter(episode.truths) == dict.fromkeys(episode.classes, 2)
        assert tuple(labels[list(episode.queries)]) == episode.truths
        assert [labels[row] for row in episode.supports] == [
            episode.classes[class_index] for class_index in episode.support_classes
        ]


def test_episode_depends_only_on_seed_and_number():
    assert make_sampler(FIVE_CLASSES).draw_episode(41) == draw_episodes(FIVE_CLASSES)[41]
    queries = {
        episode.queries
        for seed in (0, 1)
        for episode in draw_episodes(FIVE_CLASSES, episode_count=20, seed=seed)
    }
    assert len(queries) == 40


def test_episode_queries_are_independent_of_shots():
    queries_by_shots = [
        [(episode.classes, episode.queries) for episode in draw_episodes(TURNTABLE, shots=shots)]
        for shots in (0, 1, 5)
    ]

    assert queries_by_shots[0] == queries_by_shots[1] == queries_by_shots[2]


def test_sampler_draws_classes_rows_and_order_uniformly():
    episodes = draw_episodes(FIVE_CLASSES, episode_count=1500)

    is_first_class = [episode.truths[0] == episode.classes[0] for episode in episodes]
    assert np.mean(is_first_class) == pytest.approx(1 / 3, abs=0.04)
    assert min(Counter(episode.classes[0] for episode in episodes).values()) > 250
    for rows in get_same_class_pairs(episodes):
        assert np.bincount(rows, minlength=100).min() > 20


def test_open_set_episode_adds_queries_of_one_extra_class():
    for episode in draw_episodes(FIVE_CLASSES, open_set=True, queries=2):
        pairs = zip(episode.queries, episode.truths, strict=True)
        first, second = [
            FIVE_CLASSES.labels[row] for row, true_label in pairs if true_label is None
        ]
        assert first == second not in episode.classes


def test_aspect_gap_default_is_enforced_and_noted():
    assert compute_min_distance(TURNTABLE.azimuth_deg, draw_episodes(TURNTABLE, shots=5)) >= 0.5
    assert (
        compute_min_distance(TURNTABLE.azimuth_deg, draw_episodes(TURNTABLE, shots=5, aspect_gap=0))
        < 0.1
    )
    assert "0.5 degrees of azimuth" in make_sampler(TURNTABLE).notes[0]
    assert get_active_gaps(make_sampler(TURNTABLE)) == ["Aspect"]


def test_aspect_gap_constant_azimuth_uses_pitch():
    data = replace(TURNTABLE, azimuth_deg=np.full(600, 75.0), pitch_deg=TURNTABLE.azimuth_deg)

    assert compute_min_distance(data.pitch_deg, draw_episodes(data, aspect_gap=3)) >= 3


def test_aspect_gap_wraps_at_360_degrees():
    data = make_labelled_dataset("aabbcc", azimuth_deg=[359.9, 0.1] * 3)

    with pytest.raises(InputError, match="--aspect-gap"):
        make_sampler(data)


def test_guard_gap_counts_seconds_or_rows_without_times():
    timed = replace(FIVE_CLASSES, time_s=np.arange(100) / 50)

    assert compute_min_distance(timed.time_s, draw_episodes(timed)) >= 0.5
    assert compute_min_distance(np.arange(100), draw_episodes(FIVE_CLASSES, guard_gap=30)) == 30


def test_sampler_restrictive_aspect_gap_draws_varied_supports():
    episodes = draw_episodes(TURNTABLE, episode_count=30, queries=30, shots=5, aspect_gap=2)

    assert compute_min_distance(TURNTABLE.azimuth_deg, episodes) >= 2
    assert len(set(get_same_class_pairs(episodes)[1])) > 200


def test_aspect_gap_unknown_angles_are_noted_or_rejected_if_explicit():
    data = replace(
        TURNTABLE, azimuth_deg=np.where(np.arange(600) < 9, np.nan, TURNTABLE.azimuth_deg)
    )

    assert "where that is known" in make_sampler(data).notes[0]
    with pytest.raises(InputError, match="angle of every profile"):
        make_sampler(data, aspect_gap=1)


@given(
    coordinates=st.lists(
        st.tuples(st.integers(0, 359), st.integers(0, 20)), min_size=4, max_size=20
    ),
    counts=st.tuples(st.integers(1, 3), st.integers(1, 3)),
    gaps=st.tuples(st.integers(0, 90), st.integers(0, 6)),
)
def test_sampler_rejects_settings_or_enforces_both_gaps(coordinates, counts, gaps):
    azimuth, time = np.array(coordinates * 2, dtype=float).T
    data = make_labelled_dataset(
        "a" * len(coordinates) + "b" * len(coordinates), azimuth_deg=azimuth, time_s=time
    )
    try:
        sampler = make_sampler(
            data, ways=2, shots=counts[0], queries=counts[1], aspect_gap=gaps[0], guard_gap=gaps[1]
        )
    except InputError:
        return
    queries, supports = get_same_class_pairs(map(sampler.draw_episode, range(10)))

    assert (queries != supports).all()
    assert np.abs((azimuth[queries] - azimuth[supports] + 180) % 360 - 180).min() >= gaps[0]
    assert np.abs(time[queries] - time[supports]).min() >= gaps[1]


def test_episode_has_one_polarisation_unless_mixing_is_enabled():
    def collect_polarisations(**settings):
        used = (
            episode.queries + episode.supports for episode in draw_episodes(POLARISED, **settings)
        )
        return {"".join(np.unique(POLARISED.polarisation[list(rows)])) for rows in used}

    assert collect_polarisations() == {"HH", "VV"}
    assert "HHVV" in collect_polarisations(mix_polarisations=True)


def test_sampler_infeasible_polarisation_is_noted():
    data = replace(POLARISED, polarisation=np.array(["HH"] * 57 + ["VV"] * 3))

    assert "3 of 60 profiles are never drawn" in make_sampler(data).notes[-1]


def test_sampler_where_clause_filters_queries_but_not_support_set():
    support = replace(make_labelled_dataset("abc" * 4, seed=1), azimuth_deg=np.full(12, 40.0))
    queries, supports = get_same_class_pairs(
        draw_episodes(TURNTABLE, support, where=("azimuth<2",))
    )

    assert TURNTABLE.azimuth_deg[queries].max() < 2
    assert set(supports) == set(range(600, 612))
    assert (support.labels[supports - 600] == TURNTABLE.labels[queries]).all()


@pytest.mark.parametrize("protocol", ["plain", "controlled"])
@pytest.mark.parametrize("rows", [range(9), [8, 7, 6, 5, 4, 3]])
def test_sampler_overlapping_support_set_excludes_query_row(rows, protocol):
    data, rows = make_labelled_dataset("abc" * 3), np.array(rows)
    support = make_dataset(data.rows[rows], labels=data.labels[rows])
    settings = EpisodeSettings(protocol=protocol)
    episodes = draw_episodes(apply_conditions(data, settings), apply_conditions(support, settings))

    queries, supports = get_same_class_pairs(episodes)
    assert (queries != rows[supports - 9]).all()


@pytest.mark.parametrize(
    ("data", "support", "settings", "message"),
    [
        (make_dataset(np.ones((9, 4))), None, {}, "no class labels"),
        (make_labelled_dataset("aabb"), None, {}, "--ways 3 needs 3 classes"),
        (TURNTABLE, None, {"open_set": True}, "--open-set one more"),
        (FIVE_CLASSES, None, {"where": ("class=a,b",)}, "after --where there are only 2"),
        (make_labelled_dataset("aabbccd"), None, {}, "class 'd' has 1 profiles"),
        (TURNTABLE, None, {"aspect_gap": 10}, "lower --aspect-gap"),
        (FIVE_CLASSES, None, {"aspect_gap": 1}, "needs the angle"),
        (FIVE_CLASSES, None, {"guard_gap": 100}, "lower --guard-gap"),
        (FIVE_CLASSES, make_labelled_dataset("abcde", seed=1), {"guard_gap": 1}, "needs the time"),
        (FIVE_CLASSES, make_labelled_dataset("abcd", seed=1), {}, "no supports for 'e'"),
        (
            FIVE_CLASSES,
            make_labelled_dataset("abcde", seed=1),
            {"shots": 2},
            "1 in the support set",
        ),
        (POLARISED, None, {"shots": 10}, "--mix-polarisations"),
        (
            POLARISED,
            make_labelled_dataset("abc", seed=1, polarisation=["HV"] * 3),
            {},
            "--mix-polarisations",
        ),
    ],
)
def test_sampler_infeasible_settings_raise_in_constructor(data, support, settings, message):
    with pytest.raises(InputError, match=message):
        make_sampler(data, support, **settings)


def test_draw_block_stores_each_profile_once_and_reindexes_episodes():
    support = make_labelled_dataset("abcde" * 2, seed=1)
    sampler = make_sampler(FIVE_CLASSES, support)
    block = sampler.draw_block(range(5, 45))

    assert len(set(block.profile_ids)) == len(block.profile_ids)
    all_rows = np.vstack([FIVE_CLASSES.rows, support.rows])
    assert np.array_equal(block.amplitudes, all_rows[block.profile_ids])
    for episode in block.episodes:
        queries, supports = (
            tuple(block.profile_ids[list(rows)]) for rows in (episode.queries, episode.supports)
        )
        assert replace(episode, queries=queries, supports=supports) == sampler.draw_episode(
            episode.number
        )


def test_default_gaps_are_inactive_for_disjoint_support_set():
    columns = {"azimuth_deg": np.arange(9) / 100, "time_s": np.arange(9) / 100}
    first, second = (make_labelled_dataset("abc" * 3, seed=seed, **columns) for seed in (0, 1))

    sampler = make_sampler(first, second)

    assert get_active_gaps(sampler) == []
    assert "No guard gap: the supports are a separate set" in " ".join(sampler.notes)
    with pytest.raises(InputError, match="--guard-gap 0"):
        make_sampler(first, second, guard_gap=0.5)
    with pytest.raises(InputError, match=r"the default.*--aspect-gap 0 --guard-gap 0"):
        make_sampler(first, first)


def test_default_aspect_gap_is_inactive_for_constant_angle():
    sampler = make_sampler(make_labelled_dataset("abc" * 3, azimuth_deg=np.zeros(9)))

    assert get_active_gaps(sampler) == []
    assert sampler.notes == ("No aspect gap: every profile has the same angle.",)
