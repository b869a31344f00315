"""Tests of the rate limiter in virtual time, independent of the machine's speed."""

import asyncio
import bisect
import random
from dataclasses import replace
from itertools import accumulate

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from schemas.calls import RateSignal
from stages.call.rate_limiting.limiter import RateLimiter
from tests.mocks.rate_limits import FixedWindow, SlidingWindow, TokenBucket
from tests.mocks.simulated_server import SCENARIOS, ServerModel, simulate_calls
from tests.mocks.virtual_time import run_in_virtual_time


def get_time():
    return asyncio.get_running_loop().time()


def compute_max_window_total(window_s, requests):
    """Return the maximum total in any `window_s` seconds of `requests`, (time, amount) pairs."""
    times = [time for time, _ in requests]
    totals = [0, *accumulate(amount for _, amount in requests)]
    return max(
        totals[bisect.bisect(times, time + window_s)] - totals[index]
        for index, time in enumerate(times)
    )


async def send_request(limiter, signal, retry_state=None):
    """Admit a request, record `signal` as its immediate response, and return the retry state."""
    admission = await limiter.admit_request(1, retry_state)
    return limiter.record_response(admission, signal, None, not signal.throttled)


@pytest.mark.parametrize(
    "name",
    [
        "bucket, 50/s",
        "bucket, 5/s",
        "bucket, 500/s",
        "bucket of tokens",
        "50/s, then 100/s",
        "50/s, then 20/s",
        "no Retry-After",
        "latency 10 ms",
        "random latency",
        "fixed minute",
        "sliding minute",
        "1 in flight",
    ],
)
def test_limiter_under_undisclosed_limit_meets_duration_and_429_targets(name):
    server, call_count = SCENARIOS[name]

    result = simulate_calls(server, call_count)

    assert result.duration_s <= 1.1 * server.compute_ideal_duration(call_count)
    assert result.throttled_count <= 0.05 * call_count


@pytest.mark.parametrize("seed", range(40))
def test_limiter_under_random_rate_limit_bounds_duration_and_429_count(seed):
    rng = random.Random(seed)
    server = ServerModel(
        rate=2 * 50 ** rng.random(),
        algorithm=rng.choice([TokenBucket, FixedWindow, SlidingWindow]),
        window_s=rng.choice([1, 2, 10]),
        latency_s=rng.uniform(0.01, 1),
        latency_sigma=rng.choice([0, rng.uniform(0, 0.5)]),
        retry_after=rng.choice(["constant", "exact", "none"]),
    )

    result = simulate_calls(server, 400)

    assert result.duration_s <= 1.5 * server.compute_ideal_duration(400) + 10
    assert result.throttled_count <= 80


@pytest.mark.parametrize("name", ["8 in flight", "50 in flight"])
def test_limiter_under_concurrency_limit_with_random_latency_limits_window(name):
    server, call_count = SCENARIOS[name]

    result = simulate_calls(server, call_count)

    assert result.duration_s <= 1.25 * server.compute_ideal_duration(call_count)
    assert result.throttled_count <= 0.05 * call_count


@pytest.mark.parametrize("limits_tokens", [False, True])
def test_limiter_with_quota_headers_avoids_most_429s(limits_tokens):
    server = ServerModel(rate=5, window_s=60, limits_tokens=limits_tokens)

    with_headers = simulate_calls(replace(server, sends_headers=True), 800)
    without_headers = simulate_calls(server, 800)

    assert with_headers.throttled_count <= without_headers.throttled_count / 3
    assert with_headers.duration_s <= 1.05 * without_headers.duration_s


def test_limiter_with_per_second_limit_header_maintains_rate():
    async def measure_duration():
        limiter = RateLimiter(1, None, None)
        for index in range(200):
            await send_request(limiter, RateSignal(False, None, 50, 49 - index % 50, 1.0))
        return get_time()

    assert run_in_virtual_time(measure_duration()) < 5


def test_limiter_expires_headers_sent_only_with_429():
    async def measure_duration():
        limiter = RateLimiter(1, None, None)
        retry_state = await send_request(limiter, RateSignal(True, 1.0, 50, 0, 1.0))
        for _ in range(200):
            retry_state = await send_request(limiter, RateSignal(), retry_state)
        return get_time()

    assert run_in_virtual_time(measure_duration()) < 2


@pytest.mark.parametrize("start_s", [0, 10])
def test_limiter_recovers_rate_after_outage(start_s):
    result = simulate_calls(ServerModel(rate=50, outage_s=(start_s, start_s + 30)), 1500)

    assert result.duration_s < 75
    assert result.throttled_count < 75


@pytest.mark.parametrize("fraction", [0.02, 0.1, 0.3])
def test_limiter_under_spurious_429s_maintains_rate(fraction):
    assert simulate_calls(ServerModel(spurious_429_fraction=fraction), 2000).duration_s < 45


@pytest.mark.parametrize("rejection_count", [1, 2])
def test_limiter_with_all_calls_throttled_equally_maintains_rate(rejection_count):
    async def make_call(limiter):
        permit, retry_state = await limiter.acquire_permit(), None
        for throttled in [True] * rejection_count + [False]:
            admission = await limiter.admit_request(1, retry_state)
            await asyncio.sleep(0.01)
            signal = RateSignal(throttled, 1.0)
            retry_state = limiter.record_response(admission, signal, None, not throttled)
        permit.release()

    async def measure_duration():
        limiter = RateLimiter(20, None, None)
        await asyncio.gather(*(make_call(limiter) for _ in range(200)))
        return get_time()

    assert run_in_virtual_time(measure_duration()) < 20 * rejection_count


@settings(max_examples=15)
@given(st.floats(1, 200), st.floats(0.01, 20), st.sampled_from([None, 1, 500]))
def test_limiter_with_rpm_enforces_quota_and_paces_requests_evenly(rpm, latency_s, concurrency):
    server = ServerModel(latency_s=latency_s, latency_sigma=0.5, spurious_429_fraction=0.05)

    result = simulate_calls(server, int(3 * rpm), RateLimiter(concurrency, rpm, None))

    requests = [(time, 1) for time, _ in result.requests]
    assert compute_max_window_total(60, requests) <= rpm
    assert compute_max_window_total(6, requests) <= rpm / 10 + 2


@settings(max_examples=15)
@given(st.floats(2000, 100_000))
def test_limiter_with_tpm_enforces_quota_for_any_call_size(tpm):
    server = ServerModel(limits_tokens=True)

    result = simulate_calls(server, int(tpm / 300), RateLimiter(None, None, tpm))

    assert compute_max_window_total(60, result.requests) <= tpm


def test_limiter_with_rpm_and_tpm_saturates_quotas():
    assert simulate_calls(ServerModel(), 1200, RateLimiter(None, 600, 900_000)).duration_s < 123


def test_limiter_with_tpm_and_low_estimates_uses_reported_usage():
    async def send_requests():
        limiter, requests = RateLimiter(1, None, 60_000), []
        for _ in range(150):
            admission = await limiter.admit_request(100)
            requests.append((get_time(), 1000))
            limiter.record_response(admission, None, 1000, True)
        return requests

    assert compute_max_window_total(60, run_in_virtual_time(send_requests())) <= 60_000


def test_limiter_with_explicit_concurrency_skips_slow_start():
    result = simulate_calls(ServerModel(latency_s=1), 2000, RateLimiter(1000, None, None))

    assert (result.peak_in_flight, round(result.duration_s)) == (1000, 2)


def test_slow_start_without_limit_and_with_random_latency_reaches_high_concurrency():
    assert simulate_calls(ServerModel(latency_s=5, latency_sigma=0.8), 2000).peak_in_flight > 400


@pytest.mark.parametrize(("latency_s", "max_in_flight"), [(0.1, 24), (5, 24), (30, 8)])
def test_slow_start_with_single_worker_server_bounds_concurrency(latency_s, max_in_flight):
    server = ServerModel(worker_count=1, latency_s=latency_s)

    result = simulate_calls(server, 600)

    assert result.peak_in_flight <= max_in_flight
    assert result.duration_s < 1.02 * server.compute_ideal_duration(600)


@pytest.mark.parametrize(("latency_s", "expected_capacity"), [(0.1, 4), (300, 1)])
def test_slow_start_reduces_window_only_after_slow_failures(latency_s, expected_capacity):
    async def measure_capacity():
        limiter = RateLimiter(None, None, None)
        admissions = [await limiter.admit_request(1) for _ in range(limiter.capacity)]
        await asyncio.sleep(latency_s)
        for admission in admissions:
            limiter.record_response(admission, None, None, False)
        return limiter.capacity

    assert run_in_virtual_time(measure_capacity()) == expected_capacity


def test_slow_start_keeps_window_if_later_request_succeeded_before_timeout():
    async def measure_capacity_change():
        limiter = RateLimiter(None, None, None)
        first, stalled, last = [await limiter.admit_request(1) for _ in range(3)]
        await asyncio.sleep(1)
        for admission in (first, last):
            limiter.record_response(admission, None, None, True)
        initial_capacity = limiter.capacity
        await asyncio.sleep(4)
        limiter.record_response(stalled, None, None, False)
        return limiter.capacity - initial_capacity

    assert run_in_virtual_time(measure_capacity_change()) == 0


def test_retry_after_delays_only_throttled_call():
    async def admit_requests():
        limiter = RateLimiter(8, None, None)
        retry_state = await send_request(limiter, RateSignal(True, 3.0))
        return await asyncio.gather(limiter.admit_request(1, retry_state), limiter.admit_request(1))

    retry, other = run_in_virtual_time(admit_requests())

    assert other.send_time == 0
    assert 3 <= retry.send_time < 3.5


def test_limiter_on_close_admits_all_waiters():
    async def measure_duration():
        limiter = RateLimiter(8, 1, None)
        retry_state = await send_request(limiter, RateSignal(True, 999.0))
        asyncio.get_running_loop().call_later(1, limiter.close)
        states = (retry_state, None, None)
        await asyncio.gather(*(limiter.admit_request(1, state) for state in states))
        await limiter.admit_request(1)
        return get_time()

    assert run_in_virtual_time(measure_duration()) == 1


@pytest.mark.parametrize("is_already_admitted", [False, True])
def test_cancelled_waiter_passes_admission_to_next_waiter(is_already_admitted):
    async def measure_concurrency():
        limiter = RateLimiter(None, None, None)
        admissions = [await limiter.admit_request(1) for _ in range(limiter.capacity)]
        cancelled, last = (asyncio.create_task(limiter.admit_request(1)) for _ in range(2))
        await asyncio.sleep(0)
        if not is_already_admitted:
            cancelled.cancel()
        limiter.record_response(admissions[0], None, None, False)
        cancelled.cancel()
        return (await last).in_flight_count, len(admissions)

    in_flight_count, window = run_in_virtual_time(measure_concurrency())

    assert in_flight_count == window
