"""Combines slow start, AIMD, the user's quotas and the server's headers into one send time."""

import math

from schemas.calls import RateSignal
from stages.call.rate_limiting.admission import Admission
from stages.call.rate_limiting.aimd import AimdController
from stages.call.rate_limiting.quotas import MAX_CATCH_UP_S, HeaderQuota, MinuteQuota
from stages.call.rate_limiting.slow_start import SlowStart

_MAX_SLOW_START_CATCH_UP_S = 0.004
_MAX_SPARE_PERMIT_COUNT = 16
_MIN_SMOOTHING_WEIGHT = 0.1


class AdmissionPolicy:
    """Computes when the next request may be sent. Setting `concurrency` disables slow start."""

    def __init__(self, concurrency: int | None, rpm: float | None, tpm: float | None) -> None:
        self.was_delayed_by_headers = False
        self._concurrency = concurrency or 0
        self._slow_start = None if concurrency else SlowStart()
        self._aimd = AimdController()
        self._rpm = MinuteQuota(rpm) if rpm else None
        self._tpm = MinuteQuota(tpm) if tpm else None
        self._request_quota, self._token_quota = HeaderQuota(), HeaderQuota()
        self._in_flight_count = self._usage_report_count = 0
        self._cumulative_tokens, self._token_scale = 0.0, 1.0
        self._next_send_time = -math.inf

    @property
    def permit_count(self) -> int:
        """The maximum number of calls in progress, including those waiting for a Retry-After."""
        if self._slow_start is None:
            return self._concurrency
        spare_count = self._aimd.throttled_count if self._slow_start.base_latency_s else 0
        return self._slow_start.window + min(spare_count, _MAX_SPARE_PERMIT_COUNT)

    def compute_ready_time(self, now: float, token_estimate: int) -> float:
        """Return a lower bound on the send time, or infinity if a response must arrive first."""
        window = self._slow_start.window if self._slow_start else math.inf
        if self._in_flight_count >= min(window, self._aimd.window):
            return math.inf
        ready_time = self._next_send_time
        tokens = token_estimate * self._token_scale
        if self._rpm:
            ready_time = max(ready_time, self._rpm.compute_ready_time(now, 1))
        if self._tpm:
            max_tokens = max(tokens, token_estimate)
            ready_time = max(ready_time, self._tpm.compute_ready_time(now, max_tokens))
        header_time = max(
            self._request_quota.compute_ready_time(self._aimd.sent_count + 1),
            self._token_quota.compute_ready_time(self._cumulative_tokens + tokens),
        )
        self.was_delayed_by_headers |= header_time > max(ready_time, now)
        return max(ready_time, header_time)

    def record_request(self, now: float, token_estimate: int, call_429_count: int) -> Admission:
        interval_s, catch_up_s = self._aimd.record_request(now), MAX_CATCH_UP_S
        number, tokens = self._aimd.sent_count, token_estimate * self._token_scale
        if interval_s is None and self._slow_start:
            interval_s = self._slow_start.compute_interval(number)
            catch_up_s = _MAX_SLOW_START_CATCH_UP_S
        self._next_send_time = max(self._next_send_time, now - catch_up_s) + (interval_s or 0)
        self._in_flight_count += 1
        self._cumulative_tokens += tokens
        if self._rpm:
            self._rpm.charge_request(now, number, 1, 1)
        if self._tpm:
            self._tpm.charge_request(now, number, tokens, max(tokens, token_estimate))
        counts = self._in_flight_count, self._aimd.throttled_count, call_429_count
        return Admission(number, now, *counts, token_estimate, tokens, self._cumulative_tokens)

    def record_response(
        self,
        now: float,
        admission: Admission,
        signal: RateSignal | None,
        token_count: int | None,
        succeeded: bool,
    ) -> None:
        self._in_flight_count -= 1
        if token_count:
            self._record_usage(admission, token_count)
        if signal:
            self._record_headers(admission, signal, succeeded)
        if signal and signal.throttled:
            if pause_s := self._aimd.record_429(now, admission, signal.retry_after_s or 0):
                self._next_send_time = now + pause_s
        elif succeeded:
            self._aimd.record_success(admission)
            if self._slow_start:
                self._slow_start.record_success(now, admission)
        elif self._slow_start:
            self._slow_start.record_failure(now, admission)

    def _record_usage(self, admission: Admission, token_count: int) -> None:
        if self._tpm:
            self._tpm.correct_charge(admission.sequence_number, token_count)
        if admission.token_estimate:
            self._usage_report_count += 1
            error = token_count / admission.token_estimate - self._token_scale
            self._token_scale += error * max(_MIN_SMOOTHING_WEIGHT, 1 / self._usage_report_count)

    def _record_headers(self, admission: Admission, signal: RateSignal, succeeded: bool) -> None:
        send_time = admission.send_time
        if (remaining := signal.requests_remaining) is not None:
            headers = signal.requests_per_minute, remaining, signal.requests_reset_s
            self._request_quota.record_headers(send_time, admission.sequence_number, 1, *headers)
        elif succeeded:
            self._request_quota.expire_headers(send_time)
        if (remaining := signal.tokens_remaining) is not None:
            headers = signal.tokens_per_minute, remaining, signal.tokens_reset_s
            total, amount = admission.cumulative_tokens, admission.scaled_tokens
            self._token_quota.record_headers(send_time, total, amount, *headers)
        elif succeeded:
            self._token_quota.expire_headers(send_time)
