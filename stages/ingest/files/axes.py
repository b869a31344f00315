"""Arithmetic on range and frequency axes."""

import numpy as np

from schemas.dataset import SPEED_OF_LIGHT
from stages.ingest.files.content import Column

MIN_FREQUENCY_HZ = 1e6
STEP_TOLERANCE = 0.1  # relative; axes are often printed with few digits


def compute_step(axis: Column) -> float | None:
    """Return the step of `axis`, or None if it is not numeric and evenly spaced."""
    if axis.size < 3 or axis.dtype.kind not in "iuf" or not np.isfinite(axis).all():
        return None
    points = axis.astype(np.float64).ravel()
    step = float(points[-1] - points[0]) / (points.size - 1)
    return step if (np.abs(np.diff(points) - step) < STEP_TOLERANCE * abs(step)).all() else None


def compute_resolution_m(bandwidth_hz: float) -> float:
    return SPEED_OF_LIGHT / (2 * bandwidth_hz)
