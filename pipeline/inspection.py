"""Implements `hrrp inspect`: statistics and a shortcut audit, from a sample of the profiles."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pipeline.planning.datasets import filter_dataset
from schemas.arrays import Float64Array, StringArray
from schemas.dataset import Dataset, SchemaEntry
from schemas.settings import EpisodeSettings
from stages.aggregate.audit import Audit, audit_dataset
from stages.ingest.episodes.conditions import apply_conditions

MAX_CLASSES = 48
MAX_PROFILES_PER_CLASS = 32
MAX_SAMPLED_CELLS = 2**22
UNLABELLED = "(no labels)"
_METADATA_TITLES = {"azimuth_deg": "Azimuth (°)", "pitch_deg": "Pitch (°)", "time_s": "Time (s)"}


@dataclass(frozen=True, slots=True, kw_only=True)
class Inspection:
    """The statistics of a data set. The field names are those of `--json`."""

    data: str
    profiles: int
    cells: int
    classes: dict[str, int]
    shortcuts: tuple[str, ...]
    reading: str
    schema: tuple[SchemaEntry, ...]
    fingerprint: str
    resolution_m: float | None
    ranges: dict[str, tuple[float, float]]
    """The minimum and maximum of each numeric metadata column that has values."""
    polarisations: dict[str, int]
    tracks: int | None
    audit: Audit
    plot: str | None = None

    def format_properties(self) -> dict[str, str]:
        """Return the display text of each known property, by title."""
        resolution = f" of {self.resolution_m:.3g} m" if self.resolution_m else ""
        texts = {
            "Read as": self.reading,
            "Profiles": f"{self.profiles:,}, each with {self.cells:,} cells{resolution}",
            "Classes": f"{len(self.classes):,}" if self.classes else "none; see --labels",
            **{name: f"{low:.10g} to {high:.10g}" for name, (low, high) in self.ranges.items()},
            "Polarisation": ", ".join(f"{k} ({n:,})" for k, n in self.polarisations.items()),
            "Tracks": f"{self.tracks:,}" if self.tracks else "",
        }
        return {_METADATA_TITLES.get(name, name): text for name, text in texts.items() if text}


@dataclass(frozen=True, slots=True, eq=False)
class ClassSample:
    """The amplitudes (profiles x cells) of a random sample from a class of `class_size`."""

    name: str
    class_size: int
    amplitudes: Float64Array


def inspect_dataset(
    data: Dataset, settings: EpisodeSettings
) -> tuple[Inspection, list[ClassSample]]:
    """Return the statistics and class samples of `data`, after applying `settings`."""
    dataset = filter_dataset(apply_conditions(data, settings), settings.where)
    audit = audit_dataset(dataset)
    inspection = Inspection(
        data=dataset.name,
        profiles=len(dataset),
        cells=int(dataset.cell_count),
        classes=_count_values(dataset.labels),
        shortcuts=audit.shortcuts,
        reading=dataset.reading,
        schema=dataset.schema,
        fingerprint=dataset.fingerprint,
        resolution_m=dataset.resolution_m and float(dataset.resolution_m),
        ranges={
            name: (float(np.nanmin(values)), float(np.nanmax(values)))
            for name in _METADATA_TITLES
            if (values := getattr(dataset, name)) is not None and not np.isnan(values).all()
        },
        polarisations=_count_values(dataset.polarisation),
        tracks=len(_count_values(dataset.track)) or None,
        audit=audit,
    )
    return inspection, _sample_classes(dataset, [*inspection.classes][:MAX_CLASSES] or [UNLABELLED])


def _sample_classes(dataset: Dataset, names: Sequence[str]) -> list[ClassSample]:
    """Draw random profiles from each class in `names`, and keep them in row order."""
    size = min(
        max(MAX_SAMPLED_CELLS // (dataset.cell_count * len(names)), 1), MAX_PROFILES_PER_CLASS
    )
    rng, labels, samples = np.random.default_rng(0), dataset.labels, []
    for name in names:
        class_rows = np.arange(len(dataset)) if labels is None else np.flatnonzero(labels == name)
        rows = np.sort(rng.choice(class_rows, min(size, len(class_rows)), replace=False))
        samples.append(ClassSample(name, len(class_rows), dataset.amplitudes(rows)))
    return samples


def _count_values(values: StringArray | None) -> dict[str, int]:
    if values is None:
        return {}
    names, counts = np.unique(values[values != ""], return_counts=True)
    return dict(zip(names.tolist(), counts.tolist(), strict=True))
