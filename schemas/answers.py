"""The messages that carry one query from the classifier to the store."""

from dataclasses import dataclass

from schemas.calls import ParsedAnswer, Prompt, Reply

type StageTimings = dict[str, tuple[float, float]]
"""The wait and the work in milliseconds, for each stage passed, in order."""


@dataclass(frozen=True, slots=True)
class ClassifierPrediction:
    """A classifier's outputs for one query. An undeclared output is None or empty."""

    class_index: int
    """The index in the episode's classes; the class count means "none of these"."""
    confidence: float | None = None
    novelty: float | None = None
    explanation: str = ""


@dataclass(frozen=True, slots=True)
class Query:
    trial: int
    episode: int
    position: int
    classes: tuple[str, ...]
    true_label: str | None
    prediction: ClassifierPrediction | None
    """None for an LLM whose prompt and cascade do not need the matcher."""

    def get_label(self, class_index: int | None) -> str | None:
        if class_index is None or class_index == len(self.classes):
            return None
        return self.classes[class_index]


@dataclass(frozen=True, slots=True)
class Call:
    prompt: Prompt
    reply: Reply
    started: float
    """When the call got its permit, in seconds since the epoch."""
    queue_ms: float
    """The time from the prompt being ready to `started`."""


@dataclass(frozen=True, slots=True)
class Answer:
    query: Query
    repeat: int
    parsed: ParsedAnswer
    call: Call | None
    """None if no LLM was called."""
    timings: StageTimings


def format_query_id(trial: int, episode: int, position: int) -> str:
    """Return the query id `trial-episode-position`, as used in logs, traces and reports."""
    return f"{trial}-{episode}-{position}"
