"""The exporter that the graphs notify, and its configuration from OTEL_* variables."""

import logging
import os
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from functools import cache
from time import time

from anyio.to_thread import run_sync

from pipeline.runtime.graph import ModelPipeline
from pipeline.runtime.listeners import FinishedStage, StageListener
from pipeline.runtime.messages import compute_stage_timing
from pipeline.summaries.escaping import format_single_line
from pipeline.telemetry.otel.attributes import FinishedQuery, ModelAttributes, describe_model
from pipeline.telemetry.otel.delivery import Signal, SignalWorker, shutdown_workers
from schemas.answers import Answer
from schemas.errors import describe_missing_extra
from schemas.events import ProfileAnswer, VerdictEvent
from schemas.plan import Entrant
from schemas.settings import Settings

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class OtelExporter:
    """Submits finished queries to the worker of each enabled signal, without waiting."""

    workers: Mapping[Signal, SignalWorker]

    def create_listener(self, pipelines: Sequence[ModelPipeline]) -> StageListener:
        """Return a listener that exports the answers of `pipelines` once they are stored."""
        models_by_trial = {
            trial_id: describe_model(pipeline.model, job.config.settings)
            for pipeline in (pipelines if self.workers else ())
            for trial_id, job in pipeline.jobs.items()
        }
        return _StoreListener(self, models_by_trial)

    def export_verdict(
        self, model: Entrant, settings: Settings, verdict: VerdictEvent, answer: Answer
    ) -> None:
        assert answer.call is not None
        # A stream's queue time includes the stage timings, which must not be counted twice.
        queue_ms = max(answer.call.queue_ms - sum(map(sum, answer.timings.values())), 0.0)
        answer = replace(answer, call=replace(answer.call, queue_ms=queue_ms))
        attributes = describe_model(model, settings.model_copy(update=model.overrides))
        self.export_queries([FinishedQuery(attributes, answer, time(), {}, verdict)])

    def export_latencies(self, answers: Sequence[ProfileAnswer]) -> None:
        if worker := self.workers.get("metrics"):
            worker.submit_items([answer["latency_ms"] for answer in answers])

    def export_queries(self, queries: Sequence[FinishedQuery]) -> None:
        for worker in self.workers.values():
            worker.submit_items(queries)


@dataclass(frozen=True, slots=True)
class _StoreListener:
    exporter: OtelExporter
    models_by_trial: Mapping[int, ModelAttributes]

    def on_stage_finished(self, event: FinishedStage) -> None:
        if event.stage != "store" or not self.exporter.workers:
            return
        end_time, queries = time(), []
        for batch in event.answer_batches:
            timing = compute_stage_timing(batch.ready_time, event.start_time, event.end_time)
            for answer in batch.answers:
                model = self.models_by_trial[answer.query.trial]
                queries.append(FinishedQuery(model, answer, end_time, {"store": timing}))
        self.exporter.export_queries(queries)


@asynccontextmanager
async def open_exporter(run_name: str | None = None) -> AsyncIterator[OtelExporter]:
    """Yield an exporter and flush it on exit. `run_name` is the name of the run directory."""
    exporters = _get_enabled_exporters()
    workers = await run_sync(_start_workers, exporters, run_name) if exporters else {}
    try:
        yield OtelExporter(workers)
    except BaseException:
        await shutdown_workers(workers.values(), is_aborting=True)
        raise
    await shutdown_workers(workers.values(), is_aborting=False)


def _get_enabled_exporters() -> dict[Signal, str]:
    """Return the name of the exporter of each enabled signal."""
    exporters: dict[Signal, str] = {}
    for signal in ("traces", "metrics") if _read_variable("SDK_DISABLED") != "true" else ():
        default = "otlp" if _read_otlp_variable(signal, "ENDPOINT") else "none"
        if (exporter := _read_variable(f"{signal}_EXPORTER") or default) != "none":
            exporters[signal] = exporter
    return exporters


def _read_otlp_variable(signal: Signal, name: str) -> str:
    signal_value = _read_variable(f"EXPORTER_OTLP_{signal}_{name}")
    return signal_value or _read_variable(f"EXPORTER_OTLP_{name}")


def _read_variable(name: str) -> str:
    return os.environ.get(f"OTEL_{name}".upper(), "").strip().lower()


def _start_workers(
    exporters: Mapping[Signal, str], run_name: str | None
) -> dict[Signal, SignalWorker]:
    capture_mode = _read_variable("INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT")
    include_text = capture_mode in ("true", "span_only", "span_and_event")
    workers = {}
    for signal, exporter in exporters.items():
        protocol = _read_otlp_variable(signal, "PROTOCOL") or "http/protobuf"
        try:
            from pipeline.telemetry.otel.sdk import start_worker

            workers[signal] = start_worker(signal, exporter, protocol, run_name, include_text)
        except ImportError:
            _log_first_warning(
                f"Nothing is exported: OpenTelemetry {describe_missing_extra('otel')}"
            )
        except Exception as error:  # an invalid variable must not fail the run
            _log_first_warning(f"OpenTelemetry sends no {signal}: {format_single_line(str(error))}")
    return workers


@cache
def _log_first_warning(message: str) -> None:
    log.warning(message)
