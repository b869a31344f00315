"""Runs functions as stages, with workers, bounded queues, timing and shutdown.

Each worker owns its clones of the streams. When the last sender closes, the next stage ends;
when the last receiver closes, the previous stage ends.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Sequence
from contextlib import asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from time import perf_counter
from typing import Any

import anyio
from anyio.abc import TaskGroup
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream

from pipeline.runtime.listeners import FinishedStage, StageListener
from pipeline.runtime.messages import AnswerBatch, Timed, compute_stage_timing

type ReceiveStream[T] = MemoryObjectReceiveStream[T]
type SendStream[T] = MemoryObjectSendStream[T]


@dataclass(slots=True)
class StageStats:
    """A stage is the bottleneck if `work_s` is close to the elapsed time x `worker_count`."""

    stage: str
    model: str | None
    """None for a stage that all models share."""
    worker_count: int
    inputs: ReceiveStream[Any] | None
    work_s: float = 0.0

    @property
    def queue_depth(self) -> int:
        return self.inputs.statistics().current_buffer_used if self.inputs else 0


async def send_item[T](outputs: SendStream[T], item: T) -> None:
    """Send `item` to `outputs`, yielding to the event loop only if the queue is full."""
    try:
        outputs.send_nowait(item)
    except anyio.WouldBlock:
        await outputs.send(item)


class StageGraph:
    def __init__(self, tasks: TaskGroup, listeners: Sequence[StageListener]) -> None:
        self.stats: list[StageStats] = []
        self._tasks, self._listeners = tasks, listeners

    def start_task(self, worker: Callable[[], Coroutine[Any, Any, None]]) -> None:
        async def run_worker() -> None:
            with suppress(anyio.BrokenResourceError):  # the next stage has closed its receiver
                await worker()

        self._tasks.start_soon(run_worker)

    def cancel(self) -> None:
        self._tasks.cancel_scope.cancel()

    def add_source[T](
        self, stage: str, model: str | None, produce: Callable[[], Awaitable[T | None]]
    ) -> ReceiveStream[Timed[T]]:
        """Call `produce` whenever the next stage can receive, until it returns None."""
        outputs, results = anyio.create_memory_object_stream[Timed[T]](0)
        stats = self.register_stats(stage, model, None)

        async def run_worker() -> None:
            with outputs:
                start_time = perf_counter()
                while (item := await produce()) is not None:
                    end_time = self._record_work_time(stats, start_time)
                    timing = compute_stage_timing(start_time, start_time, end_time)
                    await outputs.send(Timed(item, {stage: timing}, end_time))
                    start_time = perf_counter()

        self.start_task(run_worker)
        return results

    def add_stage[T, U](
        self,
        stage: str,
        model: str | None,
        inputs: ReceiveStream[Timed[T]],
        process: Callable[[T], Awaitable[U]],
        worker_count: int = 1,
    ) -> ReceiveStream[Timed[U]]:
        """Apply `process` to each of `inputs`. Order is preserved only if `worker_count` is 1."""
        outputs, results = anyio.create_memory_object_stream[Timed[U]](1)
        stats = self.register_stats(stage, model, inputs, worker_count)

        async def run_worker(items: ReceiveStream[Timed[T]], sender: SendStream[Timed[U]]) -> None:
            with items, sender:
                async for timed in items:
                    start_time = perf_counter()
                    result = await process(timed.item)
                    end_time = self._record_work_time(stats, start_time)
                    timing = compute_stage_timing(timed.ready_time, start_time, end_time)
                    await sender.send(Timed(result, timed.timings | {stage: timing}, end_time))

        with inputs, outputs:
            for _ in range(worker_count):
                self.start_task(partial(run_worker, inputs.clone(), outputs.clone()))
        return results

    def add_draining_stage[T](
        self,
        stage: str,
        inputs: ReceiveStream[T],
        process: Callable[[list[T]], Awaitable[Sequence[AnswerBatch]]],
        outputs: SendStream[AnswerBatch] | None = None,
    ) -> None:
        """Call `process` with each batch of items queued in `inputs`, until the senders close.

        The stage is shielded from cancellation, so that paid replies still reach the store.
        """
        stats = self.register_stats(stage, None, inputs)

        async def run_worker() -> None:
            with anyio.CancelScope(shield=True), inputs, outputs or nullcontext():
                async for first_item in inputs:
                    start_time = perf_counter()
                    queued_items = [inputs.receive_nowait() for _ in range(stats.queue_depth)]
                    batches = await process([first_item, *queued_items])
                    self._record_work_time(stats, start_time, batches)
                    if outputs:
                        for batch in batches:
                            await send_item(outputs, batch)

        self.start_task(run_worker)

    def register_stats(
        self,
        stage: str,
        model: str | None,
        inputs: ReceiveStream[Any] | None,
        worker_count: int = 1,
    ) -> StageStats:
        self.stats.append(StageStats(stage, model, worker_count, inputs))
        return self.stats[-1]

    def _record_work_time(
        self, stats: StageStats, start_time: float, batches: Sequence[AnswerBatch] = ()
    ) -> float:
        """Add the time since `start_time` to `stats`, notify listeners and return the end time."""
        event = FinishedStage(stats.stage, start_time, perf_counter(), batches)
        stats.work_s += event.end_time - start_time
        for listener in self._listeners:
            listener.on_stage_finished(event)
        return event.end_time


@asynccontextmanager
async def open_stage_graph(listeners: Sequence[StageListener] = ()) -> AsyncIterator[StageGraph]:
    """Yield a graph and await its stages on exit. The first error cancels them and is raised."""
    try:
        async with anyio.create_task_group() as tasks:
            yield StageGraph(tasks, listeners)
    except ExceptionGroup as group:
        error: Exception = group
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        raise error from error.__cause__
