"""Conversion of frequency sweeps to range profiles."""

from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from schemas.arrays import Float64Array, IndexArray, SampleArray
from schemas.dataset import SPEED_OF_LIGHT, Dataset
from schemas.reading import ReadOptions, Window
from stages.views import apply_transform


def compute_idft(sweeps: SampleArray, window: Window = "none", zero_pad: int = 1) -> SampleArray:
    """Return the complex range profiles of `sweeps` (last axis), by the paper's equation 1.

    The scale is 1 / sqrt(M) for M frequencies at any `zero_pad`, so padding only interpolates.
    """
    frequency_count = sweeps.shape[-1]
    if window != "none":
        sweeps = sweeps * _compute_window(window, frequency_count)
    profiles = np.fft.ifft(sweeps, n=frequency_count * zero_pad, norm="ortho")
    profiles *= zero_pad**0.5
    return profiles


def convert_to_range_domain(dataset: Dataset, options: ReadOptions) -> Dataset:
    """Return a lazy range-domain view of `dataset`, or `dataset` if already in that domain."""
    if dataset.domain == "range":
        return dataset
    step = "IDFT" if options.window == "none" else f"IDFT, {options.window} window"
    if options.zero_pad > 1:
        step += f", zero-padded x{options.zero_pad}"
    cell_count = dataset.cell_count * options.zero_pad
    view = apply_transform(dataset, partial(_apply_idft, options), cell_count=cell_count, step=step)
    cell_m = SPEED_OF_LIGHT / (2 * options.bandwidth) if options.bandwidth else dataset.resolution_m
    return replace(view, domain="range", resolution_m=cell_m and cell_m / options.zero_pad)


def _apply_idft(options: ReadOptions, sweeps: SampleArray, _: IndexArray) -> SampleArray:
    return compute_idft(sweeps, options.window, options.zero_pad)


@lru_cache(maxsize=8)
def _compute_window(window: Window, length: int) -> Float64Array:
    if window == "taylor":
        from scipy.signal.windows import taylor  # slow to import

        return np.asarray(taylor(length), dtype=np.float64)
    functions = {"hann": np.hanning, "hamming": np.hamming, "blackman": np.blackman}
    return np.asarray(functions[window](length), dtype=np.float64)
