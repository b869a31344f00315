"""Additions to the SDK: recording off the event loop, a shutdown timeout, and loss reports.

The SDK batches and sends. It does not count what it drops, and its shutdown can block for 30 s.
"""

import logging
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from enum import Enum
from itertools import batched
from threading import Thread
from time import monotonic, thread_time
from typing import Any, Literal

import anyio

from pipeline.telemetry.otel.sdk_logs import capture_sdk_logs

type Signal = Literal["traces", "metrics"]

SHUTDOWN_TIMEOUT_S = 2.0
MAX_PENDING_ITEMS: dict[Signal, int] = {"traces": 20_000, "metrics": 200_000}
_RECORD_BATCH_SIZE = 256  # bounds the work that cannot be cancelled at exit

log = logging.getLogger(__name__)


class ExportMonitor:
    """The results of one signal's export requests, and their total blocked time."""

    def __init__(self, signal: Signal) -> None:
        self.signal = signal
        self.confirmed_count = 0
        """The queries whose traces the collector accepted."""
        self.has_warned = False
        self._blocked_s = 0.0
        self._start_time: float | None = None

    def run_export(self, export: Callable[[], Enum], query_count: int = 0) -> bool:
        """Call `export`, which sends `query_count` traces, and return whether it succeeded."""
        self._start_time = start_time = monotonic()
        start_cpu_s, is_success = thread_time(), False
        with capture_sdk_logs() as messages:
            try:
                is_success = export().name == "SUCCESS"
            except Exception as error:
                messages.append(type(error).__name__)
        self._start_time = None
        self._blocked_s += monotonic() - start_time - (thread_time() - start_cpu_s)
        if is_success:
            self.confirmed_count += query_count
        else:
            self.log_first_warning(messages[0] if messages else "The export failed.")
        return is_success

    def get_blocked_s(self) -> float:
        start_time = self._start_time
        return self._blocked_s + (0.0 if start_time is None else monotonic() - start_time)

    def log_first_warning(self, reason: str) -> None:
        if not self.has_warned:
            self.has_warned = True
            log.warning("OpenTelemetry could not send %s. %s", self.signal, reason)


class SignalWorker:
    """A thread that records items with the SDK, which is too slow for the event loop.

    `record` does no network I/O, and returns the number of items that need no confirmation.
    """

    def __init__(
        self,
        monitor: ExportMonitor,
        record: Callable[[Sequence[Any]], int],
        shutdown_provider: Callable[[], object],
    ) -> None:
        self.monitor, self._record, self._shutdown_provider = monitor, record, shutdown_provider
        self._executor = ThreadPoolExecutor(1, f"otel-{monitor.signal}")
        self._submitted_count = self._accepted_count = 0  # written by the event loop
        self._processed_count = self._completed_count = 0  # written by the executor
        # A daemon, so that an unresponsive collector cannot delay the interpreter's exit.
        self.shutdown_thread = Thread(target=self._flush_items, daemon=True)

    def submit_items(self, items: Sequence[object]) -> None:
        """Queue `items`, dropping those beyond `MAX_PENDING_ITEMS`."""
        pending_count = self._accepted_count - self._processed_count
        accepted = items[: MAX_PENDING_ITEMS[self.monitor.signal] - pending_count]
        self._submitted_count += len(items)
        self._accepted_count += len(accepted)
        with suppress(RuntimeError):  # the executor has been shut down
            for batch in batched(accepted, _RECORD_BATCH_SIZE, strict=False):
                self._executor.submit(self._record_items, batch)

    def close(self) -> None:
        """Drop the pending items, and log how many items were lost in total."""
        self._executor.shutdown(wait=False, cancel_futures=True)
        lost_count = self._submitted_count - self._completed_count - self.monitor.confirmed_count
        if lost_count:
            log.warning(
                "OpenTelemetry lost the %s of %s of %s queries: the collector is down or slow, or "
                "the run was faster than the export. Check OTEL_EXPORTER_OTLP_ENDPOINT, or lower "
                "the volume with OTEL_TRACES_SAMPLER.",
                *(self.monitor.signal, f"{lost_count:,}", f"{self._submitted_count:,}"),
            )
        elif self.shutdown_thread.is_alive():
            self.monitor.log_first_warning(
                f"The collector did not respond in {SHUTDOWN_TIMEOUT_S:g} s."
            )
        self.monitor.has_warned = True  # suppresses warnings from requests that are in flight

    def _record_items(self, items: Sequence[object]) -> None:
        try:
            self._completed_count += self._record(items)
        except Exception as error:
            self.monitor.log_first_warning(type(error).__name__)
        self._processed_count += len(items)

    def _flush_items(self) -> None:
        self._executor.shutdown()
        with capture_sdk_logs():
            self._shutdown_provider()


async def shutdown_workers(workers: Collection[SignalWorker], is_aborting: bool) -> None:
    """Flush `workers`, and drop whatever is unsent after `SHUTDOWN_TIMEOUT_S`.

    Only time blocked on the collector counts towards the timeout. If `is_aborting` is true,
    all elapsed time counts and the wait is shielded from cancellation.
    """
    clocks = {w: monotonic if is_aborting else w.monitor.get_blocked_s for w in workers}
    deadlines = {worker: clock() + SHUTDOWN_TIMEOUT_S for worker, clock in clocks.items()}
    for worker in workers:
        worker.shutdown_thread.start()
    try:
        with anyio.CancelScope(shield=is_aborting):
            while any(w.shutdown_thread.is_alive() and clocks[w]() < deadlines[w] for w in workers):  # noqa: ASYNC110
                await anyio.sleep(0.01)
    finally:
        for worker in workers:
            worker.close()
