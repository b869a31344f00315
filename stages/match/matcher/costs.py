"""The cost of matching a query with a support, minimised over all circular shifts.

The echo cost is the sum of the outline distance, the speckle misfit and the distance between the
shift-invariant features. The peak cost is separate, on the same scale. Arrays are episodes x
queries x supports unless stated otherwise.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from schemas.arrays import Float64Array, IndexArray
from stages.match.matcher.echoes import POINT_COUNT, Float32Array, ResamplingGrid, wrap_offsets
from stages.match.matcher.features import EchoFeatures
from stages.match.matcher.fourier import compute_irfft, compute_matched_filter, compute_rfft
from stages.match.matcher.peaks import PeakLookupTable

# A query's noise is quantised to one of these floors, so that supports are prepared only once.
_FLOORS = (0.00025 * 4.0 ** np.arange(7)).astype(np.float32)
_FLOOR_EDGES = 2 * _FLOORS[:-1]
_FLOOR_TO_NOISE = 2.0

# Each term has a weight, and a knee: the distance below which the term saturates.
_OUTLINE_WEIGHT, _OUTLINE_KNEE = 1.75, 0.005
_SPECKLE_WEIGHT, _SPECKLE_KNEE = 1.6, 0.05
_INVARIANT_WEIGHT, _INVARIANT_KNEE = 1.5, 0.28
_PEAK_WEIGHT, _PEAK_KNEE = 4.5, 0.02

_NEIGHBOUR_OFFSETS = np.array([-1, 0, 1])


@dataclass(frozen=True, eq=False)
class PairCosts:
    """Costs, 0 for a copy and about 16 for an unrelated target, and the support's best shifts."""

    echo_costs: Float64Array
    echo_shifts: Float64Array
    peak_costs: Float64Array
    peak_shifts: IndexArray
    misfits: Float32Array
    """The log-likelihood per spread that is lost by using the support's shape for the query's."""

    @cached_property
    def min_echo_cost(self) -> Float64Array:
        return self.echo_costs.min(axis=-1, keepdims=True)

    @cached_property
    def min_peak_cost(self) -> Float64Array:
        return self.peak_costs.min(axis=-1, keepdims=True)

    @cached_property
    def log_min_misfit(self) -> Float64Array:
        return np.log(self.misfits.min(axis=-1, keepdims=True).astype(np.float64) + 0.1)


class SupportTemplates:
    """The supports of several episodes, transformed for correlation."""

    def __init__(self, supports: EchoFeatures, grid: ResamplingGrid, cell_count: int) -> None:
        self._grid = grid
        self._positions = supports.positions
        self._peak_table = PeakLookupTable(supports.peaks, cell_count)
        self._invariants = supports.invariants
        self._outlines = compute_matched_filter(supports.outlines)
        expected_power = supports.shapes[:, None] + _FLOORS[:, None, None]
        self._precisions = compute_matched_filter(1 / expected_power)
        self._log_powers = np.log(expected_power).sum(axis=-1)

    def compute_costs(self, queries: EchoFeatures, indices: IndexArray) -> PairCosts:
        """Compare `queries` with the supports in `indices` (one row per query, or broadcast)."""
        products = compute_rfft(queries.outlines)[:, :, None] * self._outlines[:, indices]
        correlations, lags = _interpolate_maxima(compute_irfft(products))
        misfits = self._compute_misfits(queries, indices)
        squares = np.square(queries.invariants[:, :, None] - self._invariants[:, indices])
        distances = np.sqrt(squares.sum(axis=-1) + _INVARIANT_KNEE**2) - _INVARIANT_KNEE
        costs = (
            _OUTLINE_WEIGHT * _compute_log_distance(correlations, _OUTLINE_KNEE)
            + _SPECKLE_WEIGHT * np.log(1 + misfits / _SPECKLE_KNEE)
            + _INVARIANT_WEIGHT * distances
        )
        offsets = queries.positions[..., None] - self._positions[:, indices]
        overlaps, peak_shifts = self._peak_table.compute_overlaps(queries.peaks, indices)
        return PairCosts(
            echo_costs=costs.astype(np.float64),
            echo_shifts=offsets + wrap_offsets(lags, POINT_COUNT) * self._grid.step,
            peak_costs=_PEAK_WEIGHT * _compute_log_distance(overlaps, _PEAK_KNEE).astype(float),
            peak_shifts=peak_shifts,
            misfits=misfits,
        )

    def _compute_misfits(self, queries: EchoFeatures, indices: IndexArray) -> Float32Array:
        """Return the excess negative log-likelihood (NLL) of the exponential `queries.power`.

        The mean power is the shape plus `queries.noise`, so parts below that noise add no cost.
        """
        levels = _FLOOR_EDGES.searchsorted(_FLOOR_TO_NOISE * queries.noise + _FLOORS[0])
        observed = queries.power + (_FLOORS[levels] - queries.noise)
        own_power = queries.shapes + _FLOORS[levels]
        own_nll = (observed / own_power + np.log(own_power)).sum(axis=-1, keepdims=True)

        selection = np.arange(len(levels))[:, None, None], levels, indices
        products = self._precisions[selection]
        products *= compute_rfft(observed)[:, :, None]
        nll = compute_irfft(products).min(axis=-1) + self._log_powers[selection]
        misfits: Float32Array = np.maximum(nll - own_nll, 0) / self._grid.spread
        return misfits


def _compute_log_distance(similarities: Float32Array, knee: float) -> Float32Array:
    return np.log(1 + np.maximum(1 - similarities, 0) / knee)


def _interpolate_maxima(curves: Float32Array) -> tuple[Float32Array, Float64Array]:
    """Return the height and position of the maximum of circular `curves`, by a 3-point parabola."""
    indices = curves.argmax(axis=-1)
    starts = np.arange(0, curves.size, POINT_COUNT).reshape(indices.shape)
    neighbours = np.add.outer(_NEIGHBOUR_OFFSETS, indices) % POINT_COUNT
    left, middle, right = curves.take(starts + neighbours)
    offsets = (right - left) / (2 * np.maximum(2 * middle - left - right, 1e-6))
    return middle + (right - left) * offsets / 4, indices + offsets
