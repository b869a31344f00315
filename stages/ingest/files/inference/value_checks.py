"""Checks that values with no stated domain or scale are not frequency sweeps or decibels."""

from collections.abc import Sequence

import numpy as np

from schemas.errors import InputError
from schemas.reading import Scale
from stages.ingest.files.content import Column
from stages.ingest.files.schema import ProfileSchema

_MIN_CELL_COUNT = 16
_SAMPLE_PROFILE_COUNT = 64
_MAX_FLAT_KURTOSIS, _MIN_SPARSE_KURTOSIS = 4.0, 5.0
_MIN_PEAK_DB, _MAX_PEAK_DB = 5, 90  # above the median
_NOISE_SPREAD_DB = 10
_MAX_DECIBELS = 300


def check_unstated_values(schemas: Sequence[ProfileSchema]) -> None:
    """Raise InputError if profiles sampled from `schemas` contradict a default domain or scale."""
    first = schemas[0]
    if first.is_native or (cell_count := first.profiles.shape[1]) < _MIN_CELL_COUNT:
        return
    sampled = schemas[:: -(-len(schemas) // _SAMPLE_PROFILE_COUNT)]
    blocks = [s.profiles[: _SAMPLE_PROFILE_COUNT // len(sampled), :] for s in sampled]
    sample = np.concatenate([np.asarray(b) for b in blocks if b.shape[1] == cell_count])
    sample = sample[np.isfinite(sample).all(axis=1) & sample.any(axis=1)]
    if np.iscomplexobj(sample):
        if first.domain is None and sample.imag.any() and _resembles_sweeps(sample):
            raise InputError(
                f"{first.origin}: the complex values have no axis, and resemble frequency sweeps: "
                "their magnitude is flat and their IDFT is sparse. Pass --domain frequency if "
                "they are sweeps, or --domain range if they are range profiles."
            )
    elif first.scale is None and _resembles_decibels(sample.astype(np.float64)):
        raise InputError(
            f"{first.origin}: the values, {sample.min():.3g} to {sample.max():.3g}, have no unit, "
            "and their noise floor resembles one in dB. Pass --scale db if they are in dB, or "
            "--scale amplitude or --scale power if they are linear."
        )


def are_magnitudes_flat(rows: Column, scale: Scale | None) -> bool:
    """Return whether all `rows` lack distinct returns, as the magnitudes of sweeps do."""
    rows = rows.astype(np.float64)
    if scale == "db" or (scale is None and (rows < 0).any()):
        rows = 10 ** ((rows - rows.max()) / 20)
    return all(_compute_kurtosis(row[None]) < _MAX_FLAT_KURTOSIS for row in rows)


def _resembles_sweeps(sample: Column) -> bool:
    sample = sample / np.abs(sample).max(axis=1, keepdims=True)
    idft = np.fft.ifft(sample)[:, 1:]  # cell 0 would be the DC offset of range profiles
    kurtosis, idft_kurtosis = _compute_kurtosis(sample), _compute_kurtosis(idft)
    is_sparse = idft_kurtosis > max(_MIN_SPARSE_KURTOSIS, 2 * kurtosis)
    return kurtosis < _MAX_FLAT_KURTOSIS and is_sparse


def _compute_kurtosis(sample: Column) -> float:
    """Return the median of E|x|^4 / (E|x|^2)^2 over the rows of `sample`.

    The result is 1 for a tone, 2 for noise and N for an impulse of N cells.
    """
    power = np.abs(sample) ** 2
    return float(np.median((power**2).mean(axis=1) / power.mean(axis=1) ** 2))


def _resembles_decibels(sample: Column) -> bool:
    if not sample.size or sample.min() < 0 or sample.max() > _MAX_DECIBELS:
        return False
    low, median, high, peak = np.median(np.quantile(sample, (0.05, 0.5, 0.75, 1), axis=1), axis=1)
    # Rayleigh amplitudes extend to 0: their 5% quantile is 0.27 of their median.
    if not _MIN_PEAK_DB < peak - median < _MAX_PEAK_DB or low < 0.35 * median:
        return False
    # Distinct returns of at most about twice the floor's level: the floor is an additive offset.
    are_distinct = peak - median > min(3 * (median - low), 6 * (high - median))
    has_offset = are_distinct and peak < 2.2 * median
    return bool(has_offset) or _has_logarithmic_noise(sample)


def _has_logarithmic_noise(sample: Column) -> bool:
    """Return whether the cells of `sample` between two noise cells resemble noise in dB.

    Noise in dB is negatively skewed; linear noise is not.
    """
    centred = sample - np.quantile(sample, 0.35, axis=1, keepdims=True)
    is_near_floor = np.abs(centred) < _NOISE_SPREAD_DB
    is_noise = is_near_floor[:, :-2] & is_near_floor[:, 2:]
    if (count := is_noise.sum()) < _MIN_CELL_COUNT:
        return False
    # The tails of Rayleigh noise are 13.6 and 4.4 dB. For Gaussian values, their ratio is 1.8.
    lower_tail, upper_tail = np.diff(np.quantile(centred[:, 1:-1][is_noise], (0.03, 0.5, 0.85)))
    is_rough = np.median(np.abs(np.diff(centred, 2)[is_noise])) > 4.5
    return bool(
        is_rough and 9.5 < lower_tail < 20 and lower_tail > (2.1 + 4 / count**0.5) * upper_tail
    )
