"""Reserves each attempt's maximum cost in the budget, and computes its actual cost."""

import asyncio
from typing import NamedTuple

from schemas.calls import Usage
from stages.call.adapters.base import ApiAdapter
from stages.call.adapters.usage import get_service_tier
from stages.call.cost.budget import Budget
from stages.call.cost.pricing import ModelPricing
from stages.call.cost.tokens import compute_max_tokens

# The price list loads slowly. After this delay the first requests are sent and the CPU is idle.
_PRICE_LOADING_DELAY_S = 0.4


class Reservation(NamedTuple):
    output_cap: int
    usd: float = 0.0
    holds_first_cost_lock: bool = False


class CostReserver:
    """The cost accounting of one backend. Halves a default output cap that exceeds the budget."""

    def __init__(self, adapter: ApiAdapter, pricing: ModelPricing, budget: Budget) -> None:
        self._adapter, self._pricing, self._budget = adapter, pricing, budget
        self._output_cap = adapter.output_cap
        self._history = budget.cost_histories[adapter.model.name]
        self._requested_tier = get_service_tier(adapter.model.extra_body)
        if self._requested_tier:
            self._history.service_tiers.add(self._requested_tier)
        self._timer: asyncio.TimerHandle | None = None
        self._loading_task: asyncio.Task[bool] | None = None

    def schedule_price_loading(self) -> None:
        if self._timer is None and not self._pricing.is_fixed:
            loop = asyncio.get_running_loop()
            self._timer = loop.call_later(_PRICE_LOADING_DELAY_S, self._start_price_loading)

    async def wait_for_prices(self) -> None:
        if not self._pricing.is_fixed and not (task := self._start_price_loading()).done():
            await asyncio.wait([task])  # unlike a plain await, does not cancel `task`

    async def reserve_attempt(self, body: bytes) -> Reservation | None:
        """Reserve the maximum cost of `body`. Return None if that can never fit the budget."""
        await self.wait_for_prices()
        holds_lock, reservation = await self._acquire_first_cost_lock(), None
        try:
            while reservation is None:
                output_cap, min_output_cap = self._output_cap, self._adapter.min_output_cap
                usd = self.compute_max_cost(body, output_cap) or 0.0
                if not await self._budget.reserve_cost(usd):
                    if output_cap == min_output_cap:
                        break
                    self._output_cap = min(self._output_cap, max(output_cap // 2, min_output_cap))
                elif usd >= (self.compute_max_cost(body, output_cap) or 0.0):
                    reservation = Reservation(output_cap, usd, holds_lock)
                else:  # a higher cost was observed during the wait
                    self._budget.settle_reservation(usd, 0.0)
        finally:
            if holds_lock and reservation is None:
                self._history.first_cost_lock.release()
        return reservation

    def settle_attempt(self, reservation: Reservation, spent_usd: float) -> None:
        if reservation.usd or spent_usd:
            self._budget.settle_reservation(reservation.usd, spent_usd)
        if reservation.holds_first_cost_lock:
            self._history.first_cost_lock.release()

    def record_cost(
        self, usage: Usage | None, reported_usd: float | None, tier: str | None, is_finished: bool
    ) -> float | None:
        """Update the cost history. Return `reported_usd`, or else the price of `usage` in `tier`.

        Blocks to load the price list, unless `wait_for_prices` has returned.
        """
        history = self._history
        if tier := tier or self._requested_tier:
            history.service_tiers.add(tier)
        listed_usd = self._pricing.compute_cost(usage, tier) if usage else None
        history.has_observed_cost |= is_finished or bool(reported_usd or listed_usd)
        if reported_usd is not None and listed_usd is not None:
            history.max_surcharge_usd = max(history.max_surcharge_usd, reported_usd - listed_usd)
        usd = listed_usd if reported_usd is None else reported_usd
        history.max_cost_usd = max(history.max_cost_usd, usd or 0.0)
        return usd

    def compute_max_cost(self, body: bytes, output_cap: int) -> float | None:
        history, tiers = self._history, self._history.service_tiers
        if self._budget.is_capped and not history.has_observed_cost:
            tiers = tiers | {"priority"}  # it may be the account's default
        usd = self._pricing.compute_max_cost(compute_max_tokens(body), output_cap, tiers)
        if usd is None:
            return history.max_cost_usd or None
        return max(usd + history.max_surcharge_usd, history.max_cost_usd)

    async def _acquire_first_cost_lock(self) -> bool:
        """Serialise attempts until a cost is observed. Return True if `first_cost_lock` is held."""
        if self._history.has_observed_cost or self._adapter.endpoint.provider.is_self_hosted:
            return False
        await self._history.first_cost_lock.acquire()
        if self._history.has_observed_cost:
            self._history.first_cost_lock.release()
        return not self._history.has_observed_cost

    def _start_price_loading(self) -> asyncio.Task[bool]:
        if self._loading_task is None:
            loading = asyncio.to_thread(lambda: self._pricing.is_known)
            self._loading_task = asyncio.create_task(loading)
        return self._loading_task
