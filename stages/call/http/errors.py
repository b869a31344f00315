"""Classifies failed requests by response body, as vendors use one status for different errors."""

import json
import re
from collections.abc import Mapping
from typing import Literal

from stages.call.http.json_decoding import decode_json
from stages.call.providers import JsonObject, Provider
from stages.call.rate_limiting.headers import parse_retry_after

type ErrorKind = Literal[
    "throttled",  # the rate limiter delays the next attempt, which does not count as a retry
    "transient",
    "unreachable",
    "blocked",  # by a content filter
    "too_large",  # this prompt or its reply; others may succeed
    "rejected",  # a bad request with an unknown cause
    "bad_setting",  # affects every call with these generation settings
    "fatal",  # affects every call to this account and model
]

CONTEXT_OVERFLOW = "the prompt and the output cap exceed the model's context window"


class RequestError(Exception):
    """The cause of a failed attempt. `message` may quote the server, and so contain a secret."""

    def __init__(self, kind: ErrorKind, message: str, retry_after_s: float | None = None) -> None:
        self.kind, self.message, self.retry_after_s = kind, message, retry_after_s


_EXHAUSTED = re.compile(
    "credit_balance_exhausted|_spend_limit_exceeded|organization_usage_limit_exceeded"  # OpenAI
    "|billing_hard_limit_reached|billing_not_active|insufficient balance"
    "|enforced_spend_limit_reached"  # Anthropic
    '|spending cap|"quotaid":"[^"]{0,200}perday'  # Gemini
    "|arrearage|allocationquota.freetieronly|free (allocated |tier )?quota"  # Qwen
    "|free-models-per-day"  # OpenRouter
)
_BAD_KEY = re.compile("api_key_invalid|invalid_api_key|authentication_error|api key not valid")
_UNKNOWN_MODEL = re.compile("model_not_found|model not exist|not a valid model|unknown model")
_BLOCKED = re.compile(
    "data_?inspection_?failed|content_filter|content_policy_violation|content exists risk"
    "|(input|prompt|content|request) (was |is )?flagged|moderation|invalid_prompt"
)
_TOO_LARGE = re.compile(
    "context[ _](length|window|size|limit)|prompt is too long|maximum model length"
    "|input token count.{0,40} exceeds|range of input length|request_too_large"
)
_BAD_FIELD = re.compile(
    "unsupported|not support|unknown (parameter|field|name)|unrecognized|extra inputs|deprecated"
    "|unexpected (field|keys)|temperature|max_(completion_)?tokens|max_?output_?tokens|thinking"
    "|reasoning|response_format|output_config|stream mode"
)
_GLM_CODES: dict[str, tuple[ErrorKind, str]] = {
    "1211": ("fatal", "unknown model"),
    "1261": ("too_large", CONTEXT_OVERFLOW),
    "1301": ("blocked", "blocked by the provider"),
    **dict.fromkeys(("1302", "1303", "1305"), ("throttled", "throttled")),
    **dict.fromkeys(("1113", "1304", "1308", "1309", "1310"), ("fatal", "account exhausted")),
}
_STATUS_BY_TYPE = {
    **dict.fromkeys(("invalid_request_error", "invalid_prompt"), 400),
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    **dict.fromkeys(("rate_limit_error", "rate_limit_exceeded", "insufficient_quota"), 429),
}
_MAX_SEARCH_LENGTH = 20_000
_MAX_RETRY_AFTER_S = 120.0


def parse_error_body(body: bytes) -> JsonObject:
    """Return the error object in the response `body`, or else the body's text as a message."""
    try:
        document = decode_json(body)
    except ValueError:
        return {"message": body.decode(errors="replace")}
    return extract_error(document[0] if isinstance(document, list) and document else document)


def extract_error(document: object) -> JsonObject:
    error = (document.get("error") or document) if isinstance(document, dict) else document
    return error if isinstance(error, dict) else {"message": error}


def classify_error(
    provider: Provider, status: int, headers: Mapping[str, str], error: JsonObject
) -> RequestError:
    """Classify `error`, the error object of a response with any `status`, including 200."""
    effective_status = _infer_status(error) if 200 <= status < 300 else status
    kind, description = _classify_status(provider, effective_status, headers, error)
    should_retry = headers.get("x-should-retry")
    if should_retry == "true" and kind == "rejected":
        kind = "transient"
    elif should_retry == "false" and kind in ("transient", "throttled"):
        kind = "rejected"
    message = _get_upstream_message(error) or error.get("message") or error.get("detail") or ""
    code = error.get("code") or error.get("type")
    label = f"HTTP {status}, {code}" if code and code != status else f"HTTP {status}"
    delay_s = parse_retry_after(headers, error, kind == "throttled")
    if kind in ("transient", "throttled") and delay_s and delay_s > _MAX_RETRY_AFTER_S:
        kind, description = "fatal", f"the provider requests a delay of {delay_s:.0f} s"
    suffix = f": {message}" if message else ""
    return RequestError(kind, f"{description} ({label}){suffix}", delay_s)


def _get_upstream_message(error: JsonObject) -> str:
    """Return the message of OpenRouter's upstream provider, or "" if `error` contains none."""
    metadata = error.get("metadata")
    if not isinstance(metadata, dict) or not (raw := metadata.get("raw")):
        return ""
    is_text = isinstance(raw, str)
    upstream = parse_error_body(raw.encode(errors="replace")) if is_text else extract_error(raw)
    message = upstream.get("message") or upstream.get("detail") or raw
    provider_name = metadata.get("provider_name")
    return f"{provider_name}: {message}" if provider_name else str(message)


def _infer_status(error: JsonObject) -> int:
    code = str(error.get("code"))
    if re.fullmatch("[45][0-9][0-9]", code):
        return int(code)
    return _STATUS_BY_TYPE.get(code) or _STATUS_BY_TYPE.get(str(error.get("type")), 500)


def _classify_status(
    provider: Provider, status: int, headers: Mapping[str, str], error: JsonObject
) -> tuple[ErrorKind, str]:
    if classification := _GLM_CODES.get(str(error.get("code"))):
        return classification
    text = json.dumps(error, separators=(",", ":"))[:_MAX_SEARCH_LENGTH].lower()
    text = text.replace("\\", "")  # an upstream error may be JSON inside a string
    if status >= 500 or status in (408, 409, 425):
        is_overflow = "exceed_context_size" in text or "context_length_exceeded" in text
        return ("too_large", CONTEXT_OVERFLOW) if is_overflow else ("transient", "server error")
    if status < 400:
        return "fatal", "the server redirects, which is never followed; check --base-url"
    if status == 402 and "retry-after" in headers:  # OpenRouter's budget for calls in flight
        return "throttled", "throttled"
    has_no_quota = "insufficient_quota" in text and not provider.insufficient_quota_is_rate_limit
    if status == 402 or has_no_quota or _EXHAUSTED.search(text):
        return "fatal", "account exhausted"
    if status == 429:
        if "request too large" in text:
            return "too_large", "the request exceeds the token rate limit"
        return "throttled", "throttled"
    return _classify_rejection(status, text)


def _classify_rejection(status: int, text: str) -> tuple[ErrorKind, str]:
    if status == 401 or _BAD_KEY.search(text):
        return "fatal", "the key was refused"
    if "credit balance" in text or "usage limits" in text:  # Anthropic, in a 400
        return "fatal", "account exhausted"
    if _UNKNOWN_MODEL.search(text):
        return "fatal", "unknown model"
    if status in (404, 405):
        return "fatal", "unknown model, or wrong --base-url"
    if _BLOCKED.search(text):
        return "blocked", "blocked by the provider"
    if status in (403, 407):
        return "fatal", "access denied"
    if status == 413 or _TOO_LARGE.search(text):
        return "too_large", CONTEXT_OVERFLOW
    if _BAD_FIELD.search(text):
        return "bad_setting", "a setting was rejected"
    return "rejected", "request rejected"
