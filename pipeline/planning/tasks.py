"""The few-shot task defined by a dataset and one `EpisodeSettings`."""

from dataclasses import dataclass

from schemas.dataset import Dataset
from schemas.settings import EpisodeSettings
from schemas.validation import validate_known_fields
from stages.aggregate.audit import Audit, audit_dataset
from stages.extract.regrid import resample_to_common_grid
from stages.ingest.episodes.conditions import AddedNoise, apply_conditions, measure_added_noise
from stages.ingest.episodes.sampler import EpisodeSampler
from stages.ingest.episodes.selection import make_subset, select_rows
from stages.ingest.episodes.zero_rows import drop_zero_rows


@dataclass(frozen=True, slots=True, eq=False)
class Task:
    """The episodes that all models of one configuration share."""

    data: Dataset
    support: Dataset | None
    sampler: EpisodeSampler
    audit: Audit
    queries_per_episode: int
    profiles_per_episode: int
    added_noise: AddedNoise | None
    """Measured on the queries; None if the settings add no noise."""

    @property
    def pool_fingerprint(self) -> str:
        """Identifies the profiles that this task's profile ids refer to."""
        return self.data.fingerprint + (self.support.fingerprint if self.support else "")


class TaskFactory:
    """Creates each distinct task and each distinct audit once."""

    def __init__(self, support: Dataset | None) -> None:
        self._support = support
        self._tasks: dict[tuple[Dataset, EpisodeSettings], Task] = {}
        self._audits: dict[tuple[str, tuple[str, ...]], Audit] = {}

    def get_task(self, data: Dataset, settings: EpisodeSettings) -> Task:
        key = data, validate_known_fields(EpisodeSettings, dict(settings))
        if key not in self._tasks:
            self._tasks[key] = self._create_task(*key)
        return self._tasks[key]

    def _create_task(self, data: Dataset, settings: EpisodeSettings) -> Task:
        support = self._support
        if support is not None:
            data, support = resample_to_common_grid(data, support)
            support = apply_conditions(support, settings)
        rows = drop_zero_rows(data, select_rows(data, settings.where))
        added_noise = measure_added_noise(make_subset(data, rows), settings) if rows.size else None
        data = apply_conditions(data, settings)
        sampler = EpisodeSampler(data, settings, support)
        audit_key = data.fingerprint, settings.where
        if audit_key not in self._audits:
            self._audits[audit_key] = audit_dataset(make_subset(data, rows))
        episode = sampler.draw_episode(0)
        counts = len(episode.queries), len(episode.queries) + len(episode.supports)
        return Task(data, support, sampler, self._audits[audit_key], *counts, added_noise)
