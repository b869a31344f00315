"""The evidence encoding: aligned, denoised envelopes, with lengths, returns and match scores.

Supports are centred in their rows, independently of the query. The query is rendered once per
class, shifted to align with that class's nearest support.
"""

from collections.abc import Iterator, Sequence

from schemas.calls import NONE_OF_THESE
from schemas.episodes import Block, Centres, Episode, Matches
from schemas.settings import Settings
from stages.extract.envelope import find_envelopes
from stages.prompt.alignment import TargetLayout, group_supports_by_class
from stages.prompt.digits import DigitFrame, render_digit_rows
from stages.prompt.encoding import Encoding, EpisodeText

DIGITS = "Digits give the denoised echo along range; returns are its peaks, in cells along the row."
OVERLAYS = "The query is moved to fit each class's closest support."
SCORES = "Scores and chances come from a fallible matcher."


class EvidenceEncoding(Encoding):
    cites = True

    def __init__(self, settings: Settings, resolution_m: float | None) -> None:
        super().__init__(settings, resolution_m)
        self.needs_matches = settings.shots > 0
        self.shows_scores = self.needs_matches and settings.scores
        parts = {DIGITS: True, OVERLAYS: self.needs_matches, SCORES: self.shows_scores}
        self.legend = " ".join(part for part, is_shown in parts.items() if is_shown)

    def encode(
        self, block: Block, centres: Centres, matches: Sequence[Matches] | None
    ) -> list[EpisodeText]:
        envelopes = find_envelopes(block.amplitudes)
        targets = TargetLayout.from_envelopes(envelopes, centres, block.amplitudes.shape[1])
        layouts: list[_FewShotLayout] | list[_ZeroShotLayout]
        if matches is None:
            layouts = [_ZeroShotLayout(self, targets, episode) for episode in block.episodes]
        else:
            pairs = zip(block.episodes, matches, strict=True)
            layouts = [_FewShotLayout(self, targets, *pair) for pair in pairs]
        # All rows of the block are rendered in one call; each layout consumes its own, in order.
        views = [view for layout in layouts for view in layout.views]
        rows = iter(render_digit_rows(envelopes, views))
        return [layout.render_text(rows) for layout in layouts]


class _FewShotLayout:
    """An episode whose queries are aligned with its supports, all in one frame."""

    def __init__(
        self, encoding: Encoding, targets: TargetLayout, episode: Episode, matches: Matches
    ) -> None:
        self._encoding, self._targets = encoding, targets
        self._episode, self._matches = episode, matches
        self._frame = frame = targets.fit_frame(episode.supports, len(episode.classes))
        self._overlays = list(targets.iter_overlays(episode, matches, frame))
        self.views = [(row, targets.compute_margin(row, frame), frame) for row in episode.supports]
        for row, overlays in zip(episode.queries, self._overlays, strict=True):
            margin = targets.compute_margin(row, frame)
            self.views += [(row, margin + shift, frame) for _, shift in overlays]

    def render_text(self, rows: Iterator[str]) -> EpisodeText:
        episode, targets, frame = self._episode, self._targets, self._frame
        supports = [
            f"{next(rows)} {_describe_target(targets, row, frame)[0]}" for row in episode.supports
        ]
        queries, citable = [], []
        for row, overlays, scores in zip(
            episode.queries, self._overlays, self._iter_score_texts(), strict=True
        ):
            text, returns = _describe_target(targets, row, frame)
            for name, (index, shift), score in zip(episode.classes, overlays, scores, strict=True):
                text += f"\nMoved {shift:+} onto {index + 1}, class {name}: {next(rows)}{score}"
            queries.append(text)
            citable.append(returns)
        note = _describe_scale(frame, self._encoding.resolution_m)
        return EpisodeText(supports, queries, citable, note)

    def _iter_score_texts(self) -> Iterator[list[str]]:
        """Yield, per query, the matcher's scores and probability for each class."""
        matches, groups = self._matches, group_supports_by_class(self._episode)
        if not self._encoding.shows_scores:
            yield from [[""] * len(groups)] * len(matches.scores)
            return
        arrays = matches.scores, matches.probabilities, matches.novelty
        for scores, probabilities, novelty in zip(*[a.tolist() for a in arrays], strict=True):
            percents = [str(round(100 * score)) for score in scores]
            texts = [
                f" score {' '.join([percents[i] for i in group])}, chance {round(100 * fraction)}%"
                for group, fraction in zip(groups, probabilities, strict=True)
            ]
            if self._encoding.settings.open_set:
                texts[-1] += f"\nChance of {NONE_OF_THESE}: {round(100 * novelty)}%"
            yield texts


class _ZeroShotLayout:
    """An episode without supports: each query is centred in its own frame."""

    def __init__(self, encoding: Encoding, targets: TargetLayout, episode: Episode) -> None:
        self._resolution_m, self._targets = encoding.resolution_m, targets
        frames = [(row, targets.fit_frame([row], overlay_count=0)) for row in episode.queries]
        self.views = [(row, targets.compute_margin(row, frame), frame) for row, frame in frames]

    def render_text(self, rows: Iterator[str]) -> EpisodeText:
        queries, citable = [], []
        for row, _, frame in self.views:
            text, returns = _describe_target(self._targets, row, frame)
            queries.append(f"{next(rows)} {text}\n{_describe_scale(frame, self._resolution_m)}")
            citable.append(returns)
        return EpisodeText([], queries, citable)


def _describe_target(
    targets: TargetLayout, row: int, frame: DigitFrame
) -> tuple[str, tuple[int, ...]]:
    """Return the length and returns of `row`, centred in `frame`, as text, and the positions."""
    margin = targets.compute_margin(row, frame)
    returns = tuple([margin + offset for offset in targets.returns[row]])
    positions = " ".join(map(str, returns)) or "none"
    return f"length {targets.lengths[row]}, returns {positions}", returns


def _describe_scale(frame: DigitFrame, resolution_m: float | None) -> str:
    metres = "" if resolution_m is None else f" ({resolution_m:.3g} m a cell)"
    return f"Cells per digit: {frame.step}{metres}"
