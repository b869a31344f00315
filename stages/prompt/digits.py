"""Rendering of envelopes as rows of digits."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from stages.extract.cells import normalise_peaks
from stages.extract.envelope import Envelopes

MAX_DIGITS = 40
_GROUP_SIZE = 10  # digits between two spaces, which help to compare rows by position


@dataclass(frozen=True, slots=True)
class DigitFrame:
    """The range interval that a row shows: `digit_count` digits of `step` cells each."""

    digit_count: int
    step: int

    @classmethod
    def from_length(cls, length: int, max_digits: int) -> Self:
        """Return the finest frame that holds a target of `length` cells and a margin."""
        cell_count = length + length // 5 + 6
        step = math.ceil(cell_count / max_digits)
        return cls(math.ceil(cell_count / step), step)


type RowView = tuple[int, int, DigitFrame]
"""A row of the block, the margin in cells before its target, and the frame to render it in."""


def render_digit_rows(envelopes: Envelopes, views: Sequence[RowView]) -> list[str]:
    """Render each of `views` as digits from 0 (noise) to 9 (the peak of that view)."""
    rows, margins, steps = np.array([(row, margin, frame.step) for row, margin, frame in views]).T
    steps = steps[:, None]
    starts = steps * np.arange(MAX_DIGITS) - margins[:, None]
    overlaps = np.maximum(steps // 2, 1)  # smooths speckle
    power = envelopes.sum_power(rows, starts - overlaps, starts + steps + overlaps)
    # The cube root keeps the weak parts of an airframe visible beside its strongest return.
    levels = np.rint(9 * np.cbrt(normalise_peaks(power)))

    characters = np.full((len(views), MAX_DIGITS // _GROUP_SIZE, _GROUP_SIZE + 1), ord(" "), "u1")
    characters[:, :, :_GROUP_SIZE] = levels.reshape(len(views), -1, _GROUP_SIZE) + ord("0")
    text, offsets = characters.tobytes().decode(), range(0, characters.size, characters[0].size)
    return [
        text[offset : offset + frame.digit_count + (frame.digit_count - 1) // _GROUP_SIZE]
        for offset, (_, _, frame) in zip(offsets, views, strict=True)
    ]
