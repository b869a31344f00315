"""The plan of a run: datasets x models x configurations."""

from dataclasses import dataclass, field
from pathlib import Path

from pydantic import Field

from schemas.dataset import Dataset
from schemas.models import Model
from schemas.settings import FrozenModel, GenerationSettings, Settings


class Entrant(Model, GenerationSettings):
    """A model in a run. Its explicit generation settings override those of the grid."""

    label: str | None = None
    """Its name in results, to distinguish two entries of one model."""

    @property
    def title(self) -> str:
        return self.label or self.name

    @property
    def overrides(self) -> dict[str, object]:
        return self.model_dump(include=set(GenerationSettings.model_fields), exclude_unset=True)


class CostOptions(FrozenModel):
    max_cost: float | None = Field(None, ge=0, description="Cost cap, in US dollars.")
    cache: bool = Field(True, description="Reuse stored replies, and store new ones.")


class RunOptions(CostOptions):
    episodes: int = Field(100, ge=1, le=10_000_000, description="Episodes per result.")


@dataclass(frozen=True, slots=True, kw_only=True)
class Plan:
    datasets: tuple[Dataset, ...]
    support: Dataset | None
    """None if each dataset provides its own supports."""
    models: tuple[Entrant, ...]
    grid: tuple[Settings, ...]
    options: RunOptions
    run_directory: Path | None = None
    """None for a directory named after the data and the grid."""
    ray_address: str | None = None
    origin: dict[str, str] = field(default_factory=dict)
    """The command line and the text of the sweep file, stored so that the run can be repeated."""
