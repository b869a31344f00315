"""The strongest returns at the profile's own resolution, and the overlap of two sets of them.

The grid blurs fine spacing, and averages a few narrow returns with many cells of noise. The peaks
preserve both, and the time to compare them is independent of the profile's length.
"""

from dataclasses import dataclass

import numpy as np

from schemas.arrays import IndexArray
from stages.match.matcher.echoes import Echoes, Float32Array

_PEAK_COUNT = 8
_KERNEL_OFFSETS = np.arange(-2, 3)
_KERNEL = np.array([0.2, 0.7, 1, 0.7, 0.2], np.float32)  # the overlap at each offset in cells


@dataclass(frozen=True, slots=True, eq=False)
class Peaks:
    """The strongest peaks, as episodes x profiles x peaks in descending order."""

    cells: IndexArray
    weights: Float32Array
    """Of unit norm; near 0 where a profile has fewer peaks."""
    background: Float32Array
    """One per profile: the power of the highest excluded peak, relative to the strongest."""

    @property
    def log_background(self) -> Float32Array:
        return np.log(self.background + 0.003)


def find_peaks(echoes: Echoes, rows: IndexArray) -> Peaks:
    """Return peaks of `rows`, weighted by excess over the top excluded peak, for any noise."""
    heights = _compute_peak_heights(echoes.amplitudes[rows.ravel()])
    starts = np.arange(rows.size) * echoes.cell_count
    peak_cells, peak_heights = [], []
    for _ in range(_PEAK_COUNT + 1):  # faster than a partition for so few peaks
        peak_cells.append(heights.argmax(axis=1))
        peak_heights.append(heights.take(indices := starts + peak_cells[-1]))
        heights.put(indices, 0)
    shape = *rows.shape, _PEAK_COUNT + 1
    cells = np.stack(peak_cells, axis=1).reshape(shape)
    powers = np.square(np.stack(peak_heights, axis=1)).reshape(shape)
    excess = powers[..., :-1] - powers[..., -1:] + np.float32(1e-12)
    return Peaks(
        cells=(cells[..., :-1] + echoes.strongest_cells[rows, None]) % echoes.cell_count,
        weights=np.sqrt(excess / excess.sum(axis=-1, keepdims=True)),
        background=powers[..., -1:] / powers[..., :1],
    )


def _compute_peak_heights(amplitudes: Float32Array) -> Float32Array:
    """Return the smoothed `amplitudes` at their local maxima, and 0 elsewhere.

    The [1, 2, 1] smoothing offsets the straddle loss of a return between two cells.
    """
    ends = amplitudes.take([-2, -1, 0, 1], axis=1, mode="wrap")
    wrapped = np.concatenate([ends[:, :2], amplitudes, ends[:, 2:]], axis=1)
    pair_sums = wrapped[:, :-1] + wrapped[:, 1:]
    smoothed = np.add(pair_sums[:, :-1], pair_sums[:, 1:], out=wrapped[:, :-2])
    before, middle, after = smoothed[:, :-2], smoothed[:, 1:-1], smoothed[:, 2:]
    heights: Float32Array = middle * ((middle >= before) & (middle >= after))
    return heights


class PeakLookupTable:
    """The peak weights of the supports of several episodes, indexed by cell."""

    def __init__(self, supports: Peaks, cell_count: int) -> None:
        self._cell_count = cell_count
        # Each support has two periods in the table, so that no lookup has to wrap around.
        shape = supports.background.shape
        starts = 2 * cell_count * np.arange(supports.background.size).reshape(shape)
        self._anchors = starts + supports.cells
        self._weights_by_cell = table = np.zeros(2 * cell_count * starts.size, np.float32)
        cells = (supports.cells[..., None] + _KERNEL_OFFSETS) % cell_count
        indices = (starts[..., None] + cells).ravel()
        np.maximum.at(table, indices, (supports.weights[..., None] * _KERNEL).ravel())
        table[indices + cell_count] = table[indices]

    def compute_overlaps(
        self, queries: Peaks, indices: IndexArray
    ) -> tuple[Float32Array, IndexArray]:
        """Return the best overlap (1 for a copy) and its shift, for the supports in `indices`.

        The candidate shifts align each of the support's peaks with the strongest peak in `queries`.
        """
        strongest, anchors = queries.cells[..., :1], self._anchors[:, indices]
        offsets = (queries.cells - strongest) % self._cell_count
        support_count = anchors.shape[2]
        anchors = anchors.reshape(*anchors.shape[:2], 1, support_count * _PEAK_COUNT)
        lookups = offsets[..., None] + anchors
        overlaps = np.einsum("eqpa,eqp->eqa", self._weights_by_cell.take(lookups), queries.weights)
        best = overlaps.reshape(-1, _PEAK_COUNT).argmax(axis=1)
        best += np.arange(0, overlaps.size, _PEAK_COUNT)
        best = best.reshape(*offsets.shape[:2], support_count)
        # The strongest peak's own offset is 0, so its row of lookups holds the anchors.
        return overlaps.take(best), (strongest - lookups[:, :, 0].take(best)) % self._cell_count
