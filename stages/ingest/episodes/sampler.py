"""Seeded N-way K-shot episodes."""

from collections.abc import Sequence
from itertools import batched, chain
from random import Random

import numpy as np

from schemas.dataset import Dataset
from schemas.episodes import Block, Episode
from schemas.errors import InputError
from schemas.settings import EpisodeSettings
from stages.ingest.episodes.pools import ClassPool
from stages.ingest.episodes.sampling_plan import make_sampling_plan
from stages.ingest.episodes.separation import separate_copies

_COPY_CHECK_BATCH_SIZE = 32


class EpisodeSampler:
    """A source of episodes by number. The constructor rejects infeasible `settings`.

    A draw can fail only on copies that the initial scan missed or that span classes.

    Rows of a separate `support` set are indexed from `len(data)`. `settings.where` then selects
    the queries, and thereby the classes; every support of those classes may be drawn.
    """

    def __init__(
        self, data: Dataset, settings: EpisodeSettings, support: Dataset | None = None
    ) -> None:
        self._data, self._settings, self._support = data, settings, support
        self._support_offset = 0 if support is None else len(data)
        plan = make_sampling_plan(data, settings, support)
        self._groups, self._detector, self.notes = plan.groups, plan.copy_detector, plan.notes
        if plan.has_copies:  # fail early on a class with too few distinct profiles
            for pool in chain(*self._groups):
                random = Random(0)
                queries, supports = pool.draw_supports(pool.draw_queries(random), random)
                self._separate_copies([pool], [queries], [supports], random)

    def draw_episode(self, number: int) -> Episode:
        """Return an episode that depends only on `data`, `support`, `settings` and `number`."""
        return self._draw_batch([number])[0]

    def draw_block(self, numbers: Sequence[int]) -> Block:
        """Return the episodes with these `numbers`, and the profiles that they use."""
        batches = batched(numbers, _COPY_CHECK_BATCH_SIZE, strict=False)
        episodes = [episode for batch in batches for episode in self._draw_batch(batch)]
        return make_block(episodes, self._data, self._support)

    def _draw_batch(self, numbers: Sequence[int]) -> list[Episode]:
        """Draw episodes `numbers`, check for copies in one pass, and redraw any with a copy."""
        episodes = [self._draw_episode(number, has_copy=False) for number in numbers]
        if self._detector is None:
            return episodes
        queries, rows = np.unique([e.queries for e in episodes], return_inverse=True)
        supports, columns = np.unique([e.supports for e in episodes], return_inverse=True)
        pairs = rows[:, :, None], columns[:, None, :]
        mask = np.zeros((len(queries), len(supports)), dtype=np.bool_)
        mask[pairs] = True
        is_copy = self._detector.find_copies(queries, supports - self._support_offset, mask)
        return [
            self._draw_episode(episode.number, has_copy=True) if has_copy else episode
            for episode, has_copy in zip(episodes, is_copy[pairs].any(axis=(1, 2)), strict=True)
        ]

    def _draw_episode(self, number: int, *, has_copy: bool) -> Episode:
        settings = self._settings
        random = Random(settings.seed << 64 | int(number))
        # Supports are drawn last, so that classes and queries do not depend on `settings.shots`.
        pools = random.sample(random.choice(self._groups), settings.ways + settings.open_set)
        pool_queries = [pool.draw_queries(random) for pool in pools]
        order = list(range(len(pools) * settings.queries))
        random.shuffle(order)

        classes = tuple([pool.label for pool in pools[: settings.ways]])
        pool_supports: list[list[int]] = [[] for _ in pools]
        for i in range(settings.ways):
            pool_queries[i], pool_supports[i] = pools[i].draw_supports(pool_queries[i], random)
        if has_copy:
            self._separate_copies(pools, pool_queries, pool_supports, random)
        supports, queries = list(chain(*pool_supports)), list(chain(*pool_queries))
        true_labels = (*classes, None)
        return Episode(
            number=number,
            classes=classes,
            supports=tuple([row + self._support_offset for row in supports]),
            support_classes=tuple([index // settings.shots for index in range(len(supports))]),
            queries=tuple([queries[index] for index in order]),
            truths=tuple([true_labels[index // settings.queries] for index in order]),
        )

    def _separate_copies(
        self,
        pools: list[ClassPool],
        queries: list[list[int]],
        supports: list[list[int]],
        random: Random,
    ) -> None:
        assert self._detector is not None
        if pool := separate_copies(self._detector, pools, queries, supports, random):
            raise InputError(
                f"{self._data.name}: class {pool.label!r} cannot provide {pool.requirement} such "
                "that the supports are not copies of the queries. Profiles that differ only by "
                "gain or rounding are copies. Lower these counts, add distinct profiles, or "
                f"exclude the class with --where {f'class!={pool.label}'!r}."
            )


def make_block(episodes: Sequence[Episode], data: Dataset, support: Dataset | None) -> Block:
    """Read each profile of `episodes` once, and reindex the episodes by row of the block."""
    used_rows = sorted({row for episode in episodes for row in episode.supports + episode.queries})
    get_block_row = {row: index for index, row in enumerate(used_rows)}.__getitem__
    profile_ids = np.array(used_rows, dtype=np.intp)
    split = int(profile_ids.searchsorted(len(data)))
    amplitudes = np.empty((len(profile_ids), data.cell_count))
    if split:
        amplitudes[:split] = data.amplitudes(profile_ids[:split])
    if split < len(profile_ids):
        assert support is not None, "an episode has a row index beyond `data`"
        amplitudes[split:] = support.amplitudes(profile_ids[split:] - len(data))
    reindexed = tuple(
        Episode(
            number=episode.number,
            classes=episode.classes,
            supports=tuple(map(get_block_row, episode.supports)),
            support_classes=episode.support_classes,
            queries=tuple(map(get_block_row, episode.queries)),
            truths=episode.truths,
        )
        for episode in episodes
    )
    return Block(reindexed, amplitudes, profile_ids)
