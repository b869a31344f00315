"""Faults to enqueue on a MockProvider, in the vendors' reported formats."""

from dataclasses import dataclass, field

import orjson
from aiohttp import web

from tests.mocks.dialects import Answer, encode_event


@dataclass
class Response:
    """A fixed HTTP response. A `body` that is not bytes is encoded as JSON."""

    status: int
    body: object = b""
    headers: dict = field(default_factory=dict)

    def to_aiohttp(self):
        body = self.body if isinstance(self.body, bytes) else orjson.dumps(self.body)
        headers = {"Content-Type": "application/json", **self.headers}
        return web.Response(status=self.status, body=body, headers=headers)


@dataclass
class Drop:
    """Abort the connection after `after_s` seconds without a response."""

    after_s: float = 0.0


@dataclass
class BrokenStream:
    """Stream the text, then `ending` instead of a finish reason. Unstreamed: send half the JSON."""

    ending: bytes = b""
    answer: Answer = field(default_factory=lambda: Answer("Predicted Target"))


@dataclass
class HeldOpenStream:
    """Send a complete streamed answer, then keep the connection open."""

    answer: Answer


def make_error(status, message="", headers=None, /, **fields):
    return Response(status, {"error": {"message": message, **fields}}, headers or {})


def make_throttled_response(retry_after):
    headers = {"Retry-After": str(retry_after)}
    return make_error(429, "Rate limit reached", headers, code="rate_limit_exceeded")


def _make_gemini_quota_error(quota_id):
    details = [
        {"@type": "google.rpc.QuotaFailure", "violations": [{"quotaId": quota_id}]},
        {"@type": "google.rpc.RetryInfo", "retryDelay": "0.01s"},
    ]
    message = "You exceeded your current quota, please check your plan and billing details."
    return make_error(429, message, code=429, status="RESOURCE_EXHAUSTED", details=details)


SHORT_RETRY_AFTER = {"retry-after-ms": "10"}
THROTTLED = make_throttled_response(0.01)
SERVER_ERROR = make_error(500, "The server had an error", type="server_error")
DISCONNECT = Drop()
HANG = Drop(after_s=3600)
BAD_KEY = make_error(401, "Incorrect API key provided", code="invalid_api_key")
NO_QUOTA = make_error(429, "You exceeded your current quota", type="insufficient_quota")
UNKNOWN_MODEL = make_error(404, "The model does not exist", code="model_not_found")
CONTEXT_OVERFLOW = make_error(400, "Maximum context length is 4096", code="context_length_exceeded")

# Each list holds (provider, step) pairs, and is named after their expected classification.
THROTTLING = [
    ("openai", THROTTLED),
    ("openai", make_error(429, "Slow down", SHORT_RETRY_AFTER, code="slow_down")),
    (
        "anthropic",
        make_error(429, "Over your rate limit", SHORT_RETRY_AFTER, type="rate_limit_error"),
    ),
    ("gemini", _make_gemini_quota_error("GenerateRequestsPerMinutePerProjectPerModel")),
    ("deepseek", make_error(429, "Rate limit reached", SHORT_RETRY_AFTER)),
    (
        "qwen",
        make_error(
            429, "You exceeded your current quota", SHORT_RETRY_AFTER, code="insufficient_quota"
        ),
    ),
    *(
        ("glm", make_error(429, "Too fast", SHORT_RETRY_AFTER, code=code))
        for code in ("1302", "1303", "1305")
    ),
    ("openrouter", make_error(402, "Too much in flight", {"Retry-After": "0.01"}, code=402)),
    ("openrouter", make_error(200, "Rate limited upstream", SHORT_RETRY_AFTER, code=429)),
]
TRANSIENT = [
    ("openai", SERVER_ERROR),
    ("openai", make_error(408, "Timed out")),
    ("openai", make_error(409, "Conflict")),
    ("openai", make_error(400, "Try again", {"x-should-retry": "true"})),
    ("openai", Response(502, b"<html>Bad gateway</html>")),
    ("openai", Response(200, b"<html>Log in to the network</html>")),
    ("openai", Response(200, {"choices": []})),
    ("openai", DISCONNECT),
    ("openai", BrokenStream()),
    ("anthropic", make_error(529, "Overloaded", type="overloaded_error")),
    ("gemini", make_error(503, "The model is overloaded", code=503, status="UNAVAILABLE")),
    ("deepseek", Response(200, b"\n\n\n")),
    ("deepseek", Answer("Half", finish="insufficient_system_resource")),
    ("deepseek", Answer("Half", finish="aborted")),
    ("glm", Answer("Half", finish="network_error")),
    ("openrouter", make_error(200, "Provider returned error", code=502)),
    ("openrouter", Response(200, {"choices": [{"error": {"code": 502, "message": "Gone"}}]})),
    ("gemini", Answer("Half", finish="OTHER")),
    ("gemini", Answer("", finish="PUP_LIMITED_DISABLED")),
    ("anthropic", Answer("Half", finish="schema_enforcement_failed")),
    ("llamacpp", make_error(503, "Loading model", code=503, type="unavailable_error")),
]
BROKEN_STREAMS = [
    *((provider, BrokenStream()) for provider in ("openai", "anthropic", "gemini")),
    ("openai", BrokenStream(b"data: [DONE]\n\n")),
    ("openai", BrokenStream(b'data: {"choices": [{"del')),
    ("openrouter", BrokenStream(encode_event({"error": {"code": 502, "message": "Gone"}}))),
    ("anthropic", BrokenStream(encode_event({"error": {"type": "overloaded_error"}}, "error"))),
    ("gemini", BrokenStream(encode_event({"error": {"code": 500, "message": "Internal"}}))),
]
EXHAUSTED = [
    ("openai", NO_QUOTA),
    ("openai", make_error(429, code="credit_balance_exhausted")),
    ("openai", make_error(429, code="project_spend_limit_exceeded")),
    ("openai", make_error(429, code="organization_usage_limit_exceeded")),
    ("anthropic", make_error(402, type="billing_error")),
    ("anthropic", make_error(429, details={"error_code": "enforced_spend_limit_reached"})),
    ("anthropic", make_error(400, "Your credit balance is too low")),
    ("anthropic", make_error(400, "You have reached your specified API usage limits")),
    ("gemini", make_error(402, code=402)),
    ("gemini", make_error(429, "Your project has exceeded its spending cap", code=429)),
    ("gemini", _make_gemini_quota_error("GenerateRequestsPerDayPerProjectPerModel-FreeTier")),
    ("deepseek", make_error(402, "Insufficient Balance")),
    ("qwen", make_error(400, "Access denied", code="Arrearage")),
    ("qwen", make_error(403, code="AllocationQuota.FreeTierOnly")),
    ("qwen", make_error(429, "Free allocated quota exceeded", code="insufficient_quota")),
    *(("glm", make_error(429, code=code)) for code in ("1113", "1304", "1308", "1309", "1310")),
    ("openrouter", make_error(402, "Insufficient credits", code=402)),
    ("openrouter", make_error(429, "Rate limit exceeded: free-models-per-day", code=429)),
]
REFUSALS = [
    *((provider, Answer("", finish="refused")) for provider in ("openai", "anthropic", "gemini")),
    ("openai", Response(200, {"choices": [{"message": {"content": None, "refusal": "No."}}]})),
    ("gemini", Response(200, {"promptFeedback": {"blockReason": "OTHER"}})),
    ("gemini", Answer("", finish="PROHIBITED_CONTENT")),
    ("gemini", Answer("", finish="RECITATION")),
    ("openai", make_error(400, "Invalid prompt: we've limited access", code="invalid_prompt")),
    ("openai", make_error(200, "Invalid prompt: we've limited access", code="invalid_prompt")),
    ("qwen", make_error(400, "Input may be inappropriate", code="DataInspectionFailed")),
    ("glm", make_error(400, code="1301")),
    ("glm", Answer("", finish="sensitive")),
    ("openrouter", make_error(403, "Your input was flagged", code=403)),
]
OVERFLOWS = [
    ("openai", CONTEXT_OVERFLOW),
    ("anthropic", make_error(400, "prompt is too long: 9000 tokens > 8000 maximum")),
    ("anthropic", Answer("Half", finish="model_context_window_exceeded")),
    ("gemini", make_error(400, "The input token count (9000) exceeds the maximum", code=400)),
    ("glm", Answer("", finish="model_context_window_exceeded")),
    ("vllm", Response(400, {"message": "max_tokens is too large: maximum context length is 2"})),
    ("llamacpp", make_error(400, code=400, type="exceed_context_size_error")),
]
