"""The timings of a run or a query. The field names are the keys of `hrrp trace --json`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

ATTEMPT_PHASES = ("limit", "connect", "first_byte", "body", "backoff")
PHASES = ("queue", *ATTEMPT_PHASES, "total")
"""The first six are contiguous, and their sum is `total`."""

type Percentiles = dict[str, float]
"""p50, p95 and p99, in milliseconds."""

type Cause = Literal["provider", "our_limit", "stage", "event_loop", "none"]


@dataclass(frozen=True, slots=True)
class ModelTrace:
    model: str
    calls: int
    """The number of calls sent. Cache hits are counted in `cache_hits` only."""
    cache_hits: int
    attempts: int
    throttled: int
    ms: dict[str, Percentiles]
    """By phase, plus `first_token` if replies were streamed. Empty without calls."""


@dataclass(frozen=True, slots=True)
class SlowCall:
    query_id: str
    model: str
    attempts: int
    ms: dict[str, float]


@dataclass(frozen=True, slots=True)
class StageLoad:
    lane: str | None
    """The model's title, or None for a stage that all models share."""
    stage: str
    busy: float
    """The fraction of the model's elapsed time for which the stage's workers were busy."""


@dataclass(frozen=True, slots=True)
class RunTrace:
    run: str
    models: tuple[ModelTrace, ...]
    slowest: tuple[SlowCall, ...]
    stages: tuple[StageLoad, ...]
    cause: Cause
    diagnosis: str


@dataclass(frozen=True, slots=True)
class Span:
    name: str
    start_ms: float
    ms: float


@dataclass(frozen=True, slots=True, kw_only=True)
class AnswerTrace:
    """One repeat of one query. The call fields are empty if no LLM was called."""

    outcome: str
    label: str | None
    explanation: str
    cited: list[int]
    invented: list[int]
    spans: tuple[Span, ...]
    cached: bool = False
    served_model: str | None = None
    """The model that the server reported; None if it reported none."""
    attempts: Sequence[dict[str, Any]] = ()
    system: str = ""
    prompt: str = ""
    thinking: str = ""
    reply: str = ""
    detail: str = ""


@dataclass(frozen=True, slots=True)
class QueryTrace:
    query_id: str
    model: str
    truth: str | None
    answers: tuple[AnswerTrace, ...]
