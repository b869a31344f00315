"""Compares `hrrp eval --model matcher` with a scikit-learn loop over the same episodes."""

import shutil
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np

import pipeline
from benchmarks.hrrp_command import HRRP, CommandError, measure_command
from benchmarks.peers.clients import WAYS
from benchmarks.peers.formatting import format_median, print_heading, print_min_ratio, print_row
from benchmarks.peers.profiles import write_profiles
from schemas.settings import EpisodeSettings
from stages.ingest.episodes.sampler import EpisodeSampler

MIN_SPEED_UP = 2
PROFILE_COUNT, CLASS_COUNT = 2400, 12

type Timer = Callable[[int], float]
"""Runs a given number of episodes, and returns the seconds from process start to exit."""


def compare_matcher_with_svm(
    directory: Path, cell_count: int, episode_count: int, round_count: int
) -> None:
    print_heading(
        f"Queries per second without an LLM: {episode_count:,} episodes of {cell_count} cells"
    )
    dataset_path = write_profiles(directory / "classes.npz", PROFILE_COUNT, cell_count, CLASS_COUNT)
    episodes_path = _write_episodes(directory / "episodes.npy", dataset_path, episode_count)
    timers: dict[str, Timer] = {
        "matcher": partial(_time_matcher, dataset_path, directory / "home"),
        "SVM loop": partial(_time_svm, dataset_path, episodes_path, directory / "home"),
    }
    short_count = episode_count // 10
    total_rates: dict[str, list[float]] = {name: [] for name in timers}
    marginal_rates: dict[str, list[float]] = {name: [] for name in timers}
    for name, timer in [*timers.items()] * round_count:
        short_s, long_s = timer(short_count), timer(episode_count)
        total_rates[name].append(WAYS * episode_count / long_s)
        marginal_rates[name].append(WAYS * (episode_count - short_count) / (long_s - short_s))
    for label, rates in (("start to exit", total_rates), ("without start-up", marginal_rates)):
        for name, values in rates.items():
            print_row(f"{name}, {label}", format_median(values, "per second", decimals=0))
        speed_up = median(rates["matcher"]) / median(rates["SVM loop"])
        print_min_ratio("matcher / SVM loop", speed_up, MIN_SPEED_UP)


def _write_episodes(path: Path, dataset_path: Path, episode_count: int) -> Path:
    sampler = EpisodeSampler(pipeline.load(dataset_path), EpisodeSettings())
    episodes = map(sampler.draw_episode, range(episode_count))
    np.save(path, [(episode.supports, episode.queries) for episode in episodes])
    return path


def _time_matcher(dataset_path: Path, home_directory: Path, episode_count: int) -> float:
    shutil.rmtree(home_directory, ignore_errors=True)
    arguments = "eval", dataset_path, "--model", "matcher", "--episodes", episode_count, "--json"
    measurement = measure_command([*HRRP, *arguments], home_directory)
    _validate_answer_count(measurement.read_json()["results"][0]["n"], episode_count)
    return measurement.wall_s


def _time_svm(
    dataset_path: Path, episodes_path: Path, home_directory: Path, episode_count: int
) -> float:
    arguments = "benchmarks.peers.drivers.svm_loop", dataset_path, episodes_path, episode_count
    measurement = measure_command([sys.executable, "-m", *arguments], home_directory)
    _validate_answer_count(measurement.read_json(), episode_count)
    return measurement.wall_s


def _validate_answer_count(answer_count: int, episode_count: int) -> None:
    if answer_count != WAYS * episode_count:
        raise CommandError(f"expected {WAYS * episode_count:,} answers, got {answer_count:,}.")
