"""Few-shot episodes, and the outputs of the numeric stages."""

from dataclasses import dataclass

from schemas.arrays import Float64Array, IndexArray


@dataclass(frozen=True, slots=True)
class Episode:
    """One few-shot task. Profiles are row indices, in a dataset or in its `Block`."""

    number: int
    classes: tuple[str, ...]
    """The candidates, in the order that a model is shown them."""
    supports: tuple[int, ...]
    support_classes: tuple[int, ...]
    """For each support, the index of its class in `classes`."""
    queries: tuple[int, ...]
    truths: tuple[str | None, ...]
    """For each query, its class; None when it is none of the candidates, or is not known."""


@dataclass(frozen=True, slots=True, eq=False)
class Block:
    """Episodes with their deduplicated profiles: the unit of work of the numeric stages."""

    episodes: tuple[Episode, ...]
    """Their supports and queries are rows of `amplitudes`."""
    amplitudes: Float64Array
    profile_ids: IndexArray
    """For each row of `amplitudes`, its row in the data. Separate supports follow the data."""


@dataclass(frozen=True, slots=True, eq=False)
class Centres:
    """Scattering centres of several profiles, strongest first, padded with zeros to one width."""

    positions: IndexArray
    """Profiles x centres: the cell, counted from 0."""
    amplitudes: Float64Array
    """Profiles x centres, as fractions of each profile's largest amplitude."""
    counts: IndexArray
    """The number of centres of each profile, without the padding."""


@dataclass(frozen=True, slots=True, eq=False)
class Matches:
    """The comparison of one episode's queries with its supports, with one row per query."""

    probabilities: Float64Array
    """Queries x classes; calibrated, given that the query is one of the classes."""
    novelty: Float64Array
    """The probability that the query is none of the classes."""
    scores: Float64Array
    """Queries x supports: similarity from 0 to 1."""
    shifts: IndexArray
    """Queries x supports: `np.roll(support, shift)` is aligned with the query. May be negative."""
