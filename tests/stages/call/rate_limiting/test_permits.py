import asyncio

from stages.call.rate_limiting.permits import PermitPool


async def run_ready_tasks():
    for _ in range(3):
        await asyncio.sleep(0)


async def start_waiters(pool, count):
    waiters = [asyncio.create_task(pool.acquire_permit()) for _ in range(count)]
    await run_ready_tasks()
    return waiters


async def get_grant_flags(waiters):
    await run_ready_tasks()
    return [waiter.done() and not waiter.cancelled() for waiter in waiters]


async def test_acquire_permit_grants_in_fifo_order():
    pool = PermitPool(1)
    waiters = await start_waiters(pool, 3)

    waiters[0].result().release()

    assert pool.try_acquire_permit() is None
    assert await get_grant_flags(waiters) == [True, True, False]


async def test_capacity_increase_grants_permits_and_decrease_revokes_no_permit():
    pool = PermitPool(1)
    waiters = await start_waiters(pool, 4)

    pool.capacity = 3
    pool.capacity = 1
    waiters[0].result().release()

    assert await get_grant_flags(waiters) == [True, True, True, False]
    assert pool.in_flight_count == 2


async def test_release_skips_cancelled_waiter():
    waiters = await start_waiters(PermitPool(1), 3)

    waiters[1].cancel()
    waiters[0].result().release()

    assert await get_grant_flags(waiters) == [True, False, True]


async def test_waiter_cancelled_after_grant_passes_permit_to_next_waiter():
    pool = PermitPool(1)
    first, cancelled, last = await start_waiters(pool, 3)

    first.result().release()
    cancelled.cancel()
    await last

    assert pool.in_flight_count == 1
