"""Runs the track classifier in a worker thread, and publishes its answers and events."""

import asyncio
from collections.abc import AsyncIterable, Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from math import inf
from time import perf_counter

import anyio
import numpy as np
from anyio.to_thread import run_sync

from pipeline.streaming.enrolment import EnrolmentWriter
from pipeline.streaming.event_buffer import EventBuffer
from pipeline.streaming.plan import StreamPlan
from pipeline.streaming.timings import PhaseTimings
from pipeline.streaming.track_classifier import ClassifiedBatch, TrackClassifier
from schemas.dataset import Dataset
from schemas.errors import InputError, StorageError
from schemas.events import EnrolledEvent, ErrorEvent, TrackEndReason
from schemas.live import Enrolment, InvalidMessage, Profile


class StreamProcessor:
    def __init__(self, plan: StreamPlan, events: EventBuffer) -> None:
        self.classifier, self.events = TrackClassifier(plan), events
        self.timings = PhaseTimings(plan.classifier_name)
        self.batch_listeners: list[Callable[[ClassifiedBatch], None]] = []
        """Called on the event loop with each answered batch, so they must not block."""
        self.answered_count = self.no_target_count = self.rejected_count = self.enrolled_count = 0
        self._writer = EnrolmentWriter(plan.save_support, plan) if plan.save_support else None
        self._idle_timeout_s = plan.source.settings.idle
        self._storage_error = self._append_error = self._last_rejection = ""
        self._classifier_lock = asyncio.Lock()

    async def process_batches(self, batches: AsyncIterable[list[Profile]]) -> None:
        loop = asyncio.get_running_loop()
        # A dedicated thread cannot be starved by other work, and keeps its arrays in one heap.
        with ThreadPoolExecutor(1, "matcher") as thread:
            async for profiles in batches:
                async with self._classifier_lock:
                    classify = partial(self.classifier.classify_batch, profiles, self._read_clock())
                    self._publish_batch(await loop.run_in_executor(thread, classify))

    async def enrol_examples(self, enrolment: Enrolment) -> EnrolledEvent:
        """Add the supports of `enrolment` from the next batch on. Raise InputError if rejected."""
        async with self._classifier_lock:
            with anyio.CancelScope(shield=True):
                library, examples = await run_sync(self.classifier.prepare_enrolment, enrolment)
                saved_path = await self._save_examples(examples)
                self.classifier.set_library(library)
                self.enrolled_count += 1
                event = EnrolledEvent(
                    event="enrolled",
                    label=enrolment.label,
                    track=None if isinstance(enrolment.example, Profile) else enrolment.example,
                    added=len(examples),
                    supports=len(library),
                    saved=saved_path,
                )
                self.events.emit_event(event)
        return event

    def reject_message(self, message: InvalidMessage) -> ErrorEvent:
        self.rejected_count += 1
        self._last_rejection = message.reason
        event = ErrorEvent(event="rejected", track=message.track, reason=message.reason)
        self.events.emit_rate_limited(event)
        return event

    async def expire_idle_tracks(self) -> None:
        async with self._classifier_lock:
            if not self.events.is_full:
                self.end_tracks("idle", self._read_clock() - self._idle_timeout_s)

    def end_tracks(self, reason: TrackEndReason, last_seen_before: float = inf) -> None:
        self.classifier.tracks.end_tracks(reason, last_seen_before)
        self._emit_ended_tracks()

    def get_errors(self) -> list[str]:
        """Return the reasons why the result is incomplete."""
        errors = [error for error in (self._storage_error, self._append_error) if error]
        if self.rejected_count and not (self.answered_count or self.enrolled_count):
            errors.append(
                f"No message was answered, and {self.rejected_count:,} were rejected. "
                f"The last reason: {self._last_rejection}."
            )
        return errors

    def _read_clock(self) -> float:
        """Return `perf_counter() - events.blocked_s`: back-pressure must not expire tracks."""
        return perf_counter() - self.events.blocked_s

    def _publish_batch(self, batch: ClassifiedBatch) -> None:
        for profile, reason in batch.invalid_profiles:
            event = self.reject_message(InvalidMessage(reason, profile.track))
            if profile.on_reply:
                profile.on_reply(event)
        if not batch.answers:
            return
        now = perf_counter()
        latencies_ms = (now - np.array([profile.arrival_time for profile in batch.profiles])) * 1e3
        rounded_ms = latencies_ms.round(3).tolist()
        for profile, answer, latency in zip(batch.profiles, batch.answers, rounded_ms, strict=True):
            answer["latency_ms"] = latency
            if profile.on_reply:
                profile.on_reply(answer)
        self.answered_count += len(batch.answers)
        self.no_target_count += batch.no_target_count
        self.timings.add_batch(batch, latencies_ms, now)
        for listener in self.batch_listeners:
            listener(batch)
        self.events.add_lines(batch.answers)
        self._emit_ended_tracks()

    def _emit_ended_tracks(self) -> None:
        for track in self.classifier.collect_ended_tracks():
            self.events.emit_event(track.make_ended_event())

    async def _save_examples(self, examples: Dataset) -> str | None:
        """Return the file path if `examples` were saved. An InputError rejects the enrolment."""
        if self._writer is None:
            return None
        try:
            await run_sync(self._writer.save_examples, examples)
        except InputError as error:
            self._append_error = str(error)
            raise
        except StorageError as error:
            self._storage_error = str(error)
            self.events.emit_event(ErrorEvent(event="write_failed", reason=str(error)))
            return None
        self._storage_error = ""
        return str(self._writer.path)
