"""Executors run the numeric steps off the event loop."""

import asyncio
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any, Protocol

import anyio

from pipeline.runtime.messages import Timed
from pipeline.runtime.stage_graph import ReceiveStream, StageGraph
from pipeline.runtime.steps import Step, StepBatch, TrialConfig, get_steps, match_queries
from schemas.errors import ResumableError
from stages.call.backend import InferenceEngine
from stages.call.local.engine import InProcessEngine

type StepBatches = ReceiveStream[Timed[StepBatch]]


class Executor(Protocol):
    async def run_in_thread[T](self, function: Callable[[], T]) -> T:
        """Run `function` in a thread of the local process, which holds the data."""

    def add_steps(
        self, graph: StageGraph, model: str, config: TrialConfig, batches: StepBatches
    ) -> StepBatches:
        """Add the stages that apply `get_steps(config)` to `batches`, and return their output."""

    def get_inference_engine(self, name: str) -> InferenceEngine:
        """Return the engine of the local model `name`; the same instance on every call."""


class LocalExecutor:
    """Runs steps in threads, and a classifier that holds the GIL in worker processes."""

    def __init__(self) -> None:
        self._thread_limiter = anyio.CapacityLimiter(2)  # more would starve the loop of the GIL
        self._process_pool: Any = None
        self._engines: dict[str, InferenceEngine] = {}

    async def run_in_thread[T](self, function: Callable[[], T]) -> T:
        limiter = self._thread_limiter
        return await anyio.to_thread.run_sync(function, abandon_on_cancel=True, limiter=limiter)

    def add_steps(
        self, graph: StageGraph, model: str, config: TrialConfig, batches: StepBatches
    ) -> StepBatches:
        for stage, step in get_steps(config).items():
            process, worker_count = partial(self._run_step_in_thread, step), 1
            if step is match_queries and config.classifier and config.classifier.holds_gil:
                import loky

                process, worker_count = partial(self._run_step_in_process, step), loky.cpu_count()
            batches = graph.add_stage(stage, model, batches, process, worker_count)
        return batches

    def get_inference_engine(self, name: str) -> InferenceEngine:
        return self._engines.setdefault(name, InProcessEngine(name))

    def close(self) -> None:
        if self._process_pool:
            self._process_pool.shutdown(kill_workers=True)

    async def _run_step_in_thread(self, step: Step, batch: StepBatch) -> StepBatch:
        return await self.run_in_thread(partial(step, batch))

    async def _run_step_in_process(self, step: Step, batch: StepBatch) -> StepBatch:
        if self._process_pool is None:
            import loky  # unlike multiprocessing, it does not rerun the user's script

            env = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
            self._process_pool = loky.ProcessPoolExecutor(initializer=_initialize_worker, env=env)
        try:
            with _block_sigint():
                future = asyncio.wrap_future(self._process_pool.submit(step, batch))
            # loky cannot shut down with a cancelled job, so the job is left to fail unobserved.
            future.add_done_callback(lambda _: future.cancelled() or future.exception())
            await asyncio.wait([future])  # asyncio.shield would log that failure
            result: StepBatch = future.result()
        except BrokenExecutor as error:
            raise ResumableError(
                f"A worker process of model {batch.config.model!r} terminated, possibly out of "
                "memory. Committed results are intact; rerun the command to resume."
            ) from error
        return result


@contextmanager
def _block_sigint() -> Iterator[None]:
    """Block SIGINT in this thread. A child inherits the mask until `_initialize_worker` runs."""
    if sys.platform == "win32":
        yield
        return
    from multiprocessing import resource_tracker

    resource_tracker.ensure_running()  # starting it later would unblock the signal
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


def _initialize_worker() -> None:
    """Ignore SIGINT, which the parent handles, and exit when the parent is killed."""

    def exit_when_orphaned(parent_pid: int) -> None:
        while os.getppid() == parent_pid:
            time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_when_orphaned, args=(os.getppid(),), daemon=True).start()
