"""Conversion of range profiles to the fixed grid and domain of a support library."""

import math
from dataclasses import replace

import numpy as np

from schemas.arrays import Float64Array
from schemas.dataset import Dataset
from schemas.errors import InputError
from schemas.reading import ReadOptions
from stages.extract.regrid import resample_to_common_grid
from stages.extract.spectrum import compute_idft, convert_to_range_domain

_MAX_CROPPED_TO_MEDIAN = 4.0
_MAX_CROPPED_TO_PEAK = 0.1
_MIN_WINDOW_WEIGHT = 1e-9
_MAX_SWEEP_ERROR_TO_PEAK = 0.02


def resample_to_match(profiles: Dataset, library: Dataset, options: ReadOptions) -> Dataset:
    """Return `profiles` in the grid and domain of `library`, which is read with `options`.

    The phase is kept if the range grids are equal. Raise InputError if a return would be lost.
    """
    resampled = _resample_range(profiles, convert_to_range_domain(library, options))
    if library.domain == "range":
        return resampled
    rows = resampled.rows[np.arange(len(resampled))]
    impulse_response = compute_idft(np.ones(library.cell_count, complex), options.window)
    weights = np.fft.fft(impulse_response, norm="ortho").real
    spectra = np.fft.fft(rows, norm="ortho")[:, : library.cell_count] / options.zero_pad**0.5
    is_weighted = weights > _MIN_WINDOW_WEIGHT
    sweeps = np.divide(spectra, weights, out=np.zeros_like(spectra), where=is_weighted)
    errors = np.abs(np.abs(compute_idft(sweeps, options.window, options.zero_pad)) - np.abs(rows))
    if (errors.max(axis=1) > _MAX_SWEEP_ERROR_TO_PEAK * np.abs(rows).max(axis=1)).any():
        raise InputError(
            "the library holds sweeps, and no sweep gives this profile with the same --window and "
            "--zero-pad. Send sweeps, or save the library as range profiles with `hrrp convert`."
        )
    return replace(resampled, rows=sweeps, domain="frequency", resolution_m=library.resolution_m)


def _resample_range(profiles: Dataset, library: Dataset) -> Dataset:
    resampled, library_view = resample_to_common_grid(profiles, library)
    indices = np.arange(len(profiles))
    if library_view.resolution_m != library.resolution_m:  # `library` has the finer cells
        assert profiles.resolution_m
        assert library.resolution_m
        step = library.resolution_m / profiles.resolution_m
        rows = _interpolate_rows(profiles.amplitudes(indices), step)
        interpolated = replace(profiles, rows=rows, resolution_m=library.resolution_m)
        resampled, _ = resample_to_common_grid(interpolated, library)
    if resampled.cell_count <= library.cell_count:
        return resampled
    rows = np.array([_crop_row(row, library.cell_count) for row in resampled.amplitudes(indices)])
    return replace(resampled, rows=rows)


def _interpolate_rows(amplitudes: Float64Array, step: float) -> Float64Array:
    """Sample each row of `amplitudes` every `step` cells. Range is circular."""
    cells = np.arange(amplitudes.shape[1])
    positions = step * np.arange(math.ceil(round(len(cells) / step, 6)))
    return np.array([np.interp(positions, cells, row, period=len(cells)) for row in amplitudes])


def _crop_row(amplitudes: Float64Array, cell_count: int) -> Float64Array:
    """Return the `cell_count` consecutive cells of `amplitudes` with the most energy."""
    energy = np.cumsum(np.concatenate([[0], amplitudes, amplitudes[: cell_count - 1]]) ** 2)
    rolled = np.roll(amplitudes, -int((energy[cell_count:] - energy[:-cell_count]).argmax()))
    noise_limit = _MAX_CROPPED_TO_MEDIAN * np.median(amplitudes)
    if rolled[cell_count:].max() > max(noise_limit, _MAX_CROPPED_TO_PEAK * amplitudes.max()):
        raise InputError(
            f"the target is longer than the library's {cell_count} range cells. Use a library "
            "with a longer range window."
        )
    return rolled[:cell_count]
