"""Stratified sampling of the queries for the query browser."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from pipeline.report.stored_queries import StoredQuery, iter_stored_queries
from pipeline.store.reader import RunReader, StoredTrial


def sample_queries(run: RunReader, trials: Sequence[StoredTrial], size: int) -> list[StoredQuery]:
    """Return up to `size` queries, round-robin over trials, then correctness, then true classes.

    Every prefix is therefore stratified too. Episodes are random, so the first queries of a
    stratum are an unbiased sample of it, and are the same for most models.
    """
    trial_size = min(size, 4 * size // max(len(trials), 1) + 1)  # the surplus covers short trials
    samples = [_sample_trial(run, trial, trial_size, index) for index, trial in enumerate(trials)]
    return list(islice(_interleave_groups(samples), size))


def _sample_trial(run: RunReader, trial: StoredTrial, size: int, offset: int) -> list[StoredQuery]:
    """Sample `trial`. `offset` rotates the strata, so samples of small `size` vary in class."""
    strata: dict[bool | None, dict[str, list[StoredQuery]]] = defaultdict(lambda: defaultdict(list))
    for query in iter_stored_queries(run, trial):
        if len(stratum := strata[query.is_correct][query.true_label]) < size:
            stratum.append(query)
    groups = [
        _interleave_groups([by_class[name] for name in sorted(by_class)], offset)
        for by_class in strata.values()
    ]
    return list(islice(_interleave_groups(groups, offset), size))


def _interleave_groups[T](groups: Iterable[Iterable[T]], start_index: int = 0) -> Iterator[T]:
    iterators = deque(map(iter, groups))
    iterators.rotate(-start_index)
    while iterators:
        iterator = iterators.popleft()
        for item in islice(iterator, 1):
            yield item
            iterators.append(iterator)
