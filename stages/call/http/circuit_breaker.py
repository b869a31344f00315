"""Distinguishes a persistent endpoint failure from a transient one."""

import math
import random
from time import monotonic

from stages.call.http.errors import ErrorKind, RequestError

INITIAL_BACKOFF_S = 0.5
MAX_BACKOFF_S = 30.0
THROTTLE_TIMEOUT_S = 90.0  # longer than a per-minute rate limit window
_FAILURE_THRESHOLDS: dict[ErrorKind, int] = {"unreachable": 4, "transient": 12, "rejected": 5}
# Failures return faster than replies, so the threshold grows with the requests in flight.
_FAILURES_PER_IN_FLIGHT_REQUEST = 3
# A server may fail only on certain prompts, whose retries eventually hold every permit.
_FAILED_PROMPT_THRESHOLD = 12


class CircuitBreaker:
    """Counts the consecutive failures of one account and model."""

    def __init__(self) -> None:
        self.in_flight_count = 0
        self.retries_disabled = False  # from the failure threshold until the next reply
        self._has_replied = False
        self._last_success_time = -math.inf
        self._failure_count = self._failed_prompt_count = 0
        self._throttled_since: float | None = None

    def record_attempt(self, error: RequestError | None, is_retry: bool, start_time: float) -> None:
        if error is None or error.kind in ("blocked", "too_large"):
            self._has_replied, self.retries_disabled, self._throttled_since = True, False, None
            self._failure_count = self._failed_prompt_count = 0
            self._last_success_time = max(self._last_success_time, start_time)
        elif start_time < self._last_success_time:
            return  # stale, such as a timeout: a later request has succeeded
        elif error.kind != "throttled":
            self._failure_count += 1
            self._failed_prompt_count += not is_retry
        elif self._throttled_since is None:
            self._throttled_since = monotonic()

    def compute_backoff(self, retry_count: int) -> float:
        """Return the seconds before retry number `retry_count`.

        The backoff is halved for a server that has never replied and may be down.
        """
        initial_s = INITIAL_BACKOFF_S if self._has_replied else INITIAL_BACKOFF_S / 2
        return min(initial_s * 2.0 ** (retry_count - 1), MAX_BACKOFF_S) * random.uniform(0.75, 1)

    def should_open(self, error: RequestError) -> bool:
        """Return whether a call's final `error` stops all calls. May set `retries_disabled`."""
        threshold = _FAILURE_THRESHOLDS.get(error.kind, math.inf)
        in_flight_threshold = _FAILURES_PER_IN_FLIGHT_REQUEST * self.in_flight_count
        if self._failure_count < max(threshold, in_flight_threshold):
            return False
        if error.kind == "unreachable" or (error.kind == "rejected" and not self._has_replied):
            return True
        self.retries_disabled = True
        return self._failed_prompt_count >= _FAILED_PROMPT_THRESHOLD

    def has_throttle_timed_out(self) -> bool:
        """Return whether every response for `THROTTLE_TIMEOUT_S` was throttled."""
        if self._throttled_since is None or self.in_flight_count:
            return False
        return monotonic() - self._throttled_since > THROTTLE_TIMEOUT_S
