"""Private SDK providers; global providers are never used. The SDK reads most OTEL_* variables."""

import logging
import sys
from functools import partial
from importlib import import_module
from typing import Any

from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import ConsoleMetricExporter, PeriodicExportingMetricReader
from opentelemetry.sdk.resources import SERVICE_NAME, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter

from pipeline.telemetry.otel.delivery import ExportMonitor, Signal, SignalWorker
from pipeline.telemetry.otel.metrics import MetricRecorder, MonitoredMetricExporter
from pipeline.telemetry.otel.sdk_logs import capture_sdk_logs
from pipeline.telemetry.otel.spans import MAX_QUEUED_SPANS, MonitoredSpanExporter, SpanRecorder

SCOPE_NAME = "hrrp-pipeline"
SPAN_BATCH_SIZE, TEXT_SPAN_BATCH_SIZE = 2048, 256  # well below gRPC's default limit of 4 MB

_PACKAGE_BY_PROTOCOL = {"http/protobuf": "http", "grpc": "grpc"}
_OTLP_EXPORTERS = {
    "traces": ("trace_exporter", "OTLPSpanExporter"),
    "metrics": ("metric_exporter", "OTLPMetricExporter"),
}
_CONSOLE_EXPORTERS = {"traces": ConsoleSpanExporter, "metrics": ConsoleMetricExporter}

log = logging.getLogger(__name__)


def start_worker(
    signal: Signal, exporter_name: str, protocol: str, run_name: str | None, include_text: bool
) -> SignalWorker:
    """Return a worker for `signal`, or raise ValueError for an invalid OTEL_* variable."""
    make_exporter = _get_exporter_factory(signal, exporter_name, protocol)
    monitor = ExportMonitor(signal)
    with capture_sdk_logs() as messages:
        resource = _make_resource(run_name)
        if signal == "traces":
            exporter = MonitoredSpanExporter(make_exporter(), monitor)
            batch_size = TEXT_SPAN_BATCH_SIZE if include_text else SPAN_BATCH_SIZE
            processor = BatchSpanProcessor(exporter, 2 * MAX_QUEUED_SPANS, None, batch_size)
            tracers = TracerProvider(resource=resource, shutdown_on_exit=False)
            tracers.add_span_processor(processor)
            spans = SpanRecorder(tracers.get_tracer(SCOPE_NAME), exporter, include_text)
            worker = SignalWorker(monitor, spans.record_queries, tracers.shutdown)
        else:
            reader = PeriodicExportingMetricReader(
                MonitoredMetricExporter(make_exporter(), monitor)
            )
            meters = MeterProvider([reader], resource, shutdown_on_exit=False)
            metrics = MetricRecorder(meters.get_meter(SCOPE_NAME))
            worker = SignalWorker(monitor, metrics.record_items, meters.shutdown)
    for message in dict.fromkeys(messages):
        log.warning("OpenTelemetry %s: %s", signal, message)
    return worker


def _get_exporter_factory(signal: Signal, exporter_name: str, protocol: str) -> Any:
    if exporter_name == "console":
        return partial(_CONSOLE_EXPORTERS[signal], out=sys.stderr)  # stdout is for results
    if exporter_name != "otlp":
        raise ValueError(f"set OTEL_{signal.upper()}_EXPORTER to otlp, console or none.")
    if protocol not in _PACKAGE_BY_PROTOCOL:
        raise ValueError(f"set OTEL_EXPORTER_OTLP_PROTOCOL to {' or '.join(_PACKAGE_BY_PROTOCOL)}.")
    module_name, class_name = _OTLP_EXPORTERS[signal]
    package = f"opentelemetry.exporter.otlp.proto.{_PACKAGE_BY_PROTOCOL[protocol]}"
    return getattr(import_module(f"{package}.{module_name}"), class_name)


def _make_resource(run_name: str | None) -> Resource:
    resource = Resource.create({"hrrp.run": run_name} if run_name else {})
    is_named = not str(resource.attributes[SERVICE_NAME]).startswith("unknown_service")
    return resource if is_named else resource.merge(Resource({SERVICE_NAME: SCOPE_NAME}))
