"""Detects a server that silently truncates prompts to its context window."""

from schemas.calls import Usage

_MIN_WINDOW = 256
_COMMON_WINDOW = 2048
_TOLERANCE = 8  # tokens


class PromptTruncationDetector:
    """Compares reported input token counts with estimates.

    A low count alone is insufficient, because servers report fixed counts or omit cached tokens.
    It must also be the maximum so far, and either a usual window size or a lower fraction of the
    estimate than the count of a shorter prompt.
    """

    def __init__(self) -> None:
        self._min_count = self._max_count = self._last_truncated_count = 0
        self._reference_ratio = 0.0  # count / estimate, of the prompt with `_min_count`
        self._has_undercounted = False

    def detect_truncation(self, usage: Usage, estimated_tokens: int) -> bool:
        count = usage.input_tokens
        ratio = count / max(estimated_tokens, 1)
        # A truncated prompt still reports the few tokens that the server always keeps as cached.
        is_explained_by_cache = 2 * usage.cache_read_tokens >= estimated_tokens - count
        is_candidate = not is_explained_by_cache or count == self._last_truncated_count
        if is_truncated := is_candidate and self._is_truncated(count, ratio):
            self._last_truncated_count = count
        self._has_undercounted |= ratio < 0.5 and not is_truncated
        self._max_count = max(self._max_count, count)
        if count and (not self._min_count or count < self._min_count):
            self._min_count, self._reference_ratio = count, min(ratio, 1.0)
        return is_truncated

    def _is_truncated(self, count: int, ratio: float) -> bool:
        if count < _MIN_WINDOW - _TOLERANCE:
            return False
        if count < self._max_count - _TOLERANCE:
            # Recent Ollama keeps half the window plus two tokens, which is below the maximum.
            return count % 1024 == 2 and ratio < 0.7 and not self._has_undercounted
        if _is_window_size(count):
            return ratio < (0.9 if count >= _COMMON_WINDOW - _TOLERANCE else 0.5)
        is_saturated = self._min_count + _TOLERANCE < count <= self._max_count + _TOLERANCE
        return is_saturated and ratio < 0.6 * self._reference_ratio


def _is_window_size(count: int) -> bool:
    nearest = round(count / _MIN_WINDOW) * _MIN_WINDOW
    if nearest <= 512:  # stricter, because a server that does not count may always report 250
        return abs(count - nearest) <= _TOLERANCE // 2
    return abs(count - nearest) <= _TOLERANCE and nearest % 1024 == 0
