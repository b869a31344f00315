"""Conversion of pair costs to class probabilities.

The weights are fitted by maximum likelihood of the true class, jointly over many kinds of data.
Arrays are episodes x queries x supports, or x classes, or x 1.
"""

import math

import numpy as np

from schemas.arrays import Float64Array
from stages.match.matcher.classes import ClassPartition
from stages.match.matcher.costs import PairCosts
from stages.match.matcher.echoes import ResamplingGrid
from stages.match.matcher.features import EchoFeatures

_HUBNESS_WEIGHT = 0.2
_SMALL_CLASS_BONUS = 0.45
_MAX_SHOTS = 20


class ClassScorer:
    """A softmax over class costs, calibrated by the `intraclass` costs of each episode."""

    def __init__(
        self, classes: ClassPartition, intraclass: PairCosts, grid: ResamplingGrid
    ) -> None:
        self._classes = classes
        self._log_spread, self._log_step = np.log(grid.spread), np.log(grid.step)
        self._mean_shots = float(classes.sizes.mean())
        # A class with few supports covers fewer aspects, so its queries have higher costs.
        self._biases: Float64Array = -_SMALL_CLASS_BONUS / np.sqrt(classes.size_per_support)
        if (costs := intraclass.echo_costs).size:
            # A compact class of typical echoes is a hub: the nearest class of too many queries.
            hubness = classes.compute_mean_intraclass_cost(costs) - costs.mean(axis=-1)[:, None]
            self._biases = self._biases + _HUBNESS_WEIGHT * hubness * (classes.size_per_support > 1)

    def compute_peak_weight(self, queries: EchoFeatures, pairs: PairCosts) -> Float64Array:
        """Return the weight, from 0 to 1, of `pairs.peak_costs` in each query's total cost."""
        echo_margin = pairs.echo_costs.mean(axis=-1, keepdims=True) - pairs.min_echo_cost
        log_odds = (
            -1.15
            + 3.5 * self._log_spread  # a long target, or noise mistaken for one, fills the grid
            + 1.25 * queries.peaks.log_background  # the echo has much power outside its peaks
            - 0.4 * pairs.min_peak_cost  # the peaks of at least one support coincide
            - 0.65 * echo_margin  # the echo cost does not discriminate between supports
        )
        return 1 / (1 + np.exp(-log_odds))

    def compute_probabilities(
        self, queries: EchoFeatures, pairs: PairCosts, costs: Float64Array
    ) -> Float64Array:
        """Return the probability of each class, given the total `costs` of each pair."""
        log_inverse_temperature = (
            1.7
            + 0.15 * math.log(min(self._mean_shots, _MAX_SHOTS))
            - 0.0044 * np.square(pairs.min_echo_cost)  # no support fits the query well
            - 0.052 * pairs.min_peak_cost / self._mean_shots  # few supports, at other aspects
            - 2.6 * queries.noisiness
            # Cost due to speckle and noise does not lower confidence, and a coarse grid averages.
            + 0.19 * pairs.log_min_misfit
            + 0.21 * np.log(queries.noise + 0.01)
            + 0.16 * self._log_step
        )
        class_costs = self._classes.pool_costs(costs + self._biases)
        logits = class_costs.min(axis=-1, keepdims=True) - class_costs
        odds = np.exp(logits * np.exp(log_inverse_temperature))
        probabilities: Float64Array = odds / odds.sum(axis=-1, keepdims=True)
        return probabilities
