import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

from stages.call.cost.budget import Budget
from tests.mocks.virtual_time import run_in_virtual_time


async def test_budget_without_cap_grants_and_counts_all_reservations():
    budget = Budget(None, spent_usd=1.0)

    assert await budget.reserve_cost(1e6)
    budget.settle_reservation(1e6, 2.0)

    assert (budget.is_capped, budget.spent_usd, budget.liability_usd) == (False, 3.0, 3.0)


@pytest.mark.parametrize(("first_cost", "is_granted"), [(0.4, True), (0.41, False)])
async def test_reservation_waits_for_calls_in_flight_to_settle(first_cost, is_granted):
    budget = Budget(1.0)
    await budget.reserve_cost(0.6)
    second = asyncio.create_task(budget.reserve_cost(0.6))
    await asyncio.sleep(0)
    assert not second.done()

    budget.settle_reservation(0.6, first_cost)

    assert await second is is_granted


async def test_budget_over_cap_grants_only_zero_cost_reservations():
    budget = Budget(1.0, spent_usd=1.5)

    assert not await budget.reserve_cost(0.01)
    assert await budget.reserve_cost(0.0)


async def test_cancelled_waiter_does_not_block_smaller_reservation():
    budget = Budget(1.0)
    await budget.reserve_cost(0.3)
    large, small = (asyncio.create_task(budget.reserve_cost(usd)) for usd in (0.9, 0.1))
    await asyncio.sleep(0)

    large.cancel()

    assert await small
    assert budget.liability_usd == 0.4


async def test_reservations_in_flight_use_at_most_half_of_cap():
    budget = Budget(1.0)
    calls = [asyncio.create_task(budget.reserve_cost(0.1)) for _ in range(10)]
    await asyncio.sleep(0)

    assert budget.liability_usd == 0.5
    for call in calls:
        call.cancel()


async def test_concurrent_reservations_share_one_write():
    totals = []

    async def persist_total(total):
        await asyncio.sleep(0)
        totals.append(total)

    budget = Budget(1000.0, persist=persist_total)
    await asyncio.gather(*(budget.reserve_cost(1.0) for _ in range(100)))

    assert totals == [1.0, 100.0]


async def test_reservation_with_failed_write_is_not_granted():
    async def persist_total(total):
        raise OSError("disk full")

    budget = Budget(1.0, persist=persist_total)

    with pytest.raises(OSError, match="disk full"):
        await budget.reserve_cost(0.5)
    assert budget.liability_usd == 0


CALLS = st.lists(
    st.tuples(st.floats(0.001, 0.4), st.floats(0, 1), st.floats(0, 2), st.floats(0, 2)), max_size=30
)


@given(CALLS)
def test_persisted_total_always_covers_granted_calls(calls):
    persisted_usd = liability_usd = 0.0

    async def persist_total(total):
        nonlocal persisted_usd
        await asyncio.sleep(0.3)
        persisted_usd = total

    async def simulate_call(budget, max_usd, fraction, start_s, latency_s):
        nonlocal liability_usd
        await asyncio.sleep(start_s)
        if await budget.reserve_cost(max_usd):
            liability_usd += max_usd
            assert liability_usd - 1e-9 <= persisted_usd <= 1.0
            await asyncio.sleep(latency_s)
            liability_usd -= max_usd * (1 - fraction)
            budget.settle_reservation(max_usd, max_usd * fraction)

    async def run_calls():
        budget = Budget(1.0, persist=persist_total)
        await asyncio.gather(*(simulate_call(budget, *call) for call in calls))
        assert budget.liability_usd == budget.spent_usd == pytest.approx(liability_usd, abs=1e-9)

    run_in_virtual_time(run_calls())
