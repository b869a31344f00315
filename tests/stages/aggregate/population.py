"""A synthetic population with a known accuracy, from which data sets are drawn and classified."""

from dataclasses import dataclass, replace

import numpy as np

from stages.aggregate.intervals import compute_accuracy_interval
from stages.aggregate.paired import compare_models
from stages.aggregate.scored import ScoredQueries

WAYS = 3
FEATURE_COUNT = 6


@dataclass(frozen=True)
class Design:
    """The size of a simulated data set and run. `query_count` is per class and episode."""

    episode_count: int
    profile_count: int
    shots: int = 1
    query_count: int = 1
    class_count: int = 3
    noise: float = 0.7


def draw_features(design, rng, model_count=1):
    """Return models x profiles x features. All models have the same accuracy in the population."""
    means = np.random.default_rng(3).normal(size=(design.class_count, FEATURE_COUNT)) * 0.7
    labels = np.repeat(np.arange(design.class_count), design.profile_count // design.class_count)
    noise_scales = design.noise * rng.lognormal(0, 0.4, (len(labels), 1))
    common_noise = rng.normal(size=(len(labels), FEATURE_COUNT))
    model_noise = rng.normal(size=(model_count, len(labels), FEATURE_COUNT))
    return means[labels] + noise_scales * (0.8 * common_noise + 0.6 * model_noise)


def sample_without_replacement(rng, row_count, sample_size, population_size):
    """Return `row_count` independent samples, drawn with Floyd's algorithm."""
    samples = np.empty((row_count, sample_size), dtype=np.intp)
    for column, max_value in enumerate(range(population_size - sample_size, population_size)):
        values = rng.integers(max_value + 1, size=row_count)
        is_duplicate = (samples[:, :column] == values[:, None]).any(axis=1)
        samples[:, column] = np.where(is_duplicate, max_value, values)
    return rng.permuted(samples, axis=1)


def score_models(design, features, rng):
    """Score a nearest-neighbour classifier on each model's `features`, with the same episodes."""
    episode_count, per_class = design.episode_count, design.profile_count // design.class_count
    classes = sample_without_replacement(rng, episode_count, WAYS, design.class_count)
    sample_size, query_count = design.shots + design.query_count, WAYS * design.query_count
    rows = sample_without_replacement(rng, episode_count * WAYS, sample_size, per_class)
    rows = rows.reshape(episode_count, WAYS, -1) + classes[:, :, None] * per_class
    episode, position = np.divmod(np.arange(episode_count * query_count), query_count)
    supports = rows[:, :, : design.shots].reshape(episode_count, -1)[episode]
    profile = rows[:, :, design.shots :].ravel()

    def classify_queries(vectors):
        nearest = ((vectors[supports] - vectors[profile, None]) ** 2).sum(axis=2).argmin(axis=1)
        predicted = supports[np.arange(len(profile)), nearest] // per_class
        return ScoredQueries(episode, position, profile, supports, profile // per_class, predicted)

    return {f"model {index}": classify_queries(vectors) for index, vectors in enumerate(features)}


def simulate_run(design, rng, model_count=1):
    return score_models(design, draw_features(design, rng, model_count), rng)


def measure_coverage(design, run_count):
    """Return the true accuracy, the fraction of intervals that contain it, and their mean width.

    The width is relative to that of the central 95% of the estimates.
    """
    rng = np.random.default_rng(0)
    large = replace(design, episode_count=20_000, profile_count=240_000, query_count=1)
    # Enough repeats for a reference that is much more precise than one run.
    repeat_count = 1 + min(design.episode_count, design.profile_count) // 150
    references = (simulate_run(large, rng)["model 0"] for _ in range(repeat_count))
    accuracy = np.mean([scored.is_correct.mean() for scored in references])
    estimates, intervals = np.empty(run_count), np.empty((run_count, 2))
    for index in range(run_count):
        scored = simulate_run(design, rng)["model 0"]
        estimates[index] = scored.is_correct.mean()
        intervals[index] = compute_accuracy_interval(scored)
    low, high = intervals.T
    relative_width = np.mean(high - low) / np.ptp(np.quantile(estimates, [0.025, 0.975]))
    return accuracy, np.mean((low <= accuracy) & (accuracy <= high)), relative_width


def measure_family_wise_error(design, model_count, run_count):
    """Return the fraction of runs with a significant difference among equally accurate models."""
    rng = np.random.default_rng(0)
    rankings = (compare_models(simulate_run(design, rng, model_count)) for _ in range(run_count))
    return np.mean([any(pair.significant for pair in ranking.differences) for ranking in rankings])


def measure_forecast_power(design, run_count):
    """Return the fraction of true, non-significant differences detected at `episodes_to_settle`.

    Forecasts above 5,000 episodes are skipped.
    """
    rng = np.random.default_rng(0)
    detections = []
    for _ in range(run_count):
        features = draw_features(design, rng, model_count=2)
        features[1] += rng.normal(0, 0.4, features[1].shape)
        (pair,) = compare_models(score_models(design, features, rng)).differences
        if not pair.significant and (pair.episodes_to_settle or np.inf) <= 5000:
            longer = replace(design, episode_count=pair.episodes_to_settle)
            (pair,) = compare_models(score_models(longer, features, rng)).differences
            detections.append(pair.significant)
    return np.mean(detections)


def make_scored_queries(true_class, predicted_class, episode=None, profile=None, supports=None):
    """Return scored queries, by default each with its own episode and profile."""
    indices = np.arange(len(true_class))
    return ScoredQueries(
        episode=indices if episode is None else np.asarray(episode),
        position=indices,
        profile=indices if profile is None else np.asarray(profile),
        supports=np.empty((len(indices), 0), np.intp) if supports is None else supports,
        true_class=np.asarray(true_class, np.intp),
        predicted_class=np.asarray(predicted_class, np.intp),
    )


def make_scored_queries_from_mask(is_correct, **clusters):
    return make_scored_queries(np.zeros(len(is_correct)), ~np.asarray(is_correct, bool), **clusters)
