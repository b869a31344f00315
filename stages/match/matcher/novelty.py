"""The probability that a query belongs to an unknown class, assuming a 25% prior.

It sums the odds of two logistic models, distance and ambiguity, which are fitted jointly over many
kinds of data. Arrays are episodes x queries x 1.
"""

import numpy as np

from schemas.arrays import Float64Array
from stages.match.matcher.classes import ClassPartition
from stages.match.matcher.costs import PairCosts
from stages.match.matcher.echoes import ResamplingGrid
from stages.match.matcher.features import EchoFeatures

_UNRELATED_COST = 14.0
# Near-duplicate supports underestimate the variation of a class, so their influence is bounded.
_MIN_INTRACLASS_COST = 8.0
_MAX_INTRACLASS_LOG_ODDS = 6.0


class NoveltyDetector:
    """An open-set detector that compares query costs with each episode's `intraclass` costs."""

    def __init__(
        self,
        classes: ClassPartition,
        intraclass: PairCosts,
        supports: EchoFeatures,
        grid: ResamplingGrid,
    ) -> None:
        self._classes = classes
        # A peak mismatch is stronger evidence if the supports consist only of peaks, and if the
        # target fills the grid, which keeps the echo cost low for any target.
        log_background = supports.peaks.log_background.mean(axis=1, keepdims=True)
        self._bias = -17.1 - 1.25 * log_background + 1.85 * np.log(grid.spread)
        self._intraclass_costs = [
            classes.compute_mean_intraclass_cost(costs)
            for costs in (intraclass.echo_costs, intraclass.peak_costs)
            if costs.size
        ]

    def compute_novelty(self, queries: EchoFeatures, pairs: PairCosts) -> Float64Array:
        """Return the unknown-class probability of `queries`, as episodes x queries."""
        ranked = np.sort(self._classes.pool_costs(pairs.echo_costs))
        distance = self._compute_distance_log_odds(queries, pairs, ranked[..., :1])
        log_odds = np.logaddexp(distance, self._compute_ambiguity_log_odds(pairs, ranked))
        return 1 / (1 + np.exp(-log_odds[..., 0]))

    def _compute_distance_log_odds(
        self, queries: EchoFeatures, pairs: PairCosts, best: Float64Array
    ) -> Float64Array:
        """Return the log-odds that `queries` differ from every support by more than aspect."""
        log_odds: Float64Array = (
            -7.0
            + 0.49 * pairs.min_echo_cost
            - 0.25 * pairs.log_min_misfit
            + 2.6 * queries.noisiness
        )
        if self._intraclass_costs:
            expected = np.maximum(self._intraclass_costs[0], _MIN_INTRACLASS_COST)
            log_odds += 0.62 * (best - expected) - 0.1
        return log_odds

    def _compute_ambiguity_log_odds(self, pairs: PairCosts, ranked: Float64Array) -> Float64Array:
        """Return the log-odds that no class has matching peaks or a much lower `ranked` cost."""
        best, others = ranked[..., :1], ranked[..., 1:]
        other_cost = others.mean(axis=-1, keepdims=True) if others.shape[-1] else _UNRELATED_COST
        peak_cost = self._classes.pool_costs(pairs.peak_costs).min(axis=-1, keepdims=True)
        absolute: Float64Array = self._bias + 0.85 * peak_cost + 0.8 * best - 1.13 * other_cost
        if not self._intraclass_costs:
            return absolute
        expected_echo, expected_peak = self._intraclass_costs
        relative = 0.9 * peak_cost - 0.59 * expected_peak + 0.92 * best - 0.635 * expected_echo
        return np.minimum(relative - 0.53 * other_cost - 3.1, absolute + _MAX_INTRACLASS_LOG_ODDS)
