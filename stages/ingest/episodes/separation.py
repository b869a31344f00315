"""Replacement of an episode's rows until none of its supports is a copy of one of its queries."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from random import Random

import numpy as np

from schemas.arrays import BoolArray, IndexArray
from stages.ingest.episodes.copies import CopyDetector
from stages.ingest.episodes.pools import ClassPool

_MAX_ATTEMPTS = 64
_MAX_REJECTED_ROWS = 1024


def separate_copies(
    detector: CopyDetector,
    pools: Sequence[ClassPool],
    queries: list[list[int]],
    supports: list[list[int]],
    random: Random,
) -> ClassPool | None:
    """Replace copies in `queries` and `supports` in place. Return a pool that failed, or None.

    `queries` and `supports` have one list per pool; an open-set class has no supports. Queries are
    replaced only if their copies leave too few supports.
    """

    def is_query_copy(rows: IndexArray) -> BoolArray:
        return detector.find_copies(np.concatenate(queries), rows).any(axis=0)

    def is_support_copy(rows: IndexArray) -> BoolArray:
        return detector.find_copies(rows, np.array([*chain(*supports)])).any(axis=1)

    for _ in range(_MAX_ATTEMPTS):
        failed = [
            index
            for index, pool in enumerate(pools)
            if not _replace_rows(
                supports[index], pool.iter_supports(queries[index], random), is_query_copy
            )
        ]
        if not failed:
            return None
        replaced = [
            _replace_rows(rows, pool.iter_queries(pool_supports, random), is_support_copy)
            for pool, rows, pool_supports in zip(pools, queries, supports, strict=True)
        ]
        if all(replaced):
            return None
        for index, pool in enumerate(pools):
            if supports[index] and (index in failed or not replaced[index]):
                new_queries = pool.draw_queries(random)
                queries[index], supports[index] = pool.draw_supports(new_queries, random)
    return pools[failed[0]]


def _replace_rows(
    rows: list[int], alternatives: Iterator[int], is_rejected: Callable[[IndexArray], BoolArray]
) -> bool:
    """Replace the rejected `rows` in place. Return False if there are too few `alternatives`."""
    current = set(rows)
    unused = (row for row in alternatives if row not in current)
    candidates = islice(chain(rows, unused), 2 * len(rows) + _MAX_REJECTED_ROWS)
    accepted: list[int] = []
    batch_size = len(rows)
    while len(accepted) < len(rows):
        batch = np.fromiter(islice(candidates, batch_size), dtype=np.intp)
        if not batch.size:
            return False
        accepted += batch[~is_rejected(batch)].tolist()
        batch_size *= 2
    rows[:] = accepted[: len(rows)]
    return True
