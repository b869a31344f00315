"""Runs the real rate limiter against a model of a server, in virtual time."""

import asyncio
import math
import random
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal

from schemas.calls import RateSignal
from stages.call.rate_limiting.limiter import RateLimiter
from stages.call.rate_limiting.permits import Permit
from tests.mocks.rate_limits import FixedWindow, RateLimit, SlidingWindow, TokenBucket
from tests.mocks.virtual_time import run_in_virtual_time

MEAN_TOKEN_COUNT = 1000


@dataclass(frozen=True, kw_only=True)
class ServerModel:
    """The latency and limits of a simulated server."""

    latency_s: float = 0.2
    latency_sigma: float = 0.0
    """Of a log-normal factor on the latency, with a mean of 1."""
    rate: float | None = None
    """Calls of the mean size per second."""
    algorithm: Callable[[float, float], RateLimit] = TokenBucket
    window_s: float = 1.0
    later_rate: float | None = None
    rate_change_s: float = 10.0
    limits_tokens: bool = False
    """If true, the limit counts tokens, and calls differ in size by up to a factor of three."""
    max_in_flight: float = math.inf
    """Further requests get a 429."""
    worker_count: int = 10**6
    """Further requests are queued."""
    spurious_429_fraction: float = 0.0
    outage_s: tuple[float, float] = (0, 0)
    """The start and end of an interval in which every request gets a 429."""
    retry_after: Literal["constant", "exact", "none"] = "constant"
    sends_headers: bool = False
    rejection_latency_s: float = 0.003

    def compute_ideal_duration(self, call_count: int) -> float:
        """Return the seconds for `call_count` calls at the rate or concurrency limit, no burst."""
        concurrency = min(self.max_in_flight, self.worker_count, call_count)
        rate = self.rate or math.inf
        early_count = min(call_count, rate * self.rate_change_s)
        duration_s = early_count / rate + (call_count - early_count) / (self.later_rate or rate)
        outage_s = self.outage_s[1] - self.outage_s[0]
        return max(duration_s, call_count / concurrency * self.latency_s) + outage_s


@dataclass
class SimulationResult:
    duration_s: float = 0.0
    throttled_count: int = 0
    peak_in_flight: int = 0
    requests: list[tuple[float, int]] = field(default_factory=list)
    """The send time and token count of each request."""


class _Simulation:
    def __init__(self, server: ServerModel, limiter: RateLimiter, seed: int) -> None:
        self._result = SimulationResult()
        self._server = server
        self._limiter = limiter
        self._random = random.Random(seed)
        self._phase_s = self._random.uniform(0, server.window_s)
        self._rate_limit = server.algorithm(server.rate, server.window_s) if server.rate else None
        self._workers = asyncio.Semaphore(server.worker_count)
        self._in_flight_count = 0

    async def run_calls(self, call_count: int) -> SimulationResult:
        async with asyncio.TaskGroup() as tasks:
            for _ in range(call_count):
                tasks.create_task(self._make_call(await self._limiter.acquire_permit()))
        self._result.duration_s = asyncio.get_running_loop().time()
        return self._result

    async def _make_call(self, permit: Permit) -> None:
        size = self._random.uniform(0.5, 1.5) if self._server.limits_tokens else 1
        token_count, retry_state, succeeded = round(size * MEAN_TOKEN_COUNT), None, False
        while not succeeded:
            admission = await self._limiter.admit_request(token_count, retry_state)
            self._result.requests.append((asyncio.get_running_loop().time(), token_count))
            signal = await self._serve_request(size)
            succeeded = not signal.throttled
            usage = token_count if succeeded else None
            retry_state = self._limiter.record_response(admission, signal, usage, succeeded)
        permit.release()

    async def _serve_request(self, size: float) -> RateSignal:
        server = self._server
        await asyncio.sleep(self._random.uniform(0.0005, 0.002))
        wait_s = self._try_accept_request(size)
        signal = self._make_headers()
        if wait_s:
            self._result.throttled_count += 1
            await asyncio.sleep(server.rejection_latency_s)
            delays = {"constant": 1, "exact": math.ceil(wait_s), "none": None}
            return replace(signal, throttled=True, retry_after_s=delays[server.retry_after])
        self._in_flight_count += 1
        self._result.peak_in_flight = max(self._result.peak_in_flight, self._in_flight_count)
        async with self._workers:
            sigma = server.latency_sigma
            factor = self._random.lognormvariate(-(sigma**2) / 2, sigma)
            await asyncio.sleep(server.latency_s * factor)
        self._in_flight_count -= 1
        return signal

    def _try_accept_request(self, size: float) -> float:
        """Return 0 if a request of `size` is accepted, or else the retry delay in seconds."""
        server, now = self._server, asyncio.get_running_loop().time()
        if (
            self._in_flight_count >= server.max_in_flight
            or self._random.random() < server.spurious_429_fraction
            or server.outage_s[0] <= now < server.outage_s[1]
        ):
            return 1.0
        if self._rate_limit is None:
            return 0.0
        if server.later_rate and now >= server.rate_change_s:
            self._rate_limit.rate = server.later_rate
        return self._rate_limit.try_consume_units(now + self._phase_s, size)

    def _make_headers(self) -> RateSignal:
        """Return OpenAI's headers: the limit per minute, the remaining quota and the reset time."""
        bucket = self._rate_limit
        if not self._server.sends_headers or not isinstance(bucket, TokenBucket):
            return RateSignal()
        unit = MEAN_TOKEN_COUNT if self._server.limits_tokens else 1
        reset_s = bucket.window_s - bucket.level / bucket.rate
        quota = (60 * bucket.rate * unit, math.floor(bucket.level * unit), reset_s)
        if self._server.limits_tokens:
            return RateSignal(False, None, None, None, None, *quota)
        return RateSignal(False, None, *quota)


def simulate_calls(
    server: ServerModel, call_count: int, limiter: RateLimiter | None = None, seed: int = 0
) -> SimulationResult:
    """Complete `call_count` calls to `server` through `limiter`, retrying each until accepted."""
    random.seed(seed)  # The limiter's jitter uses the global generator.
    simulation = _Simulation(server, limiter or RateLimiter(None, None, None), seed)
    return run_in_virtual_time(simulation.run_calls(call_count))


SCENARIOS: dict[str, tuple[ServerModel, int]] = {
    "bucket, 50/s": (ServerModel(rate=50), 1000),
    "bucket, 5/s": (ServerModel(rate=5), 500),
    "bucket, 500/s": (ServerModel(rate=500), 10_000),
    "bucket of tokens": (ServerModel(rate=50, limits_tokens=True), 1000),
    "50/s, then 100/s": (ServerModel(rate=50, later_rate=100), 1500),
    "50/s, then 20/s": (ServerModel(rate=50, later_rate=20), 700),
    "10/s, then 50/s": (ServerModel(rate=10, later_rate=50), 600),
    "no Retry-After": (ServerModel(rate=50, retry_after="none"), 1000),
    "latency 10 ms": (ServerModel(rate=50, latency_s=0.01), 1000),
    "latency 1 s": (ServerModel(rate=50, latency_s=1), 1000),
    "random latency": (ServerModel(rate=50, latency_sigma=0.7), 1000),
    "429s take 50 ms": (ServerModel(rate=50, rejection_latency_s=0.05), 1000),
    "429s take 200 ms": (ServerModel(rate=50, rejection_latency_s=0.2), 1000),
    "a minute's burst": (ServerModel(rate=5, window_s=60), 1000),
    "a minute's burst, headers": (ServerModel(rate=5, window_s=60, sends_headers=True), 1000),
    "no burst, 1/s": (ServerModel(rate=1), 500),
    "fixed second, 50/s": (ServerModel(rate=50, algorithm=FixedWindow), 1000),
    "fixed minute": (
        ServerModel(rate=2, algorithm=FixedWindow, window_s=60, retry_after="exact"),
        1200,
    ),
    "sliding second, 50/s": (ServerModel(rate=50, algorithm=SlidingWindow), 1000),
    "sliding second, 5/s": (ServerModel(rate=5, algorithm=SlidingWindow), 500),
    "sliding minute": (
        ServerModel(rate=2, algorithm=SlidingWindow, window_s=60, retry_after="exact"),
        1200,
    ),
    "fixed 5 s, no Retry-After": (
        ServerModel(rate=20, algorithm=FixedWindow, window_s=5, retry_after="none"),
        1000,
    ),
    "1 in flight": (ServerModel(max_in_flight=1), 500),
    "8 in flight": (ServerModel(max_in_flight=8, latency_sigma=0.5), 800),
    "50 in flight": (ServerModel(max_in_flight=50, latency_sigma=0.5), 5000),
}
"""A server and a call count, by name."""
