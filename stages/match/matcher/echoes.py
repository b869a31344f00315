"""Localisation of the echo in a profile, and resampling to the grid on which profiles are compared.

Range is circular, as after the IDFT. Every quantity is measured from a profile's strongest cell and
in units of its own power, so shift and gain have no effect.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from schemas.arrays import Float64Array, IndexArray
from stages.extract.cells import normalise_peaks, roll_rows
from stages.extract.noise import estimate_noise_floor

type Float32Array = NDArray[np.float32]

POINT_COUNT = 128
"""The size of the grid, independent of the profile's length."""

_POINT_EDGES = np.arange(POINT_COUNT + 1) - POINT_COUNT / 2
_WINDOW_SPREADS = 16.0  # the grid covers about four target lengths, or at most the whole profile
_MIN_SPREAD_CELLS = 2.0  # a single return does not determine a target's size
_DETECTION_MARGIN = 3.0  # noise alone exceeds the threshold in exp(-margin) of all profiles
_MIN_RETURN_POWER = 0.01  # relative to the strongest return; weaker cells are sidelobes
_MIN_SIGNAL_FRACTION = 0.1  # of the total power; assumed if no signal exceeds the noise


@dataclass(frozen=True, slots=True, eq=False)
class Echoes:
    """One entry per profile, with levels relative to the strongest cell and lengths in cells."""

    amplitudes: Float32Array
    """Profiles x cells, starting at the strongest cell."""
    energy: Float64Array
    """Profiles x (cells + 1): the cumulative sum of their power."""
    noise: Float32Array
    strongest_cells: IndexArray
    centroids: Float64Array
    """Counted from the strongest cell."""
    spreads: Float64Array
    """The mean distance of the returns from their centroid: about a quarter of the length."""

    @property
    def cell_count(self) -> int:
        return int(self.amplitudes.shape[1])


@dataclass(frozen=True, slots=True, eq=False)
class ResamplingGrid:
    """The scale of each of several episodes, shaped episodes x 1 x 1."""

    step: Float64Array
    """Cells per point."""
    spread: Float32Array
    """The supports' mean spread, in points: the unit of every width in the matcher."""


def find_echoes(amplitudes: Float64Array) -> Echoes:
    """Measure the echo in each row of `amplitudes`. An all-zero row is a constant: no target."""
    row_count, cell_count = amplitudes.shape
    strongest_cells = amplitudes.argmax(axis=1)
    scaled = normalise_peaks(amplitudes)
    scaled[scaled[np.arange(row_count), strongest_cells] == 0] = 1
    floor = estimate_noise_floor(scaled)
    rolled = roll_rows(floor.fill_padding(scaled).astype(np.float32), strongest_cells)
    power = np.square(rolled)
    energy = np.zeros((row_count, cell_count + 1))
    np.cumsum(power, axis=1, dtype=np.float64, out=energy[:, 1:])
    noise = floor.power.astype(np.float32)
    measured_counts = cell_count - np.count_nonzero(floor.padding, axis=1)
    thresholds = noise * (np.log(measured_counts, dtype=np.float32) + _DETECTION_MARGIN)
    centroids, spreads = _compute_moments(power, thresholds.clip(_MIN_RETURN_POWER, 0.5))
    return Echoes(rolled, energy, noise, strongest_cells, centroids, spreads)


def _compute_moments(
    power: Float32Array, thresholds: Float32Array
) -> tuple[Float64Array, Float64Array]:
    """Return, per row, the circular centroid and spread of the `power` above `thresholds`."""
    cell_count = power.shape[1]
    rows, cells = np.divmod(np.flatnonzero(power > thresholds[:, None]), cell_count)
    weights = np.sqrt(power[rows, cells] - thresholds[rows])
    angles = (cells * (2 * np.pi / cell_count)).astype(np.float32)
    sine, cosine = (np.bincount(rows, weights * function(angles)) for function in (np.sin, np.cos))
    centroids = np.arctan2(sine, cosine) * (cell_count / (2 * np.pi))
    distances = np.abs(wrap_offsets(cells - centroids[rows], cell_count))
    return centroids, np.bincount(rows, weights * distances) / np.bincount(rows, weights) + 0.5


def wrap_offsets(offsets: Float64Array, period: int) -> Float64Array:
    """Wrap circular `offsets` into [-`period` / 2, `period` / 2]."""
    return offsets - period * np.rint(offsets / period)


def fit_grid(echoes: Echoes, supports: IndexArray) -> ResamplingGrid:
    """Choose each episode's scale from its `supports` (episodes x supports) alone."""
    spread = np.maximum(echoes.spreads[supports].mean(axis=1), _MIN_SPREAD_CELLS)[:, None, None]
    step = np.minimum(_WINDOW_SPREADS * spread, echoes.cell_count) / POINT_COUNT
    return ResamplingGrid(step, (spread / step).astype(np.float32))


def resample_power(
    echoes: Echoes, rows: IndexArray, grid: ResamplingGrid
) -> tuple[Float32Array, Float32Array]:
    """Return the power (episodes x `rows` x points) around `echoes.centroids`, and the mean noise.

    Power is averaged, not sampled, so no narrow return is missed. The unit is the signal's mean
    power over a target of the supports' mean length.
    """
    rows = rows[..., None]
    edges = echoes.centroids[rows] + 0.5 + _POINT_EDGES * grid.step
    periods = np.floor(edges / echoes.cell_count)
    edges -= periods * echoes.cell_count
    cells = np.minimum(edges.astype(np.intp), echoes.cell_count - 1)
    indices = cells + rows * (echoes.cell_count + 1)
    before, after = echoes.energy.take(indices), echoes.energy.take(indices + 1)
    energy = before + (after - before) * (edges - cells) + periods * echoes.energy[rows, -1]
    # A window between two distant returns of a noiseless profile has zero power.
    power = np.maximum(np.diff(energy) / grid.step, 1e-12).astype(np.float32)
    total = power.sum(axis=-1, keepdims=True)
    noise = np.minimum(echoes.noise[rows], total * ((1 - _MIN_SIGNAL_FRACTION) / POINT_COUNT))
    unit = (total - POINT_COUNT * noise) / (4 * grid.spread)
    return power / unit, noise / unit
