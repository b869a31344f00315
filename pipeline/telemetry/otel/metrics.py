"""The GenAI conventions' inference metrics, and metrics of queries, phases, cost and streams."""

from collections import Counter
from collections.abc import Sequence
from functools import partial

from opentelemetry.metrics import Histogram, Meter
from opentelemetry.sdk.metrics.export import MetricExporter, MetricExportResult, MetricsData

from pipeline.telemetry.otel import attributes
from pipeline.telemetry.otel.attributes import Attributes, FinishedQuery
from pipeline.telemetry.otel.delivery import ExportMonitor
from schemas.answers import Call
from schemas.traces import ATTEMPT_PHASES

_PREFIX = "gen_ai.client.inference"
_SECOND_BOUNDS = [0.01 * 2**n for n in range(14)]
_FINE_SECOND_BOUNDS = [0.01 * 2**n for n in range(-6, 14)]
_TOKEN_BOUNDS = [4.0**n for n in range(14)]


class MetricRecorder:
    def __init__(self, meter: Meter) -> None:
        def make_histogram(name: str, bounds: list[float], text: str, unit: str = "s") -> Histogram:
            return meter.create_histogram(
                name, unit, text, explicit_bucket_boundaries_advisory=bounds
            )

        self._duration = make_histogram(
            f"{_PREFIX}.duration", _SECOND_BOUNDS, "Call duration, including retries."
        )
        self._first_chunk = make_histogram(
            f"{_PREFIX}.time_to_first_chunk", _SECOND_BOUNDS, "Time to the first streamed text."
        )
        self._token_totals = {
            kind: meter.create_counter(f"{_PREFIX}.usage.{kind}", "{token}", "Tokens used.")
            for kind in attributes.USAGE_FIELDS
        }
        self._tokens_per_call = {
            kind: make_histogram(f"{_PREFIX}.operation.{kind}", _TOKEN_BOUNDS, "Tokens.", "{token}")
            for kind in ("input_tokens", "output_tokens")
        }
        self._phases = make_histogram(
            "hrrp.call.phase.duration", _FINE_SECOND_BOUNDS, "Duration of a call's phases."
        )
        self._latency = make_histogram(
            "hrrp.stream.latency", _FINE_SECOND_BOUNDS, "Time from a profile to its answer."
        )
        self._queries = meter.create_counter("hrrp.queries", "{query}", "Queries finished.")
        self._attempts = meter.create_counter("hrrp.call.attempts", "{attempt}", "Requests sent.")
        self._cost = meter.create_counter("hrrp.call.cost", "{USD}", "Cost at known prices.")

    def record_items(self, items: Sequence[FinishedQuery | float]) -> int:
        """Record `items`, which are queries or stream latencies in ms, and return their count."""
        result_counts: Counter[tuple[tuple[str, attributes.AttributeValue], ...]] = Counter()
        for item in items:
            if not isinstance(item, FinishedQuery):
                self._latency.record(item / 1e3)
                continue
            result_counts[tuple(attributes.describe_result(item).items())] += 1
            if (call := item.answer.call) and call.reply.attempts:  # a cache hit has none
                self._record_call(call, item.model.identity)
        for result, count in result_counts.items():
            self._queries.add(count, dict(result))
        return len(items)

    def _record_call(self, call: Call, model: Attributes) -> None:
        reply, phases_ms = call.reply, call.reply.phases_ms
        error = attributes.describe_call_error(reply)
        self._duration.record(sum(phases_ms) / 1e3, {**model, **error})
        if (first_chunk_s := attributes.compute_first_chunk_s(reply)) is not None:
            self._first_chunk.record(first_chunk_s, model)
        for phase, ms in [("queue", call.queue_ms), *zip(ATTEMPT_PHASES, phases_ms, strict=True)]:
            self._phases.record(ms / 1e3, {**model, "hrrp.phase": phase})
        for kind, token_count in attributes.count_tokens(reply.attempts).items():
            self._token_totals[kind].add(token_count, {**model, "gen_ai.token.modality": "text"})
            if kind in self._tokens_per_call:
                self._tokens_per_call[kind].record(token_count, model)
        for attempt in reply.attempts:
            self._attempts.add(1, {**model, **attributes.describe_attempt_error(attempt)})
        if reply.cost_usd is not None:
            self._cost.add(reply.cost_usd, model)


class MonitoredMetricExporter(MetricExporter):
    """A wrapper that runs the requests of `exporter` through `monitor`."""

    def __init__(self, exporter: MetricExporter, monitor: ExportMonitor) -> None:
        super().__init__(exporter._preferred_temporality, exporter._preferred_aggregation)
        self._exporter, self._monitor = exporter, monitor

    def export(
        self, metrics_data: MetricsData, timeout_millis: float = 10_000, **_: object
    ) -> MetricExportResult:
        is_sent = self._monitor.run_export(
            partial(self._exporter.export, metrics_data, timeout_millis)
        )
        return MetricExportResult.SUCCESS if is_sent else MetricExportResult.FAILURE

    def force_flush(self, timeout_millis: float = 10_000) -> bool:
        return self._exporter.force_flush(timeout_millis)

    def shutdown(self, timeout_millis: float = 30_000, **_: object) -> None:
        self._exporter.shutdown(timeout_millis)
