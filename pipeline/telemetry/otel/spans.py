"""One trace per query, built from the timings that its answer has recorded."""

import time
from collections.abc import Sequence
from functools import partial
from itertools import groupby

import orjson
from opentelemetry.context import Context
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult
from opentelemetry.trace import SpanKind, StatusCode, Tracer, set_span_in_context

from pipeline.telemetry.otel import attributes
from pipeline.telemetry.otel.attributes import (
    Attributes,
    FinishedQuery,
    ModelAttributes,
    drop_unset_attributes,
)
from pipeline.telemetry.otel.delivery import ExportMonitor
from pipeline.telemetry.query_trace import build_waterfall
from schemas.answers import Call, format_query_id
from schemas.calls import UNFINISHED, Attempt, Reply
from schemas.traces import Span

MAX_QUEUED_SPANS = 32_768
"""No trace starts above this backlog. A full SDK queue would drop parts of traces, uncounted."""

_FINISH_REASONS = {"stop": "stop", "truncated": "length", "refused": "content_filter"}


class MonitoredSpanExporter(SpanExporter):
    """A wrapper that runs the requests of `exporter` through `monitor`, and counts the spans."""

    def __init__(self, exporter: SpanExporter, monitor: ExportMonitor) -> None:
        self._exporter, self._monitor, self.span_count = exporter, monitor, 0

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        self.span_count += len(spans)
        root_count = sum(span.parent is None for span in spans)
        is_sent = self._monitor.run_export(partial(self._exporter.export, spans), root_count)
        return SpanExportResult.SUCCESS if is_sent else SpanExportResult.FAILURE

    def shutdown(self) -> None:
        self._exporter.shutdown()


class SpanRecorder:
    def __init__(self, tracer: Tracer, exporter: MonitoredSpanExporter, include_text: bool) -> None:
        self._tracer, self._exporter, self._include_text = tracer, exporter, include_text
        self._span_count = self._origin_ns = 0

    def record_queries(self, queries: Sequence[FinishedQuery]) -> int:
        """Record a trace for each of `queries`, and return the count that the sampler excluded."""
        unsampled_count = 0
        for query in queries:
            if self._span_count - self._exporter.span_count < MAX_QUEUED_SPANS:
                unsampled_count += not self._record_query(query)
        return unsampled_count

    def _record_query(self, query: FinishedQuery) -> bool:
        """Record the trace of `query`, and return whether it was sampled."""
        call, timings = query.answer.call, query.answer.timings | query.later_timings
        attempts_ms = list(map(attributes.get_phases_ms, call.reply.attempts)) if call else []
        steps = build_waterfall(timings, call.queue_ms if call else None, attempts_ms)
        anchor = next((step for step in steps if step.name == "queue"), steps[-1])
        anchor_time = call.started if call else query.end_time
        self._origin_ns = round(anchor_time * 1e9) - round((anchor.start_ms + anchor.ms) * 1e6)
        root = self._record_span(
            Context(), f"query {query.model.title}", steps, _describe_query(query)
        )
        if root is None:
            return False
        self._record_leaves(root, [step for step in steps if not _get_attempt_name(step)])
        if call and (phases := list(filter(_get_attempt_name, steps))):
            self._record_call(root, query.model, call, phases)
        time.sleep(0)  # releases the GIL; the event loop would time a 5 ms wait for it as latency
        return True

    def _record_call(
        self, root: Context, model: ModelAttributes, call: Call, phases: Sequence[Span]
    ) -> None:
        name = f"{model.identity['gen_ai.operation.name']} {model.identity['gen_ai.request.model']}"
        kind = SpanKind.CLIENT if "server.address" in model.identity else SpanKind.INTERNAL
        messages = _describe_messages(call) if self._include_text else {}
        values = {**model.identity, **model.request, **_describe_reply(call.reply), **messages}
        if (parent := self._record_span(root, name, phases, values, kind)) is None:
            return
        for index, (name, group) in enumerate(groupby(phases, _get_attempt_name)):
            steps, attempt = list(group), call.reply.attempts[index]
            attempt_values = _describe_attempt(attempt, self._include_text)
            self._record_leaves(self._record_span(parent, name, steps, attempt_values), steps)

    def _record_leaves(self, parent: Context | None, steps: Sequence[Span]) -> None:
        for step in steps:
            if parent and step.ms > 0:
                self._record_span(parent, step.name.rpartition(": ")[2], [step])

    def _record_span(
        self,
        parent: Context,
        name: str,
        steps: Sequence[Span],
        values: Attributes | None = None,
        kind: SpanKind = SpanKind.INTERNAL,
    ) -> Context | None:
        """Record a span that covers `steps`. Return its context, or None if it is not sampled."""
        start_ns = self._origin_ns + round(steps[0].start_ms * 1e6)
        span = self._tracer.start_span(name, parent, kind, values, start_time=start_ns)
        if not span.is_recording():
            return None
        if values and "error.type" in values:
            span.set_status(StatusCode.ERROR)
        span.end(self._origin_ns + round((steps[-1].start_ms + steps[-1].ms) * 1e6))
        self._span_count += 1
        return set_span_in_context(span, parent)


def _get_attempt_name(step: Span) -> str:
    return step.name.rpartition(": ")[0]


def _describe_query(finished: FinishedQuery) -> Attributes:
    query, parsed = finished.answer.query, finished.answer.parsed
    values: dict[str, attributes.AttributeValue | None] = {
        "hrrp.label": query.get_label(parsed.class_index),
        "hrrp.truth": query.true_label,
        "error.type": parsed.outcome if parsed.outcome in UNFINISHED else None,
    }
    if verdict := finished.verdict:
        values |= {"hrrp.track": str(verdict["track"]), "hrrp.seq": verdict["at_seq"]}
    else:
        query_id = format_query_id(query.trial, query.episode, query.position)
        values |= {"hrrp.query.id": query_id, "hrrp.query.repeat": finished.answer.repeat}
    return {**attributes.describe_result(finished), **drop_unset_attributes(values)}


def _describe_reply(reply: Reply) -> Attributes:
    tokens = {f"gen_ai.usage.{k}": n for k, n in attributes.count_tokens(reply.attempts).items()}
    values = {
        "gen_ai.response.model": reply.served_model,
        "gen_ai.response.finish_reasons": [_FINISH_REASONS.get(reply.finish, "error")],
        "gen_ai.response.time_to_first_chunk": attributes.compute_first_chunk_s(reply),
        "hrrp.cost_usd": reply.cost_usd,
    }
    return {**tokens, **drop_unset_attributes(values), **attributes.describe_call_error(reply)}


def _describe_attempt(attempt: Attempt, include_text: bool) -> Attributes:
    values = {
        "http.response.status_code": attempt.status,
        "hrrp.request_id": attempt.request_id,
        "hrrp.cost_usd": attempt.cost_usd,
        "hrrp.error": attempt.error if include_text else None,  # a server may quote the prompt
    }
    return {**drop_unset_attributes(values), **attributes.describe_attempt_error(attempt)}


def _describe_messages(call: Call) -> Attributes:
    def make_parts(**texts: str) -> list[dict[str, str]]:
        return [{"type": kind, "content": text} for kind, text in texts.items() if text]

    prompt, reply = call.prompt, call.reply
    parts = make_parts(reasoning=reply.thinking, text=reply.text)
    reason = _FINISH_REASONS.get(reply.finish, "error")
    request = {"role": "user", "parts": make_parts(text=prompt.shared + prompt.query)}
    response = {"role": "assistant", "parts": parts, "finish_reason": reason}
    messages = {
        "gen_ai.system_instructions": make_parts(text=prompt.system),
        "gen_ai.input.messages": [request],
        "gen_ai.output.messages": [response] if parts else [],
    }
    return {name: orjson.dumps(value).decode() for name, value in messages.items() if value}
