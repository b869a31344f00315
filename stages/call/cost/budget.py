"""The spending cap: a call reserves its maximum cost, and then settles at its actual cost."""

import asyncio
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

COST_CAP_REASON = "the next call could exceed the spending cap; raise --max-cost to continue"
_UNITS_PER_USD = 10**12  # integer amounts accumulate no rounding error


def _convert_to_units(usd: float) -> int:
    return round(usd * _UNITS_PER_USD)


@dataclass(slots=True)
class CostHistory:
    """The observed costs of one model, which correct the estimates from its price list."""

    max_cost_usd: float = 0.0
    max_surcharge_usd: float = 0.0  # reported cost minus listed cost
    service_tiers: set[str] = field(default_factory=set)
    has_observed_cost: bool = False
    first_cost_lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Under a cap, held by the one attempt that may be in flight until `has_observed_cost`."""


class Budget:
    """The spent and reserved US dollars of a run, shared by all its models.

    With a cap, `persist(total)` must durably record the liability before a reservation is granted.
    Passing the last such total as `spent_usd` makes the cap hold across a crash. Interrupted calls
    count in full, so calls in flight may reserve only half of the remaining amount.
    """

    def __init__(
        self,
        cap_usd: float | None,
        spent_usd: float = 0.0,
        persist: Callable[[float], Awaitable[None]] | None = None,
    ) -> None:
        self.is_capped = cap_usd is not None
        self.has_delayed_calls = False
        self.cost_histories = defaultdict[str, CostHistory](CostHistory)  # by `Model.name`
        self._cap_usd = cap_usd
        self._spent = self._persisted = _convert_to_units(spent_usd)
        self._reserved = 0
        self._persist, self._persist_lock = persist, asyncio.Lock()
        self._waiters: deque[tuple[int, asyncio.Future[bool]]] = deque()

    @property
    def spent_usd(self) -> float:
        return self._spent / _UNITS_PER_USD

    @property
    def liability_usd(self) -> float:
        """`spent_usd` plus the amount reserved for calls in flight."""
        return (self._spent + self._reserved) / _UNITS_PER_USD

    async def reserve_cost(self, usd: float) -> bool:
        """Reserve `usd` once it fits under `cap_usd`. Return False if it can never fit."""
        amount = _convert_to_units(usd)
        if self._cap_usd is None or amount == 0:
            self._reserved += amount
            return True
        future: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        self._waiters.append((amount, future))
        self._resolve_waiters()
        try:
            if is_granted := await future:
                await self._persist_liability()
        except BaseException:
            is_reserved = future.done() and not future.cancelled() and future.result()
            self.settle_reservation(usd if is_reserved else 0.0, 0.0)
            raise
        return is_granted

    def settle_reservation(self, reserved_usd: float, spent_usd: float) -> None:
        self._reserved -= _convert_to_units(reserved_usd)
        self._spent += _convert_to_units(spent_usd)
        self._resolve_waiters()

    def _resolve_waiters(self) -> None:
        while self._waiters and self._cap_usd is not None:
            amount, future = self._waiters[0]
            unspent = _convert_to_units(self._cap_usd) - self._spent
            if not future.cancelled():
                if amount > unspent:
                    future.set_result(False)
                elif not self._reserved or self._reserved + amount <= unspent // 2:
                    self._reserved += amount
                    future.set_result(True)
                else:
                    self.has_delayed_calls = True
                    return
            self._waiters.popleft()

    async def _persist_liability(self) -> None:
        """Return once `liability_usd` is persisted. Concurrent callers share one write."""
        required = self._spent + self._reserved
        if self._persist is None or required <= self._persisted:
            return
        async with self._persist_lock:
            total = self._spent + self._reserved
            if min(required, total) > self._persisted:
                await self._persist(total / _UNITS_PER_USD)
                self._persisted = total
