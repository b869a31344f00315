"""The matcher as a `Classifier`."""

from collections.abc import Sequence

import numpy as np

from schemas.arrays import Float64Array, IndexArray
from schemas.episodes import Block, Centres, Matches
from stages.match.classifier import Classifier, Scorer, Scores
from stages.match.matcher import Gallery, match_block
from stages.match.matcher.explanation import explain_match


class MatcherClassifier(Classifier):
    outputs = frozenset({"probabilities", "novelty", "shifts", "explanation"})

    def fit(
        self, features: Float64Array, class_indices: IndexArray, seed: Sequence[int] = ()
    ) -> Scorer:
        gallery = Gallery(features, class_indices)
        return lambda queries: _combine_matches([gallery.match_profiles(queries)])

    def score_block(self, block: Block, centres: Centres | None, seed: int) -> Scores:
        return _combine_matches(match_block(block))

    def explain_block(self, block: Block, centres: Centres, scores: Scores) -> list[str]:
        return [
            explain_match(block, centres, episode, matches, query_index)
            for episode, matches in zip(block.episodes, scores.matches, strict=True)
            for query_index in range(len(episode.queries))
        ]


def _combine_matches(episode_matches: Sequence[Matches]) -> Scores:
    probabilities = np.concatenate([matches.probabilities for matches in episode_matches])
    novelty = np.concatenate([matches.novelty for matches in episode_matches])
    return Scores(probabilities.argmax(axis=1), probabilities, novelty, episode_matches)
