"""The per-track stages: prompt, call and parse. The per-profile stages never wait for them."""

import asyncio
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from time import perf_counter
from typing import Any

import anyio

from pipeline.planning.trials import make_trial_config
from pipeline.resources import Resources
from pipeline.runtime.llm_steps import build_question, parse_answer
from pipeline.runtime.stage_graph import open_stage_graph
from pipeline.streaming.call_queue import ScheduledCall, TrackCallQueue
from pipeline.streaming.plan import StreamPlan
from pipeline.streaming.processor import StreamProcessor
from pipeline.streaming.timings import PhaseTimings
from pipeline.streaming.track_classifier import ClassifiedBatch
from schemas.answers import Answer
from schemas.calls import UNFINISHED, Reply, add_costs
from schemas.events import LlmPausedEvent, VerdictEvent
from schemas.live import HOURLY_LIMIT_REACHED
from stages.call.client import ModelClient
from stages.call.cost.budget import COST_CAP_REASON
from stages.call.rate_limiting.permits import Permit

MIN_BACKOFF_S, MAX_BACKOFF_S = 2.0, 300.0
_POLL_INTERVAL_S = 0.25
_STREAM_ENDED = "the stream ended before the reply; increase --linger"


class LlmScheduler:
    _resources: Resources | None = None

    def __init__(self, plan: StreamPlan, processor: StreamProcessor) -> None:
        self.timings = PhaseTimings(plan.model.title)
        self.verdict_listeners: list[Callable[[VerdictEvent, Answer], None]] = []
        self._model, self._events = plan.model, processor.events
        self._classifier = processor.classifier
        resolution_m = self._classifier.grid.support.resolution_m
        self._config = make_trial_config(plan.model, plan.settings, resolution_m)
        self._queue = TrackCallQueue(plan.source.settings, plan.model.rpm)
        self._wakeup, self._closing, self._drained = (asyncio.Event() for _ in range(3))
        self._in_flight_count = self._verdict_count = self._cancelled_count = 0
        self._cancelled_cost_usd: float | None = 0.0
        self._pause_reason: str | None = None
        self._is_cost_known, self._backoff_s = True, MIN_BACKOFF_S
        processor.batch_listeners.append(self._enqueue_tracks)

    async def schedule_calls(self, resources: Resources) -> None:
        """Make calls until drained. A stopped client is replaced after an exponential backoff."""
        self._resources = resources
        while True:
            async with resources.open_clients([(self._model, self._config.settings)]) as (client,):
                assert client is not None
                await self._dispatch_calls(client)
            backoff_s = None if client.stop_reason == COST_CAP_REASON else self._backoff_s
            if client.stop_reason:
                self._pause_calls(client.stop_reason, backoff_s)
            with anyio.move_on_after(backoff_s):
                await self._closing.wait()
                self._drained.set()
                return
            self._pause_reason, self._backoff_s = None, min(2 * self._backoff_s, MAX_BACKOFF_S)

    async def drain_calls(self) -> None:
        """Wait until every queued track has a `verdict` event, or no more calls are possible."""
        self._queue.is_closing = True
        self._closing.set()
        self._wakeup.set()
        await self._drained.wait()

    def get_statistics(self) -> dict[str, Any]:
        spent_usd = self._resources.budget.spent_usd if self._resources else 0.0
        return {
            "model": self._model.title,
            "verdicts": self._verdict_count,
            "in_flight": self._in_flight_count,
            "waiting": len(self._queue),
            "calls_left_this_hour": self._queue.count_remaining_calls(perf_counter()),
            "cost_usd": spent_usd if self._is_cost_known else None,
            "cancelled": self._cancelled_count,
            "cancelled_cost_usd": self._cancelled_cost_usd,
            "paused": self._pause_reason,
        }

    def _enqueue_tracks(self, batch: ClassifiedBatch) -> None:
        previous_length = len(self._queue)
        self._queue.enqueue_tracks(dict.fromkeys(batch.tracks), perf_counter())
        if len(self._queue) > previous_length:
            self._wakeup.set()
        if len(self._queue) > 2 * len(self._classifier.tracks.live_tracks):
            self._queue.remove_ended_tracks()

    async def _dispatch_calls(self, client: ModelClient) -> None:
        async with open_stage_graph() as graph:
            while not client.stop_reason and not self._is_drained():
                self._wakeup.clear()
                while permit := client.try_acquire_permit():
                    if (call := self._queue.pop_due_call(perf_counter())) is None:
                        permit.release()
                        break
                    self._in_flight_count += 1
                    graph.start_task(partial(self._call_llm, client, permit, call))
                if self._queue.count_remaining_calls(perf_counter()) > 0:
                    self._pause_reason = None
                elif self._queue and not self._pause_reason:
                    self._pause_calls(HOURLY_LIMIT_REACHED, None)
                with anyio.move_on_after(_POLL_INTERVAL_S):
                    await self._wakeup.wait()

    def _is_drained(self) -> bool:
        can_call = self._queue and self._queue.count_remaining_calls(perf_counter()) > 0
        return self._closing.is_set() and not self._in_flight_count and not can_call

    def _pause_calls(self, reason: str, backoff_s: float | None) -> None:
        self._pause_reason = reason
        event = LlmPausedEvent(event="llm_paused", reason=reason, retry_in_s=backoff_s)
        self._events.emit_rate_limited(event)

    async def _call_llm(self, client: ModelClient, permit: Permit, call: ScheduledCall) -> None:
        """Call the LLM for `call.track`, and emit a `verdict` event even on cancellation."""
        reply = Reply("skipped", detail=_STREAM_ENDED)

        def record_cancellation(cancelled_reply: Reply) -> None:
            nonlocal reply
            reply = replace(cancelled_reply, detail=_STREAM_ENDED)
            if reply.attempts:
                self._cancelled_count += 1
                self._cancelled_cost_usd = add_costs(self._cancelled_cost_usd, reply.cost_usd)

        assert self._resources is not None
        amplitudes = self._classifier.compute_newest_amplitudes(call.track)
        block = self._classifier.library.make_block(amplitudes)
        seq, track_label = call.track.evidence_seq, call.track.label
        with anyio.CancelScope(shield=True):
            build = partial(build_question, self._config, block, call.due_time)
            question = await self._resources.executor.run_in_thread(build)
        start_time = perf_counter()
        try:
            reply = await client.request_reply(question.prompt, on_cancel=record_cancellation)
        finally:
            permit.release()
            answer = parse_answer(question, reply, start_time, perf_counter())
            self._publish_verdict(call, seq, track_label, answer)

    def _publish_verdict(
        self, call: ScheduledCall, seq: int, track_label: str | None, answer: Answer
    ) -> None:
        assert answer.call is not None
        parsed, reply, now = answer.parsed, answer.call.reply, perf_counter()
        is_finished = parsed.outcome not in UNFINISHED
        is_sent = any(attempt.status or attempt.cost_usd != 0 for attempt in reply.attempts)
        self._queue.finish_call(call, now, is_finished, is_sent)
        self._in_flight_count -= 1
        self._is_cost_known &= reply.cost_usd is not None
        if is_finished:
            self._verdict_count, self._backoff_s = self._verdict_count + 1, MIN_BACKOFF_S
        event = VerdictEvent(
            event="verdict",
            track=call.track.name,
            at_seq=seq,
            track_label=track_label,
            label=answer.query.get_label(parsed.class_index),
            outcome=parsed.outcome,
            explanation=parsed.explanation if is_finished else "",
            problem=None if parsed.outcome in ("answered", "unparsed") else reply.detail,
            cited=parsed.cited,
            invented=parsed.invalid_citations,
            asked_because=call.reason,
            model=self._model.title,
            cost_usd=reply.cost_usd,
            latency_ms=round((now - call.due_time) * 1e3, 3),
        )
        self.timings.add_call(event, answer.call, answer.timings)
        for listener in self.verdict_listeners:
            listener(event, answer)
        events = self._events
        (events.emit_event if is_sent or is_finished else events.emit_rate_limited)(event)
        self._wakeup.set()
