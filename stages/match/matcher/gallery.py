"""Batched matching of queries against a fixed support set, or against each episode's own."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from schemas.arrays import Float64Array, IndexArray
from schemas.episodes import Block, Matches
from stages.match.matcher.classes import ClassPartition
from stages.match.matcher.costs import SupportTemplates
from stages.match.matcher.echoes import Echoes, find_echoes, fit_grid, wrap_offsets
from stages.match.matcher.features import FeatureExtractor
from stages.match.matcher.novelty import NoveltyDetector
from stages.match.matcher.scoring import ClassScorer

_PAIR_BATCH_SIZE = 2048  # bounds memory, and keeps the correlations in the CPU cache
_HALF_SIMILARITY_COST = 15.0


class _SupportSets:
    """The prepared supports of several episodes that share one class partition."""

    def __init__(self, echoes: Echoes, rows: IndexArray, classes: ClassPartition) -> None:
        grid = fit_grid(echoes, rows)
        self._extractor = FeatureExtractor(grid)
        supports = self._extractor.extract_features(echoes, rows)
        self._templates = SupportTemplates(supports, grid, echoes.cell_count)
        intraclass = self._templates.compute_costs(supports, classes.same_class_indices)
        self._scorer = ClassScorer(classes, intraclass, grid)
        self._detector = NoveltyDetector(classes, intraclass, supports, grid)
        self._support_indices = np.arange(rows.shape[1])[None]
        self._pairs_per_query = rows.size

    def match_queries(self, echoes: Echoes, rows: IndexArray) -> list[Matches]:
        """Return the matches of each episode. `rows` indexes `echoes`, as episodes x queries."""
        batches = _iter_batch_slices(rows.shape[1], self._pairs_per_query)
        results = [self._match_batch(echoes, rows[:, batch]) for batch in batches]
        fields = [np.concatenate(field, axis=1) for field in zip(*results, strict=True)]
        return [Matches(*episode) for episode in zip(*fields, strict=True)]

    def _match_batch(
        self, echoes: Echoes, rows: IndexArray
    ) -> tuple[Float64Array, Float64Array, Float64Array, IndexArray]:
        queries = self._extractor.extract_features(echoes, rows)
        pairs = self._templates.compute_costs(queries, self._support_indices)
        peak_weight = self._scorer.compute_peak_weight(queries, pairs)
        costs = pairs.echo_costs + peak_weight * (pairs.peak_costs - pairs.echo_costs)
        shifts = np.where(peak_weight > 0.5, pairs.peak_shifts, np.rint(pairs.echo_shifts))
        return (
            self._scorer.compute_probabilities(queries, pairs, costs),
            self._detector.compute_novelty(queries, pairs),
            1 / (1 + np.square(np.square(costs / _HALF_SIMILARITY_COST))),
            wrap_offsets(shifts, echoes.cell_count).astype(np.intp),
        )


def _iter_batch_slices(item_count: int, pairs_per_item: int) -> Iterator[slice]:
    """Yield batch slices over `item_count` items; for 0, one empty slice to keep result shapes."""
    size = max(_PAIR_BATCH_SIZE // pairs_per_item, 1)
    return (slice(start, start + size) for start in range(0, max(item_count, 1), size))


class Gallery:
    """A fixed support set, prepared once. It is immutable and thread-safe.

    `supports` is supports x cells of finite, non-negative amplitudes. `support_classes` holds their
    class indices, consecutive from 0.
    """

    def __init__(self, supports: Float64Array, support_classes: IndexArray) -> None:
        rows = np.arange(len(supports))[None]
        self._supports = _SupportSets(find_echoes(supports), rows, ClassPartition(support_classes))

    def match_profiles(self, amplitudes: Float64Array) -> Matches:
        """Compare each row of `amplitudes` (queries x cells) with every support."""
        rows = np.arange(len(amplitudes))[None]
        return self._supports.match_queries(find_echoes(amplitudes), rows)[0]


def match_block(block: Block) -> list[Matches]:
    """Match queries with supports per episode of `block`. Episodes and queries are independent."""
    echoes = find_echoes(block.amplitudes)
    indices_by_layout = defaultdict(list)
    for index, episode in enumerate(block.episodes):
        indices_by_layout[episode.support_classes, len(episode.queries)].append(index)

    matches: dict[int, Matches] = {}
    for (support_classes, query_count), indices in indices_by_layout.items():
        classes = ClassPartition(np.array(support_classes))
        supports = np.array([block.episodes[index].supports for index in indices], np.intp)
        queries = np.array([block.episodes[index].queries for index in indices], np.intp)
        for batch in _iter_batch_slices(len(indices), len(support_classes) * max(query_count, 1)):
            support_sets = _SupportSets(echoes, supports[batch], classes)
            results = support_sets.match_queries(echoes, queries[batch])
            matches.update(zip(indices[batch], results, strict=True))
    return [matches[index] for index in range(len(block.episodes))]
