"""The client that returns a reply for each prompt, from the cache or from a backend."""

import hashlib
from collections.abc import Iterable
from dataclasses import replace

from schemas.calls import UNFINISHED, Prompt, Reply
from stages.call.backend import CancelCallback, LlmBackend, PreparedRequest
from stages.call.cache import ReplyCache


class ModelClient:
    """Calls one model with fixed generation settings. Hold a `Permit` during `send_request`."""

    def __init__(self, backend: LlmBackend, cache: ReplyCache | None) -> None:
        self.tracker = backend.tracker
        self.acquire_permit = backend.limiter.acquire_permit
        self.try_acquire_permit = backend.limiter.try_acquire_permit
        self._backend, self._cache = backend, cache

    @property
    def identity(self) -> dict[str, str | None]:
        """See `LlmBackend.identity`. Available after `ClientPool.load_models`."""
        return self._backend.identity

    @property
    def stop_reason(self) -> str | None:
        return self.tracker.stop_reason or self._backend.stop_reason

    @property
    def in_flight_count(self) -> int:
        return self._backend.limiter.in_flight_count

    @property
    def was_delayed_by_headers(self) -> bool:
        return self._backend.limiter.was_delayed_by_headers

    def prepare_requests(
        self, prompts: Iterable[tuple[Prompt, int]]
    ) -> list[Reply | PreparedRequest]:
        """Return a cached reply, or else a request, for each (prompt, repeat) in `prompts`."""
        requests = [self._make_request(prompt, repeat) for prompt, repeat in prompts]
        if self._cache is None:
            return [*requests]
        keys = [self.tracker.make_cache_key(request.key) for request in requests]
        cached_replies = self._cache.get_replies(keys)
        return [
            self._reuse_reply(cached_replies.get(key), request.prompt) or request
            for key, request in zip(keys, requests, strict=True)
        ]

    async def send_request(
        self, request: PreparedRequest, on_cancel: CancelCallback | None = None
    ) -> Reply:
        """Send `request` and cache its reply. Provider and network errors never raise."""
        if self.stop_reason:
            return Reply("skipped", detail=self.stop_reason)
        reply = await self._backend.send_request(request, on_cancel or (lambda _: None))
        if reply.finish in UNFINISHED:
            return reply
        if not await self.tracker.accept_reply(reply.served_model):
            reason = self.tracker.stop_reason or ""
            self._backend.stop_requests(reason)
            return replace(reply, finish="skipped", detail=reason)
        if self._cache:
            self._cache.put_reply(self.tracker.make_cache_key(request.key), reply)
        return reply

    async def request_reply(
        self, prompt: Prompt, repeat: int = 0, on_cancel: CancelCallback | None = None
    ) -> Reply:
        """Return the cached reply for `prompt`, or else send a request."""
        (prepared,) = self.prepare_requests([(prompt, repeat)])
        if isinstance(prepared, Reply):
            return prepared
        return await self.send_request(prepared, on_cancel)

    def _reuse_reply(self, cached_reply: Reply | None, prompt: Prompt) -> Reply | None:
        """Return `cached_reply`, computing a missing `original_cost_usd`, or None on a miss."""
        reply = cached_reply and self._backend.validate_cached_reply(cached_reply, prompt)
        if reply is None or not self.tracker.accept_cached_reply(reply.served_model):
            return None
        if reply.original_cost_usd is None and reply.usage:
            return replace(reply, original_cost_usd=self._backend.pricing.compute_cost(reply.usage))
        return reply

    def _make_request(self, prompt: Prompt, repeat: int) -> PreparedRequest:
        body = self._backend.encode_request(prompt)
        key = hashlib.sha256(f"{self._backend.address}\n{repeat}\n".encode() + body).digest()
        return PreparedRequest(prompt, repeat, body, key)
