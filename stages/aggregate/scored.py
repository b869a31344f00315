"""The true and predicted classes of the queries that one classifier finished."""

from dataclasses import dataclass, fields

import numpy as np

from schemas.arrays import BoolArray, IndexArray

NO_ANSWER = -1


@dataclass(frozen=True, slots=True, eq=False)
class ScoredQueries:
    """Arrays with one entry per finished query, in any order."""

    episode: IndexArray
    position: IndexArray
    """The query's index in its episode. `episode` and `position` identify the query."""
    profile: IndexArray
    supports: IndexArray
    """Queries x supports: the profile ids of the episode's supports."""
    true_class: IndexArray
    """Classes count from 0. In an open-set run, "none of these" is an additional class."""
    predicted_class: IndexArray
    """NO_ANSWER where the model chose no class."""

    def __len__(self) -> int:
        return len(self.true_class)

    @property
    def is_correct(self) -> BoolArray:
        return np.equal(self.predicted_class, self.true_class)

    @property
    def is_answered(self) -> BoolArray:
        return np.not_equal(self.predicted_class, NO_ANSWER)

    def select_rows(self, rows: IndexArray) -> ScoredQueries:
        return ScoredQueries(*(getattr(self, field.name)[rows] for field in fields(self)))

    def sort_rows(self) -> ScoredQueries:
        """Return a copy sorted by `episode` and `position`, which makes rounding reproducible."""
        return self.select_rows(np.lexsort((self.position, self.episode)))
