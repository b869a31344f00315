"""Additive increase and multiplicative decrease (AIMD) of the request rate, driven by 429s.

A cycle runs from one decrease to the next. The server's allowance is empty at both ends, so the
cycle's goodput (accepted requests per second) estimates the limit, and the rate decreases to it, as
in TCP Westwood. The increase accelerates, as in CUBIC: 429s stay rare, yet a raised limit is found.
Evaluate any change with `python -m benchmarks.servers`.
"""

import math
from collections import deque
from itertools import islice

from stages.call.rate_limiting.admission import Admission

_CYCLE_REQUEST_COUNT = 34
_CYCLE_S = 2.5
_INCREASE_PER_CYCLE = 0.12
_MAX_INCREASE_PER_REQUEST = 0.05
_MIN_DECREASE_FACTOR = 0.5
_ASSUMED_BURST_S = 0.5
_MAX_BACKOFF_S = 60.0
_LONG_RETRY_AFTER_S = 5.0
"""A shorter Retry-After may be a rounded-up constant, so it delays only the throttled call."""


def _compute_increase_factor(sent_count: int, cycle_length: float) -> float:
    return 1 + _INCREASE_PER_CYCLE * (sent_count / cycle_length) ** 3


class _RateEstimator:
    """The current `rate`, in requests per second, and the state of the current AIMD cycle."""

    def __init__(self, rate: float, start_time: float, accepted_count: int) -> None:
        self.rate = self._base_rate = self._min_rate = rate
        self.start_time, self.accepted_count = start_time, accepted_count
        self.decline_score = 0
        """Grows with each short cycle that sets a new low. Under a fixed limit, that stops."""
        self._cycle_length: float = _CYCLE_REQUEST_COUNT

    def increase_rate(self, sent_count: int) -> None:
        """Increase `rate` after `sent_count` requests of the current cycle."""
        target_rate = self._base_rate * _compute_increase_factor(sent_count, self._cycle_length)
        self.rate = min(target_rate, self.rate * (1 + _MAX_INCREASE_PER_REQUEST))

    def decrease_rate(self, send_time: float, accepted_count: int, round_trip_s: float) -> None:
        """End the cycle at a 429 for a request sent at `send_time`, and decrease `rate`.

        `accepted_count` is the number of requests accepted before the throttled one.
        """
        length = accepted_count - self.accepted_count
        if length > 0:  # Otherwise the cycle continues, and includes the closed window or outage.
            goodput = length / max(send_time - self.start_time, 1e-3)
            self.start_time, self.accepted_count = send_time, accepted_count
            floor = _MIN_DECREASE_FACTOR * self._base_rate
            if length < _CYCLE_REQUEST_COUNT and goodput < 0.9 * self._min_rate:
                # Convergence on a real limit also reaches the floor, so that scores less.
                self.decline_score += 2 if goodput > floor else 1
            self._base_rate = max(goodput, floor, 1 / _MAX_BACKOFF_S)
            self._min_rate = min(self._min_rate, self._base_rate)
            cycle_s = max(_CYCLE_S, 5 * round_trip_s)
            full_length = max(_CYCLE_REQUEST_COUNT, self._base_rate * cycle_s)
            self._cycle_length = min(full_length, 6 + 2 * length)  # Recheck a small sample soon.
        self.rate = self._base_rate


class AimdController:
    """Limits the request rate, or instead the concurrency if 429s occur only at its peak.

    429s that do not depend on either, such as an overloaded server's, are spurious and ignored.
    """

    def __init__(self) -> None:
        self.sent_count = self.throttled_count = 0
        self._estimator: _RateEstimator | None = None
        self._send_times: deque[float] = deque(maxlen=1024)
        self._throttled_numbers: deque[int] = deque(maxlen=1024)
        self._cycle_start_number = 0
        self._backoff_s = self._backoff_start_time = 0.0
        self._base_window = self._peak_concurrency = self._window_decrease_count = 0
        self._spurious_fraction, self._max_429_score, self._max_decline_score = 0.1, 2, 8
        self._429_score, self._scored_number = 0.0, 0
        self._max_call_429_count, self._min_success_429_count = 0, math.inf

    @property
    def window(self) -> float:
        """The maximum number of requests in flight."""
        if not self._base_window:
            return math.inf
        sent_count = self.sent_count - self._cycle_start_number
        cycle_length = max(_CYCLE_REQUEST_COUNT, 3 * self._base_window)
        return int(self._base_window * _compute_increase_factor(sent_count, cycle_length))

    def record_request(self, now: float) -> float | None:
        """Record a request at `now`. Return seconds until the next; None if no limit is known."""
        self.sent_count += 1
        self._send_times.append(now)
        if self._estimator is None:
            return None
        if self._base_window:
            return 0.0
        self._estimator.increase_rate(self.sent_count - self._cycle_start_number)
        return 1 / self._estimator.rate

    def record_success(self, admission: Admission) -> None:
        if admission.in_flight_count > self._peak_concurrency:
            self._peak_concurrency = max(self._peak_concurrency, self._count_concurrency(admission))
        if admission.call_429_count < self._min_success_429_count:
            self._min_success_429_count = admission.call_429_count
            if self._is_every_call_throttled_equally():
                self._estimator, self._base_window = None, 0

    def record_429(self, now: float, admission: Admission, retry_after_s: float) -> float:
        """Decrease the rate or `window`, and return the seconds for which all requests pause."""
        number, concurrency = admission.sequence_number, self._count_concurrency(admission)
        self.throttled_count += 1
        self._throttled_numbers.appendleft(number)
        self._max_call_429_count = max(self._max_call_429_count, admission.call_429_count + 1)
        if number <= self._cycle_start_number or self._is_spurious(number):
            return 0.0
        self._cycle_start_number = self.sent_count
        accepted_count = number - self.throttled_count
        is_long_wait = retry_after_s > _LONG_RETRY_AFTER_S
        if (estimator := self._estimator) is None:
            rate = self._estimate_initial_rate(now)
            estimator = self._estimator = _RateEstimator(rate, admission.send_time, accepted_count)
            self._peak_concurrency = max(self._peak_concurrency, concurrency - 1)
            has_progressed = True
        else:
            has_progressed = accepted_count > estimator.accepted_count
            if has_progressed and not is_long_wait and self._try_decrease_window(concurrency):
                return 0.0
            self._base_window = 0
            estimator.decrease_rate(admission.send_time, accepted_count, now - admission.send_time)
        if estimator.decline_score >= self._max_decline_score:
            # Decreases only lower the goodput, so the 429s are spurious. If that is wrong, the
            # search restarts, and the higher threshold lets it converge eventually.
            self._max_decline_score += 1
            self._spurious_fraction = min(0.75, 2 * self.throttled_count / self.sent_count)
            self._estimator, self._429_score, self._max_429_score = None, 0.0, 8
            return 0.0
        if has_progressed:
            self._backoff_s, self._backoff_start_time = 1 / estimator.rate, now
        else:  # Exponential backoff, in proportion to the length of the outage so far.
            max_backoff_s = max(0.3, 1 / estimator.rate, 0.4 * (now - self._backoff_start_time))
            backoff_s = retry_after_s if is_long_wait else min(4 * self._backoff_s, max_backoff_s)
            self._backoff_s = min(backoff_s, _MAX_BACKOFF_S)
        return self._backoff_s

    def _is_every_call_throttled_equally(self) -> bool:
        return self._min_success_429_count == self._max_call_429_count

    def _is_spurious(self, sequence_number: int) -> bool:
        """Return whether the 429 for request `sequence_number` is spurious.

        Each 429 adds 1 to `_429_score`, and each request subtracts `_spurious_fraction`.
        """
        tolerated_count = self._spurious_fraction * max(0, sequence_number - self._scored_number)
        self._429_score = max(0.0, self._429_score - tolerated_count) + 1
        self._scored_number = max(self._scored_number, sequence_number)
        is_tolerated = self._estimator is None and self._429_score <= self._max_429_score
        return is_tolerated or self._is_every_call_throttled_equally()

    def _estimate_initial_rate(self, now: float) -> float:
        """Return the highest recent send rate, discounting the burst that the server allowed."""
        send_times = enumerate(reversed(self._send_times), start=1)
        return max(count / (now - time + _ASSUMED_BURST_S) for count, time in send_times)

    def _try_decrease_window(self, concurrency: int) -> bool:
        """Set `window` below `concurrency`, and return True.

        Return False instead if 429s recur below `_peak_concurrency`, as under a rate limit.
        """
        is_repeated = concurrency <= self._base_window
        self._window_decrease_count = self._window_decrease_count + 1 if is_repeated else 0
        # The server's count differs from ours by the requests and replies in transit.
        threshold = max(1, min(self._peak_concurrency, 0.85 * self._peak_concurrency + 1))
        if concurrency <= threshold or self._window_decrease_count > 2:
            return False
        self._base_window = concurrency - 1
        return True

    def _count_concurrency(self, admission: Admission) -> int:
        """Return `admission.in_flight_count` minus those requests that were later throttled."""
        numbers = islice(self._throttled_numbers, self.throttled_count - admission.total_429_count)
        return admission.in_flight_count - sum(n < admission.sequence_number for n in numbers)
