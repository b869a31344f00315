"""The signal that a stepped-frequency radar receives from the simulated aircraft."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from schemas.arrays import Float64Array, IndexArray
from schemas.dataset import SPEED_OF_LIGHT
from stages.ingest.randomness import RowGenerator, compute_phasors
from stages.ingest.simulator.airframes import (
    build_scatterers,
    compute_line_of_sight,
    convert_db_to_linear,
)

START_HZ = 9.5e9
BANDWIDTH_HZ = 1e9
RESOLUTION_M = SPEED_OF_LIGHT / (2 * BANDWIDTH_HZ)
_COARSE_STEPS, _FINE_STEPS = 24, 41
CELL_COUNT = _COARSE_STEPS * _FINE_STEPS
_BATCH_SIZE = 32  # rows whose intermediate arrays fit in the CPU cache


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class Sweeps:
    """Frequency sweeps, rendered on demand. Each array has an entry per sweep."""

    airframe: IndexArray
    polarisation: IndexArray
    azimuth_deg: Float64Array
    pitch_deg: Float64Array
    offset_m: Float64Array
    """The distance from the middle of the range window to the centre of the strongest returns."""
    gain_db: Float64Array
    snr_db: Float64Array
    generator: RowGenerator

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.airframe), CELL_COUNT

    def __getitem__(self, indices: IndexArray, /) -> NDArray[np.complex64]:
        sweeps = np.empty((len(indices), CELL_COUNT), np.complex64)
        for start in range(0, len(indices), _BATCH_SIZE):
            batch = slice(start, start + _BATCH_SIZE)
            sweeps[batch] = self._render_sweeps(indices[batch])
        return sweeps

    def _render_sweeps(self, rows: IndexArray) -> NDArray[np.complex64]:
        scatterers = build_scatterers()
        airframe, polarisation = self.airframe[rows], self.polarisation[rows]
        sight = compute_line_of_sight(self.azimuth_deg[rows], self.pitch_deg[rows])[:, None]
        alignment = (scatterers.facings[airframe] * sight).sum(axis=-1)
        visibility = np.exp(scatterers.directivity[airframe] * (alignment - 1))
        amplitudes = scatterers.strengths[airframe, :, polarisation] * visibility
        ranges = (scatterers.positions_m[airframe] * sight).sum(axis=-1)

        # Gain control and range tracking, so that level and position do not reveal the class.
        amplitudes /= np.linalg.norm(amplitudes, axis=1, keepdims=True)
        ranges -= np.average(ranges, axis=1, weights=amplitudes**4, keepdims=True)
        cells = CELL_COUNT / 2 + (ranges + self.offset_m[rows, None]) / RESOLUTION_M

        phases = scatterers.phases[airframe, :, polarisation] - cells * (START_HZ / BANDWIDTH_HZ)
        echo = _sum_tones(amplitudes, phases, slopes=-cells / CELL_COUNT)
        noise_level = convert_db_to_linear(-self.snr_db[rows, None]).astype(np.float32)
        echo += self.generator.draw_noise(rows, CELL_COUNT) * noise_level
        echo *= convert_db_to_linear(self.gain_db[rows, None]).astype(np.float32)
        return echo


def _sum_tones(
    amplitudes: Float64Array, phases: Float64Array, slopes: Float64Array
) -> NDArray[np.complex64]:
    """Sum `amplitudes` * exp(2 pi j (`phases` + `slopes` * m)) over scatterers, per step m.

    With m = 41 * coarse + fine, a tone is the outer product of two short tones. This takes 65
    exponentials instead of 984, and makes the sum a matrix product.
    """
    coarse = _compute_phase_ramps(slopes * _FINE_STEPS, _COARSE_STEPS)
    coarse *= (compute_phasors(_wrap_turns(phases)) * amplitudes.astype(np.float32))[:, None]
    fine = _compute_phase_ramps(slopes, _FINE_STEPS)
    tones: NDArray[np.complex64] = (coarse @ fine.mT).reshape(-1, CELL_COUNT)
    return tones


def _compute_phase_ramps(slopes: Float64Array, step_count: int) -> NDArray[np.complex64]:
    steps = np.arange(step_count, dtype=np.float32)[:, None]
    return compute_phasors(_wrap_turns(slopes)[:, None] * steps)


def _wrap_turns(turns: Float64Array) -> NDArray[np.float32]:
    """Wrap `turns` to [-0.5, 0.5] before the cast to float32, which would lose the phase."""
    return (turns - np.rint(turns)).astype(np.float32)
