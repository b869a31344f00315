"""Iteration over a trial's stored queries, with episodes read page by page."""

from collections.abc import Iterator
from typing import NamedTuple

from pipeline.store.reader import RunReader, StoredAnswer, StoredTrial
from pipeline.summaries.predictions import iter_voted_answers
from schemas.answers import format_query_id
from schemas.calls import NONE_OF_THESE, UNFINISHED
from schemas.episodes import Episode

_QUERIES_PER_PAGE = 3000


class StoredQuery(NamedTuple):
    """A query with its stored answer, of any outcome."""

    trial: StoredTrial
    episode: Episode
    answer: StoredAnswer

    @property
    def id(self) -> str:
        return format_query_id(self.trial.id, self.answer.episode, self.answer.position)

    @property
    def profile_id(self) -> int:
        return self.episode.queries[self.answer.position]

    @property
    def true_label(self) -> str:
        label = self.episode.truths[self.answer.position]
        return NONE_OF_THESE if label is None else label

    @property
    def label(self) -> str | None:
        return self.get_label(self.answer.choice)

    @property
    def is_correct(self) -> bool | None:
        """Whether the prediction is correct; None for a failed or skipped (unscored) query."""
        return None if self.answer.outcome in UNFINISHED else self.label == self.true_label

    def get_label(self, class_index: int | None) -> str | None:
        return None if class_index is None else (*self.episode.classes, NONE_OF_THESE)[class_index]


def iter_stored_queries(run: RunReader, trial: StoredTrial) -> Iterator[StoredQuery]:
    """Yield the queries of `trial` that have an answer, ordered by episode and position."""
    page_size = max(_QUERIES_PER_PAGE // trial.queries_per_episode, 1)
    episodes: dict[int, Episode] = {}
    for answer in iter_voted_answers(run, trial):
        if (number := answer.episode) not in episodes:
            episodes = run.read_episodes(trial.task_id, range(number, number + page_size))
        yield StoredQuery(trial, episodes[number], answer)
