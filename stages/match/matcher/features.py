"""Four features of an echo, each robust to a disturbance that degrades the others.

- The outline is the denoised echo on a nearly logarithmic scale, so that weak parts contribute.
- The shape is the expected power of the same target, the reference for the speckle likelihood.
- The invariants need no alignment and change slowly with aspect: roughness, length and skewness.
- The peaks are the strongest returns, at the resolution of a cell.

Widths are in spreads, powers in the unit of `resample_power`. Arrays are episodes x profiles x n.
"""

from dataclasses import dataclass

import numpy as np

from schemas.arrays import Float64Array, IndexArray
from stages.match.matcher.echoes import (
    POINT_COUNT,
    Echoes,
    Float32Array,
    ResamplingGrid,
    resample_power,
)
from stages.match.matcher.fourier import compute_irfft, compute_rfft
from stages.match.matcher.peaks import Peaks, find_peaks

_BLUR_WIDTH = 0.09
_NOISE_DEVIATIONS = 0.5
_OUTLINE_KNEE, _OUTLINE_EXPONENT = 0.002, 0.1
_TAIL_WIDTH, _TAIL_WEIGHT = 1.2, 0.25  # at another aspect, returns appear near the observed ones

_BANDS = np.array([0.14, 0.45, 1.2, 3.2], np.float32)  # cycles per spread
_BAND_WIDTH = 0.35  # in the logarithm of frequency
_ROUGHNESS_EXPONENT = 0.42
_COMMON_ROUGHNESS = 0.7  # one glint raises every band, so this fraction of their mean is removed
_LENGTH_KNEE = 0.05
_INVARIANT_WEIGHTS = np.array([1.2, 0.75, 1, 0.75, 1, 0.7], np.float32)  # bands, length, skewness

_FREQUENCIES = np.fft.rfftfreq(POINT_COUNT).astype(np.float32)


@dataclass(frozen=True, slots=True, eq=False)
class EchoFeatures:
    positions: Float64Array
    """The cell at the middle of the grid."""
    power: Float32Array
    noise: Float32Array
    outlines: Float32Array
    """Of unit norm."""
    shapes: Float32Array
    invariants: Float32Array
    peaks: Peaks

    @property
    def noisiness(self) -> Float32Array:
        """Near 0 if the echo or `peaks` exceed `noise`, and near 1 for pure noise."""
        return np.minimum(self.noise, 3) * self.peaks.background**3


class FeatureExtractor:
    """The filters that compute `EchoFeatures` at the scale of each of several episodes."""

    def __init__(self, grid: ResamplingGrid) -> None:
        self._grid = grid
        frequencies = grid.spread * _FREQUENCIES
        self._blur = np.exp(-2 * np.square(np.pi * _BLUR_WIDTH * frequencies))
        self._tails = 1 + _TAIL_WEIGHT * np.exp(-2 * np.square(np.pi * _TAIL_WIDTH * frequencies))
        detuning = np.log(frequencies[..., 1:] / _BANDS[:, None]) / _BAND_WIDTH
        self._bands = np.exp(-0.5 * np.square(detuning))
        cells_averaged = np.hypot(1, 2 * np.sqrt(np.pi) * _BLUR_WIDTH * grid.spread * grid.step)
        self._noise_margin = (1 + _NOISE_DEVIATIONS / np.sqrt(cells_averaged)).astype(np.float32)

    def extract_features(self, echoes: Echoes, rows: IndexArray) -> EchoFeatures:
        """Return the features of `rows`, which indexes `echoes` as episodes x profiles."""
        power, noise = resample_power(echoes, rows, self._grid)
        blurred = compute_irfft(compute_rfft(power) * self._blur)
        # The lower bound lets a profile without a target be normalised.
        denoised = np.maximum(blurred - noise * self._noise_margin, 1e-6)
        outlines = _raise_to_power(1 + denoised / _OUTLINE_KNEE, _OUTLINE_EXPONENT) - np.float32(1)
        outlines /= np.sqrt(_sum_last_axis(np.square(outlines)))
        shapes = np.maximum(compute_irfft(compute_rfft(denoised) * self._tails), 0)
        # The length is the interquartile range on a logarithmic scale, so that weak parts count.
        near, far = _compute_quantiles(np.log(1 + denoised / _LENGTH_KNEE), 0.25, 0.75)
        first, median, last = _compute_quantiles(denoised, 0.1, 0.5, 0.9)
        skewness = (first + last - 2 * median) / (last - first)
        invariants = self._compute_roughness(power - noise), np.log(far - near), skewness
        return EchoFeatures(
            positions=echoes.strongest_cells[rows] + echoes.centroids[rows],
            power=power,
            noise=noise,
            outlines=outlines,
            shapes=shapes * (4 * self._grid.spread / _sum_last_axis(shapes)),
            invariants=_INVARIANT_WEIGHTS * np.concatenate(invariants, axis=-1),
            peaks=find_peaks(echoes, rows),
        )

    def _compute_roughness(self, signal: Float32Array) -> Float32Array:
        """Return the logarithm of the fraction of the variance of `signal` in each band."""
        spectrum = compute_rfft(_raise_to_power(np.maximum(signal, 1e-12), _ROUGHNESS_EXPONENT))
        variances = np.square(np.abs(spectrum[..., 1:])) + np.float32(1e-12)
        # Unlike einsum, BLAS rounds a row differently depending on the number of rows.
        bands = np.einsum("epf,ebf->epb", variances, self._bands)
        fractions: Float32Array = np.log(bands / _sum_last_axis(variances) + 1e-4)
        fractions -= _COMMON_ROUGHNESS / len(_BANDS) * _sum_last_axis(fractions)
        return fractions


def _compute_quantiles(weights: Float32Array, *fractions: float) -> Float32Array:
    """Return the interpolated index at which the cumulative `weights` reach each of `fractions`."""
    cumulative = weights.cumsum(axis=-1)
    levels = np.multiply.outer(np.array(fractions, np.float32), cumulative[..., -1:])
    return _sum_last_axis(((levels - (cumulative - weights)) / weights).clip(0, 1))


def _raise_to_power(values: Float32Array, exponent: float) -> Float32Array:
    return np.exp(exponent * np.log(values))  # twice as fast as `**`


def _sum_last_axis(values: Float32Array) -> Float32Array:
    return np.add.reduce(values, axis=-1, keepdims=True)
