"""The partition of supports into classes, and the pooling of support costs by class."""

import numpy as np

from schemas.arrays import Float64Array, IndexArray

_MAX_INTRACLASS_PAIRS = 8  # per support
_POOLING_RATE = 0.65  # 0 would give a class's mean cost, and infinity its minimum


class ClassPartition:
    """The supports grouped by their class indices, `support_classes`."""

    def __init__(self, support_classes: IndexArray) -> None:
        self.sizes = np.bincount(support_classes)
        self.size_per_support = self.sizes[support_classes]
        self._order = support_classes.argsort(kind="stable")
        self._starts = self.sizes.cumsum() - self.sizes

        pair_count = min(_MAX_INTRACLASS_PAIRS, int(self.sizes.max()) - 1)
        starts, sizes = self._starts[support_classes, None], self.size_per_support[:, None]
        ranks = self._order.argsort()[:, None] - starts
        offsets = 1 + np.arange(pair_count) * (sizes - 1) // max(pair_count, 1)
        self.same_class_indices: IndexArray = self._order[starts + (ranks + offsets) % sizes]
        """Supports x pairs: evenly spaced supports of the same class; itself in a class of one."""

    def pool_costs(self, costs: Float64Array) -> Float64Array:
        """Return the soft minimum of `costs` per class. Each support is one aspect of its class."""
        affinities = np.exp(-_POOLING_RATE * costs.take(self._order, axis=-1))
        means = np.add.reduceat(affinities, self._starts, axis=-1) / self.sizes
        return np.log(means) / -_POOLING_RATE

    def compute_mean_intraclass_cost(self, costs: Float64Array) -> Float64Array:
        """Return the mean of `costs` as episodes x 1 x 1. Requires a class with 2+ supports."""
        support_means = costs.mean(axis=-1).compress(self.size_per_support > 1, axis=-1)
        return support_means.mean(axis=-1)[:, None, None]
