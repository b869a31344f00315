"""The attempts, timings and cost of one call."""

from dataclasses import replace
from time import perf_counter

from schemas.calls import Attempt, Reply, add_costs
from stages.call.backend import PreparedRequest
from stages.call.cost.tokens import estimate_tokens
from stages.call.http.replies import AttemptResult
from stages.call.http.transport import Exchange


class CallState:
    """The state of one call, private to the `HttpBackend` task that makes the call."""

    def __init__(self, request: PreparedRequest) -> None:
        self.request, prompt = request, request.prompt
        self.estimated_tokens = estimate_tokens(prompt.system + prompt.shared + prompt.query)
        self.retry_count = 0  # excludes retries after throttling
        self.attempts: list[Attempt] = []
        self._cost_usd: float | None = 0.0
        self._recorded_until = perf_counter()  # all earlier time is in a phase of `attempts`

    def add_attempt(self, exchange: Exchange, result: AttemptResult, usd: float | None) -> None:
        """Append `exchange` to `attempts`, at a cost of `usd`.

        The last phase reached ends at `exchange.end_time`; later phases have zero duration.
        """
        end_time, first_token_time = exchange.end_time, exchange.first_token_time
        connect_time = exchange.connect_time or end_time
        first_byte_time = exchange.first_byte_time or end_time
        attempt = Attempt(
            limit_ms=(exchange.start_time - self._recorded_until) * 1000,
            connect_ms=(connect_time - exchange.start_time) * 1000,
            first_byte_ms=(first_byte_time - connect_time) * 1000,
            body_ms=(end_time - first_byte_time) * 1000,
            backoff_ms=0.0,
            first_token_ms=(first_token_time - connect_time) * 1000 if first_token_time else None,
            status=exchange.status,
            request_id=result.request_id,
            error=result.detail if result.error else None,
            usage=result.usage,
            cost_usd=usd,
        )
        self.attempts.append(attempt)
        self._recorded_until, self._cost_usd = end_time, add_costs(self._cost_usd, usd)

    def end_backoff(self) -> None:
        if self.attempts:
            now, last = perf_counter(), self.attempts[-1]
            backoff_ms = last.backoff_ms + (now - self._recorded_until) * 1000
            self.attempts[-1], self._recorded_until = replace(last, backoff_ms=backoff_ms), now

    def to_reply(self, result: AttemptResult) -> Reply:
        content = result.finish, result.text, result.thinking, result.detail, result.usage
        attempts = tuple(self.attempts)
        return Reply(*content, self._cost_usd, attempts=attempts, served_model=result.served_model)
