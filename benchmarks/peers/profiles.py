"""Synthetic labelled profiles of any size, and a reply that names their first class."""

from pathlib import Path

import numpy as np

SCATTERER_COUNT = 20
REPLY = (
    "Predicted Target Class: T0\n"
    "Rationale: The spacing of the query's three strongest returns and its overall length agree "
    "best with the support of T0, while the other supports are shorter."
)


def write_profiles(
    path: Path, profile_count: int, cell_count: int, class_count: int, seed: int = 0
) -> Path:
    """Write `path` (.npz or .csv). Shift, gain and noise are random; only shape encodes class."""
    layouts = np.random.default_rng(0).uniform(-0.25, 0.25, (class_count, SCATTERER_COUNT))
    rng = np.random.default_rng([1, seed])
    class_indices = np.arange(profile_count) % class_count
    positions = layouts[class_indices] + rng.uniform(0.3, 0.7, (profile_count, 1))
    cell_indices = (cell_count * positions).astype(np.intp)
    amplitudes = rng.uniform(0.3, 1, cell_indices.shape)
    profiles = rng.rayleigh(
        rng.uniform(0.01, 0.03, (profile_count, 1)), (profile_count, cell_count)
    )
    for offset, weight in ((-1, 0.4), (0, 1), (1, 0.4)):
        profiles[np.arange(profile_count)[:, None], cell_indices + offset] += weight * amplitudes
    profiles *= rng.uniform(0.5, 2, (profile_count, 1))
    labels = np.array([f"T{index}" for index in class_indices])
    if path.suffix == ".npz":
        np.savez(path, profiles=profiles.astype(np.float32), labels=labels)
        return path
    line_format = "%s" + ",%.6f" * cell_count + "\n"
    with path.open("w") as file:
        print("label", *(f"c{cell}" for cell in range(cell_count)), sep=",", file=file)
        file.writelines(
            line_format % (name, *row) for name, row in zip(labels, profiles, strict=True)
        )
    return path
