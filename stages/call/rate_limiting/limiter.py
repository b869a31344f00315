"""The queue in which requests to one account and model wait until the policy admits them."""

import asyncio
import math
import random
from collections import deque
from contextlib import suppress

from schemas.calls import RateSignal
from stages.call.rate_limiting.admission import Admission, RetryState
from stages.call.rate_limiting.permits import PermitPool
from stages.call.rate_limiting.policy import AdmissionPolicy

_DEFAULT_RETRY_AFTER_S = 0.5
_MAX_JITTER_S = 0.2
_MIN_TIMER_S = 0.001


class RateLimiter(PermitPool):
    """A call holds one `Permit`. Each attempt is admitted, then recorded whatever its outcome."""

    def __init__(self, concurrency: int | None, rpm: float | None, tpm: float | None) -> None:
        self._policy = AdmissionPolicy(concurrency, rpm, tpm)
        super().__init__(self._policy.permit_count)
        self._waiters: deque[tuple[int, int, asyncio.Future[Admission]]] = deque()
        self._timer: asyncio.TimerHandle | None = None
        self._timer_deadline = math.inf
        self._closed = asyncio.Event()

    @property
    def was_delayed_by_headers(self) -> bool:
        """Whether a limit stated in response headers has delayed any request."""
        return self._policy.was_delayed_by_headers

    def try_admit_request(self, token_estimate: int, call_429_count: int = 0) -> Admission | None:
        """Admit a request that has no pending Retry-After, or return None if it must wait."""
        now = asyncio.get_running_loop().time()
        if not self._waiters and self._policy.compute_ready_time(now, token_estimate) <= now:
            return self._policy.record_request(now, token_estimate, call_429_count)
        return None

    async def admit_request(
        self, token_estimate: int, retry_state: RetryState | None = None
    ) -> Admission:
        """Wait until a request of `token_estimate` tokens may be sent.

        A retry waits until `retry_state.retry_time`, and is then enqueued at the front.
        """
        if retry_state:
            with suppress(TimeoutError):
                async with asyncio.timeout_at(retry_state.retry_time):
                    await self._closed.wait()
        call_429_count = retry_state.call_429_count if retry_state else 0
        if admission := self.try_admit_request(token_estimate, call_429_count):
            return admission
        future: asyncio.Future[Admission] = asyncio.get_running_loop().create_future()
        enqueue = self._waiters.appendleft if retry_state else self._waiters.append
        enqueue((token_estimate, call_429_count, future))
        self._admit_waiters()
        try:
            return await future
        except asyncio.CancelledError:
            if not future.cancelled():
                self.record_response(future.result(), None, None, succeeded=False)
            raise

    def record_response(
        self,
        admission: Admission,
        signal: RateSignal | None,
        token_count: int | None,
        succeeded: bool,
    ) -> RetryState | None:
        """Record the end of `admission`'s attempt. After a 429, return the retry's `RetryState`."""
        now = asyncio.get_running_loop().time()
        self._policy.record_response(now, admission, signal, token_count, succeeded)
        self.capacity = self._policy.permit_count
        if self._waiters:
            self._admit_waiters()
        if not (signal and signal.throttled):
            return None
        delay_s = _DEFAULT_RETRY_AFTER_S if signal.retry_after_s is None else signal.retry_after_s
        # Without jitter, a retry would arrive at the same phase of a fixed window again.
        delay_s += random.uniform(_MIN_TIMER_S, _MAX_JITTER_S)
        return RetryState(now + delay_s, admission.call_429_count + 1)

    def close(self) -> None:
        """Admit all current and future requests immediately."""
        self._closed.set()
        if self._timer:
            self._timer.cancel()
        if self._waiters:
            self._admit_waiters()

    def _admit_waiters(self) -> None:
        now = asyncio.get_running_loop().time()
        while self._waiters:
            token_estimate, call_429_count, future = self._waiters[0]
            if not future.cancelled():
                ready_time = self._policy.compute_ready_time(now, token_estimate)
                if ready_time > now and not self._closed.is_set():
                    self._schedule_timer(max(ready_time, now + _MIN_TIMER_S))
                    return
                future.set_result(self._policy.record_request(now, token_estimate, call_429_count))
            self._waiters.popleft()

    def _schedule_timer(self, deadline: float) -> None:
        if deadline < self._timer_deadline:
            if self._timer:
                self._timer.cancel()
            self._timer = asyncio.get_running_loop().call_at(deadline, self._handle_timer)
            self._timer_deadline = deadline

    def _handle_timer(self) -> None:
        self._timer, self._timer_deadline = None, math.inf
        self._admit_waiters()
