"""Exclusion of a query's track and copies from its supports."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.preprocessing import minmax_scale

from schemas.errors import InputError
from schemas.reading import ReadOptions
from schemas.settings import EpisodeSettings
from stages.extract.regrid import resample_to_common_grid
from stages.extract.spectrum import convert_to_range_domain
from stages.ingest.episodes import copies
from stages.ingest.episodes.conditions import apply_conditions
from stages.ingest.files import load_array_dataset, profile_matrix, read_dataset
from stages.ingest.files.readers import numpy_files
from stages.ingest.simulator import simulate_aspect_grid
from tests.stages.ingest.datasets import make_dataset, make_labelled_dataset
from tests.stages.ingest.episodes.test_sampler import (
    draw_episodes,
    get_same_class_pairs,
    make_sampler,
)

LABELS = np.array(list("abc" * 10))


def make_echoes(row_count=30, cell_count=64, noise_level=0.02, seed=0):
    """Return `row_count` complex profiles of one target, which differ only by their noise."""
    rng = np.random.default_rng(seed)
    echoes = noise_level * (rng.normal(size=(row_count, cell_count, 2)) @ [1, 1j])
    echoes[:, [10, 25, 40]] += [1.0, 0.7, 0.4]
    return echoes


def round_db(values, decimals):
    return 10 ** (np.round(20 * np.log10(values), decimals) / 20)


ECHOES = make_echoes()
SUPPORT = make_dataset(ECHOES, labels=LABELS)
ORDER = np.random.default_rng(0).permutation(30)
FORMATS = {
    "magnitude": np.abs,
    "gain": lambda x: (37.3 * np.abs(x)).astype(np.float32),
    "float16": lambda x: np.abs(x).astype(np.float16).astype(np.float32),
    "2 decimals": lambda x: np.abs(x).round(2),
    "4 decimals": lambda x: np.abs(x).round(4).astype(np.float32),
    "2 digits": lambda x: np.char.mod("%.2g", np.abs(x)).astype(float),
    "3 digits": lambda x: np.char.mod("%.3g", np.abs(x)).astype(float),
    "rounded to 8 bits": lambda x: np.round(200 * np.abs(x)),
    "truncated to 8 bits": lambda x: np.floor(200 * np.abs(x)),
    "rounded, then scaled": lambda x: (np.abs(x).round(2) * 3.71).round(5),
    "whole dB": lambda x: round_db(np.abs(x), 0),
    "tenths of dB": lambda x: round_db(5 * np.abs(x), 1),
    "rounded power": lambda x: np.sqrt((np.abs(x) ** 2).round(4)),
    "rounded parts": lambda x: (x * np.exp(1j)).round(2),
    "min-max": lambda x: minmax_scale(np.abs(x), axis=1).round(3),
}


def assert_no_copy_supports(query_origins, support_origins, episodes):
    origins = np.r_[query_origins, support_origins]
    for episode in episodes:
        assert not set(origins[list(episode.queries)]) & set(origins[list(episode.supports)])
        assert len(set(episode.supports)) == len(episode.supports)


@pytest.mark.parametrize("name", FORMATS)
def test_copy_detector_finds_each_copy_and_no_similar_profile(name):
    data = make_dataset(FORMATS[name](ECHOES))
    rows = np.arange(30)

    for other in (SUPPORT, data):
        is_copy = copies.CopyDetector(data, other).find_copies(rows, rows)
        np.testing.assert_array_equal(is_copy, np.eye(30, dtype=bool))


@pytest.mark.parametrize("noise_level", [1e-2, 1e-4])
def test_copy_scan_high_snr_finds_no_copies(noise_level):
    data = make_dataset(np.abs(make_echoes(noise_level=noise_level)), labels=LABELS)

    assert make_sampler(data).notes == ()


@pytest.mark.parametrize("conditions", [{}, {"protocol": "controlled"}, {"snr_db": 0}])
def test_sampler_support_set_with_copies_excludes_query_copies(conditions):
    data = make_dataset(np.abs(ECHOES[ORDER]).round(3) * 5, labels=LABELS[ORDER])
    data, support = (
        apply_conditions(dataset, EpisodeSettings(**conditions)) for dataset in (data, SUPPORT)
    )

    assert_no_copy_supports(
        ORDER, np.arange(30), draw_episodes(data, support, episode_count=20, shots=9)
    )
    assert "no copy of a query" in " ".join(make_sampler(data, support).notes)


@pytest.mark.parametrize("form", ["sweeps", "cropped", "coarser", "other resolution"])
def test_sampler_detects_copies_across_range_grids(form):
    support = replace(SUPPORT, resolution_m=0.15)
    coarse = resample_to_common_grid(make_dataset(np.ones((1, 32)), resolution_m=0.3), support)[1]
    rows, columns = {
        "sweeps": (np.fft.fft(ECHOES).round(2), {"domain": "frequency", "resolution_m": 0.15}),
        "cropped": (np.abs(ECHOES[:, :50]), {"resolution_m": 0.15}),
        "coarser": (coarse.amplitudes(np.arange(30)).round(3), {"resolution_m": 0.3}),
        "other resolution": (np.abs(ECHOES), {"resolution_m": 0.2}),
    }[form]
    data = convert_to_range_domain(
        make_dataset(rows, labels=LABELS, **columns), ReadOptions(window="hann")
    )

    episodes = draw_episodes(*resample_to_common_grid(data, support), episode_count=10, shots=9)

    assert_no_copy_supports(np.arange(30), np.arange(30), episodes)


@pytest.mark.parametrize("second_labels", [LABELS, np.roll(LABELS, 1)])
def test_sampler_separates_duplicates_under_any_label(second_labels):
    data = make_dataset(np.r_[ECHOES, 3 * ECHOES], labels=np.r_[LABELS, second_labels])
    episodes = draw_episodes(data, episode_count=20, ways=2, shots=8, queries=2, open_set=True)

    assert_no_copy_supports(np.arange(60) % 30, [], episodes)


def test_sampler_too_few_supports_replaces_queries():
    data = make_dataset(np.tile(ECHOES[:9], (5, 1)), labels=list("abc" * 15))

    assert_no_copy_supports(np.arange(45) % 9, [], draw_episodes(data, episode_count=10, queries=9))


def test_sampler_detects_copies_missed_by_scan(tmp_path, monkeypatch):
    monkeypatch.setattr(numpy_files, "LAZY_THRESHOLD_BYTES", 0)
    monkeypatch.setattr(profile_matrix, "MAX_IN_MEMORY_BYTES", 0)
    monkeypatch.setattr(copies, "_MAX_SCAN_ROWS", 2)
    np.savez(tmp_path / "a.npz", profiles=np.r_[ECHOES, 2 * ECHOES], labels=np.tile(LABELS, 2))
    data = read_dataset(str(tmp_path / "a.npz"), ReadOptions())
    lazy_sampler = make_sampler(data, shots=8)
    block = lazy_sampler.draw_block(range(40))

    episodes = [lazy_sampler.draw_episode(number) for number in range(40)]
    assert lazy_sampler.notes == ()
    assert_no_copy_supports(np.arange(60) % 30, [], episodes)
    for in_block, episode in zip(block.episodes, episodes, strict=True):
        assert tuple(block.profile_ids[list(in_block.supports)]) == episode.supports


def test_sampler_identical_profiles_raise_in_constructor():
    with pytest.raises(InputError, match=r"class 'a' cannot provide .* not copies"):
        make_sampler(make_dataset(np.tile(ECHOES[:3], (4, 1)), labels=list("abc" * 4)))


def test_episodes_without_tracks_or_copies_match_first_release():
    episodes = [
        make_sampler(data, shots=2).draw_episode(7)
        for data in (make_labelled_dataset("abcd" * 9), simulate_aspect_grid(40))
    ]

    assert [(episode.queries, episode.supports) for episode in episodes] == [
        ((19, 12, 1), (13, 33, 3, 15, 28, 0)),
        ((262, 14, 82), (94, 118, 242, 254, 34, 6)),
    ]


def make_flights(seed=0, tracks_per_class=3, frames=range(6), **columns):
    """Return interleaved tracks of near copies. Every class numbers its tracks from 0."""
    track_count = 3 * tracks_per_class
    frame, track = np.divmod(np.arange(track_count * len(frames)), track_count)
    shapes = np.random.default_rng(seed).random((track_count, 32))
    noise = np.random.default_rng([seed, frames[0]]).random((len(track), 32))
    columns = {"track": (track // 3).astype(str), **columns}
    if "start_s" in columns:
        columns["time_s"] = columns.pop("start_s") + np.array(frames, dtype=float)[frame]
    return make_dataset(shapes[track] + 0.05 * noise, labels=LABELS[track % 3], **columns)


@pytest.mark.parametrize("columns", [{}, {"start_s": 0}])
@pytest.mark.parametrize("counts", [{}, {"shots": 4, "queries": 4}])
def test_sampler_excludes_query_track_from_supports(columns, counts):
    data = make_flights(**columns)
    queries, supports = get_same_class_pairs(draw_episodes(data, **counts))

    assert (data.track[queries] != data.track[supports]).all()
    assert "Tracks are kept apart" in " ".join(make_sampler(data).notes)


def test_sampler_one_track_per_class_requires_allow_same_track():
    data = make_flights(tracks_per_class=1)

    with pytest.raises(InputError, match=r"class 'a' has 1 track.*--allow-same-track"):
        make_sampler(data)
    assert draw_episodes(data, allow_same_track=True) == draw_episodes(replace(data, track=None))


@pytest.mark.parametrize("columns", [{}, {"start_s": 0}])
def test_sampler_excludes_track_split_across_two_sets(columns):
    data, support = make_flights(**columns), make_flights(frames=range(6, 12), **columns)
    queries, supports = get_same_class_pairs(draw_episodes(data, support))

    assert (data.track[queries] != support.track[supports - len(data)]).all()


@pytest.mark.parametrize(
    "columns", [[{}, {}], [{"start_s": 0}] * 2, [{"start_s": 0}, {"start_s": 1e4}]]
)
def test_sampler_track_ids_reused_across_recordings_are_distinct_tracks(columns):
    data, support = (make_flights(seed, 1, **columns[seed]) for seed in (0, 1))

    assert draw_episodes(data, support) == draw_episodes(replace(data, track=None), support)


@pytest.mark.parametrize("track", [None, list("222000111")])
def test_sampler_missing_or_different_track_ids_links_tracks_by_copies(track):
    support = make_flights()
    data = make_dataset(2 * support.rows[:9], labels=support.labels[:9], track=track)
    queries, supports = get_same_class_pairs(draw_episodes(data, support, episode_count=30))

    assert (support.track[queries] != support.track[supports - 9]).all()


def test_sampler_partial_track_and_angle_columns_enable_gaps(tmp_path):
    flights = make_flights()
    np.savez(
        tmp_path / "a.npz",
        profiles=flights.rows,
        labels=flights.labels,
        track=np.r_[flights.track[:-1], [""]],
        azimuth_deg=np.r_[np.arange(53.0), np.nan],
    )
    data = read_dataset(str(tmp_path / "a.npz"), ReadOptions())

    assert "Tracks are kept apart" in " ".join(make_sampler(data).notes)
    assert "at least 0.5 degrees of azimuth" in make_sampler(data).notes[0]


def test_sampler_excludes_all_zero_profiles():
    rows = np.abs(ECHOES) * (np.arange(30) >= 4)[:, None]
    data = load_array_dataset(rows, LABELS, ReadOptions(), "a")
    data = apply_conditions(data, EpisodeSettings(protocol="controlled"))

    assert get_same_class_pairs(draw_episodes(data)).min() == 4
    assert get_same_class_pairs(draw_episodes(SUPPORT, data))[1].min() == 34
    assert "All-zero profiles are never drawn: 4 left out." in make_sampler(data).notes
