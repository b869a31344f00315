"""The live graph. It drops old profiles under overload; prompts use a track's newest profile.

source -> InputQueue -> extract -> match -> aggregate -+----------------------------+-> sink
                        (StreamProcessor)              +-> prompt -> call -> parse -+
                                                           (LlmScheduler)

The journal, the dashboard and OpenTelemetry are listeners of these stages.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from functools import partial
from time import perf_counter
from typing import Any

import anyio

from pipeline.resources import Resources, open_resources
from pipeline.runtime.stage_graph import open_stage_graph
from pipeline.streaming.dashboard import Dashboard, make_json_route
from pipeline.streaming.event_buffer import EventBuffer, LineSink
from pipeline.streaming.input_queue import InputQueue
from pipeline.streaming.journal import Journal, open_journal
from pipeline.streaming.llm_scheduler import LlmScheduler
from pipeline.streaming.plan import StreamPlan
from pipeline.streaming.processor import StreamProcessor
from pipeline.telemetry.otel.exporter import open_exporter
from schemas.events import StartedEvent, StreamStatistics, SummaryEvent
from stages.ingest.live.decoding import MessageFormat
from stages.ingest.live.http_server import serve_routes
from stages.ingest.live.source import NetworkSource, SourceContext

_DRAIN_QUIET_PERIOD_S = 0.15
_DRAIN_TIMEOUT_S = 2.0
_MAX_LINGER_AFTER_STOP_S = 4.0
_REPLAY_BUFFER_SIZE = 2**10
_NETWORK_BUFFER_SIZE = 2**15


class LiveGraph:
    """One stream. The constructor loads the supports; `run_stream` opens files and sockets."""

    def __init__(self, plan: StreamPlan) -> None:
        self._plan, self._options = plan, plan.source.settings
        is_network = isinstance(plan.source, NetworkSource)
        self.events = EventBuffer(_NETWORK_BUFFER_SIZE if is_network else _REPLAY_BUFFER_SIZE)
        self.processor = StreamProcessor(plan, self.events)
        self._queue = InputQueue(self.processor, self.events, self._options)
        self._scheduler = LlmScheduler(plan, self.processor) if plan.model.is_llm else None
        self._status_routes = [
            make_json_route("/api/status", self.get_status),
            make_json_route("/api/traces", self.get_timings),
        ]
        self._journal: Journal | None = None
        self._dashboard_url: str | None = None
        self._start_time = perf_counter()
        self._ready_event, self._stop_event = asyncio.Event(), asyncio.Event()

    async def run_stream(self, sink: LineSink) -> None:
        """Pass batches of output lines to `sink`, until the input ends or a stop is requested."""
        async with open_stage_graph() as graph:
            graph.start_task(partial(self.events.forward_lines, sink))
            async with (
                open_resources([self._plan.model], self._plan.cost_options) as resources,
                AsyncExitStack() as stack,
            ):
                await self._attach_listeners(stack, resources)
                try:
                    await self._run_stages(resources)
                finally:
                    await self._flush_journal()  # also on cancellation, as by a closed stdout
                await self._emit_summary()
            self.events.close()

    async def _run_stages(self, resources: Resources) -> None:
        queue, processor, scheduler = self._queue, self.processor, self._scheduler
        async with open_stage_graph() as tasks:
            tasks.start_task(partial(_repeat_task, processor.expire_idle_tracks, interval_s=0.25))
            tasks.start_task(partial(_repeat_task, self._report_drops, interval_s=1))
            tasks.start_task(partial(_repeat_task, self._flush_journal, interval_s=1))
            if scheduler:
                tasks.start_task(partial(scheduler.schedule_calls, resources))

            async with open_stage_graph() as stages:
                stages.start_task(partial(processor.process_batches, queue))
                await _run_until_first_completes(self._read_source, self._drain_source)
                queue.close()

            if scheduler:
                with anyio.move_on_after(self._options.linger):
                    await _run_until_first_completes(
                        scheduler.drain_calls, self._wait_for_linger_timeout
                    )
            tasks.cancel()
        queue.report_drops()
        processor.end_tracks("end")

    def request_stop(self) -> None:
        """Stop reading, answer the profiles already received, and end with the summary."""
        self._stop_event.set()

    def get_status(self) -> dict[str, Any]:
        """Return the current statistics and queue depths."""
        return {
            **self._get_statistics(),
            "live_tracks": len(self.processor.classifier.tracks.live_tracks),
            "queues": {"backlog": len(self._queue.backlog), "output": len(self.events)},
            "output_blocked_s": self.events.blocked_s,
        }

    def get_timings(self) -> dict[str, Any]:
        models = [stage.timings.to_dict() for stage in (self.processor, self._scheduler) if stage]
        return {"status": self.get_status(), "models": models}

    def get_errors(self) -> list[str]:
        """Return the reasons why the result is incomplete; empty if it is complete."""
        errors = [*self.processor.get_errors(), self._journal and self._journal.error]
        return [error for error in errors if error]

    async def _read_source(self) -> None:
        source, cell_count = self._plan.source, self.processor.classifier.grid.source_cell_count
        format_name = self._options.format or source.default_format
        message_format = MessageFormat(format_name, cell_count, self._options.numbered)
        context = SourceContext(self._queue, message_format, self._status_routes, self._emit_start)
        await source.read_messages(context)

    async def _drain_source(self) -> None:
        """After a stop request, let a live source be read until no more data arrives."""
        await self._ready_event.wait()
        await self._stop_event.wait()
        with anyio.move_on_after(_DRAIN_TIMEOUT_S if self._plan.source.is_live else 0):
            previous_count, queue = None, self._queue
            while previous_count != queue.received_count or queue.backlog.lossless_queue:
                previous_count = queue.received_count
                await anyio.sleep(_DRAIN_QUIET_PERIOD_S)

    async def _wait_for_linger_timeout(self) -> None:
        await self._stop_event.wait()
        await anyio.sleep(_MAX_LINGER_AFTER_STOP_S)

    async def _attach_listeners(self, stack: AsyncExitStack, resources: Resources) -> None:
        plan, on_batch = self._plan, self.processor.batch_listeners
        on_verdict = self._scheduler.verdict_listeners if self._scheduler else []
        exporter = await stack.enter_async_context(open_exporter())
        if exporter.workers:
            on_batch.append(lambda batch: exporter.export_latencies(batch.answers))
            on_verdict.append(partial(exporter.export_verdict, plan.model, plan.settings))
        if plan.output_directory:
            journal_context = open_journal(plan.output_directory, self.events, resources.cache)
            self._journal = stack.enter_context(journal_context)
            if self._options.record:
                on_batch.append(self._journal.record_profiles)
                on_verdict.append(self._journal.record_call)
        if plan.dashboard_address:
            dashboard = Dashboard(self.processor, plan.settings, self.get_status)
            routes = [*self._status_routes, *dashboard.make_routes(self._queue)]
            max_clients = self._options.max_connections
            server = serve_routes(plan.dashboard_address, routes, self._queue, max_clients)
            self._dashboard_url = f"{await stack.enter_async_context(server)}/"

    def _emit_start(self, source_name: str) -> None:
        self._start_time, classifier = perf_counter(), self.processor.classifier
        event = StartedEvent(
            event="started",
            source=source_name,
            dashboard=self._dashboard_url,
            out=str(self._plan.output_directory) if self._plan.output_directory else None,
            classes=classifier.library.classes,
            supports=len(classifier.library),
            cells=classifier.grid.source_cell_count,
            model=self._plan.model.title,
        )
        self.events.emit_event(event)
        self._ready_event.set()

    async def _emit_summary(self) -> None:
        summary = SummaryEvent(event="summary", **self._get_statistics(), errors=self.get_errors())
        if self._journal:
            self._journal.log_event(summary)
        await self._flush_journal()
        self.events.add_lines([{**summary, "errors": self.get_errors()}])  # the flush may fail

    async def _report_drops(self) -> None:
        if not self.events.is_full:
            self._queue.report_drops()

    async def _flush_journal(self) -> None:
        if self._journal:
            await self._journal.flush_files(self.get_timings())

    def _get_statistics(self) -> StreamStatistics:
        processor, latencies = self.processor, self.processor.timings.histograms.get("total")
        return StreamStatistics(
            received=self._queue.received_count,
            answered=processor.answered_count,
            no_target=processor.no_target_count,
            rejected=processor.rejected_count,
            enrolled=processor.enrolled_count,
            dropped=self._queue.backlog.dropped_count,
            tracks=processor.classifier.tracks.created_count,
            elapsed_s=round(perf_counter() - self._start_time, 3),
            latency_ms=latencies.compute_percentiles() if latencies else None,
            llm=self._scheduler.get_statistics() if self._scheduler else None,
        )


async def _repeat_task(task: Callable[[], Awaitable[None]], interval_s: float) -> None:
    while True:
        await task()
        await anyio.sleep(interval_s)


async def _run_until_first_completes(*tasks: Callable[[], Awaitable[None]]) -> None:
    async def run_task_then_cancel_graph(task: Callable[[], Awaitable[None]]) -> None:
        await task()
        graph.cancel()

    async with open_stage_graph() as graph:
        for task in tasks:
            graph.start_task(partial(run_task_then_cancel_graph, task))
