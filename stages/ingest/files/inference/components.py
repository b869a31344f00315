"""Conversion of real and imaginary parts, or of magnitudes and phases, to complex samples."""

import re
from collections.abc import Collection, Sequence

import numpy as np

from schemas.errors import InputError
from schemas.reading import ReadOptions, Scale
from stages.ingest.files.content import Column
from stages.ingest.files.inference.headings import Component, Heading

type ComponentPair = tuple[Component, Component]

_PAIRS: tuple[ComponentPair, ...] = (("real", "imaginary"), ("magnitude", "phase"))
_OTHER_PHASE_UNIT = re.compile(r"(?i)(?<![a-z])(mrad|mdeg|cycles?|turns?|pi|π)(?![a-z])")
_ROUNDING_MARGIN = 1.002  # pi is often written as 3.142


def find_component_pair(components: Collection[Component | None]) -> ComponentPair | None:
    """Return two of `components` that determine a complex value."""
    return next((pair for pair in _PAIRS if pair[0] in components and pair[1] in components), None)


def combine_pair(
    headings: Sequence[Heading], first: Column, second: Column, scale: Scale | None
) -> Column:
    """Return complex values from `first` and `second`, the components that `headings` name.

    The last axis is frequency or range.
    """
    if headings[0].component == "real":
        return np.asarray(first + 1j * second)
    magnitudes = _convert_magnitudes(headings[0], first, scale)
    return np.asarray(magnitudes * np.exp(1j * _infer_phase_factor(headings[1], second) * second))


def _convert_magnitudes(heading: Heading, values: Column, scale: Scale | None) -> Column:
    unit = heading.unit or scale
    if unit in ("db", "db10"):  # HFSS's dB10 is 10 log10 of the magnitude
        return 10 ** (values / (20 if unit == "db" else 10))
    if (values < 0).any():
        raise InputError(
            f"{heading.text!r} has negative values, so it is not a linear magnitude. If it is in "
            "dB, add dB to the heading or pass --scale db."
        )
    return np.sqrt(values) if unit == "power" else values


def _infer_phase_factor(heading: Heading, phases: Column) -> float:
    """Return the factor from the unit of `phases` to radians."""
    if heading.unit in ("deg", "rad"):
        return 1 if heading.unit == "rad" else np.pi / 180
    if _OTHER_PHASE_UNIT.search(heading.text):
        raise InputError(f"{heading.text!r} has an unsupported unit. Use degrees or radians.")
    if np.abs(phases).max() <= 2 * np.pi * _ROUNDING_MARGIN:
        return 1
    if np.abs(np.diff(phases.squeeze())).max(initial=0) <= np.pi * _ROUNDING_MARGIN:
        raise InputError(
            f"{heading.text!r} could be in degrees or in unwrapped radians. "
            "Add (deg) or (rad) to the heading."
        )
    return np.pi / 180


def is_wrapped_phase(values: Column) -> bool:
    """Return whether `values` span one phase period: 360 degrees or 2 pi radians."""
    low, high = values.min(), values.max()
    return any(
        np.std(values) > 0.18 * turn and start - turn / 1000 <= low and high <= start + turn * 1.001
        for turn in (2 * np.pi, 360)
        for start in (0, -turn / 2)
    )


def combine_unnamed_pair(first: Column, second: Column, options: ReadOptions) -> Column:
    """Return `first + 1j * second`; raise InputError if they may be a magnitude and a phase."""
    if not second.any():
        raise InputError(
            "the IDFT needs the phase of a sweep, but the last column is all zero. "
            "Export real and imaginary parts."
        )
    # Real and imaginary parts oscillate about zero with equal power. Values that are all below
    # 0.5 are too small for a phase.
    are_signed = all(np.minimum(v.max(), -v.min()) > np.abs(v).max() / 30 for v in (first, second))
    spreads = np.std(first), np.std(second)
    is_circular = max(spreads) < 1.25 * min(spreads) and not is_wrapped_phase(second)
    is_circular = is_circular and abs(np.mean(first) + 1j * np.mean(second)) < 0.5 * min(spreads)
    is_small = max(np.abs(first).max(), np.abs(second).max()) < 0.5
    if (options.channel or "").lower() != "iq" and not (are_signed and (is_circular or is_small)):
        raise InputError(
            "the two columns after the frequency could be real and imaginary parts, or a magnitude "
            "and a phase. Pass --channel iq for the former, or add a header such as "
            "'frequency (Hz),dB,phase (deg)' or 'frequency (Hz),real,imag'."
        )
    return np.asarray(first + 1j * second)
