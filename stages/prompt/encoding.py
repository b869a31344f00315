"""The interface that converts profiles to prompt text. Subclass `Encoding` to add one."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from schemas.episodes import Block, Centres, Episode, Matches
from schemas.settings import Settings


@dataclass(frozen=True, slots=True)
class EpisodeText:
    """One episode's profiles as text, in the episode's order."""

    supports: Sequence[str]
    queries: Sequence[str]
    returns: Sequence[tuple[int, ...]] = ()
    """For each query, the positions that a model may cite. Required only with `Encoding.cites`."""
    note: str = ""
    """A line before the supports, for information that is specific to this episode."""

    @classmethod
    def from_rows(cls, episode: Episode, rows: Sequence[str]) -> EpisodeText:
        """Select the texts of `episode` from `rows`, which has one text per row of its block."""
        return cls([rows[row] for row in episode.supports], [rows[row] for row in episode.queries])


class Encoding(ABC):
    """A text representation of profiles. `PromptBuilder` adds the rest of the prompt."""

    legend = ""
    """Instructions for reading the text, appended to the prompt's background part."""
    needs_matches = False
    """Whether the matcher has to run first."""
    shows_scores = False
    """Whether the text contains the matcher's output. Each result records this flag."""
    cites = False
    """Whether the model is asked which of the query's returns it used."""

    def __init__(self, settings: Settings, resolution_m: float | None) -> None:
        self.settings = settings
        self.resolution_m = resolution_m

    @abstractmethod
    def encode(
        self, block: Block, centres: Centres, matches: Sequence[Matches] | None
    ) -> Sequence[EpisodeText]:
        """Return one text for each episode, which must not depend on the block's other episodes.

        The episodes carry class names as the model will see them, and no `truths`. `centres` has a
        row for each row of the block. `matches` is None without supports or `needs_matches`.
        """
