"""The variance of an accuracy around its value on new profiles from the same distribution.

It has two components. Episodes are independent draws from the data, so the sampling component
shrinks as more are run. The data are themselves one draw of profiles, and that component, the
floor, does not. It is a leave-one-profile-out jackknife, minus the episode sampling's contribution.
"""

from dataclasses import dataclass

import numpy as np

from schemas.arrays import Float64Array, IndexArray
from stages.aggregate.scored import ScoredQueries

MIN_PROFILES_PER_STRATUM = 3
MAX_LEVERAGE = 0.95
"""A support that is in nearly every episode cannot be left out, and is treated as fixed."""
PSEUDO_COUNT = 0.2
"""A run without variance, such as one at 100%, has no information on how errors cluster. So this
fraction of an episode or profile with the opposite outcome is added as a prior."""


@dataclass(frozen=True, slots=True)
class Variance:
    """The variance components from the draw of episodes (`sampling`) and of profiles (`floor`)."""

    sampling: float
    floor: float
    episode_count: float
    profile_count: float
    """Effective counts, the second of query profiles: uneven use makes them smaller."""

    @property
    def total(self) -> float:
        return self.sampling + self.floor

    @property
    def cluster_count(self) -> float:
        """The sample size if all queries of an episode, or of a profile, had the same outcome."""
        return min(self.episode_count, self.profile_count)

    @property
    def degrees_of_freedom(self) -> float:
        """The degrees of freedom of `total`, by Satterthwaite's approximation."""
        episode_dof, profile_dof = max(self.episode_count - 1, 1), max(self.profile_count - 1, 1)
        if not self.total:
            return min(episode_dof, profile_dof)
        return self.total**2 / (self.sampling**2 / episode_dof + self.floor**2 / profile_dof)


@dataclass(frozen=True, slots=True, eq=False)
class Covariance:
    """The covariance components (models x models) of accuracies on the same queries."""

    sampling: Float64Array
    query_floor: Float64Array
    query_and_support_floor: Float64Array
    episode_count: float
    profile_count: float

    def compute_variance(self, weights: Float64Array) -> Variance:
        """Return the variance of the accuracies' sum weighted by `weights`, e.g. a difference."""
        sampling, *floors = (
            max(float(weights @ matrix @ weights), 0.0)
            for matrix in (self.sampling, self.query_floor, self.query_and_support_floor)
        )
        # The supports' term is far noisier, so it may add to the queries' term but not cancel it.
        return Variance(sampling, max(floors), self.episode_count, self.profile_count)


def estimate_covariance(queries: ScoredQueries, correct: Float64Array) -> Covariance:
    """Estimate the covariance from `correct` (models x `queries`): 1 if correct, else 0."""
    _, first, episode = np.unique(queries.episode, return_index=True, return_inverse=True)
    _, codes = np.unique(np.append(queries.profile, queries.supports[first]), return_inverse=True)
    profile, supports = codes[: len(queries)], codes[len(queries) :].reshape(len(first), -1)
    sizes = np.bincount(episode)
    counts = _compute_effective_count(sizes), _compute_effective_count(np.bincount(profile))
    if len(first) == 1:
        zeros = np.zeros((len(correct), len(correct)))
        return Covariance(zeros, zeros, zeros, *counts)

    totals = _sum_by_group(episode, correct) - correct.mean(axis=1, keepdims=True) * sizes
    sampling = totals @ totals.T / len(queries) ** 2 * counts[0] / (counts[0] - 1)
    stratum = _assign_strata(queries.true_class, profile)
    query_floor = _estimate_variance_floor(correct, episode, stratum, profile, supports[:, :0])
    full_floor = _estimate_variance_floor(correct, episode, stratum, profile, supports)
    return Covariance(sampling, query_floor, full_floor, *counts)


def _estimate_variance_floor(
    correct: Float64Array,
    episode: IndexArray,
    stratum: IndexArray,
    profile: IndexArray,
    supports: IndexArray,
) -> Float64Array:
    """Return the leave-one-profile-out jackknife sum of squared changes in accuracy.

    Omitting a profile removes its queries (`profile`) and the episodes whose `supports` contain it.
    """
    query_count, (episode_count, support_count) = len(episode), supports.shape
    profile_count = 1 + int(max(profile.max(), supports.max(initial=0)))

    def sum_by_support(per_episode: Float64Array) -> Float64Array:
        repeated = np.repeat(per_episode, support_count, axis=1)
        return _sum_by_group(supports.ravel(), repeated, profile_count)

    # New profiles come from the same classes, so differences between classes add no variance.
    residuals = correct - (_sum_by_group(stratum, correct) / np.bincount(stratum))[:, stratum]
    totals = _sum_by_group(episode, residuals)
    query_uses = np.bincount(profile, minlength=profile_count).astype(np.float64)
    support_uses = sum_by_support(np.bincount(episode)[None].astype(np.float64))[0]
    leverage = _compute_leverage(query_uses, support_uses, episode, stratum)
    remaining_counts = query_count * (1 - np.minimum(leverage, MAX_LEVERAGE))
    weight = (leverage < MAX_LEVERAGE) / remaining_counts**2
    sums = _sum_by_group(profile, residuals, profile_count) + sum_by_support(totals)

    # Each change is a sum of one term per episode. The squares of the terms come from episode
    # sampling; only their cross products measure the profile's effect.
    query_terms = weight[profile] * (residuals - 2 * leverage[profile] * totals[:, episode])
    episode_terms = (weight * (1 - 2 * leverage))[supports].sum(axis=1)
    episode_terms += weight @ (leverage * (query_uses + support_uses)) / query_count
    bias = query_terms @ residuals.T + (totals * episode_terms) @ totals.T
    floor: Float64Array = (sums * weight) @ sums.T - bias * episode_count / (episode_count - 1)
    return floor


def _compute_leverage(
    query_uses: Float64Array, support_uses: Float64Array, episode: IndexArray, stratum: IndexArray
) -> Float64Array:
    """Return the fraction of each profile's effect that subtracting the class means removes.

    The leverage is the fraction of a class's queries that depend on the profile, averaged over
    those queries.
    """
    stratum_count = int(stratum.max()) + 1
    ways = len(np.unique(episode * stratum_count + stratum)) / (episode.max() + 1)
    uses, own_class_uses = query_uses + support_uses, query_uses + support_uses / ways
    squares = own_class_uses**2 + (uses - own_class_uses) ** 2 / max(stratum_count - 1, 1)
    leverage: Float64Array = squares * stratum_count / len(episode) / np.maximum(uses, 1)
    return leverage


def _sum_by_group(groups: IndexArray, rows: Float64Array, min_length: int = 0) -> Float64Array:
    return np.array([np.bincount(groups, row, min_length) for row in rows], dtype=np.float64)


def _assign_strata(true_class: IndexArray, profile: IndexArray) -> IndexArray:
    """Return `true_class` as strata, pooling classes below `MIN_PROFILES_PER_STRATUM`."""
    profile_counts = np.rint(np.bincount(true_class, 1 / np.bincount(profile)[profile]))
    pooled = np.where(profile_counts[true_class] >= MIN_PROFILES_PER_STRATUM, true_class, -1)
    return np.unique(pooled, return_inverse=True)[1]


def _compute_effective_count(sizes: IndexArray) -> float:
    return float(sizes.sum() ** 2 / (sizes @ sizes))
