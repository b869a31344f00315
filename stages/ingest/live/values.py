"""Batch validation of profile values, and their conversion to linear amplitude."""

from collections.abc import Sequence

import numpy as np

from schemas.arrays import SampleArray
from schemas.live import Profile
from schemas.reading import ReadOptions
from stages.ingest.files.profile_matrix import convert_to_linear

_BINARY_HINTS = {
    "<f4": " (or the sender's type is not little-endian float32)",
    "<c8": " (or the sender's type is not little-endian complex64)",
}


@np.errstate(all="ignore")
def read_values(
    profiles: Sequence[Profile], options: ReadOptions
) -> tuple[SampleArray, dict[int, str]]:
    """Return `profiles`, which have one dtype, scaled to a peak of 1, and the errors by row.

    The scaling prevents any finite input from overflowing later. An invalid row becomes all ones.
    An empty frame (all zeros, or all -Infinity in dB) is valid, and stays all zeros.
    """
    data = b"".join([profile.data for profile in profiles])
    raw = np.frombuffer(data, profiles[0].dtype).reshape(len(profiles), -1)
    scale, is_real = options.scale or "amplitude", raw.dtype.kind != "c"
    is_sweep = options.domain == "frequency"
    values = raw if is_sweep else convert_to_linear(raw, scale)
    values = values.astype(np.float64 if is_real else np.complex128)
    peaks = np.abs(values).max(axis=1)
    errors: dict[int, str] = {}
    hint = _BINARY_HINTS.get(profiles[0].dtype, "")
    for row in np.flatnonzero(~np.isfinite(peaks)).tolist():
        index = int(np.isfinite(np.abs(values[row])).argmin())
        errors[row] = f"the value at index {index} {_describe_non_finite(raw[row, index])}{hint}"
    if is_real and is_sweep and scale != "signed":
        errors |= dict.fromkeys(range(len(peaks)), "a sweep needs its phase: send [re, im] pairs")
    elif is_real and scale in ("amplitude", "power"):
        reason = f"the profile has negative values: set --scale db or signed{hint}"
        errors |= dict.fromkeys(np.flatnonzero(raw.min(axis=1) < 0).tolist(), reason)
    values /= peaks[:, None]
    values[peaks < np.finfo(float).tiny] = 0
    values[list(errors)] = 1
    return values, errors


def _describe_non_finite(value: np.inexact) -> str:
    """Return why `value`, as received, has no finite amplitude."""
    if np.isnan(value):
        return "is NaN"
    if np.isinf(value):
        return "is infinite; only -Infinity with --scale db is valid"
    return "overflows as a linear amplitude: check --scale"
