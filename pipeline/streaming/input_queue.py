"""The queue between a source and the processor."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from time import perf_counter

from pipeline.streaming.event_buffer import EventBuffer, wait_until
from pipeline.streaming.processor import StreamProcessor
from schemas.errors import InputError
from schemas.events import DroppedEvent, StreamEvent
from schemas.live import Enrolment, InvalidMessage, Message, OutputLine, Profile, StreamSettings
from stages.ingest.live.backlog import Backlog

_MAX_TRACKS_PER_DROP_REPORT = 20
_MAX_QUEUED_VALUES = 2**24
_QUEUE_CLOSED = InvalidMessage("the stream is ending")


class InputQueue:
    """A `MessageSink` that queues profiles, and passes other messages on in arrival order."""

    def __init__(self, processor: StreamProcessor, events: EventBuffer, settings: StreamSettings):
        max_capacity = _MAX_QUEUED_VALUES // processor.classifier.grid.source_cell_count
        self.backlog = Backlog(min(settings.backlog, max_capacity), settings.max_wait)
        self.received_count = 0
        """Profiles and invalid messages; a successful enrolment is not counted."""
        self._processor, self._events = processor, events
        self._changed, self._is_closed = asyncio.Event(), False

    async def __aiter__(self) -> AsyncIterator[list[Profile]]:
        """Yield a batch whenever the output has capacity, until the queue is closed and empty."""
        while True:
            await wait_until(self._changed, lambda: bool(self.backlog) or self._is_closed)
            if not self.backlog:
                return
            await self._events.wait_for_capacity()
            self._changed.set()
            yield self.backlog.take_batch(self._processor.classifier.batch_size, perf_counter())

    async def put_messages(self, messages: Sequence[Message]) -> None:
        await self._enqueue_messages(messages, self.backlog.lossless_queue.extend)
        await self._wait_for_capacity()

    async def offer_messages(self, messages: Sequence[Message]) -> None:
        await self._enqueue_messages(messages, self.backlog.offer_profiles)

    async def request_replies(self, messages: Sequence[Message]) -> list[OutputLine]:
        replies = [asyncio.Future[OutputLine]() for _ in messages]
        await self._wait_for_capacity()
        await self._enqueue_messages(messages, self.backlog.lossless_queue.extend, replies)
        return [await asyncio.shield(reply) for reply in replies]

    def report_event(self, event: StreamEvent) -> None:
        self._events.emit_rate_limited(event)

    def close(self) -> None:
        self._is_closed = True
        self._changed.set()

    def report_drops(self) -> None:
        if drops := self.backlog.collect_drops().most_common(_MAX_TRACKS_PER_DROP_REPORT):
            tracks = [{"track": track, "dropped": count} for track, count in drops]
            event = DroppedEvent(event="dropped", total=self.backlog.dropped_count, tracks=tracks)
            self._events.emit_event(event)

    async def _wait_for_capacity(self) -> None:
        queue, classifier = self.backlog.lossless_queue, self._processor.classifier
        await wait_until(self._changed, lambda: len(queue) < classifier.batch_size)

    async def _enqueue_messages(
        self,
        messages: Sequence[Message],
        add_profiles: Callable[[list[Profile]], None],
        replies: Sequence[asyncio.Future[OutputLine]] = (),
    ) -> None:
        def flush_profiles() -> None:
            if profiles:
                self.received_count += len(profiles)
                add_profiles(profiles)
                profiles.clear()
                self._changed.set()

        profiles: list[Profile] = []
        for index, message in enumerate(messages):
            if self._is_closed:
                message = _QUEUE_CLOSED
            if isinstance(message, Profile):
                message.on_reply = replies[index].set_result if replies else None
                profiles.append(message)
                continue
            flush_profiles()
            event = await self._handle_control_message(message)
            if replies:
                replies[index].set_result(event)
        flush_profiles()

    async def _handle_control_message(self, message: Enrolment | InvalidMessage) -> StreamEvent:
        if isinstance(message, Enrolment):
            now = perf_counter()  # the profiles received earlier are answered first
            await wait_until(self._changed, lambda: self.backlog.get_oldest_arrival_time() > now)
            try:
                return await self._processor.enrol_examples(message)
            except InputError as error:
                message = InvalidMessage(f"cannot enrol {message.label!r}: {error}")
        self.received_count += 1
        return self._processor.reject_message(message)
