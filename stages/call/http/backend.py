"""The `LlmBackend` for HTTP APIs: admission, attempts, retries and cost."""

import asyncio
from dataclasses import dataclass, field
from typing import NamedTuple

from schemas.calls import UNFINISHED, Reply
from stages.call.adapters.base import ApiAdapter
from stages.call.adapters.endpoints import get_public_url
from stages.call.adapters.usage import get_reported_cost
from stages.call.backend import CancelCallback, PreparedRequest
from stages.call.cost.budget import COST_CAP_REASON, Budget
from stages.call.cost.pricing import get_pricing
from stages.call.cost.reserver import CostReserver, Reservation
from stages.call.http.cache_warmer import CacheWarmer
from stages.call.http.call_state import CallState
from stages.call.http.circuit_breaker import CircuitBreaker
from stages.call.http.errors import RequestError
from stages.call.http.replies import AttemptResult, ReplyReader
from stages.call.http.transport import Exchange, Transport
from stages.call.rate_limiting.admission import Admission, RetryState
from stages.call.rate_limiting.headers import EMPTY_RATE_SIGNAL
from stages.call.rate_limiting.limiter import RateLimiter
from stages.call.served_model import ServedModelTracker

_INTERRUPTED = AttemptResult("skipped")


@dataclass(frozen=True, slots=True)
class Account:
    """The state shared by all backends that call one model with one API key."""

    limiter: RateLimiter
    tracker: ServedModelTracker  # also shared with other keys
    breaker: CircuitBreaker = field(default_factory=CircuitBreaker)
    backends: list[HttpBackend] = field(default_factory=list)

    def stop_requests(self, reason: str) -> None:
        for backend in self.backends:
            backend.stop_requests(reason)


class _Grant(NamedTuple):
    """The resources held by one attempt."""

    admission: Admission
    reservation: Reservation
    cache_warmed: asyncio.Event | None = None


class HttpBackend:
    def __init__(
        self, adapter: ApiAdapter, transport: Transport, account: Account, budget: Budget
    ) -> None:
        self.limiter, self.tracker = account.limiter, account.tracker
        self.pricing = get_pricing(adapter.model)
        self.address = str(adapter.make_url(is_streamed=False))
        self.identity = {"base_url": get_public_url(adapter.model)}
        self.stop_reason: str | None = None
        self._adapter, self._transport, self._budget = adapter, transport, budget
        self._account, self._breaker = account, account.breaker
        self._reserver = CostReserver(adapter, self.pricing, budget)
        self._empty_reservation = Reservation(adapter.output_cap)
        self._reader = ReplyReader(adapter)
        self._warmer = CacheWarmer() if adapter.REQUIRES_CACHE_WARMING else None
        self._wait_scopes: set[asyncio.Timeout] = set()
        self.encode_request = adapter.encode_request
        self.validate_cached_reply = self._reader.validate_cached_reply
        account.backends.append(self)

    def stop_requests(self, reason: str) -> None:
        if self.stop_reason is None:
            self.stop_reason = reason
            for scope in self._wait_scopes:
                scope.reschedule(0)

    async def send_request(self, request: PreparedRequest, on_cancel: CancelCallback) -> Reply:
        self._reserver.schedule_price_loading()
        call = CallState(request)
        backoff_s: float | None = 0.0
        retry: RetryState | None = None
        try:
            while backoff_s is not None:
                grant = self._try_acquire_grant(call)
                if not (grant := grant or await self._wait_for_grant(call, backoff_s, retry)):
                    call.end_backoff()
                    return call.to_reply(AttemptResult("skipped", detail=self.stop_reason or ""))
                output_cap = grant.reservation.output_cap
                body = self._adapter.apply_output_cap(request.body, output_cap)
                result, retry = await self._run_attempt(call, grant, body)
                error = result.error
                backoff_s = self._handle_error(call, error, body, output_cap) if error else None
        except asyncio.CancelledError:
            on_cancel(call.to_reply(_INTERRUPTED))
            raise
        if result.finish == "truncated" and output_cap < self._adapter.output_cap:
            # The budget lowered the output cap, so the truncation must not count against the model.
            self.stop_requests(COST_CAP_REASON)
            result = AttemptResult("skipped", detail=COST_CAP_REASON, usage=result.usage)
        return call.to_reply(result)

    def _try_acquire_grant(self, call: CallState) -> _Grant | None:
        """Return a grant if only the rate limiter applies and it admits `call` immediately."""
        if self.stop_reason or call.attempts or self._warmer or self._budget.is_capped:
            return None
        admission = self.limiter.try_admit_request(call.estimated_tokens)
        return _Grant(admission, self._empty_reservation) if admission else None

    async def _wait_for_grant(
        self, call: CallState, backoff_s: float, retry: RetryState | None
    ) -> _Grant | None:
        """Wait for `backoff_s`, prompt cache, budget and limiter. Return None once stopped."""
        if self.stop_reason:
            return None
        grant, reservation, cache_warmed = None, self._empty_reservation, None
        scope = asyncio.timeout(None)  # `stop_requests` expires it
        try:
            async with scope:
                self._wait_scopes.add(scope)
                if backoff_s:
                    await asyncio.sleep(backoff_s)
                    call.end_backoff()
                if self._warmer and not call.attempts:
                    cache_warmed = await self._warmer.wait_for_prefix(call.request.prompt)
                if self._budget.is_capped:
                    if not (reserved := await self._reserver.reserve_attempt(call.request.body)):
                        self.stop_requests(COST_CAP_REASON)
                        return None
                    reservation = reserved
                admission = await self.limiter.admit_request(call.estimated_tokens, retry)
                if self.stop_reason:
                    self.limiter.record_response(admission, EMPTY_RATE_SIGNAL, None, False)
                else:
                    grant = _Grant(admission, reservation, cache_warmed)
        except TimeoutError:
            if not scope.expired():
                raise
        finally:
            self._wait_scopes.remove(scope)
            if grant is None:
                self._release_grant(reservation, cache_warmed, spent_usd=0.0)
        return grant

    async def _run_attempt(
        self, call: CallState, grant: _Grant, body: bytes
    ) -> tuple[AttemptResult, RetryState | None]:
        """Send `body`. Record the attempt in `call` and release `grant`, even if cancelled."""
        exchange, result, output_cap = Exchange(), _INTERRUPTED, grant.reservation.output_cap
        self._breaker.in_flight_count += 1
        try:
            try:
                await self._transport.post_request(body, exchange)
                prompt, tokens = call.request.prompt, call.estimated_tokens
                result = self._reader.read_exchange(exchange, prompt, tokens, output_cap)
            except BaseException:
                self.limiter.record_response(grant.admission, EMPTY_RATE_SIGNAL, None, False)
                raise
            finally:
                self._breaker.in_flight_count -= 1
            usage, error = result.usage, result.error
            token_count = usage.input_tokens + usage.output_tokens if usage else None
            signal = exchange.rate_signal
            retry = self.limiter.record_response(grant.admission, signal, token_count, not error)
            self._breaker.record_attempt(error, call.retry_count > 0, exchange.start_time)
            if exchange.is_billable:
                await self._reserver.wait_for_prices()
            return result, retry
        finally:
            cost_usd = self._compute_cost(call, grant.reservation, exchange, result)
            self._release_grant(grant.reservation, grant.cache_warmed, cost_usd or 0.0)
            call.add_attempt(exchange, result, cost_usd)

    def _compute_cost(
        self, call: CallState, reservation: Reservation, exchange: Exchange, result: AttemptResult
    ) -> float | None:
        """Return the USD cost that `exchange` reports, else of `result.usage`, else the maximum."""
        if not exchange.is_billable:
            return 0.0
        reported_usd = get_reported_cost(exchange.completion.usage_fields)
        tier, is_finished = exchange.service_tier, result.finish not in UNFINISHED
        usd = self._reserver.record_cost(result.usage, reported_usd, tier, is_finished)
        if usd is None and result.usage is None:
            body, output_cap = call.request.body, reservation.output_cap
            return reservation.usd or self._reserver.compute_max_cost(body, output_cap)
        return usd

    def _release_grant(
        self, reservation: Reservation, cache_warmed: asyncio.Event | None, spent_usd: float
    ) -> None:
        self._reserver.settle_attempt(reservation, spent_usd)
        if cache_warmed:
            cache_warmed.set()

    def _handle_error(
        self, call: CallState, error: RequestError, sent_body: bytes, output_cap: int
    ) -> float | None:
        """Return the backoff in seconds after `error`, or None if `call` must not be retried.

        Call `stop_requests` if `error` implies that all calls would fail.
        """
        breaker, sanitise = self._breaker, self._reader.sanitise_message
        can_retry = call.retry_count < self._adapter.model.retries and not breaker.retries_disabled
        match error.kind:
            case "throttled" if not breaker.has_throttle_timed_out():
                return 0.0  # the rate limiter delays the retry
            case "transient" | "unreachable" if can_retry:
                call.retry_count += 1
                return max(error.retry_after_s or 0, breaker.compute_backoff(call.retry_count))
            case "bad_setting":
                self._adapter.adapt_to_error(error.message)
                if self._adapter.apply_output_cap(call.request.body, output_cap) != sent_body:
                    return 0.0
                self.stop_requests(sanitise(error.message))
            case "fatal":
                self._account.stop_requests(sanitise(error.message))
            case kind if kind == "throttled" or breaker.should_open(error):
                # A rejection may be caused by this backend's settings, which others do not share.
                scope = self if kind == "rejected" else self._account
                scope.stop_requests(sanitise(f"every request fails: {error.message}"))
        return None
