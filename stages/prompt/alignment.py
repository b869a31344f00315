"""The position of each target in its row of digits, for the evidence encoding."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from schemas.episodes import Centres, Episode, Matches
from stages.extract.envelope import Envelopes
from stages.prompt.digits import MAX_DIGITS, DigitFrame

_MAX_RETURNS = 5
_MIN_DIGITS = 10
# Measured with a tokenizer that uses one token per digit, the worst case for rows of digits.
_TOKENS_PER_PAPER_CENTRE = 18
_OVERHEAD_TOKENS_PER_ROW = 16

type Overlay = tuple[int, int]
"""An index into the episode's supports, and the shift in cells that aligns the query with it."""


@dataclass(frozen=True, slots=True)
class TargetLayout:
    """The extent and returns of the target in each row of a block, as Python integers."""

    cell_count: int
    starts: list[int]
    lengths: list[int]
    centre_counts: list[int]
    returns: list[list[int]]
    """The strongest centres within the target, in cells from its start."""

    @classmethod
    def from_envelopes(cls, envelopes: Envelopes, centres: Centres, cell_count: int) -> Self:
        offsets = (centres.positions - envelopes.starts[:, None]) % cell_count
        is_centre = np.arange(offsets.shape[1]) < centres.counts[:, None]
        rows = np.where(is_centre & (offsets < envelopes.lengths[:, None]), offsets, -1).tolist()
        returns = [[offset for offset in row if offset >= 0][:_MAX_RETURNS] for row in rows]
        starts, lengths = envelopes.starts.tolist(), envelopes.lengths.tolist()
        return cls(cell_count, starts, lengths, centres.counts.tolist(), returns)

    def fit_frame(self, rows: Sequence[int], overlay_count: int) -> DigitFrame:
        """Return a frame for the targets in `rows`, within the paper encoding's token count."""
        token_count = _TOKENS_PER_PAPER_CENTRE * sum([self.centre_counts[row] for row in rows])
        digit_count = token_count // (len(rows) + overlay_count) - _OVERHEAD_TOKENS_PER_ROW
        max_length = max([self.lengths[row] for row in rows])
        return DigitFrame.from_length(max_length, min(max(digit_count, _MIN_DIGITS), MAX_DIGITS))

    def compute_margin(self, row: int, frame: DigitFrame) -> int:
        """Return the number of cells before the target of `row` when it is centred in `frame`."""
        return (frame.digit_count * frame.step - self.lengths[row]) // 2

    def iter_overlays(
        self, episode: Episode, matches: Matches, frame: DigitFrame
    ) -> Iterator[list[Overlay]]:
        """Yield, per query of `episode`, an `Overlay` on the nearest support of each class."""
        groups = group_supports_by_class(episode)
        origins = [self.starts[row] - self.compute_margin(row, frame) for row in episode.supports]
        half = self.cell_count // 2
        for query, scores, shifts in zip(
            episode.queries, matches.scores.tolist(), matches.shifts.tolist(), strict=True
        ):
            origin = self.starts[query] - self.compute_margin(query, frame)
            yield [
                (index, (origin - origins[index] - shifts[index] + half) % self.cell_count - half)
                for index in [max(indices, key=scores.__getitem__) for indices in groups]
            ]


def group_supports_by_class(episode: Episode) -> list[list[int]]:
    """Return, for each class of `episode`, the indices of its supports."""
    groups: list[list[int]] = [[] for _ in episode.classes]
    for support_index, class_index in enumerate(episode.support_classes):
        groups[class_index].append(support_index)
    return groups
