"""Single-precision Fourier transforms along the grid.

They use NumPy, because SciPy is slow to import. They are orthonormal, because NumPy computes an
unscaled transform in double precision, which is several times slower.
"""

import math

import numpy as np
from numpy.typing import NDArray

from stages.match.matcher.echoes import Float32Array


def compute_rfft(values: Float32Array) -> NDArray[np.complex64]:
    return np.fft.rfft(values, norm="ortho").astype(np.complex64, copy=False)


def compute_irfft(spectra: NDArray[np.complex64]) -> Float32Array:
    return np.fft.irfft(spectra, norm="ortho").astype(np.float32, copy=False)


def compute_matched_filter(values: Float32Array) -> NDArray[np.complex64]:
    """Return the frequency response that cross-correlates a signal with `values`."""
    spectra = compute_rfft(values).conj()
    spectra *= np.float32(math.sqrt(values.shape[-1]))
    return spectra
