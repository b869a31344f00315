"""Minimum distances between a query and the supports of its class, which exclude near copies."""

import math
from dataclasses import dataclass

import numpy as np

from schemas.arrays import BoolArray, Float64Array, IndexArray
from schemas.dataset import Dataset
from schemas.errors import InputError
from schemas.settings import EpisodeSettings

DEFAULT_ASPECT_GAP_DEG = 0.5
DEFAULT_GUARD_GAP_S = 0.5


@dataclass(frozen=True, slots=True, eq=False)
class Gap:
    """A minimum distance along one axis. A row whose coordinate is NaN is near no other row."""

    min_distance: float
    unit: str
    query_coordinates: Float64Array
    support_coordinates: Float64Array
    period: float = math.inf
    weight: float = 1.0
    """The factor on `compute_distances`, whose result selects the supports of a cluster."""

    def __str__(self) -> str:
        return f"{self.min_distance:g} {self.unit}"

    @property
    def has_unknown_coordinates(self) -> bool:
        return bool(np.isnan(np.r_[self.query_coordinates, self.support_coordinates]).any())

    @property
    def has_variation(self) -> bool:
        coordinates = np.r_[self.query_coordinates, self.support_coordinates]
        return bool(np.fmin.reduce(coordinates) < np.fmax.reduce(coordinates))

    def is_near(self, query: int, support: int) -> bool:
        distance = abs(self.query_coordinates.item(query) - self.support_coordinates.item(support))
        return distance < self.min_distance or self.period - distance < self.min_distance

    def is_near_any(self, coordinates: Float64Array, references: Float64Array) -> BoolArray:
        """Return which `coordinates` are closer than `min_distance` to one of `references`."""
        references = np.sort(references[~np.isnan(references)])
        is_near = np.zeros(len(coordinates), dtype=np.bool_)
        if references.size:
            next_indices = references.searchsorted(coordinates)
            for neighbours in (next_indices - 1, next_indices):
                distances = np.abs(coordinates - references.take(neighbours, mode="wrap"))
                is_near |= np.minimum(distances, self.period - distances) < self.min_distance
        return is_near

    def compute_distances(self, supports: IndexArray, anchor: int) -> Float64Array:
        """Return the distances of `supports` from support `anchor`, in units of `min_distance`."""
        distances = np.abs(self.support_coordinates[supports] - self.support_coordinates[anchor])
        distances = np.minimum(distances, self.period - distances)
        ratios: Float64Array = np.nan_to_num(distances / self.min_distance)
        return ratios * self.weight


def make_row_gap(data: Dataset, min_distance: float) -> Gap:
    """Return a gap in row indices. A `min_distance` of 1 prevents a row from supporting itself."""
    indices = np.arange(len(data), dtype=np.float64)
    return Gap(min_distance, "rows", indices, indices)


def make_aspect_gap(data: Dataset, support: Dataset, settings: EpisodeSettings) -> Gap | None:
    """Return the azimuth gap for `settings.aspect_gap`, or the pitch gap if only pitch varies."""
    gap_deg = DEFAULT_ASPECT_GAP_DEG if settings.aspect_gap is None else settings.aspect_gap
    axes = [
        Gap(gap_deg, f"degrees of {name}", query_angles % 360, support_angles % 360, period=360)
        for name, query_angles, support_angles in (
            ("azimuth", data.azimuth_deg, support.azimuth_deg),
            ("pitch", data.pitch_deg, support.pitch_deg),
        )
        if gap_deg and query_angles is not None and support_angles is not None
    ]
    gap = next((axis for axis in axes if axis.has_variation), axes[0] if axes else None)
    if settings.aspect_gap and (gap is None or gap.has_unknown_coordinates):
        raise InputError(
            f"{_join_names(data, support)}: --aspect-gap {gap_deg:g} needs the angle of every "
            "profile, and angles are missing. Use --guard-gap to separate adjacent rows instead."
        )
    return gap


def make_guard_gap(data: Dataset, support: Dataset, settings: EpisodeSettings) -> Gap | None:
    """Return the gap in seconds, or in rows if `settings.guard_gap` is set without `time_s`."""
    min_distance = DEFAULT_GUARD_GAP_S if settings.guard_gap is None else settings.guard_gap
    gap = None
    if min_distance and data.time_s is not None and support.time_s is not None:
        gap = Gap(min_distance, "s", data.time_s, support.time_s)
    elif settings.guard_gap and data.fingerprint == support.fingerprint:
        gap = make_row_gap(data, min_distance)
    if settings.guard_gap and (gap is None or gap.has_unknown_coordinates):
        raise InputError(
            f"{_join_names(data, support)}: --guard-gap {min_distance:g} needs the time of every "
            "profile, or a single data set without times, in which it counts rows. Add the "
            "times, or omit the option."
        )
    return gap


def _join_names(data: Dataset, support: Dataset) -> str:
    return data.name if support is data else f"{data.name} and {support.name}"
