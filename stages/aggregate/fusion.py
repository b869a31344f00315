"""The fusion of a track's profiles into one decision.

A track keeps an exponentially weighted mean of its profiles' log-probabilities. The values are
corrected for hub supports (close to every query), so that bias does not accumulate. A mean replaces
a sum, because pulses are correlated: a profile gains weight only as far as it differs from the
previous one, and a repeated pulse leaves the confidence unchanged.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from schemas.arrays import BoolArray, Float64Array, IndexArray
from schemas.episodes import Matches

_DECAY = 0.92  # a half-life of 8 profiles
_MIN_PROBABILITY = 0.003  # bounds the influence of one outlier
_DOUBLING_SIMILARITY_CHANGE = 0.1  # this change in the best similarity doubles a profile's weight
# Above 0.5, because a known target can stay for long at an aspect that no support covers.
_NOVELTY_THRESHOLD = 0.6
_LOG_ODDS_PER_NOVELTY = 10.0


@dataclass(frozen=True, slots=True, eq=False)
class TrackDecisions:
    """For each profile of a batch, the decision for its track after including that profile."""

    class_indices: IndexArray
    """The most probable of the gallery's classes, even where `is_unknown`."""
    is_unknown: BoolArray
    confidence: Float64Array
    """The probability of that class or, where `is_unknown`, of an unknown class."""


class TrackFusion:
    """The evidence of all live tracks against one gallery. Not thread-safe.

    A track holds one float per class, plus three, until `remove_track`. When the gallery changes,
    create a new instance, which resets every track.
    """

    def __init__(self) -> None:
        self._sums: dict[Hashable, Float64Array] = {}
        self._last_similarities: dict[Hashable, float] = {}

    def __len__(self) -> int:
        return len(self._sums)

    def update_tracks(self, tracks: Sequence[Hashable], matches: Matches) -> TrackDecisions:
        """Add `matches`, oldest first. `tracks` may be new, interleaved and repeated.

        The decisions do not depend on how the stream is split into batches.
        """
        weights = self._compute_weights(tracks, matches.scores.max(axis=1))
        evidence = weights[:, None] * np.log(matches.probabilities + _MIN_PROBABILITY)
        sums = np.column_stack([evidence, matches.novelty, np.ones(len(tracks))])
        for track, row in zip(tracks, sums, strict=True):
            if (previous := self._sums.get(track)) is not None:
                row += previous
            self._sums[track] = _DECAY * row
        mean, novelty = sums[:, :-2] / sums[:, -1:], sums[:, -2] / sums[:, -1]

        p_class = 1 / np.exp(mean - mean.max(axis=1, keepdims=True)).sum(axis=1)
        p_known = 1 / (1 + np.exp(_LOG_ODDS_PER_NOVELTY * (novelty - _NOVELTY_THRESHOLD)))
        is_unknown = novelty >= _NOVELTY_THRESHOLD
        confidence = np.where(is_unknown, 1 - p_known, p_known * p_class)
        return TrackDecisions(mean.argmax(axis=1), is_unknown, confidence)

    def remove_track(self, track: Hashable) -> None:
        """Free the state of `track`, if there is any."""
        self._sums.pop(track, None)
        self._last_similarities.pop(track, None)

    def _compute_weights(self, tracks: Sequence[Hashable], scores: Float64Array) -> Float64Array:
        """Return weights from 1 to 2, by the change in `scores` since the track's last profile."""
        changes = []
        for track, similarity in zip(tracks, scores.tolist(), strict=True):
            changes.append(similarity - self._last_similarities.get(track, similarity))
            self._last_similarities[track] = similarity
        weights: Float64Array = 1 + np.minimum(np.abs(changes) / _DOUBLING_SIMILARITY_CHANGE, 1)
        return weights
