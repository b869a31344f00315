"""Lazy views of data sets, whose rows are computed on access."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace

from schemas.arrays import IndexArray, SampleArray
from schemas.dataset import Dataset, Rows
from schemas.reading import Domain

type Transform = Callable[[SampleArray, IndexArray], SampleArray]
"""Maps rows and their indices to new rows. It must be picklable for worker processes."""


@dataclass(frozen=True, slots=True, eq=False)
class TransformedRows:
    source: Rows
    transform: Transform
    cell_count: int
    step: str
    source_domain: Domain

    @property
    def shape(self) -> tuple[int, int]:
        return self.source.shape[0], self.cell_count

    def __getitem__(self, indices: IndexArray, /) -> SampleArray:
        return self.transform(self.source[indices], indices)


@dataclass(frozen=True, slots=True, eq=False)
class SelectedRows:
    source: Rows
    indices: IndexArray

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.indices), self.source.shape[1]

    def __getitem__(self, indices: IndexArray, /) -> SampleArray:
        return self.source[self.indices[indices]]


def compute_digest(*parts: str | float | None) -> str:
    """Return the hexadecimal SHA-256 hash of the string forms of `parts`."""
    return hashlib.sha256("\0".join(map(str, parts)).encode()).hexdigest()


def apply_transform(
    dataset: Dataset, transform: Transform, *, cell_count: int, step: str
) -> Dataset:
    """Return a lazy view of `dataset` under `transform`.

    `step` describes `transform` to the user and is hashed into the fingerprint.
    """
    return replace(
        dataset,
        rows=TransformedRows(dataset.rows, transform, cell_count, step, dataset.domain),
        fingerprint=compute_digest(dataset.fingerprint, step),
        reading=f"{dataset.reading}; {step}",
    )
