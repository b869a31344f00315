"""Concurrency permits, which one task may acquire and another release."""

import anyio


class Permit:
    """A semaphore permit for one call in progress. Call `release` exactly once."""

    __slots__ = ("_capacity_limiter",)

    def __init__(self, capacity_limiter: anyio.CapacityLimiter) -> None:
        self._capacity_limiter = capacity_limiter

    def release(self) -> None:
        self._capacity_limiter.release_on_behalf_of(self)


class PermitPool:
    """Grants permits in FIFO order. Reducing `capacity` revokes no permit."""

    def __init__(self, capacity: int) -> None:
        self._capacity_limiter = anyio.CapacityLimiter(capacity)

    @property
    def capacity(self) -> int:
        return int(self._capacity_limiter.total_tokens)

    @capacity.setter
    def capacity(self, capacity: int) -> None:
        self._capacity_limiter.total_tokens = capacity

    @property
    def in_flight_count(self) -> int:
        """The number of permits held."""
        return self._capacity_limiter.borrowed_tokens

    def try_acquire_permit(self) -> Permit | None:
        permit = Permit(self._capacity_limiter)
        try:
            self._capacity_limiter.acquire_on_behalf_of_nowait(permit)
        except anyio.WouldBlock:
            return None
        return permit

    async def acquire_permit(self) -> Permit:
        """Wait for a permit. If one is free, skip anyio's checkpoint (one loop iteration)."""
        if (permit := self.try_acquire_permit()) is None:
            permit = Permit(self._capacity_limiter)
            await self._capacity_limiter.acquire_on_behalf_of(permit)
        return permit
