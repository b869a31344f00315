"""The criteria of `scipy.signal.find_peaks`, vectorised over profiles.

The profiles are concatenated in one array, each between two sentinels of infinite height. A
sentinel terminates the search for a peak's base, as the end of a profile does in SciPy. Of two
equal peaks, the earlier counts as higher, so ripple on a plateau gives one peak.
"""

import itertools

import numpy as np

from schemas.arrays import BoolArray, Float64Array, IndexArray

_MAX_VECTORISED_ROUNDS = 4
# A sequential loop is faster for fewer peaks, or for a larger minimum distance in cells.
_MAX_SEQUENTIAL_PEAKS = 100
_MAX_VECTORISED_DISTANCE = 100


def find_local_maxima(padded: Float64Array, min_heights: Float64Array) -> IndexArray:
    """Return the flat indices in `padded` of sentinels and of peaks that reach `min_heights[row]`.

    The index of a flat peak is its middle, rounded down.
    """
    values = padded.ravel()
    is_maximum = padded >= min_heights[:, None]
    is_rising = values[1:] > values[:-1]
    is_maximum.ravel()[1:-1] &= is_rising[:-1] > is_rising[1:]
    is_maximum[:, 0] = is_maximum[:, -1] = True
    maxima = np.flatnonzero(is_maximum)

    heights = values[maxima]
    flat = np.flatnonzero((heights == values.take(maxima + 1, mode="clip")) & (heights < np.inf))
    if not flat.size:
        return maxima
    changes = np.flatnonzero(values[1:] != values[:-1])
    ends = changes[changes.searchsorted(maxima[flat])]
    maxima[flat] = (maxima[flat] + ends) // 2
    return np.delete(maxima, flat[is_rising[ends]])


def select_peaks_by_prominence(
    values: Float64Array, maxima: IndexArray, prominence: float
) -> BoolArray:
    """Return a mask of the `maxima` that drop by `prominence` on both sides before a higher one.

    `maxima` may omit peaks that are lower than all the listed peaks of their row.
    """
    heights = values[maxima]
    right_minima = np.minimum.reduceat(values, maxima)
    left_minima = np.concatenate([right_minima[-1:], right_minima[:-1]])
    has_left_base = _search_bases(heights, left_minima, prominence, step=-1)
    return has_left_base & _search_bases(heights, right_minima, prominence, step=1)


def select_peaks_by_distance(
    positions: IndexArray, heights: Float64Array, distance: int
) -> BoolArray:
    """Return a mask of the peaks kept by non-maximum suppression. `positions` must be sorted."""
    is_kept = np.zeros(len(positions), dtype=np.bool_)
    undecided = np.arange(len(positions))
    # A round decides every peak that has no higher neighbour, and its neighbours. That covers most
    # peaks; long monotonic sequences are left to the sequential loop.
    for _ in range(_MAX_VECTORISED_ROUNDS if distance <= _MAX_VECTORISED_DISTANCE else 0):
        if undecided.size <= _MAX_SEQUENTIAL_PEAKS:
            break
        is_dominated = _has_higher_neighbour(positions, heights, distance)
        kept, rest = np.flatnonzero(~is_dominated), np.flatnonzero(is_dominated)
        is_kept[undecided[kept]] = True
        kept_positions, rest_positions = positions[kept], positions[rest]
        following = kept_positions.searchsorted(rest_positions)
        rest = rest[
            (np.abs(kept_positions.take(following, mode="clip") - rest_positions) >= distance)
            & (np.abs(kept_positions.take(following - 1, mode="clip") - rest_positions) >= distance)
        ]
        undecided, positions, heights = undecided[rest], positions[rest], heights[rest]
    is_kept[undecided[_select_peaks_sequentially(positions, heights, distance)]] = True
    return is_kept


def _search_bases(
    heights: Float64Array, minima: Float64Array, prominence: float, step: int
) -> BoolArray:
    """Return a mask of the `heights` that drop by `prominence` in the direction `step` (1 or -1).

    `minima` initially holds the minimum next to each peak, and is overwritten. A search that passes
    a lower peak continues from where that peak's search has reached (pointer jumping).
    """
    is_higher = np.greater if step > 0 else np.greater_equal
    has_base = heights < np.inf
    active = np.flatnonzero(has_base)
    active = active[heights[active] - minima[active] < prominence]
    pointers = np.arange(step, len(heights) + step)
    while active.size:
        neighbours = pointers[active]
        is_blocked = is_higher(heights[neighbours], heights[active])
        has_base[active[is_blocked]] = False
        active, neighbours = active[~is_blocked], neighbours[~is_blocked]
        minima[active] = active_minima = np.minimum(minima[active], minima[neighbours])
        pointers[active] = pointers[neighbours]
        active = active[heights[active] - active_minima < prominence]
    return has_base


def _select_peaks_sequentially(
    positions: IndexArray, heights: Float64Array, distance: int
) -> list[int]:
    starts = positions.searchsorted(positions - distance, side="right").tolist()
    stops = positions.searchsorted(positions + distance).tolist()
    is_removed = bytearray(len(positions))
    kept = []
    for peak in np.argsort(-heights, kind="stable").tolist():
        if not is_removed[peak]:
            kept.append(peak)
            is_removed[starts[peak] : stops[peak]] = b"\1" * (stops[peak] - starts[peak])
    return kept


def _has_higher_neighbour(positions: IndexArray, heights: Float64Array, distance: int) -> BoolArray:
    is_dominated = np.zeros(len(positions), dtype=np.bool_)
    for lag in itertools.count(1):
        is_near = positions[lag:] - positions[:-lag] < distance
        if not is_near.any():
            break
        is_later_higher = heights[lag:] > heights[:-lag]
        is_dominated[:-lag] |= is_near & is_later_higher
        is_dominated[lag:] |= is_near & ~is_later_higher
    return is_dominated
