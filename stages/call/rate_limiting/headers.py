"""Parses the rate limit and Retry-After headers of a response."""

import re
import time
from collections.abc import Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

from schemas.calls import RateSignal
from stages.call.providers import JsonObject

EMPTY_RATE_SIGNAL = RateSignal()

_NUMBER = re.compile(r"[0-9]{1,15}(\.[0-9]+)?")
_DURATION_PART = re.compile(r"([0-9]{1,9}(?:\.[0-9]{1,9})?)(ms|s|m|h)")
_DURATION = re.compile(f"({_DURATION_PART.pattern})+")
_UNIT_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_MIN_EPOCH_S = 1e9


def _expand_header_names(*patterns: str) -> list[tuple[str, ...]]:
    return [tuple(map(pattern.format, ("limit", "remaining", "reset"))) for pattern in patterns]


_REQUEST_HEADERS = _expand_header_names(
    "x-ratelimit-{}-requests", "anthropic-ratelimit-requests-{}"
)
_TOKEN_HEADERS = _expand_header_names(
    "x-ratelimit-{}-tokens", "anthropic-ratelimit-tokens-{}", "anthropic-ratelimit-input-tokens-{}"
)
_NO_QUOTA = (None, None, None)


def parse_rate_signal(
    headers: Mapping[str, str], throttled: bool = False, retry_after_s: float | None = None
) -> RateSignal:
    """Return the request and token quotas in `headers`, with `throttled` and `retry_after_s`."""
    requests = _parse_quota(headers, _REQUEST_HEADERS)
    tokens = _parse_quota(headers, _TOKEN_HEADERS)
    if not throttled and requests is tokens is _NO_QUOTA:
        return EMPTY_RATE_SIGNAL
    return RateSignal(throttled, retry_after_s, *requests, *tokens)


def _parse_quota(
    headers: Mapping[str, str], header_names: list[tuple[str, ...]]
) -> tuple[float | None, float | None, float | None]:
    for limit, remaining, reset in header_names:
        if limit in headers or remaining in headers:
            return (
                _parse_number(headers.get(limit)) or None,
                _parse_number(headers.get(remaining)),
                parse_delay(headers.get(reset)),
            )
    return _NO_QUOTA


def parse_retry_after(
    headers: Mapping[str, str], error: JsonObject, throttled: bool
) -> float | None:
    """Return the retry delay in seconds from `headers` or the `error` body, if either has one."""
    if (milliseconds := _parse_number(headers.get("retry-after-ms"))) is not None:
        return milliseconds / 1000
    hints: list[object] = [headers.get("retry-after")]
    match error:
        case {"details": [*details]}:  # Gemini
            hints += [detail.get("retryDelay") for detail in details if isinstance(detail, dict)]
        case {"metadata": {"headers": {"X-RateLimit-Reset": reset}}}:  # OpenRouter
            hints.append(reset)
    if throttled:
        hints.append(headers.get("x-ratelimit-reset"))
    delays = (parse_delay(str(hint)) for hint in hints if hint is not None)
    return next((delay for delay in delays if delay is not None), None)


def _parse_number(text: str | None) -> float | None:
    return float(text) if text and _NUMBER.fullmatch(text) else None


def parse_delay(text: str | None) -> float | None:
    """Parse `text` (seconds, a duration like 6m0s, epoch s or ms, a date) as seconds from now."""
    if not text:
        return None
    if _DURATION.fullmatch(text):
        return sum(float(n) * _UNIT_SECONDS[unit] for n, unit in _DURATION_PART.findall(text))
    if (number := _parse_number(text)) is None:
        timestamp = _parse_date(text)
    elif number < _MIN_EPOCH_S:
        return number
    else:
        timestamp = number / 1000 if number > 1000 * _MIN_EPOCH_S else number
    return None if timestamp is None else max(timestamp - time.time(), 0.0)


def _parse_date(text: str) -> float | None:
    try:
        date = datetime.fromisoformat(text) if text[0].isdigit() else parsedate_to_datetime(text)
        return date.replace(tzinfo=date.tzinfo or UTC).timestamp()
    except ValueError, OverflowError:
        return None
