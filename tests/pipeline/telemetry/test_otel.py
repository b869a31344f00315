"""Export over OTLP, decoded with the official protobuf classes by a collector on loopback."""

import json
import logging
import socket
import subprocess
import sys
import threading
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise
from time import time_ns

import grpc
import pytest
from opentelemetry import metrics, trace
from opentelemetry.proto.collector.metrics.v1 import metrics_service_pb2 as metrics_service
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as trace_service
from opentelemetry.proto.trace.v1 import trace_pb2

import pipeline
from pipeline.telemetry.otel import delivery, exporter, spans
from tests.mocks import faults
from tests.mocks.provider import Answer, Delays, answer_first_candidate
from tests.pipeline.helpers import (
    RUN_PY,
    make_aircraft,
    run_hrrp,
    run_hrrp_json,
    run_single_result,
    start_hrrp,
)

INFERENCE = "gen_ai.client.inference"
CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
KEY = "sk-test-0123456789abcdefghijklmnop"
MATCHER = "--model", "matcher"


def decode_value(value):
    inner = getattr(value, value.WhichOneof("value"))
    return [decode_value(item) for item in inner.values] if hasattr(inner, "values") else inner


def decode_attributes(message):
    return {pair.key: decode_value(pair.value) for pair in message.attributes}


@dataclass
class SpanNode:
    span: trace_pb2.Span
    children: list

    def __getitem__(self, name):
        (child,) = [child for child in self.children if child.span.name == name]
        return child

    @property
    def names(self):
        return [child.span.name for child in self.children]

    @property
    def attributes(self):
        return decode_attributes(self.span)

    @property
    def duration_s(self):
        return (self.span.end_time_unix_nano - self.span.start_time_unix_nano) / 1e9

    @property
    def is_error(self):
        return self.span.status.code == trace_pb2.Status.STATUS_CODE_ERROR

    def iter_nodes(self):
        yield self
        for child in self.children:
            yield from child.iter_nodes()


class Collector:
    def __init__(self):
        self.bodies = {"traces": [], "metrics": []}
        self.headers = {}
        self.status = 200

    def record_request(self, signal, body, headers):
        self.bodies[signal].append(body)
        self.headers = {name.lower(): value for name, value in headers}
        return b""

    @property
    def raw_bytes(self):
        return b"".join(self.bodies["traces"] + self.bodies["metrics"])

    def decode_resources(self):
        decode = trace_service.ExportTraceServiceRequest.FromString
        return [item for body in self.bodies["traces"] for item in decode(body).resource_spans]

    def decode_traces(self):
        scopes = [scope for resource in self.decode_resources() for scope in resource.scope_spans]
        all_spans = [span for scope in scopes for span in scope.spans]
        children = defaultdict(list)
        for span in sorted(all_spans, key=lambda span: span.start_time_unix_nano):
            parent = (span.trace_id, span.parent_span_id) if span.parent_span_id else None
            children[parent].append(SpanNode(span, children[span.trace_id, span.span_id]))
        return children[None]

    def decode_metrics(self):
        """Return the data points of each metric in the last export."""
        last = metrics_service.ExportMetricsServiceRequest.FromString(self.bodies["metrics"][-1])
        (scope,) = last.resource_metrics[0].scope_metrics
        return {m.name: getattr(m, m.WhichOneof("data")).data_points for m in scope.metrics}


@pytest.fixture(autouse=True)
def exporter_state(monkeypatch):
    # The test collectors share the GIL with the run, and the machine may be under load.
    monkeypatch.setattr(delivery, "SHUTDOWN_TIMEOUT_S", 30.0)
    exporter._log_first_warning.cache_clear()


@pytest.fixture
def collector(monkeypatch):
    received = Collector()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            received.record_request(self.path.removeprefix("/v1/"), body, self.headers.items())
            self.send_response(received.status)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        received.url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", received.url)
        yield received
        server.shutdown()


@pytest.fixture
def grpc_collector(monkeypatch):
    received, server = Collector(), grpc.server(ThreadPoolExecutor(2))
    for signal, module in ("traces", trace_service), ("metrics", metrics_service):

        def handle_export(body, context, signal=signal):
            return received.record_request(signal, body, context.invocation_metadata())

        (service,) = module.DESCRIPTOR.services_by_name.values()
        methods = {"Export": grpc.unary_unary_rpc_method_handler(handle_export)}
        handler = grpc.method_handlers_generic_handler(service.full_name, methods)
        server.add_generic_rpc_handlers([handler])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{port}")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc")
    yield received
    server.stop(0).wait()


def test_query_exports_one_trace_with_contiguous_spans(collector, data, llm):
    start_ns = time_ns()
    run_single_result("eval", data, *llm, "--episodes", 2)
    end_ns, traces = time_ns(), collector.decode_traces()

    ids = sorted(root.attributes["hrrp.query.id"] for root in traces)
    assert ids == [f"1-{episode}-{position}" for episode in range(2) for position in range(3)]
    assert len({root.span.trace_id for root in traces}) == 6
    for root in traces:
        work = [name for name in root.names if not name.startswith("wait for ")]
        assert work[-6:] == ["match", "prompt", "queue", "chat mock", "parse", "store"]
        assert root["chat mock"]["attempt 1"].names == ["limit", "connect", "first_byte", "body"]
        assert start_ns < root.span.start_time_unix_nano < root.span.end_time_unix_nano < end_ns
        for node in (node for node in root.iter_nodes() if node.children):
            assert sum(child.duration_s for child in node.children) == pytest.approx(
                node.duration_s
            )
            for first, second in pairwise(child.span for child in node.children):
                assert first.end_time_unix_nano == second.start_time_unix_nano


def test_span_durations_match_trace_command(collector, data, llm, mock):
    mock.delays = Delays(first_byte=0.05)
    run = run_hrrp_json("eval", data, *llm, "--episodes", 1)["run"]

    root = collector.decode_traces()[0]
    query_trace = run_hrrp_json("trace", run, "--query", root.attributes["hrrp.query.id"])
    ms = {span["name"]: span["ms"] for span in query_trace["answers"][0]["spans"]}
    first_byte = root["chat mock"]["attempt 1"]["first_byte"].duration_s
    assert first_byte == pytest.approx(ms["attempt 1: first_byte"] / 1e3, abs=1e-5)
    assert first_byte > 0.045


@pytest.mark.parametrize(
    ("provider", "name", "operation"),
    [
        ("openai", "openai", "chat"),
        ("anthropic", "anthropic", "chat"),
        ("google", "gcp.gemini", "generate_content"),
    ],
)
def test_call_attributes_follow_genai_conventions(collector, data, mock, provider, name, operation):
    counts = {"input_tokens": 3000, "output_tokens": 30, "cache_read_tokens": 100}
    mock.answer = lambda request: Answer(answer_first_candidate(request), **counts)
    options = (
        "--model",
        f"{provider}/m",
        "--base-url",
        mock.get_base_url(provider),
        "--price",
        "1,2",
    )
    run_hrrp("eval", data, *options, "--episodes", 1, "--sse", "--temperature", 0.5)

    call, points = collector.decode_traces()[0][f"{operation} m"], collector.decode_metrics()
    model = {
        "gen_ai.operation.name": operation,
        "gen_ai.provider.name": name,
        "gen_ai.request.model": "m",
        "server.address": "127.0.0.1",
        "server.port": mock.port,
    }
    expected = model | {
        "gen_ai.request.temperature": 0.5,
        "gen_ai.request.stream": True,
        "gen_ai.response.model": "m",
        "gen_ai.response.finish_reasons": ["stop"],
        "gen_ai.usage.input_tokens": 3000,
        "gen_ai.usage.output_tokens": 30,
        "gen_ai.usage.cache_read.input_tokens": 100,
    }
    assert {key: call.attributes.get(key) for key in expected} == expected
    assert call.span.kind == trace_pb2.Span.SPAN_KIND_CLIENT
    assert 0 < call.attributes["gen_ai.response.time_to_first_chunk"] <= call.duration_s
    (duration,) = points[f"{INFERENCE}.duration"]
    assert (decode_attributes(duration), duration.count) == (model, 3)
    calls = [root[f"{operation} m"] for root in collector.decode_traces()]
    assert duration.sum == pytest.approx(sum(call.duration_s for call in calls))
    assert points[f"{INFERENCE}.time_to_first_chunk"][0].count == 3
    assert points[f"{INFERENCE}.usage.input_tokens"][0].as_int == 9000
    assert points[f"{INFERENCE}.operation.output_tokens"][0].sum == 90
    assert points["hrrp.call.cost"][0].as_double == pytest.approx(3 * 3060e-6)


def test_retried_call_marks_only_failed_attempt(collector, data, llm, mock):
    mock.enqueue_steps(faults.THROTTLED)
    run_hrrp("eval", data, *llm, "--episodes", 1)

    calls = [root["chat mock"] for root in collector.decode_traces()]
    (call,) = [call for call in calls if len(call.children) == 2]
    assert (call.is_error, call["attempt 1"].is_error, call["attempt 2"].is_error) == (
        False,
        True,
        False,
    )
    assert call["attempt 2"].attributes["hrrp.request_id"].startswith("req-")
    attempts = collector.decode_metrics()["hrrp.call.attempts"]
    assert {decode_attributes(p).get("error.type"): p.as_int for p in attempts} == {
        "429": 1,
        None: 3,
    }


def test_failed_call_is_error_and_unscored(collector, data, llm, mock):
    mock.enqueue_steps(faults.SERVER_ERROR)
    run_hrrp("eval", data, *llm, "--episodes", 1, "--retries", 0, status=3)

    (root,) = [root for root in collector.decode_traces() if root.is_error]
    assert root["chat mock"].attributes["error.type"] == "500"
    assert "hrrp.correct" not in root.attributes


def test_cache_hits_appear_only_in_query_counter(collector, data, llm):
    run_hrrp("eval", data, *llm, "--episodes", 1, "--out", "first")
    collector.bodies["traces"].clear()
    run_hrrp("eval", data, *llm, "--episodes", 1, "--out", "second")

    assert list(collector.decode_metrics()) == ["hrrp.queries"]
    actual = [
        (root.attributes["hrrp.cached"], "chat mock" in root.names)
        for root in collector.decode_traces()
    ]
    assert actual == [(True, False)] * 3


@pytest.mark.parametrize(
    ("capture", "is_sent"),
    [("", False), ("NO_CONTENT", False), ("EVENT_ONLY", False), ("SPAN_ONLY", True)],
)
def test_export_includes_text_only_if_enabled_and_omits_api_key(
    collector, data, llm, mock, monkeypatch, capture, is_sent
):
    monkeypatch.setenv(CAPTURE, capture)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    mock.enqueue_steps(
        faults.make_error(500, f"Cannot serve {KEY} for xyzzy", faults.SHORT_RETRY_AFTER)
    )
    mock.answer = lambda request: f"{answer_first_candidate(request)} Plugh {KEY}"
    run_hrrp("eval", data, *llm, "--episodes", 1)

    texts = b"Candidate classes", b"Plugh", b"xyzzy"
    assert [text in collector.raw_bytes for text in texts] == [is_sent] * 3
    assert KEY.encode() not in collector.raw_bytes
    if is_sent:
        (input_message,) = json.loads(
            collector.decode_traces()[0]["chat mock"].attributes["gen_ai.input.messages"]
        )
        assert input_message["parts"][0]["content"] in [request.prompt for request in mock.requests]


@pytest.mark.parametrize("fixture_name", ["collector", "grpc_collector"])
def test_headers_and_service_name_are_sent_over_both_protocols(
    request, fixture_name, data, monkeypatch
):
    collector = request.getfixturevalue(fixture_name)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-team=radar")
    monkeypatch.setenv("OTEL_SERVICE_NAME", "bench")
    run_hrrp("eval", data, *MATCHER, "--episodes", 1, "--out", "night")

    resource = decode_attributes(collector.decode_resources()[0].resource)
    assert (resource["service.name"], resource["hrrp.run"]) == ("bench", "night")
    assert collector.headers["x-team"] == "radar"
    assert len(collector.decode_traces()) == 3
    assert "hrrp.queries" in collector.decode_metrics()


def test_fast_run_exports_all_traces_and_accuracy(collector, data, caplog):
    result = run_single_result("eval", data, *MATCHER, "--episodes", 300)

    assert len(collector.decode_traces()) == 900
    counts = {
        decode_attributes(p)["hrrp.correct"]: p.as_int
        for p in collector.decode_metrics()["hrrp.queries"]
    }
    assert counts[True] / 900 == pytest.approx(result["accuracy"])
    assert not caplog.messages


def test_traces_beyond_pending_limit_are_reported(collector, data, monkeypatch, caplog):
    monkeypatch.setitem(delivery.MAX_PENDING_ITEMS, "traces", 10)
    run_hrrp("eval", data, *MATCHER, "--episodes", 20)

    assert f"lost the traces of {60 - len(collector.decode_traces())} of 60 queries" in caplog.text


def test_traces_exceeding_span_queue_are_dropped_atomically_and_reported(
    collector, data, monkeypatch, caplog
):
    monkeypatch.setattr(spans, "MAX_QUEUED_SPANS", 20)
    monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "3600000")
    run_hrrp("eval", data, *MATCHER, "--episodes", 20)

    traces = collector.decode_traces()
    assert 0 < len(traces) < 20
    assert all(root.names[-1] == "store" for root in traces)
    assert f"lost the traces of {60 - len(traces)} of 60 queries" in caplog.text


def test_sampler_reduces_traces_but_not_metrics(collector, data, monkeypatch, caplog):
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", "parentbased_traceidratio")
    monkeypatch.setenv("OTEL_TRACES_SAMPLER_ARG", "0.5")
    run_hrrp("eval", data, *MATCHER, "--episodes", 40)

    assert 20 < len(collector.decode_traces()) < 100
    assert all("match" in root.names for root in collector.decode_traces())
    assert sum(point.as_int for point in collector.decode_metrics()["hrrp.queries"]) == 120
    assert not caplog.messages


@pytest.mark.parametrize(
    ("variables", "signals"),
    [
        ({"OTEL_SDK_DISABLED": "TRUE"}, []),
        ({"OTEL_TRACES_EXPORTER": "none"}, ["metrics"]),
        ({"OTEL_METRICS_EXPORTER": "none"}, ["traces"]),
        (
            {
                "OTEL_EXPORTER_OTLP_ENDPOINT": "",
                "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": "{}/v1/traces",
            },
            ["traces"],
        ),
    ],
)
def test_disabled_signal_is_not_exported(collector, data, monkeypatch, caplog, variables, signals):
    for name, value in variables.items():
        monkeypatch.setenv(name, value.format(collector.url))
    run_hrrp("eval", data, *MATCHER, "--episodes", 1)

    assert [signal for signal, bodies in collector.bodies.items() if bodies] == signals
    assert not caplog.messages


def test_console_exporter_writes_to_stderr(data, monkeypatch):
    monkeypatch.setenv("OTEL_TRACES_EXPORTER", "console")
    result = run_hrrp("eval", data, *MATCHER, "--episodes", 1, "--json")

    assert json.loads(result.stdout)["results"]
    assert result.stderr.count('"name": "query matcher"') == 3


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json", "http/protobuf or grpc"),
        ("OTEL_TRACES_EXPORTER", "zipkin", "otlp, console or none"),
        ("OTEL_EXPORTER_OTLP_HEADERS", f"Authorization: {KEY}", "Header format invalid"),
    ],
)
def test_invalid_variable_warns_and_run_completes(
    collector, data, monkeypatch, caplog, name, value, message
):
    monkeypatch.setenv(name, value)

    assert run_single_result("eval", data, *MATCHER, "--episodes", 1)["complete"]
    assert message in caplog.text
    assert KEY not in caplog.text


def test_collector_rejection_warns_with_status(collector, data, caplog):
    collector.status = 401
    run_hrrp("eval", data, *MATCHER, "--episodes", 1)

    assert "could not send traces" in caplog.text
    assert "401" in caplog.text
    assert "lost the traces of 3 of 3 queries" in caplog.text


@pytest.mark.parametrize(("protocol", "is_listening"), [("http/protobuf", True), ("grpc", False)])
def test_unresponsive_collector_does_not_block_exit(data, monkeypatch, protocol, is_listening):
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if is_listening:
            port.listen()
        monkeypatch.setenv(
            "OTEL_EXPORTER_OTLP_ENDPOINT", "http://{}:{}".format(*port.getsockname())
        )
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_TIMEOUT", "3600")
        process = start_hrrp("eval", data, *MATCHER, "--episodes", 1, "--json", text=True)
        _, stderr = process.communicate(timeout=25)

    assert process.returncode == 0
    assert "lost the traces of 3 of 3 queries" in stderr
    assert "could not send metrics" in stderr
    assert "Traceback" not in stderr


def run_python(code):
    start = "import sys, numpy, pipeline; x = numpy.eye(64)[:2] + 0.1\n"
    work = "for _ in 'ab': assert len(pipeline.classify(x, x, ['a', 'b'])) == 2\n"
    command = [sys.executable, "-c", start + code.format(work=work)]
    return subprocess.run(command, cwd=RUN_PY.parent, capture_output=True, text=True, check=True)


def test_sdk_is_not_imported_without_endpoint_or_exporter(monkeypatch):
    monkeypatch.setenv("OTEL_SERVICE_NAME", "bench")

    assert run_python("{work}print('opentelemetry' in sys.modules)").stdout == "False\n"


def test_missing_extra_warns_once(collector):
    result = run_python("sys.modules['opentelemetry'] = None\n{work}")

    (line,) = result.stderr.splitlines()
    assert "--extra otel" in line


def test_classify_exports_without_changing_global_providers_or_logs(collector, caplog):
    profiles, labels = make_aircraft()
    before = trace.get_tracer_provider(), metrics.get_meter_provider()
    predictions = pipeline.classify(profiles[::12], profiles, labels)
    logging.getLogger("opentelemetry.sdk.trace").warning("host warning")

    sent = [root.attributes["hrrp.label"] for root in collector.decode_traces()]
    assert Counter(sent) == Counter(prediction.label for prediction in predictions)
    assert (
        decode_attributes(collector.decode_resources()[0].resource)["service.name"]
        == "hrrp-pipeline"
    )
    assert (trace.get_tracer_provider(), metrics.get_meter_provider()) == before
    assert caplog.messages == ["host warning"]


async def test_stream_exports_verdicts_and_profile_latencies(collector, mock):
    profiles, labels = make_aircraft()

    async def iter_messages():
        for profile in profiles[:10]:
            yield {"track": "a", "profile": profile}

    model = pipeline.Entrant(name="openai/mock", base_url=mock.get_base_url(), temperature=0.5)
    events = [
        event async for event in pipeline.stream(iter_messages(), profiles, labels, model=model)
    ]

    verdicts = [event for event in events if event.get("event") == "verdict"]
    traces = collector.decode_traces()
    assert len(traces) == len(verdicts) > 0
    assert traces[0].attributes["hrrp.track"] == "a"
    assert traces[0]["chat mock"].attributes["gen_ai.request.temperature"] == 0.5
    (latency,) = collector.decode_metrics()["hrrp.stream.latency"]
    assert latency.count == 10
    assert latency.sum == pytest.approx(sum(e["latency_ms"] for e in events if "seq" in e) / 1e3)
