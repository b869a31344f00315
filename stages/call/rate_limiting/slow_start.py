"""Slow start: the concurrency grows for as long as the latency shows no queueing at the server."""

import math
from statistics import fmean

from stages.call.rate_limiting.admission import Admission

_INITIAL_WINDOW = 4
"""Also the maximum number of requests that an invalid key fails."""
_MAX_WINDOW = 512
_MAX_LATENCY_RATIO = 1.4
_MAX_GROWTH_FACTOR = 6
_MAX_QUEUE_DELAY_S = 60.0
_MAX_SLOW_ROUND_COUNT = 10


class SlowStart:
    """Limits requests in flight to `window`, which grows only on replies near `base_latency_s`.

    Random latency yields many such replies; a server that queues yields none.
    """

    def __init__(self) -> None:
        self.window = _INITIAL_WINDOW
        self.base_latency_s = 0.0
        """The mean latency of the first replies, or 0 before any."""
        self._first_latencies: list[float] = []
        self._start_time = -math.inf
        self._slow_reply_count = self._last_success_number = 0
        self._last_latency_s = 0.0

    def compute_interval(self, sent_count: int) -> float:
        """Return seconds between requests, so that few are sent before a first 429 returns."""
        if not self.base_latency_s:
            return 0.0
        # The second term lets the rate grow by at most a factor of e in 0.3 s.
        return max(self.base_latency_s / (1.5 * self.window), 0.3 / (sent_count + 10))

    def record_success(self, now: float, admission: Admission) -> None:
        latency_s, concurrency = now - admission.send_time, admission.in_flight_count
        self._last_success_number, self._last_latency_s = admission.sequence_number, latency_s
        if admission.send_time < self._start_time:
            return
        if len(self._first_latencies) < _INITIAL_WINDOW and concurrency <= _INITIAL_WINDOW:
            self._first_latencies.append(latency_s)
            self.base_latency_s = max(1e-3, fmean(self._first_latencies))
        if latency_s <= _MAX_LATENCY_RATIO * self.base_latency_s:
            self._slow_reply_count = 0
            # If the server queues beyond this concurrency, its latency grows by the same factor.
            factor = min(max(_MAX_QUEUE_DELAY_S / self.base_latency_s, 2), _MAX_GROWTH_FACTOR)
            self.window = min(max(self.window, int(concurrency * factor)), _MAX_WINDOW)
        elif concurrency >= self.window:
            self._slow_reply_count += 1
            if self._slow_reply_count > _MAX_SLOW_ROUND_COUNT * self.window:
                # The server may have become slower at any concurrency, so measure it again.
                self.window, self._start_time, self._slow_reply_count = 1, now, 0
                self._first_latencies.clear()

    def record_failure(self, now: float, admission: Admission) -> None:
        """Halve `window` after a high-latency failure consistent with a server's FIFO queue."""
        latency_s, concurrency = now - admission.send_time, admission.in_flight_count
        max_queue_s = 3 * concurrency * max(self.base_latency_s, self._last_latency_s)
        if admission.sequence_number < self._last_success_number or 0 < max_queue_s < latency_s:
            return
        if concurrency > 1 and latency_s > max(2 * self.base_latency_s, 1.0):
            self.window = min(self.window, concurrency // 2)
