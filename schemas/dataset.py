"""A set of profiles and their metadata."""

import shlex
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np

from schemas.arrays import Float64Array, IndexArray, SampleArray, StringArray

SPEED_OF_LIGHT = 299_792_458.0


class Rows(Protocol):
    """A profiles x cells matrix that may be read lazily. A numpy array satisfies this protocol."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, indices: IndexArray, /) -> SampleArray:
        """Return the rows at `indices` (repeats allowed), in order. Must be thread-safe."""


@dataclass(frozen=True, slots=True)
class SchemaEntry:
    """One decision on how a source was read, such as its scale, with the `evidence` for it."""

    name: str
    value: str
    evidence: str


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class Dataset:
    """Profiles in `rows`. Each metadata array has one entry per profile, or is None if absent."""

    name: str
    """The source as the user gave it, for messages."""
    rows: Rows
    """Linear amplitudes or complex samples: never power or dB."""
    fingerprint: str
    """A hash of the content, independent of the path."""
    reading: str
    """A one-line summary of how the source was read."""
    schema: tuple[SchemaEntry, ...] = ()
    label_candidates: tuple[str, ...] = ()
    """If there are no labels, the variables or columns that could hold them."""
    unused_options: tuple[str, ...] = ()
    """The `SharedReadOptions.optional_names` that were given and do not apply to the source."""
    is_scale_stated: bool = False
    """Whether the user gave a scale for this data set alone, so that it is not questioned."""
    domain: Literal["range", "frequency"] = "range"
    resolution_m: float | None = None
    """Metres per range cell; for sweeps, c / 2B, the cell that a plain IDFT gives."""
    labels: StringArray | None = None
    azimuth_deg: Float64Array | None = None
    pitch_deg: Float64Array | None = None
    polarisation: StringArray | None = None
    time_s: Float64Array | None = None
    track: StringArray | None = None
    checksum: str = ""
    """The content checksum at load time. If it no longer matches, `fingerprint` is stale."""

    def __len__(self) -> int:
        return self.rows.shape[0]

    @property
    def cell_count(self) -> int:
        return self.rows.shape[1]

    def format_labels_option(self) -> str:
        """Return the `--labels` option with up to four `label_candidates`, for messages."""
        return (
            " or ".join(f"--labels {shlex.quote(n)}" for n in self.label_candidates[:4])
            or "--labels"
        )

    def amplitudes(self, indices: IndexArray) -> Float64Array:
        """Return the magnitudes of the profiles at `indices`."""
        amplitudes: Float64Array = np.abs(self.rows[indices]).astype(np.float64, copy=False)
        return amplitudes
