"""Text explanations of the matcher's predictions, verifiable against the scattering centres."""

from dataclasses import dataclass

import numpy as np

from schemas.episodes import Block, Centres, Episode, Matches
from stages.match.classifier import UNKNOWN_THRESHOLD

_MIN_TOLERANCE_CELLS = 2
_TOLERANCE_TO_EXTENT = 1 / 30  # the extent is the interval that the query's returns cover
_MAX_TOLERANCE_TO_PROFILE = 1 / 128  # noise peaks can cover the whole profile


@dataclass(frozen=True, slots=True)
class _ClassFit:
    """The alignment of one class's nearest support with the query, in the query's cells."""

    description: str
    probability: float
    similarity: float
    matched: set[int]
    """The query's returns that the support also has."""
    extra: set[int]
    """The support's returns that the query lacks."""


def explain_match(
    block: Block, centres: Centres, episode: Episode, matches: Matches, query_index: int
) -> str:
    """Explain the class of `episode.queries[query_index]`. `centres` covers the rows of `block`."""
    cell_count = block.amplitudes.shape[1]
    returns = _get_returns(centres, episode.queries[query_index])
    tolerance = _compute_tolerance(returns, cell_count)
    probabilities, scores = matches.probabilities[query_index], matches.scores[query_index]

    def fit_class(class_index: int) -> _ClassFit:
        indices = np.flatnonzero(np.equal(episode.support_classes, class_index))
        rank = int(scores[indices].argmax())
        nearest = indices[rank]
        shift = int(matches.shifts[query_index, nearest])
        support_returns = _get_returns(centres, episode.supports[nearest])
        shifted = {(cell + shift) % cell_count for cell in support_returns}
        probability, similarity = probabilities[class_index], scores[nearest]
        description = (
            f"{episode.classes[class_index]} (probability {probability:.2f}), whose support "
            f"{rank + 1} has similarity {similarity:.2f} at a shift of {shift:+d} cells"
        )
        matched, extra = _pair_returns(returns, shifted, tolerance, cell_count)
        return _ClassFit(description, probability, similarity, matched, extra)

    best, *others = map(fit_class, np.argsort(-probabilities, kind="stable")[:2])
    sentences = [
        f"Closest is {best.description}.",
        f"The query's returns that it matches to within {tolerance} cells: "
        f"{len(best.matched)} of {len(returns)}, at {_format_cells(best.matched)}."
        if best.matched
        else "No single return matches, so this rests on the echo's overall shape.",
        *(f"Next is {other.description}: {_describe_difference(best, other)}." for other in others),
    ]
    if (novelty := matches.novelty[query_index]) >= UNKNOWN_THRESHOLD:
        sentences.append(f"No class fits well: it is none of them with probability {novelty:.2f}.")
    return " ".join(sentences)


def _get_returns(centres: Centres, row: int) -> list[int]:
    positions: list[int] = centres.positions[row, : centres.counts[row]].tolist()
    return positions


def _wrap_offset(offset: int, cell_count: int) -> int:
    return (offset + cell_count // 2) % cell_count - cell_count // 2


def _compute_tolerance(returns: list[int], cell_count: int) -> int:
    """Return the maximum distance, in cells, at which a support return matches one of `returns`."""
    offsets = [_wrap_offset(cell - returns[0], cell_count) for cell in returns]
    extent = max(offsets, default=0) - min(offsets, default=0)
    tolerance = min(extent * _TOLERANCE_TO_EXTENT, cell_count * _MAX_TOLERANCE_TO_PROFILE)
    return max(round(tolerance), _MIN_TOLERANCE_CELLS)


def _pair_returns(
    query_returns: list[int], support_returns: set[int], tolerance: int, cell_count: int
) -> tuple[set[int], set[int]]:
    """Pair greedily, strongest first; return paired `query_returns`, unpaired `support_returns`."""
    matched, extra = set(), set(support_returns)
    for cell in query_returns:
        distances = [(abs(_wrap_offset(other - cell, cell_count)), other) for other in extra]
        if distances and (nearest := min(distances))[0] <= tolerance:
            matched.add(cell)
            extra.remove(nearest[1])
    return matched, extra


def _describe_difference(best: _ClassFit, other: _ClassFit) -> str:
    """Return why `other` ranks lower. Returns are listed only if they favour `best`."""
    if other.similarity > best.similarity:
        return "that one support is closer, but its class as a whole fits less well"
    if other.probability == best.probability:
        return "nothing tells the two apart"
    reasons = []
    if len(best.matched) > len(other.matched):
        reasons.append(f"it misses the query at {_format_cells(best.matched - other.matched)}")
    if len(other.extra) > len(best.extra):
        reasons.append(f"it expects returns that the query lacks, at {_format_cells(other.extra)}")
    return "; ".join(reasons) or "its returns match no worse, but its overall shape fits less well"


def _format_cells(cells: set[int]) -> str:
    return f"cell{'s' * (len(cells) > 1)} {', '.join(map(str, sorted(cells)))}"
