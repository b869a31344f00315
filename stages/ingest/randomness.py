"""Counter-based random numbers: a row's values are independent of the batch that contains it.

Seeding a NumPy generator for each row would cost more than computing the row. SplitMix64 hashes
a counter, so it vectorises over a batch.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from schemas.arrays import Float64Array, IndexArray
from stages.views import compute_digest

_INCREMENT = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True, slots=True)
class RowGenerator:
    """A random stream per row index. Streams are independent across `name` values and rows."""

    name: str

    def draw_uniform(self, rows: IndexArray, count: int) -> Float64Array:
        """Return `len(rows)` x `count` values from [-1, 1)."""
        signed_53_bits = self._draw_bits(rows, count).view(np.int64) >> 11
        return signed_53_bits.astype(np.float64) * 2.0**-52

    def draw_noise(self, rows: IndexArray, count: int) -> NDArray[np.complex64]:
        """Return `len(rows)` x `count` samples of complex Gaussian noise of unit power."""
        words = self._draw_bits(rows, count).view(np.uint32).astype(np.float32)
        uniforms = (words + 1) * 2.0**-32
        samples = compute_phasors(uniforms[:, :count])
        samples *= np.sqrt(-np.log(uniforms[:, count:]))  # Box-Muller
        return samples

    def _draw_bits(self, rows: IndexArray, count: int) -> NDArray[np.uint64]:
        key = np.uint64(int(compute_digest(self.name)[:16], 16))
        starts = _mix_bits(key + rows.astype(np.uint64) * _INCREMENT)
        return _mix_bits(starts[:, None] + np.arange(1, count + 1, dtype=np.uint64) * _INCREMENT)


def compute_phasors(turns: NDArray[np.float32]) -> NDArray[np.complex64]:
    """Return exp(2 pi j `turns`) from the real sine and cosine, which NumPy vectorises."""
    radians = turns * (2 * np.pi)
    result = np.empty(turns.shape, np.complex64)
    result.real = np.cos(radians)
    result.imag = np.sin(radians)
    return result


def _mix_bits(state: NDArray[np.uint64]) -> NDArray[np.uint64]:
    state ^= state >> 30
    state *= np.uint64(0xBF58476D1CE4E5B9)
    state ^= state >> 27
    state *= np.uint64(0x94D049BB133111EB)
    state ^= state >> 31
    return state
