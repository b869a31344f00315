"""Measure the accuracy and the CPU overhead of tracing.

python -m benchmarks.tracing
"""

import asyncio
import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from unittest.mock import patch

import aiohttp
import anyio

import pipeline
from benchmarks.hrrp_command import format_target_status
from benchmarks.provider import ModelBehaviour, start_provider
from pipeline.runtime import steps
from pipeline.store.reader import open_run
from pipeline.store.writer import RunWriter
from pipeline.telemetry.run_trace import trace_run
from schemas.traces import RunTrace
from tests.mocks.faults import make_error
from tests.mocks.provider import Delays, MockProvider, answer_first_candidate, delay_connections

DATA = "simulated:100"


async def run_evaluation(
    data: object, url: str, episode_count: int, directory: str, **limits: object
) -> None:
    model = pipeline.Entrant(name="openai/m", base_url=url, price="1,1", **limits)
    settings = pipeline.Settings(prompt="paper")
    await pipeline.evaluate_async(
        data, models=[model], episodes=episode_count, settings=settings, out=directory, cache=False
    )


def trace_evaluation(
    url: str, episode_count: int, *, blocks_loop: bool = False, **limits: object
) -> RunTrace:
    async def block_event_loop() -> None:
        while blocks_loop:
            time.sleep(0.1)  # noqa: ASYNC251
            await asyncio.sleep(0.001)

    async def run_tasks(directory: str) -> None:
        blocker = asyncio.create_task(block_event_loop())
        await run_evaluation(DATA, url, episode_count, directory, **limits)
        blocker.cancel()

    with tempfile.TemporaryDirectory() as directory:
        asyncio.run(run_tasks(directory))
        with open_run(Path(directory)) as run:
            return trace_run(run)


def check_phase_durations() -> None:
    def print_phases(trace: RunTrace, **injected_ms: float) -> None:
        for phase, expected in injected_ms.items():
            actual = trace.models[0].ms[phase]["p50"]
            status = format_target_status(abs(actual - expected) <= max(5, 0.05 * expected))
            print(f"{phase:12} injected {expected:5.0f} ms, measured {actual:6.1f}  {status}")

    with MockProvider(delays=Delays(0.05, 0.03, 0.04), headers={"Connection": "close"}) as mock:
        with delay_connections(0.02):
            trace = trace_evaluation(mock.get_base_url(), 7, concurrency=1, sse=True)
        print_phases(trace, connect=20, first_byte=50, first_token=80, body=70)
    with MockProvider() as mock:
        unavailable = make_error(503, "Later", {"Retry-After": "0.6"})
        mock.enqueue_steps(*[unavailable, answer_first_candidate] * 9)
        print_phases(trace_evaluation(mock.get_base_url(), 3, concurrency=1), backoff=600)
        print_phases(trace_evaluation(mock.get_base_url(), 7, concurrency=1, rpm=300), limit=200)
    with MockProvider(delays=Delays(0.5)) as mock:  # the median of three calls waits for one call
        print_phases(trace_evaluation(mock.get_base_url(), 1, concurrency=1), queue=500)


def inject_delay(owner: object, name: str, delay_s: float) -> AbstractContextManager[object]:
    original = getattr(owner, name)
    return patch.object(owner, name, lambda *args: time.sleep(delay_s) or original(*args))


def check_diagnoses() -> None:
    def check_case(
        title: str, expected: str, behaviour: ModelBehaviour, episode_count: int, **options: object
    ) -> None:
        with start_provider(default=behaviour) as provider:
            diagnosis = trace_evaluation(provider.base_url, episode_count, **options).diagnosis
        print(f"{title}: {format_target_status(f'was {expected}:' in diagnosis)}\n    {diagnosis}")

    fast = ModelBehaviour(latency_s=0.05)
    check_case("Slow provider", "the provider", ModelBehaviour(latency_s=1.5), 20)
    check_case("Hidden limit", "the provider's rate limit", ModelBehaviour(0.2, limit=30), 100)
    check_case("Failing provider", "the provider", ModelBehaviour(0.05, error_fraction=0.3), 60)
    check_case("--concurrency 2", "a client-side limit", fast, 30, concurrency=2)
    check_case("--rpm 1200", "a client-side limit", fast, 30, rpm=1200)
    with inject_delay(steps, "find_centres", 1.0):
        check_case("Slow extraction", "the extract stage", fast, 30)
    with inject_delay(RunWriter, "commit", 0.4):
        check_case("Slow disk", "the store stage", fast, 20)
    check_case("Blocking code", "the event loop", fast, 4, blocks_loop=True)


@contextmanager
def disable_tracing() -> Iterator[None]:
    """Stub the code that computes and stores timings. The clock reads remain."""

    async def sleep_forever(*_: object) -> None:
        await anyio.sleep_forever()

    def record_cost_only(self: object, exchange: object, result: object, usd: float) -> None:
        self._cost_usd = usd

    stubs = {
        "pipeline.telemetry.monitor.Monitor.measure_lag": sleep_forever,
        "pipeline.telemetry.monitor.Monitor.commit_samples_periodically": sleep_forever,
        "pipeline.runtime.llm_steps.compute_stage_timing": lambda *_: 0,
        "pipeline.runtime.stage_graph.compute_stage_timing": lambda *_: 0,
        "stages.call.http.call_state.CallState.add_attempt": record_cost_only,
        "stages.call.http.transport._TimedConnector": aiohttp.TCPConnector,
    }
    with ExitStack() as stack:
        for target, stub in stubs.items():
            stack.enter_context(patch(target, stub))
        yield


def measure_overhead(episode_count: int = 3000, round_count: int = 7) -> None:
    data = pipeline.load(DATA)

    def measure_cpu_s(url: str) -> float:
        with tempfile.TemporaryDirectory() as directory:
            start_cpu_s = time.process_time()
            asyncio.run(run_evaluation(data, url, episode_count, directory, concurrency=200))
            return time.process_time() - start_cpu_s

    ratios = []
    with start_provider() as provider:
        for _ in range(round_count):
            with disable_tracing():
                baseline_s = measure_cpu_s(provider.base_url)
            ratios.append(measure_cpu_s(provider.base_url) / baseline_s)
    overhead = statistics.median(ratios) - 1
    status = format_target_status(overhead < 0.1)
    print(f"Tracing adds {overhead:.1%} CPU (target: under 10%)  {status}")


if __name__ == "__main__":
    check_phase_durations()
    check_diagnoses()
    measure_overhead()
