"""Assembly of prompts: the fixed text first, then the episode's text, and the query last."""

from collections.abc import Sequence
from dataclasses import replace

from schemas.calls import NONE_OF_THESE, Prompt
from schemas.episodes import Block, Centres, Episode, Matches
from schemas.errors import InputError
from schemas.settings import Settings
from stages.prompt import templates
from stages.prompt.encoding import EpisodeText
from stages.prompt.loading import BUILT_IN_ENCODINGS, load_encoding

__all__ = ["BUILT_IN_ENCODINGS", "PromptBuilder"]


class PromptBuilder:
    """The prompt renderer for one `Settings`. It keeps no state between blocks."""

    def __init__(self, settings: Settings, resolution_m: float | None) -> None:
        self._settings = settings
        self._encoding = load_encoding(settings.prompt)(settings, resolution_m)
        self.needs_matches = self._encoding.needs_matches
        self.shows_scores = self._encoding.shows_scores
        self._system = "" if "system" in settings.omit else templates.SYSTEM
        self._requests_citations = self._encoding.cites and "format" not in settings.omit
        self._instructions = {
            has_supports: templates.render_instructions(settings, self._encoding, has_supports)
            for has_supports in (False, True)
        }

    def build_prompts(
        self, block: Block, centres: Centres, matches: Sequence[Matches] | None
    ) -> list[list[Prompt]]:
        """Return, for each episode of `block`, one prompt per query."""
        episodes = tuple(map(self._redact_episode, block.episodes))
        texts = self._encoding.encode(replace(block, episodes=episodes), centres, matches)
        return [self._build_episode_prompts(*pair) for pair in zip(episodes, texts, strict=True)]

    def _redact_episode(self, episode: Episode) -> Episode:
        """Return `episode` without `truths` or hidden class names, so no encoding can leak them."""
        if self._settings.neutral_names:
            names = tuple(f"Type{index + 1}" for index in range(len(episode.classes)))
        else:
            names = tuple(map(_escape_name, episode.classes))
        return replace(episode, classes=names, truths=(None,) * len(episode.queries))

    def _build_episode_prompts(self, episode: Episode, text: EpisodeText) -> list[Prompt]:
        choices = episode.classes
        if self._settings.open_set:
            if NONE_OF_THESE in choices:
                raise InputError(
                    f"The class name {NONE_OF_THESE!r} is reserved by --open-set for unknown "
                    "targets. Rename the class, or add --neutral-names."
                )
            choices += (NONE_OF_THESE,)
        shared = self._render_prefix(episode, text, choices)
        returns = text.returns if self._requests_citations else [()] * len(episode.queries)
        question = templates.QUESTION
        return [
            Prompt(self._system, shared, f"Query: {query}\n\n{question}", choices, citable)
            for query, citable in zip(text.queries, returns, strict=True)
        ]

    def _render_prefix(self, episode: Episode, text: EpisodeText, choices: Sequence[str]) -> str:
        sections = [self._instructions[bool(episode.supports)]]
        if "candidates" not in self._settings.omit:
            quoted = [f'"{name}"' if "," in name else name for name in choices]
            sections.append(templates.CANDIDATES + ", ".join(quoted))
        if text.note:
            sections.append(text.note)
        if episode.supports:
            lines = [
                f"Support {index + 1}, class {episode.classes[class_index]}: {text.supports[index]}"
                for index, class_index in enumerate(episode.support_classes)
            ]
            sections.append("\n".join(lines))
        return "\n\n".join(sections) + "\n\n"


def _escape_name(name: str) -> str:
    """Return `repr(name)` if `name` is empty, unprintable or padded with whitespace."""
    return name if name and name.isprintable() and name == name.strip() else repr(name)
