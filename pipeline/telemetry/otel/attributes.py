"""The attributes of a query and its call in OpenTelemetry's GenAI conventions, v0.1.0.

The names are literals, because opentelemetry-semantic-conventions has only the older ones.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from yarl import URL

from schemas.answers import Answer, StageTimings
from schemas.calls import UNFINISHED, Attempt, Reply
from schemas.events import VerdictEvent
from schemas.plan import Entrant
from schemas.settings import Settings
from schemas.traces import ATTEMPT_PHASES
from stages.call.adapters.endpoints import get_public_url
from stages.call.providers import PROVIDERS

type AttributeValue = str | bool | int | float | Sequence[str]
type Attributes = Mapping[str, AttributeValue]

USAGE_FIELDS = {
    "input_tokens": "input_tokens",
    "output_tokens": "output_tokens",
    "cache_read.input_tokens": "cache_read_tokens",
    "cache_write.input_tokens": "cache_write_tokens",
    "reasoning.output_tokens": "thinking_tokens",
}
"""The field of `Usage` for each token kind of the conventions."""


@dataclass(frozen=True, slots=True)
class ModelAttributes:
    title: str
    identity: Attributes
    """Set on both spans and metrics; `request` is set on spans only."""
    request: Attributes


@dataclass(frozen=True, slots=True)
class FinishedQuery:
    model: ModelAttributes
    answer: Answer
    end_time: float
    """Seconds since the epoch."""
    later_timings: StageTimings
    """The stages that ran after `answer` was created."""
    verdict: VerdictEvent | None = None
    """In a stream, the event that reported `answer`."""


def describe_model(model: Entrant, settings: Settings) -> ModelAttributes:
    provider = PROVIDERS.get(model.provider)
    url = URL(get_public_url(model) or "")
    identity = {
        "gen_ai.operation.name": provider.otel_operation if provider else "chat",
        "gen_ai.provider.name": (provider.otel_name if provider else None) or model.provider,
        "gen_ai.request.model": model.model_id,
        "server.address": url.host,
        "server.port": url.port,
    }
    request = {
        "gen_ai.prompt.name": settings.prompt,
        "gen_ai.request.temperature": settings.temperature,
        "gen_ai.request.max_tokens": settings.max_tokens,
        "gen_ai.request.reasoning.level": settings.reasoning,
        "gen_ai.request.stream": model.sse or None,
        "gen_ai.output.type": "json" if settings.structured else None,
    }
    return ModelAttributes(
        model.title, drop_unset_attributes(identity), drop_unset_attributes(request)
    )


def drop_unset_attributes(
    attributes: Mapping[str, AttributeValue | None],
) -> dict[str, AttributeValue]:
    return {name: value for name, value in attributes.items() if value is not None}


def describe_result(query: FinishedQuery) -> Attributes:
    """Return the low-cardinality attributes of `query` for the query counter."""
    answer, true_label = query.answer, query.answer.query.true_label
    is_scored = true_label is not None and answer.parsed.outcome not in UNFINISHED
    label = answer.query.get_label(answer.parsed.class_index)
    attributes = {
        "hrrp.model": query.model.title,
        "hrrp.outcome": answer.parsed.outcome,
        "hrrp.cached": answer.call.reply.cached if answer.call else None,
        "hrrp.correct": label == true_label if is_scored else None,
    }
    return drop_unset_attributes(attributes)


def count_tokens(attempts: Sequence[Attempt]) -> dict[str, int]:
    """Return nonzero token totals of `attempts` by kind, including failures, which are billed."""
    usages = [attempt.usage for attempt in attempts if attempt.usage]
    totals = {kind: sum(getattr(u, field) for u in usages) for kind, field in USAGE_FIELDS.items()}
    return {kind: total for kind, total in totals.items() if total}


def get_phases_ms(attempt: Attempt) -> list[float]:
    return [getattr(attempt, f"{phase}_ms") for phase in ATTEMPT_PHASES]


def compute_first_chunk_s(reply: Reply) -> float | None:
    """Return seconds from call start to the first text of `reply`, including failed attempts."""
    *earlier, last = reply.attempts
    if last.first_token_ms is None:
        return None
    earlier_ms = sum(sum(get_phases_ms(attempt)) for attempt in earlier)
    return (earlier_ms + last.limit_ms + last.connect_ms + last.first_token_ms) / 1e3


def describe_attempt_error(attempt: Attempt) -> Attributes:
    if not attempt.error:
        return {}
    if attempt.status is None:
        return {"error.type": "no_response"}
    return {"error.type": str(attempt.status) if attempt.status >= 300 else "bad_response"}


def describe_call_error(reply: Reply) -> Attributes:
    if reply.finish not in UNFINISHED:
        return {}
    return describe_attempt_error(reply.attempts[-1]) or {"error.type": "_OTHER"}
