"""The meaning and remedy of each shortcut that the audit can find."""

from collections.abc import Sequence
from typing import NamedTuple


class Advice(NamedTuple):
    title: str
    meaning: str
    remedy: str


ADVICE = {
    "noise_floor": Advice(
        "Noise floor",
        "The classes differ in signal-to-noise ratio, as when each was recorded at its own range. "
        "A classifier can reach high accuracy from the noise instead of the target.",
        "Score with --protocol controlled, or with --snr-db at or below the lowest SNR of a class.",
    ),
    "gain": Advice(
        "Gain",
        "The classes differ in signal power, which depends on range and receiver settings as much "
        "as on the target. A classifier can reach high accuracy from the power alone.",
        "Score with --protocol controlled, or scale each profile to the same energy.",
    ),
    "position": Advice(
        "Position",
        "Each class has its own position in the range window, which the tracker sets. "
        "A classifier can reach high accuracy from the echo's position, whatever its shape.",
        "Score with --protocol controlled; if the classes are further apart than its shifts, "
        "centre the profiles or shift each at random.",
    ),
    "near_copies": Advice(
        "Near copies",
        "Many profiles have a near copy, as successive pulses do. A query is trivial to classify "
        "if its copy is among the supports.",
        "Provide each profile's track, or separate neighbours with --guard-gap or --aspect-gap.",
    ),
}


def get_advice(shortcuts: Sequence[str]) -> list[Advice]:
    return [ADVICE.get(name) or Advice(name, "", "") for name in shortcuts]
