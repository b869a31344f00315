"""Prompts, replies and the records of LLM calls."""

from dataclasses import dataclass
from typing import Literal

Outcome = Literal["answered", "unparsed", "refused", "truncated", "failed", "skipped", "no_target"]
OUTCOMES: tuple[Outcome, ...] = (
    "answered",
    "unparsed",
    "refused",
    "truncated",
    "failed",
    "skipped",
)
"""The outcomes of an evaluation. `no_target` occurs only in `classify` and `stream`."""
UNFINISHED: tuple[Outcome, ...] = ("failed", "skipped")
"""Outcomes that the model did not cause. Scores exclude them, and a rerun repeats them."""

ANSWER_CUE = "Predicted Target Class:"
NONE_OF_THESE = "none of these"


@dataclass(frozen=True, slots=True)
class Prompt:
    system: str
    """Empty if the system instruction is omitted."""
    shared: str
    """The same for every query of an episode. It comes first, so that providers can cache it."""
    query: str
    """The user's message is `shared + query`."""
    choices: tuple[str, ...]
    """The episode's classes as the model sees them, in order; then NONE_OF_THESE if allowed."""
    citable: tuple[int, ...] = ()
    """The positions of the query's returns as shown; empty if no citations are requested."""


@dataclass(frozen=True, slots=True)
class Usage:
    input_tokens: int = 0
    """The whole prompt, including tokens read from or written to the provider's cache."""
    output_tokens: int = 0
    """The answer and the thinking tokens."""
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    thinking_tokens: int = 0


@dataclass(frozen=True, slots=True)
class RateSignal:
    """The rate-limit information in one response. A field is None if the response omits it."""

    throttled: bool = False
    """Whether the request was rejected by a rate limit."""
    retry_after_s: float | None = None
    requests_per_minute: float | None = None
    requests_remaining: float | None = None
    requests_reset_s: float | None = None
    tokens_per_minute: float | None = None
    tokens_remaining: float | None = None
    tokens_reset_s: float | None = None


@dataclass(frozen=True, slots=True)
class Attempt:
    """One HTTP request of a call. Its five phases are contiguous, as are a call's attempts."""

    limit_ms: float
    """The wait for the rate limiter and the budget."""
    connect_ms: float
    first_byte_ms: float
    body_ms: float
    backoff_ms: float
    """The wait after this attempt failed."""
    first_token_ms: float | None
    """From the start of `first_byte` to the first text; None unless streamed."""
    status: int | None
    """None if no HTTP response arrived."""
    request_id: str | None
    error: str | None
    usage: Usage | None
    cost_usd: float | None
    """None if the price is unknown; the maximum cost if billable but without reported usage."""


Finish = Literal["stop", "truncated", "refused", "failed", "skipped"]


@dataclass(frozen=True, slots=True)
class Reply:
    finish: Finish
    text: str = ""
    thinking: str = ""
    detail: str = ""
    """The provider's finish reason, or why the call failed or was skipped. Keys are redacted."""
    usage: Usage | None = None
    cost_usd: float | None = 0.0
    """The sum over all attempts: 0 for a cache hit, None if the price is unknown."""
    cached: bool = False
    attempts: tuple[Attempt, ...] = ()
    served_model: str | None = None
    """The model name that the server put in the reply; None if it gave none."""
    original_cost_usd: float | None = None
    """Cost of the call that produced a cached reply; None if unknown or not `cached`."""
    original_latency_ms: float | None = None
    """Provider latency of the call that produced a cached reply; None as above."""

    @property
    def phases_ms(self) -> tuple[float, float, float, float, float]:
        """The duration in milliseconds of each of `ATTEMPT_PHASES`, summed over `attempts`."""
        limit = connect = first_byte = body = backoff = 0.0
        for attempt in self.attempts:
            limit += attempt.limit_ms
            connect += attempt.connect_ms
            first_byte += attempt.first_byte_ms
            body += attempt.body_ms
            backoff += attempt.backoff_ms
        return limit, connect, first_byte, body, backoff

    @property
    def throttled_count(self) -> int:
        return [attempt.status for attempt in self.attempts].count(429)


def add_costs(first: float | None, second: float | None) -> float | None:
    """Return the sum of the costs `first` and `second`, or None if either is None (unknown)."""
    return None if first is None or second is None else first + second


@dataclass(frozen=True, slots=True)
class ParsedAnswer:
    outcome: Outcome
    class_index: int | None = None
    """The index in `Prompt.choices`; None unless the outcome is `answered`."""
    explanation: str = ""
    cited: tuple[int, ...] = ()
    """The positions of the returns that the model cites."""
    invalid_citations: tuple[int, ...] = ()
    """The positions in `cited` at which the query has no return."""
