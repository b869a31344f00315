"""Known limits on requests or tokens: from --rpm and --tpm, or from response headers."""

import math
from collections import OrderedDict

MAX_CATCH_UP_S = 0.05
"""The longest delay, such as a late timer's, that sending faster may compensate for."""
_MINUTE_S = 60.5  # Includes a margin for network jitter.
_REFILL_MARGIN_S = 0.03


class MinuteQuota:
    """Paces requests evenly, and never exceeds `per_minute` units in any minute.

    An amount above the whole quota is sent alone, followed by a proportional pause.
    """

    def __init__(self, per_minute: float) -> None:
        self._per_minute = per_minute
        self._next_send_time = -math.inf
        self._charges: OrderedDict[int, tuple[float, float]] = OrderedDict()
        """The expiry time and amount of the last minute's requests, by sequence number."""
        self._total = 0.0

    def compute_ready_time(self, now: float, amount: float) -> float:
        """Return a lower bound on the time at which `amount` units are within the quota."""
        while self._charges:
            expiry_time, oldest_amount = next(iter(self._charges.values()))
            if expiry_time > now:
                fits = self._total + amount <= self._per_minute
                return self._next_send_time if fits else max(self._next_send_time, expiry_time)
            self._charges.popitem(last=False)
            self._total -= oldest_amount
        return self._next_send_time

    def charge_request(self, now: float, number: int, expected: float, maximum: float) -> None:
        """Pace request `number` by `expected` units, and charge `maximum` to `per_minute`."""
        interval_s = expected * _MINUTE_S / self._per_minute
        self._next_send_time = max(self._next_send_time, now - MAX_CATCH_UP_S) + interval_s
        self._charges[number] = (now + _MINUTE_S, maximum)
        self._total += maximum

    def correct_charge(self, number: int, amount: float) -> None:
        if charge := self._charges.get(number):
            self._charges[number] = (charge[0], amount)
            self._total += amount - charge[1]


class HeaderQuota:
    """The server's remaining quota, modelled as a token bucket that is full at the reset time.

    Vendors disagree on the period of the `limit` header, so it can only raise the refill rate.
    """

    def __init__(self) -> None:
        self._send_time = -math.inf
        self._refill_rate = self._capacity = self._total_at_empty = 0.0

    def record_headers(
        self,
        send_time: float,
        total: float,
        amount: float,
        limit: float | None,
        remaining: float,
        reset_s: float | None,
    ) -> None:
        """Record the headers for a request of `amount`, which raised the running sum to `total`."""
        if remaining >= 0 and reset_s and reset_s > 0 and send_time >= self._send_time:
            self._capacity = max(self._capacity, remaining + amount)
            self._refill_rate = max((self._capacity - remaining) / reset_s, (limit or 0) / 60)
            self._send_time, self._total_at_empty = send_time, total + remaining

    def expire_headers(self, send_time: float) -> None:
        """Expire the quota after a request sent at `send_time` succeeded without headers.

        Some servers send quota headers only with a 429.
        """
        if send_time > self._send_time:
            self._refill_rate = 0.0

    def compute_ready_time(self, total: float) -> float:
        """Return the time at which the running sum may reach `total`."""
        if not self._refill_rate:
            return -math.inf
        refill_s = (total - self._total_at_empty) / self._refill_rate
        return self._send_time + refill_s + _REFILL_MARGIN_S
