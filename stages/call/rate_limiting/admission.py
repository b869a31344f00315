"""Per-request state of the rate limiter. Times are on the event loop's clock."""

from dataclasses import dataclass


@dataclass(slots=True, eq=False)
class Admission:
    """The limiter's state when it admitted a request. Request counts include that request."""

    sequence_number: int
    send_time: float
    in_flight_count: int
    total_429_count: int
    call_429_count: int
    """Consecutive 429s of the same call."""
    token_estimate: int
    scaled_tokens: float
    """`token_estimate` times the ratio of reported to estimated tokens in earlier replies."""
    cumulative_tokens: float


@dataclass(frozen=True, slots=True)
class RetryState:
    """A throttled call's earliest `retry_time` and its consecutive 429s, `call_429_count`."""

    retry_time: float
    call_429_count: int
