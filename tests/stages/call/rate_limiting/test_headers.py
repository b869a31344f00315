import time
from datetime import UTC, datetime
from email.utils import formatdate

import pytest
from hypothesis import given
from hypothesis import strategies as st

from schemas.calls import RateSignal
from stages.call.rate_limiting.headers import parse_delay, parse_rate_signal, parse_retry_after


def test_parse_rate_signal_reads_openai_headers():
    headers = {
        "x-ratelimit-limit-requests": "60",
        "x-ratelimit-remaining-requests": "0",
        "x-ratelimit-reset-requests": "20ms",
        "x-ratelimit-limit-tokens": "150000",
        "x-ratelimit-remaining-tokens": "-1",
        "x-ratelimit-reset-tokens": "6m0.5s",
    }

    assert parse_rate_signal(headers) == RateSignal(False, None, 60, 0, 0.02, 150_000, None, 360.5)


def test_parse_rate_signal_reads_anthropic_headers():
    reset = datetime.fromtimestamp(time.time() + 100, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")

    signal = parse_rate_signal(
        {
            "anthropic-ratelimit-requests-limit": "50",
            "anthropic-ratelimit-requests-reset": reset,
            "anthropic-ratelimit-input-tokens-remaining": "900",
        }
    )

    assert (signal.requests_per_minute, signal.tokens_remaining) == (50, 900)
    assert signal.requests_reset_s == pytest.approx(100, abs=10)


def test_parse_retry_after_reads_every_format():
    later = time.time() + 100
    requests = [
        ({"retry-after-ms": "100000", "retry-after": "1"}, {}),
        ({"retry-after": "100.5"}, {}),
        ({"retry-after": formatdate(later, usegmt=True)}, {}),
        ({}, {"details": [{"@type": "QuotaFailure"}, {"retryDelay": "100s"}]}),
        ({}, {"metadata": {"headers": {"X-RateLimit-Reset": str(int(later * 1000))}}}),
    ]

    delays_s = [parse_retry_after(headers, error, True) for headers, error in requests]

    assert delays_s == pytest.approx([100] * 5, abs=10)


@given(st.text() | st.text("0123456789.-:+smhTZe", max_size=30) | st.floats().map(str))
def test_parse_delay_with_any_text_returns_finite_value_or_none(text):
    delay_s = parse_delay(text)

    assert delay_s is None or 0 <= delay_s < float("inf")
