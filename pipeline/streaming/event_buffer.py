"""The bounded buffer of output lines between the stages and the sink."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from time import perf_counter

from schemas.events import StreamEvent
from schemas.live import OutputLine

_MAX_BURST_EVENTS = 100
_MAX_EVENTS_PER_SECOND = 2

type LineSink = Callable[[list[OutputLine]], Awaitable[None]]


class EventBuffer:
    def __init__(self, capacity: int) -> None:
        self.listeners: list[Callable[[StreamEvent], None]] = []
        self.blocked_s = 0.0
        """The total time spent in `wait_for_capacity`."""
        self._capacity, self._changed, self._is_closed = capacity, asyncio.Event(), False
        self._lines: list[OutputLine] = []
        self._tokens, self._refill_time = float(_MAX_BURST_EVENTS), perf_counter()
        self._suppressed_count = 0

    def __len__(self) -> int:
        return len(self._lines)

    @property
    def is_full(self) -> bool:
        return len(self._lines) >= self._capacity

    def add_lines(self, lines: Iterable[OutputLine]) -> None:
        self._lines += lines
        self._changed.set()

    def emit_event(self, event: StreamEvent) -> None:
        self.add_lines([event])
        for listener in self.listeners:
            listener(event)

    def emit_rate_limited(self, event: StreamEvent) -> None:
        """Emit an `event` that a client can trigger, if a token bucket allows it."""
        now = perf_counter()
        tokens = self._tokens + (now - self._refill_time) * _MAX_EVENTS_PER_SECOND
        self._tokens, self._refill_time = min(tokens, _MAX_BURST_EVENTS), now
        if self._tokens < 1 or len(self._lines) >= 2 * self._capacity + _MAX_BURST_EVENTS:
            self._suppressed_count += 1
            return
        if self._suppressed_count:
            event = event.copy()  # the original may also be the reply to a client
            event["not_shown"] = self._suppressed_count
        self.emit_event(event)
        self._tokens, self._suppressed_count = self._tokens - 1, 0

    async def wait_for_capacity(self) -> None:
        if self.is_full:
            start_time = perf_counter()
            await wait_until(self._changed, lambda: not self.is_full)
            self.blocked_s += perf_counter() - start_time

    def close(self) -> None:
        self._is_closed = True
        self._changed.set()

    async def forward_lines(self, sink: LineSink) -> None:
        """Pass the buffered lines to `sink` in batches, until the buffer is closed and empty."""
        while self._lines or not self._is_closed:
            await wait_until(self._changed, lambda: bool(self._lines) or self._is_closed)
            lines, self._lines = self._lines, []
            self._changed.set()
            await sink(lines)


async def wait_until(changed: asyncio.Event, predicate: Callable[[], bool]) -> None:
    """Await `predicate`, evaluated whenever `changed` is set; do not yield if already true."""
    while not predicate():
        changed.clear()
        await changed.wait()
