"""The interface of a classifier that needs no LLM. To add one, see `registry.CLASSIFIERS`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np

from schemas.arrays import Float64Array, IndexArray
from schemas.episodes import Block, Centres, Matches

UNKNOWN_THRESHOLD = 0.5
"""The minimum novelty at which an open-set answer is "none of these"."""

type ClassifierOutput = Literal["probabilities", "novelty", "shifts", "explanation"]
type Scorer = Callable[[Float64Array], Scores]


@dataclass(frozen=True, slots=True, eq=False)
class Scores:
    """A classifier's outputs, with one row per query. An undeclared output is None."""

    class_indices: IndexArray
    probabilities: Float64Array | None = None
    novelty: Float64Array | None = None
    matches: Sequence[Matches] = ()
    """One per episode if the classifier declares "shifts", else empty."""

    def select_classes(self, open_set: bool) -> tuple[IndexArray, Float64Array | None]:
        """Return each query's class index and confidence (None if `probabilities` is None).

        If `open_set` is true, an index equal to the class count denotes an unknown class.
        """
        if self.probabilities is None:
            return self.class_indices, None
        confidence = self.probabilities.max(axis=1)
        if not open_set or self.novelty is None:
            return self.class_indices, confidence
        is_unknown = self.novelty >= UNKNOWN_THRESHOLD
        return (
            np.where(is_unknown, self.probabilities.shape[1], self.class_indices),
            np.where(is_unknown, self.novelty, confidence * (1 - self.novelty)),
        )


class Classifier(ABC):
    """Fits on supports and scores queries. An instance is stateless, so threads can share it."""

    outputs: ClassVar[frozenset[ClassifierOutput]] = frozenset()
    needs_centres: ClassVar[bool] = False
    """Whether the features are the centres' positions and amplitudes, instead of the profile."""
    holds_gil: ClassVar[bool] = False
    """Whether it must run in worker processes to use several cores."""
    max_block_episodes: ClassVar[int | None] = None
    """A slow classifier limits its block size, so that the workers get equal loads."""

    @abstractmethod
    def fit(
        self, features: Float64Array, class_indices: IndexArray, seed: Sequence[int] = ()
    ) -> Scorer:
        """Fit on `features` (supports x features); return a function that scores query features."""

    def score_block(self, block: Block, centres: Centres | None, seed: int) -> Scores:
        """Score the queries of each episode of `block` in order, against its own supports."""
        features = block.amplitudes
        if centres and self.needs_centres:
            pairs = np.stack([centres.positions, centres.amplitudes], axis=-1)
            features = pairs.reshape(len(pairs), -1)
        parts = []
        for episode in block.episodes:
            supports, labels = features[list(episode.supports)], np.array(episode.support_classes)
            scorer = self.fit(supports, labels, (seed, episode.number))
            parts.append(scorer(features[list(episode.queries)]))
        columns = zip(*((p.class_indices, p.probabilities, p.novelty) for p in parts), strict=True)
        indices, probabilities, novelty = (
            None if c[0] is None else np.concatenate(c) for c in columns
        )
        assert indices is not None
        return Scores(indices, probabilities, novelty, [m for part in parts for m in part.matches])

    def explain_block(self, block: Block, centres: Centres, scores: Scores) -> list[str]:
        """Return one explanation per query in `scores`. Override to declare "explanation"."""
        return [""] * len(scores.class_indices)
