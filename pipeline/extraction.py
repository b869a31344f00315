"""`extract`: the scattering centres of a whole dataset."""

from collections.abc import Iterator

import numpy as np

from schemas.dataset import Dataset
from schemas.results import Centre, ProfileCentres
from schemas.settings import ExtractionSettings
from stages.extract.centres import find_centres

SAMPLES_PER_BLOCK = 2**18


def iter_profile_centres(
    dataset: Dataset, settings: ExtractionSettings
) -> Iterator[list[ProfileCentres]]:
    """Yield the centres of each profile in `dataset`, in blocks that bound memory usage."""
    block_size, resolution_m = max(SAMPLES_PER_BLOCK // dataset.cell_count, 1), dataset.resolution_m

    def make_centre(position: int, amplitude: float) -> Centre:
        return Centre(position, amplitude, resolution_m and position * resolution_m)

    for start in range(0, len(dataset), block_size):
        rows = np.arange(start, min(start + block_size, len(dataset)))
        centres = find_centres(dataset.amplitudes(rows), settings)
        labels = [None] * len(rows) if dataset.labels is None else dataset.labels[rows].tolist()
        columns = centres.positions.tolist(), centres.amplitudes.tolist(), centres.counts.tolist()
        yield [
            ProfileCentres(label, tuple(map(make_centre, cells[:count], values, strict=False)))
            for label, cells, values, count in zip(labels, *columns, strict=True)
        ]
