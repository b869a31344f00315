"""Converts an HTTP exchange into redacted reply text or an error."""

import re
from dataclasses import dataclass, replace

from schemas.calls import Finish, Prompt, Reply, Usage
from stages.call.adapters.base import ApiAdapter, Completion
from stages.call.adapters.redaction import REDACTED, compile_credential_pattern
from stages.call.cost.tokens import estimate_tokens
from stages.call.http.errors import CONTEXT_OVERFLOW, RequestError
from stages.call.http.transport import Exchange
from stages.call.http.truncation import PromptTruncationDetector
from stages.parse.finish_reasons import FinishCategory, classify_finish_reason
from stages.parse.thinking import split_thinking
from stages.parse.unicode import replace_lone_surrogates

_MAX_DETAIL_LENGTH = 500
# Redacting a placeholder key such as "x" or "none" would corrupt replies and protect nothing.
_MIN_DETAIL_SECRET_LENGTH = 4
_MIN_TEXT_SECRET_LENGTH = 8
_MAX_END_TOKEN_COUNT = 2
"""A server may count end-of-turn tokens on top of the output cap. With more, it ignored the cap."""
_MAX_KEPT_TOKEN_COUNT = 32
"""Ollama keeps the first few tokens of a prompt that it truncates, and reports them as cached."""


@dataclass(slots=True)
class AttemptResult:
    """The result of one attempt. Every field except `error` is redacted."""

    finish: Finish
    text: str = ""
    thinking: str = ""
    detail: str = ""
    usage: Usage | None = None
    error: RequestError | None = None
    request_id: str | None = None
    served_model: str | None = None


class ReplyReader:
    def __init__(self, adapter: ApiAdapter) -> None:
        self._adapter, endpoint = adapter, adapter.endpoint
        self._detector = PromptTruncationDetector()
        self._detail_secrets = [s for s in endpoint.secrets if len(s) >= _MIN_DETAIL_SECRET_LENGTH]
        self._text_secrets = [s for s in endpoint.secrets if len(s) >= _MIN_TEXT_SECRET_LENGTH]
        self._credential_patterns = [*map(compile_credential_pattern, endpoint.url_credentials)]

    def read_exchange(
        self, exchange: Exchange, prompt: Prompt, prompt_tokens: int, output_cap: int
    ) -> AttemptResult:
        if exchange.error:  # a broken stream's usage is incomplete
            result = self._make_failure(exchange.error, None)
        else:
            result = self._read_completion(exchange.completion, prompt, prompt_tokens, output_cap)
        headers = exchange.headers
        name = headers.get("x-request-id") or headers.get("request-id") or exchange.completion.id
        result.request_id = self.sanitise_message(name) if isinstance(name, str) else None
        if isinstance(served_model := exchange.completion.served_model, str):
            result.served_model = self.sanitise_message(served_model)
        return result

    def validate_cached_reply(self, reply: Reply, prompt: Prompt) -> Reply | None:
        """Recheck `reply`, which an earlier version may have cached. Return None if invalid."""
        finish, usage = reply.finish, reply.usage or Usage()
        if finish == "stop":
            answer, _ = split_thinking(reply.text)
            category = _infer_finish(reply.detail, answer, usage, self._adapter.output_cap)
            if category == "overflow" or category == "broken":
                return None
            finish = category
        if 0 < usage.cache_read_tokens <= _MAX_KEPT_TOKEN_COUNT:
            prompt_tokens = estimate_tokens(prompt.system + prompt.shared + prompt.query)
            if PromptTruncationDetector().detect_truncation(usage, prompt_tokens):
                return None
        if finish == reply.finish and not self._credential_patterns:
            return reply
        return replace(
            reply,
            finish=finish,
            text=self._redact_text(reply.text, prompt),
            thinking=self._redact_text(reply.thinking, prompt),
            detail=self._format_reason(reply.detail),
        )

    def _read_completion(
        self, completion: Completion, prompt: Prompt, prompt_tokens: int, output_cap: int
    ) -> AttemptResult:
        usage = self._adapter.parse_usage(completion.usage_fields)
        # Zero counts beside generated text come from a server that does not count.
        is_unbilled = completion.usage_fields and not (completion.text or completion.thinking)
        known_usage = usage if usage.input_tokens or usage.output_tokens or is_unbilled else None
        try:
            text, inline = split_thinking(replace_lone_surrogates("".join(completion.text)))
            thinking = replace_lone_surrogates("".join(completion.thinking)) + inline
        except TypeError:
            error = RequestError("transient", "the response text is malformed")
            return self._make_failure(error, known_usage)
        reason, is_refused = completion.finish_reason, completion.is_refused
        finish = "refused" if is_refused else _infer_finish(reason, text, usage, output_cap)
        if finish == "overflow":
            error = RequestError("too_large", f"{CONTEXT_OVERFLOW} ({reason})")
        elif self._detector.detect_truncation(usage, prompt_tokens):
            size = f"{usage.input_tokens} of about {prompt_tokens} tokens"
            message = f"prompt truncated by the server to {size}; increase its context length"
            error = RequestError("too_large", message)
        elif finish == "broken":
            state = "incomplete" if text.strip() else "empty"
            message = f"the server returned an {state} answer (finish reason: {reason or 'none'})"
            error = RequestError("transient", message)
        else:
            text, thinking = self._redact_text(text, prompt), self._redact_text(thinking, prompt)
            return AttemptResult(finish, text, thinking, self._format_reason(reason), known_usage)
        return self._make_failure(error, known_usage)

    def sanitise_message(self, text: str) -> str:
        """Return `text` as one printable line of bounded length, without secrets."""
        for secret in self._detail_secrets:
            text = text.replace(secret, REDACTED)
        for pattern in self._credential_patterns:
            text = pattern.sub(REDACTED, text)
        text = text[:_MAX_DETAIL_LENGTH]
        if text.isprintable():
            return text
        return " ".join("".join(c if c.isprintable() else " " for c in text).split())

    def _format_reason(self, reason: str) -> str:
        """Sanitise `reason` only if it is unknown: `parse_reply` requires known ones unchanged."""
        is_unknown = classify_finish_reason(reason) == "broken"
        return self.sanitise_message(reason) if is_unknown else reason

    def _redact_text(self, text: str, prompt: Prompt) -> str:
        for secret in self._text_secrets:
            text = text.replace(secret, REDACTED)
        for pattern in self._credential_patterns:
            if pattern.search(text):
                # A credential that is also a word of the prompt may be a class name.
                is_in_prompt = pattern.search(prompt.system + prompt.shared + prompt.query)
                text = pattern.sub(_redact_parameter_value if is_in_prompt else REDACTED, text)
        return text

    def _make_failure(self, error: RequestError, usage: Usage | None) -> AttemptResult:
        finish: Finish = "refused" if error.kind == "blocked" else "failed"
        detail = self.sanitise_message(error.message)
        return AttemptResult(finish, detail=detail, usage=usage, error=error)


def _redact_parameter_value(match: re.Match[str]) -> str:
    return REDACTED if match.string.endswith("=", 0, match.start()) else match[0]


def _infer_finish(reason: str, answer: str, usage: Usage, output_cap: int) -> FinishCategory:
    """Classify `reason`. A stop with an empty `answer` or at `output_cap` is not a `stop`."""
    category = classify_finish_reason(reason)
    if category != "stop":
        return category
    if not answer.strip():
        return "truncated" if usage.output_tokens >= output_cap else "broken"
    # Some servers apply the cap to the answer alone.
    for token_count in (usage.output_tokens, usage.output_tokens - usage.thinking_tokens):
        if 0 <= token_count - output_cap <= _MAX_END_TOKEN_COUNT:
            return "truncated"
    return "stop"
