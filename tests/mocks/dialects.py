"""Each vendor's request validation and response format, independent of the product's code."""

import re
from dataclasses import dataclass, field

import orjson


@dataclass
class Request:
    api: str
    model: str
    system: str
    prompt: str
    """The user's message."""
    stream: bool
    choices: list | None
    """The classes that a structured request allows."""
    body: dict
    headers: dict
    number: int = 0
    arrival_time: float = 0.0
    url: object = None
    served_model: str = ""
    """The model name that the reply reports."""


@dataclass
class Answer:
    text: str
    finish: str | None = "stop"
    """stop, truncated or refused; any other value is sent unchanged."""
    thinking: str = ""
    input_tokens: int | None = None
    """Includes cached tokens. None: one token per three characters."""
    output_tokens: int = 20
    """Includes thinking tokens."""
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    thinking_tokens: int = 0
    usage_fields: dict = field(default_factory=dict)
    """Added to the reply's usage, such as `cost`."""
    reply_fields: dict = field(default_factory=dict)
    """Added to an OpenAI reply and to each of its chunks, such as `service_tier`."""

    def count_input_tokens(self, request):
        default_count = len(request.system + request.prompt) // 3
        return default_count if self.input_tokens is None else self.input_tokens


class RequestRejectedError(Exception):
    def __init__(self, status, message):
        self.status, self.message = status, message


def check_fields(value, required, optional=""):
    for name in required.split():
        if name not in value:
            raise RequestRejectedError(400, f"Missing required parameter: {name}")
    for name, content in value.items():
        if name not in f"{required} {optional}".split() or content is None:
            raise RequestRejectedError(400, f"Unknown parameter, or null: {name}")


def encode_event(document, name=None):
    return (f"event: {name}\n".encode() if name else b"") + b"data: %s\n\n" % orjson.dumps(document)


def split_text(text):
    return re.findall(r".{1,7}", text, re.S)


def get_choices(schema):
    return schema and schema["properties"]["class"]["enum"]


class OpenAI:
    id_header = "x-request-id"

    def get_key(self, headers):
        scheme, _, key = headers.get("Authorization", "").partition(" ")
        return key if scheme == "Bearer" else None

    def make_key_error(self, key):
        return RequestRejectedError(401, f"Incorrect API key provided: {key}.")

    def make_error(self, status, message):
        code = "invalid_api_key" if status == 401 else None
        return {"error": {"message": message, "type": "invalid_request_error", "code": code}}

    def parse_request(self, body, headers):
        check_fields(
            body,
            "model messages",
            "max_tokens max_completion_tokens temperature top_p seed stream stream_options "
            "response_format reasoning_effort prompt_cache_key service_tier "
            "thinking enable_thinking thinking_budget reasoning chat_template_kwargs",
        )
        if "stream_options" in body and not body.get("stream"):
            raise RequestRejectedError(400, "stream_options is only allowed when stream is enabled")
        if "max_tokens" in body and re.match(r"o\d|gpt-5", body["model"]):
            raise RequestRejectedError(
                400,
                "Unsupported parameter: 'max_tokens' is not supported with this model. "
                "Use 'max_completion_tokens' instead.",
            )
        for message in body["messages"]:
            check_fields(message, "role content")
        content_by_role = {message["role"]: message["content"] for message in body["messages"]}
        response_format = body.get("response_format", {})
        if (
            response_format.get("type") == "json_object"
            and "json" not in content_by_role["user"].lower()
        ):
            raise RequestRejectedError(
                400, "The prompt must contain the word json to use response_format"
            )
        choices = get_choices(response_format.get("json_schema", {}).get("schema"))
        system, stream = content_by_role.get("system", ""), body.get("stream", False)
        return Request(
            "openai", body["model"], system, content_by_role["user"], stream, choices, body, headers
        )

    def make_response(self, request, answer):
        message = {"role": "assistant", "content": answer.text or None}
        if answer.thinking:
            message["reasoning_content"] = answer.thinking
        choice = {"index": 0, "message": message, "finish_reason": self._get_finish_reason(answer)}
        usage = self._make_usage(request, answer)
        fields = {"choices": [choice], "usage": usage, **answer.reply_fields}
        return self._make_document(request, "chat.completion", **fields)

    def make_events(self, request, answer):
        def encode_chunk(**fields):
            fields |= answer.reply_fields
            return encode_event(self._make_document(request, "chat.completion.chunk", **fields))

        def encode_delta(reason=None, **fields):
            return encode_chunk(choices=[{"index": 0, "delta": fields, "finish_reason": reason}])

        texts = [encode_delta(reasoning_content=piece) for piece in split_text(answer.thinking)]
        texts += [encode_delta(content=piece) for piece in split_text(answer.text)]
        closing = encode_delta(self._get_finish_reason(answer))
        if request.body.get("stream_options", {}).get("include_usage"):
            closing += encode_chunk(choices=[], usage=self._make_usage(request, answer))
        opening = b": keep-alive\n\n" + encode_delta(role="assistant", content="")
        return opening, b"".join(texts), closing + b"data: [DONE]\n\n"

    def _make_document(self, request, kind, **fields):
        model = request.served_model
        return {"id": "chatcmpl-1", "object": kind, "created": 1, "model": model, **fields}

    def _get_finish_reason(self, answer):
        reasons = {"truncated": "length", "refused": "content_filter"}
        return reasons.get(answer.finish, answer.finish)

    def _make_usage(self, request, answer):
        return {
            "prompt_tokens": answer.count_input_tokens(request),
            "completion_tokens": answer.output_tokens,
            "total_tokens": answer.count_input_tokens(request) + answer.output_tokens,
            "prompt_tokens_details": {
                "cached_tokens": answer.cache_read_tokens,
                "cache_write_tokens": answer.cache_write_tokens,
            },
            "completion_tokens_details": {"reasoning_tokens": answer.thinking_tokens},
            **answer.usage_fields,
        }


class Anthropic:
    id_header = "request-id"

    def get_key(self, headers):
        return headers.get("x-api-key") or OpenAI().get_key(headers)

    def make_key_error(self, key):
        return RequestRejectedError(401, "invalid x-api-key")

    def make_error(self, status, message):
        kind = "authentication_error" if status == 401 else "invalid_request_error"
        return {"type": "error", "error": {"type": kind, "message": message}}

    def parse_request(self, body, headers):
        version = headers.get("anthropic-version")
        if version not in ("2023-06-01", "2026-10-21"):
            raise RequestRejectedError(400, "anthropic-version: header is required")
        sampling = " temperature top_p" if version == "2023-06-01" else ""
        check_fields(
            body, "model max_tokens messages", "system stream thinking output_config" + sampling
        )
        if body.get("thinking", {}).get("budget_tokens", 0) >= body["max_tokens"]:
            raise RequestRejectedError(
                400, "max_tokens must be greater than thinking.budget_tokens"
            )
        (message,) = body["messages"]
        for block in message["content"]:
            check_fields(block, "type text", "cache_control")
            if not block["text"]:
                raise RequestRejectedError(400, "text content blocks must be non-empty")
        prompt = "".join(block["text"] for block in message["content"])
        choices = get_choices(body.get("output_config", {}).get("format", {}).get("schema"))
        system, stream = body.get("system", ""), body.get("stream", False)
        return Request("anthropic", body["model"], system, prompt, stream, choices, body, headers)

    def make_response(self, request, answer):
        reasons = {"stop": "end_turn", "truncated": "max_tokens", "refused": "refusal"}
        blocks = [
            {"type": "thinking", "thinking": answer.thinking, "signature": "c2ln"},
            {"type": "text", "text": answer.text},
        ]
        cached = answer.cache_read_tokens + answer.cache_write_tokens
        return {
            "id": "msg_1",
            "type": "message",
            "role": "assistant",
            "model": request.served_model,
            "content": [block for block in blocks if block[block["type"]]],
            "stop_reason": reasons.get(answer.finish, answer.finish),
            "usage": {
                "input_tokens": answer.count_input_tokens(request) - cached,
                "cache_read_input_tokens": answer.cache_read_tokens,
                "cache_creation_input_tokens": answer.cache_write_tokens,
                "output_tokens": answer.output_tokens,
                "output_tokens_details": {"thinking_tokens": answer.thinking_tokens},
                **answer.usage_fields,
            },
        }

    def make_events(self, request, answer):
        def encode_named_event(kind, **fields):
            return encode_event({"type": kind, **fields}, kind)

        message = self.make_response(request, answer)
        output = {name: n for name, n in message["usage"].items() if name.startswith("output")}
        start = message | {"content": [], "stop_reason": None}
        start["usage"] = message["usage"] | {"output_tokens": 1, "output_tokens_details": None}
        texts = b""
        for index, block in enumerate(message["content"]):
            kind = block["type"]
            texts += encode_named_event(
                "content_block_start", index=index, content_block=block | {kind: ""}
            )
            for piece in split_text(block[kind]):
                delta = {"type": f"{kind}_delta", kind: piece}
                texts += encode_named_event("content_block_delta", index=index, delta=delta)
            texts += encode_named_event("content_block_stop", index=index)
        delta, usage = {"stop_reason": message["stop_reason"]}, output | {"input_tokens": None}
        closing = encode_named_event(
            "message_delta", delta=delta, usage=usage
        ) + encode_named_event("message_stop")
        return (
            encode_named_event("message_start", message=start) + encode_named_event("ping"),
            texts,
            closing,
        )


@dataclass
class Gemini:
    model: str
    stream: bool
    id_header = "x-trace"

    def get_key(self, headers):
        return headers.get("x-goog-api-key")

    def make_key_error(self, key):
        return RequestRejectedError(400, "API key not valid. Please pass a valid API key.")

    def make_error(self, status, message):
        details = [{"reason": "API_KEY_INVALID"}] if "API key" in message else []
        error = {"code": status, "message": message, "status": "INVALID_ARGUMENT"}
        return {"error": error | {"details": details}}

    def parse_request(self, body, headers):
        check_fields(body, "contents", "systemInstruction generationConfig safetySettings")
        config = body.get("generationConfig", {})
        check_fields(
            config,
            "",
            "maxOutputTokens temperature topP thinkingConfig responseMimeType responseJsonSchema",
        )
        if {"thinkingBudget", "thinkingLevel"} <= config.get("thinkingConfig", {}).keys():
            raise RequestRejectedError(
                400, "Only one of thinking budget and thinking level is supported"
            )
        (content,) = body["contents"]
        prompt = "".join(part["text"] for part in content["parts"])
        system = "".join(p["text"] for p in body.get("systemInstruction", {}).get("parts", []))
        choices = get_choices(config.get("responseJsonSchema"))
        return Request("gemini", self.model, system, prompt, self.stream, choices, body, headers)

    def make_response(self, request, answer, parts=None):
        reasons = {"stop": "STOP", "truncated": "MAX_TOKENS", "refused": "SAFETY"}
        candidate = {"finishReason": reasons.get(answer.finish, answer.finish)}
        if parts := self._make_parts(answer) if parts is None else parts:
            candidate["content"] = {"role": "model", "parts": parts}
        usage = {
            "promptTokenCount": answer.count_input_tokens(request),
            "cachedContentTokenCount": answer.cache_read_tokens,
            "candidatesTokenCount": answer.output_tokens - answer.thinking_tokens,
            "thoughtsTokenCount": answer.thinking_tokens,
            **answer.usage_fields,
        }
        return {
            "candidates": [candidate],
            "usageMetadata": usage,
            "responseId": f"req-{request.number}",
            "modelVersion": request.served_model,
        }

    def make_events(self, request, answer):
        chunks = [
            {"content": {"role": "model", "parts": [part]}} for part in self._make_parts(answer)
        ]
        texts = b"".join(encode_event({"candidates": [chunk]}) for chunk in chunks)
        closing = encode_event(self.make_response(request, answer, parts=[]))
        return b"", texts.replace(b"\n", b"\r\n"), closing.replace(b"\n", b"\r\n")

    def _make_parts(self, answer):
        thoughts = [{"text": piece, "thought": True} for piece in split_text(answer.thinking)]
        return thoughts + [{"text": piece} for piece in split_text(answer.text)]
