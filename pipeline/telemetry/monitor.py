"""Samples the load of the stages and the event loop, for the diagnosis of `hrrp trace`."""

from collections.abc import Awaitable, Callable, Sequence
from time import perf_counter, thread_time, time

import anyio

from pipeline.runtime.stage_graph import StageStats
from pipeline.telemetry.progress import ModelProgress
from stages.call.cost.budget import Budget

LAG_PROBE_INTERVAL_S = 0.05


class Monitor:
    def __init__(self, models: Sequence[ModelProgress], budget: Budget) -> None:
        self.stage_stats: Sequence[StageStats] = ()
        self._models, self._budget = models, budget
        self._start_time, self._start_epoch_s = perf_counter(), time()
        self._start_cpu_s = thread_time()
        self._lag_s = 0.0

    async def measure_lag(self) -> None:
        """Accumulate the event loop's delay in waking a sleeping task, until cancelled."""
        while True:
            start_time = perf_counter()
            await anyio.sleep(LAG_PROBE_INTERVAL_S)
            self._lag_s += max(perf_counter() - start_time - LAG_PROBE_INTERVAL_S, 0.0)

    async def commit_samples_periodically(
        self, commit: Callable[[dict[str, object]], Awaitable[None]]
    ) -> None:
        """Pass samples to `commit` at increasing intervals, so a 12-hour run has under 2,000."""
        while True:
            await anyio.sleep(max(0.25, (perf_counter() - self._start_time) / 200))
            await commit(self.take_sample())

    def take_sample(self) -> dict[str, object]:
        """Return totals since this invocation started. Must run on the event loop's thread."""
        return {
            "launch": self._start_epoch_s,
            "elapsed_s": perf_counter() - self._start_time,
            "loop_cpu_s": thread_time() - self._start_cpu_s,
            "lag_s": self._lag_s,
            "held_by_cap": self._budget.has_delayed_calls,
            "stages": [
                (stats.model, stats.stage, stats.worker_count, stats.queue_depth, stats.work_s)
                for stats in self.stage_stats
            ],
            "lanes": {
                model.name: {
                    "done": model.stored_count,
                    "running": model.is_running,
                    "in_flight": model.in_flight_count,
                    "held_by_headers": any(c.was_delayed_by_headers for c in model.clients),
                }
                for model in self._models
            },
        }
