"""Point-scatterer models of twelve fictional aircraft."""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from schemas.arrays import Float64Array
from stages.ingest.randomness import RowGenerator

POLARISATIONS = ("HH", "HV", "VH", "VV")
_SCATTERERS_PER_SIDE = 20


class Airframe(NamedTuple):
    """The geometry of an aircraft. Stations range from 0 at the nose to 1 at the tail."""

    name: str
    length_m: float
    span_m: float
    wing_station: float
    sweep_deg: float
    intake_station: float
    intake_offset: float
    """The distance from the centre line, as a fraction of the half span."""


AIRFRAMES = (
    Airframe("Sim-Alder", 8.5, 10.5, 0.34, 3, 0.10, 0.02),
    Airframe("Sim-Birch", 11.5, 9.0, 0.42, 26, 0.36, 0.14),
    Airframe("Sim-Cedar", 14.5, 9.2, 0.40, 56, 0.33, 0.16),
    Airframe("Sim-Elm", 14.8, 16.0, 0.43, 8, 0.66, 0.17),
    Airframe("Sim-Fir", 16.0, 10.4, 0.48, 40, 0.26, 0.04),
    Airframe("Sim-Hazel", 19.0, 13.4, 0.46, 43, 0.35, 0.19),
    Airframe("Sim-Juniper", 19.8, 21.0, 0.39, 2, 0.28, 0.33),
    Airframe("Sim-Larch", 22.5, 14.6, 0.50, 42, 0.45, 0.15),
    Airframe("Sim-Maple", 25.0, 28.5, 0.38, 6, 0.29, 0.28),
    Airframe("Sim-Poplar", 30.0, 26.0, 0.42, 29, 0.72, 0.18),
    Airframe("Sim-Rowan", 36.5, 34.5, 0.38, 25, 0.33, 0.33),
    Airframe("Sim-Willow", 45.0, 42.0, 0.35, 27, 0.31, 0.38),
)


@dataclass(frozen=True, slots=True, eq=False)
class Scatterers:
    """Scatterer parameters. Each array is aircraft x scatterers, with further axes as noted."""

    positions_m: Float64Array
    """x 3: towards the tail, to the right, up."""
    facings: Float64Array
    """x 3: the line of sight along which the return is strongest."""
    directivity: Float64Array
    """The decay rate of the return with the angle from that line; 0 is isotropic."""
    strengths: Float64Array
    """x polarisations: amplitude."""
    phases: Float64Array
    """x polarisations: in turns."""


def compute_line_of_sight(azimuth_deg: Float64Array, pitch_deg: Float64Array) -> Float64Array:
    """Return unit vectors from the radar through the aircraft. `azimuth_deg` 0 is nose on."""
    azimuth, pitch = np.radians(azimuth_deg), np.radians(pitch_deg)
    horizontal = np.cos(pitch)
    return np.stack(
        [horizontal * np.cos(azimuth), horizontal * np.sin(azimuth), np.sin(pitch)], axis=-1
    )


@cache
def build_scatterers() -> Scatterers:
    """Return the scatterers of every aircraft, which are independent of any seed."""
    parts = np.array([_build_right_side(airframe) for airframe in AIRFRAMES])
    size, bearing, tilt, beam, co_polar, cross_polar, *phases = _draw_variations("returns", 9)
    strength = parts[..., 3] * convert_db_to_linear(6 * size)
    cross = convert_db_to_linear(-9 + 4 * cross_polar)
    gains = np.stack(
        [convert_db_to_linear(2 * co_polar), cross, cross, convert_db_to_linear(-2 * co_polar)],
        axis=-1,
    )
    # Parts on the right face to the right, so the fuselage occludes them from a radar on the left.
    facings = compute_line_of_sight(-10 + 35 * bearing, 15 * tilt)
    return Scatterers(
        positions_m=_add_left_side(parts[..., :3], is_vector=True),
        facings=_add_left_side(facings, is_vector=True),
        directivity=_add_left_side(4 * 3.0**beam),
        strengths=_add_left_side(strength[..., None] * gains),
        phases=_add_left_side(np.stack([phases[0], phases[1], phases[1], phases[2]], axis=-1)),
    )


def _build_right_side(airframe: Airframe) -> list[tuple[float, float, float, float]]:
    """Return the position and typical amplitude of each right-side scatterer of `airframe`."""
    length, half_span = airframe.length_m, airframe.span_m / 2
    radius = 0.045 * length
    root = airframe.wing_station * length
    setback = half_span * np.tan(np.radians(airframe.sweep_deg))
    intake, intake_y = airframe.intake_station * length, airframe.intake_offset * half_span
    parts = [
        (0.03 * length, 0.1 * radius, 0.0, 0.6),  # antenna behind the radome
        (0.16 * length, 0.3 * radius, radius, 0.6),  # cockpit
        (intake, intake_y, -0.5 * radius, 1.0),  # intake lip
        (intake + 0.1 * length, intake_y, -0.5 * radius, 1.2),  # compressor face
        (root, radius, 0.0, 0.7),  # wing root
        (root + 0.55 * setback, 0.55 * half_span, -0.4 * radius, 0.4),  # pylon
        (root + setback, half_span, 0.0, 0.25),  # wing tip
        (0.84 * length, 0.2 * radius, radius, 0.6),  # fin root
        (0.96 * length, 0.2 * radius, 4 * radius, 0.3),  # fin tip
        (0.95 * length, 0.35 * half_span, 0.3 * radius, 0.3),  # tailplane tip
        (length, 0.4 * radius, 0.0, 0.5),  # nozzle
    ]
    indices = np.arange(_SCATTERERS_PER_SIDE - len(parts))
    for x, y, z in RowGenerator(airframe.name).draw_uniform(indices, 3):  # fuselage fittings
        parts.append(((x + 1) / 2 * length, abs(y) * radius, z * radius, 0.4))
    return parts


def _draw_variations(name: str, count: int) -> Float64Array:
    """Return `count` x aircraft x scatterers values from [-1, 1), seeded by `name`."""
    values = RowGenerator(name).draw_uniform(
        np.arange(count), len(AIRFRAMES) * _SCATTERERS_PER_SIDE
    )
    return values.reshape(count, len(AIRFRAMES), _SCATTERERS_PER_SIDE)


def _add_left_side(right: Float64Array, *, is_vector: bool = False) -> Float64Array:
    return np.concatenate([right, right * (1, -1, 1) if is_vector else right], axis=1)


def convert_db_to_linear(level_db: Float64Array) -> Float64Array:
    """Convert `level_db` from decibels to an amplitude ratio."""
    return 10.0 ** (level_db / 20)
