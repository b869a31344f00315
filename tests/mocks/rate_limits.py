"""Server-side rate limiting algorithms, for the mock provider and the simulated server."""

import math
from collections import deque
from dataclasses import dataclass, field
from typing import Protocol


class RateLimit(Protocol):
    """A limit of `rate` units per second. `rate` may be changed at any time."""

    rate: float

    def try_consume_units(self, now: float, amount: float) -> float:
        """Consume `amount` units and return 0, or return the seconds until they are available."""


@dataclass
class TokenBucket:
    """Allows a burst of `rate * window_s` units."""

    rate: float
    window_s: float = 1.0
    level: float = math.inf
    _update_time: float = 0.0

    def try_consume_units(self, now: float, amount: float) -> float:
        capacity = max(self.rate * self.window_s, amount)
        self.level = min(capacity, self.level + (now - self._update_time) * self.rate)
        self._update_time = now
        if self.level < amount:
            return (amount - self.level) / self.rate
        self.level -= amount
        return 0.0


@dataclass
class FixedWindow:
    """Allows `rate * window_s` units between consecutive multiples of `window_s`."""

    rate: float
    window_s: float = 1.0
    _total: float = 0.0
    _end_time: float = 0.0

    def try_consume_units(self, now: float, amount: float) -> float:
        if now >= self._end_time:
            self._total, self._end_time = 0.0, (now // self.window_s + 1) * self.window_s
        if self._total + amount > self.rate * self.window_s:
            return self._end_time - now
        self._total += amount
        return 0.0


@dataclass
class SlidingWindow:
    """Allows `rate * window_s` units in any interval of `window_s` seconds."""

    rate: float
    window_s: float = 1.0
    _total: float = 0.0
    _charges: deque[tuple[float, float]] = field(default_factory=deque)
    """The expiry time and amount of each accepted request."""

    def try_consume_units(self, now: float, amount: float) -> float:
        while self._charges and self._charges[0][0] <= now:
            self._total -= self._charges.popleft()[1]
        if self._charges and self._total + amount > self.rate * self.window_s:
            return self._charges[0][0] - now
        self._total += amount
        self._charges.append((now + self.window_s, amount))
        return 0.0
