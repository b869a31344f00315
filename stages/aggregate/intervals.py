"""The 95% confidence interval for the accuracy on new profiles from the same distribution."""

import math
from statistics import NormalDist

import numpy as np

from stages.aggregate.scored import ScoredQueries
from stages.aggregate.variance import PSEUDO_COUNT, Variance, estimate_covariance

ALPHA = 0.05
Z_CRITICAL = NormalDist().inv_cdf(1 - ALPHA / 2)


def compute_accuracy_interval(scored: ScoredQueries) -> tuple[float, float] | None:
    """Return the Wilson interval at the effective sample size, or None if `scored` is empty."""
    if not len(scored):
        return None
    scored = scored.sort_rows()
    correct = scored.is_correct.astype(np.float64)
    accuracy = float(correct.mean())
    variance = estimate_covariance(scored, correct[None]).compute_variance(np.ones(1))
    sample_size = min(max(_compute_effective_size(accuracy, variance), 1.0), len(scored))
    shrinkage = Z_CRITICAL**2 / sample_size
    centre = (accuracy + shrinkage / 2) / (1 + shrinkage)
    radius = math.sqrt(shrinkage * accuracy * (1 - accuracy) + shrinkage**2 / 4) / (1 + shrinkage)
    # Rounding must not put an accuracy of 0 or 1 outside its interval.
    return max(min(centre - radius, accuracy), 0.0), min(max(centre + radius, accuracy), 1.0)


def compute_t_critical(degrees_of_freedom: float, alpha: float) -> float:
    """Return the two-sided critical value of Student's t at significance level `alpha`."""
    from scipy.special import stdtrit

    return -float(stdtrit(degrees_of_freedom, alpha / 2))


def _compute_effective_size(accuracy: float, variance: Variance) -> float:
    """Return the independent-query count that matches the interval width under `variance`."""
    if variance.episode_count == 1:
        return 1.0
    inflation = (compute_t_critical(variance.degrees_of_freedom, ALPHA) / Z_CRITICAL) ** 2
    prior = PSEUDO_COUNT / variance.cluster_count
    inflated_variance = variance.total * inflation + prior / variance.cluster_count
    return (accuracy * (1 - accuracy) + prior) / inflated_variance
