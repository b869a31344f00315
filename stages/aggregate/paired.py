"""Paired significance tests between models, each on the queries that both models finished."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from itertools import combinations
from statistics import NormalDist

import numpy as np

from schemas.results import Difference
from stages.aggregate.intervals import ALPHA, compute_t_critical
from stages.aggregate.scored import ScoredQueries
from stages.aggregate.variance import PSEUDO_COUNT, Variance, estimate_covariance

POWER = 0.8
"""The probability that a run of `episodes_to_settle` detects the observed difference."""
RUN_LENGTH_FACTORS = np.geomspace(1, 1e7, 1000)
"""The candidate run lengths, as multiples of the current one."""


@dataclass(frozen=True, slots=True)
class Ranking:
    """The best complete model (None if there is none), and the pairwise differences."""

    best: str | None
    tied_with_best: tuple[str, ...]
    """The complete models that are not significantly worse than `best`, starting with it."""
    differences: tuple[Difference, ...]
    """One for every pair that has a finished query in common."""


@dataclass(frozen=True, slots=True)
class _PairedDifference:
    names: tuple[str, str]
    mean: float
    """The first model's accuracy minus the second's."""
    variance: Variance
    query_count: int
    episode_count: int


def compare_models(
    models: Mapping[str, ScoredQueries], incomplete: Collection[str] = ()
) -> Ranking:
    """Rank `models`, which ran on the same episodes, omitting those without finished queries.

    Models named in `incomplete` get paired differences, but no rank and no effect on the ranking.
    """
    models = {name: scored for name, scored in models.items() if len(scored)}
    if not models:
        return Ranking(None, (), ())
    names = sorted(models, key=lambda name: (-models[name].is_correct.mean(), name))
    pairs = _iter_paired_differences({name: models[name].sort_rows() for name in names})
    tests = {pair.names: _run_t_test(pair, math.comb(len(names), 2)) for pair in pairs}
    differences = tuple(tests[pair] for pair in combinations(names, 2) if pair in tests)
    if not (ranked_names := [name for name in names if name not in incomplete]):
        return Ranking(None, (), differences)

    # A model with fewer episodes may have had easier queries, so the best must lose no paired test.
    wins = {(pair.better, pair.worse) for pair in differences if pair.significant}
    dominated_names = {worse for better, worse in wins if better not in incomplete}
    best = min(ranked_names, key=lambda name: name in dominated_names)
    tied = [name for name in ranked_names if name != best and (best, name) not in wins]
    return Ranking(best, (best, *tied), differences)


def _iter_paired_differences(models: Mapping[str, ScoredQueries]) -> Iterator[_PairedDifference]:
    """Yield each pair of `models` with common queries, reusing one covariance per query set."""
    width = 1 + max(scored.position.max() for scored in models.values())
    keys = {name: scored.episode * width + scored.position for name, scored in models.items()}
    first_by_keys: dict[bytes, str] = {}
    group_of = {name: first_by_keys.setdefault(keys[name].tobytes(), name) for name in models}
    pairs_by_groups = defaultdict(list)
    for first, second in combinations(models, 2):
        pairs_by_groups[group_of[first], group_of[second]].append((first, second))

    for (left, right), pairs in pairs_by_groups.items():
        _, left_rows, right_rows = np.intersect1d(keys[left], keys[right], True, True)
        if not left_rows.size:
            continue
        rows, names = {left: left_rows, right: right_rows}, np.unique(pairs)
        correct = np.array([models[name].is_correct[rows[group_of[name]]] for name in names], float)
        queries = models[left].select_rows(left_rows)
        covariance, correct_counts = estimate_covariance(queries, correct), correct.sum(axis=1)
        episode_count = len(np.unique(queries.episode))
        for first, second in pairs:
            weights = (names == first) * 1.0 - (names == second)
            mean = float(weights @ correct_counts) / len(queries)
            variance = covariance.compute_variance(weights)
            yield _PairedDifference((first, second), mean, variance, len(queries), episode_count)


def _run_t_test(pair: _PairedDifference, pair_count: int) -> Difference:
    """Run a t test on `pair`, Bonferroni-corrected so that intervals and p-values agree."""
    from scipy.special import stdtr

    better, worse = pair.names if pair.mean >= 0 else pair.names[::-1]
    difference, variance, alpha = abs(pair.mean), pair.variance, ALPHA / pair_count
    standard_error = math.sqrt(variance.total + PSEUDO_COUNT / variance.cluster_count**2)
    dof = min(variance.degrees_of_freedom, _compute_max_dof(variance.profile_count))
    half_width = compute_t_critical(dof, alpha) * standard_error
    is_significant = difference > half_width
    episode_count = pair.episode_count if is_significant else _estimate_run_length(pair, alpha)
    return Difference(
        better=better,
        worse=worse,
        difference=difference,
        ci95=(max(difference - half_width, -1.0), min(difference + half_width, 1.0)),
        p_value=min(2 * pair_count * float(stdtr(dof, -difference / standard_error)), 1.0),
        n=pair.query_count,
        significant=is_significant,
        episodes_to_settle=episode_count,
    )


def _compute_max_dof(profile_count: float) -> float:
    """Return a cap on the degrees of freedom, since sparse differences have heavier tails than t.

    A quarter of `profile_count` controls the error rate in simulation; small sets need no cap.
    """
    return max(profile_count / 4, min(profile_count - 1, 30), 1)


def _estimate_run_length(pair: _PairedDifference, alpha: float) -> int | None:
    """Return the minimum episode count that detects `pair.mean` with `POWER`, or None."""
    variance = pair.variance
    # `profile_count` is approximately 1 / (1 / query_count + 1 / pool_size).
    pool_size = 1 / max(1 / variance.profile_count - 1 / pair.query_count, 1e-12)
    sampling = variance.sampling / RUN_LENGTH_FACTORS
    cluster_counts = np.minimum(variance.episode_count * RUN_LENGTH_FACTORS, pool_size)
    standard_errors = np.sqrt(sampling + variance.floor + PSEUDO_COUNT / cluster_counts**2)
    half_widths = compute_t_critical(_compute_max_dof(pool_size), alpha) * standard_errors
    min_detectable = half_widths + NormalDist().inv_cdf(POWER) * np.sqrt(sampling)
    if not (factors := RUN_LENGTH_FACTORS[abs(pair.mean) > min_detectable]).size:
        return None
    return max(math.ceil(pair.episode_count * factors[0]), pair.episode_count + 1)
