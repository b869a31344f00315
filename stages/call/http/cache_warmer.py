"""Delays requests with a shared prefix until one of them has filled the provider's prompt cache."""

import asyncio

from schemas.calls import Prompt
from stages.call.cost.tokens import estimate_tokens

_MIN_CACHED_TOKENS = 1024
_MAX_PREFIX_COUNT = 10_000


class CacheWarmer:
    def __init__(self) -> None:
        self._events: dict[int, asyncio.Event] = {}

    async def wait_for_prefix(self, prompt: Prompt) -> asyncio.Event | None:
        """Wait until the prefix of `prompt` is cached.

        The first caller for a prefix receives an event to set when its request completes.
        """
        prefix_hash = hash((prompt.system, prompt.shared))
        if event := self._events.get(prefix_hash):
            await event.wait()
            return None
        if estimate_tokens(prompt.system) + estimate_tokens(prompt.shared) < _MIN_CACHED_TOKENS:
            return None
        if len(self._events) >= _MAX_PREFIX_COUNT:
            del self._events[next(iter(self._events))]
        return self._events.setdefault(prefix_hash, asyncio.Event())
