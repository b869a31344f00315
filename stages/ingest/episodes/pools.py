"""Sampling of one class's queries and supports, subject to the gaps between them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from random import Random

import numpy as np

from schemas.arrays import IndexArray
from stages.ingest.episodes.gaps import Gap

_MAX_REJECTIONS = 24  # in rejection sampling, before all supports are filtered at once
_MAX_ANCHORS = 32  # centres tried for a cluster of supports


@dataclass(frozen=True, eq=False)
class ClassPool:
    """The candidate rows of one class, in one polarisation unless polarisations may mix."""

    label: str
    queries: IndexArray
    supports: IndexArray
    n_query: int
    n_shot: int
    gaps: tuple[Gap, ...]

    @property
    def requirement(self) -> str:
        return f"{self.n_shot} supports (--shots) and {self.n_query} queries (--queries)"

    @property
    def is_feasible(self) -> bool:
        """Whether the pool can provide an episode. If so, drawing never fails."""
        if len(self.queries) < self.n_query or len(self.supports) < self.n_shot:
            return False
        return not self.n_shot or self._fallback_queries is not None

    def draw_queries(self, random: Random) -> list[int]:
        return _sample_rows(self.queries, self.n_query, random)

    def draw_supports(self, queries: list[int], random: Random) -> tuple[list[int], list[int]]:
        """Return (queries, supports). `queries` are redrawn only if too few supports remain."""
        while (supports := self._try_draw_supports(queries, random)) is None:
            # Reserve a cluster of supports first, so that the second pass cannot fail.
            anchors = islice(_iter_shuffled_rows(self.supports, random), _MAX_ANCHORS)
            candidates = self._find_feasible_queries(anchors)
            candidates = self._fallback_queries if candidates is None else candidates
            assert candidates is not None, "the pool is infeasible"
            queries = _sample_rows(candidates, self.n_query, random)
        return queries, supports

    def iter_supports(self, queries: list[int], random: Random) -> Iterator[int]:
        """Yield, in random order, the supports that satisfy every gap from `queries`."""
        yield from _iter_shuffled_rows(self._filter_supports(queries), random)

    def iter_queries(self, supports: list[int], random: Random) -> Iterator[int]:
        """Yield, in random order, the queries that satisfy every gap from `supports`."""
        yield from _iter_shuffled_rows(self._filter_queries(supports), random)

    def _try_draw_supports(self, queries: list[int], random: Random) -> list[int] | None:
        supports: list[int] = []
        if not self.n_shot:
            return supports
        if len(queries) <= _MAX_REJECTIONS:
            for row in islice(
                _iter_shuffled_rows(self.supports, random), self.n_shot + _MAX_REJECTIONS
            ):
                if self._can_support(row, queries):
                    supports.append(row)
                    if len(supports) == self.n_shot:
                        return supports
        rows = self._filter_supports(queries)
        return _sample_rows(rows, self.n_shot, random) if len(rows) >= self.n_shot else None

    def _filter_supports(self, queries: list[int]) -> IndexArray:
        rows = self.supports
        for gap in self.gaps:
            references = gap.query_coordinates[queries]
            rows = rows[~gap.is_near_any(gap.support_coordinates[rows], references)]
        return rows

    def _filter_queries(self, supports: IndexArray | list[int]) -> IndexArray:
        rows = self.queries
        for gap in self.gaps:
            references = gap.support_coordinates[supports]
            rows = rows[~gap.is_near_any(gap.query_coordinates[rows], references)]
        return rows

    def _can_support(self, support: int, queries: list[int]) -> bool:
        for gap in self.gaps:
            for query in queries:
                if gap.is_near(query, support):
                    return False
        return True

    @cached_property
    def _fallback_queries(self) -> IndexArray | None:
        # The extremes of each axis come first, because they exclude the fewest queries.
        axes = [gap.support_coordinates[self.supports] for gap in self.gaps]
        extremes = [index for axis in axes for index in (axis.argmin(), axis.argmax())]
        spaced = range(0, len(self.supports), max(1, len(self.supports) // _MAX_ANCHORS))
        return self._find_feasible_queries(self.supports[[*extremes, *spaced]].tolist())

    def _find_feasible_queries(self, anchors: Iterable[int]) -> IndexArray | None:
        """Return the queries valid for the first cluster in `anchors` that leaves `n_query`."""
        for anchor in anchors:
            distances = np.zeros(len(self.supports))
            for gap in self.gaps:
                distances += gap.compute_distances(self.supports, anchor)
            cluster = self.supports[distances.argsort(kind="stable")[: self.n_shot]]
            if len(queries := self._filter_queries(cluster)) >= self.n_query:
                return queries
        return None


def _sample_rows(rows: IndexArray, count: int, random: Random) -> list[int]:
    return list(islice(_iter_shuffled_rows(rows, random), count))


def _iter_shuffled_rows(rows: IndexArray, random: Random) -> Iterator[int]:
    """Yield `rows` in random order, in constant time per row (lazy Fisher-Yates shuffle)."""
    swaps: dict[int, int] = {}
    for last_index in range(len(rows) - 1, -1, -1):
        index = int(random.random() * (last_index + 1))
        yield rows.item(swaps.get(index, index))
        swaps[index] = swaps.get(last_index, last_index)
