"""The base class of API adapters. Register a subclass in `registry.ADAPTERS`."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar

import orjson
from yarl import URL

from schemas.calls import Prompt, Usage
from schemas.errors import InputError
from schemas.models import Model
from schemas.settings import GenerationSettings
from stages.call.adapters.endpoints import resolve_endpoint
from stages.call.providers import JsonObject

_EFFORTS = ("minimal", "low", "medium", "high", "xhigh", "max")
_THINKING_TOKENS_BY_EFFORT = {"high": 16_384, "xhigh": 24_576, "max": 24_576}
_MIN_ANSWER_TOKENS = 512


@dataclass(slots=True)
class Completion:
    """The content of a response, accumulated over the events of a stream."""

    text: list[str] = field(default_factory=list)
    thinking: list[str] = field(default_factory=list)
    finish_reason: str = ""  # in the provider's spelling
    is_refused: bool = False
    usage_fields: JsonObject = field(default_factory=dict)  # in the provider's spelling
    id: object = None
    served_model: object = None
    service_tier: object = None  # some APIs report it in `usage_fields` instead
    is_complete: bool = False  # whether the stream's end marker has arrived
    error: JsonObject | None = None  # an error document in a response with status 200


class ApiAdapter(ABC):
    """Encodes one model's requests and parses its responses. Parsing may raise `PARSE_ERRORS`."""

    STREAM_FIELDS: ClassVar[bytes] = b""
    MODEL_LIST_PATH: ClassVar[str | None] = None
    REQUIRES_CACHE_WARMING: ClassVar[bool] = False
    """Whether a prompt prefix is cached only after the first response to it."""

    def __init__(self, model: Model, generation: GenerationSettings) -> None:
        self.model, self.generation, self.endpoint = model, generation, resolve_endpoint(model)
        reasoning = (generation.reasoning or "").strip().lower()
        self._extra_fields = _merge_fields(self._get_thinking_fields(reasoning), model.extra_body)
        budget_tokens = int(reasoning) if reasoning.isdecimal() else 0
        thinking_tokens = _THINKING_TOKENS_BY_EFFORT.get(reasoning, budget_tokens)
        default_cap = self.endpoint.provider.output_cap + thinking_tokens
        self.output_cap = generation.max_tokens or default_cap
        self.min_output_cap = generation.max_tokens or _MIN_ANSWER_TOKENS + budget_tokens
        self._is_cap_field_renamed = False

    @abstractmethod
    def make_url(self, is_streamed: bool) -> URL: ...

    @abstractmethod
    def make_fields(self, prompt: Prompt) -> JsonObject: ...

    def make_cap_fields(self, output_cap: int) -> JsonObject:
        """Return the request fields that limit the output to `output_cap` tokens."""
        return {"max_tokens": output_cap}

    @abstractmethod
    def parse_document(self, document: JsonObject, completion: Completion) -> None:
        """Add `document`, a whole response or one stream event, to `completion`."""

    @abstractmethod
    def parse_usage(self, fields: JsonObject) -> Usage: ...

    def make_api_headers(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self.endpoint.key}"} if self.endpoint.key else {}

    def adapt_to_error(self, message: str) -> None:  # noqa: B027
        """Change the format of later requests if the server's error `message` requires it."""

    def make_headers(self) -> dict[str, str]:
        headers = {"Content-Type": "application/json", **self.make_api_headers()}
        if self.endpoint.basic_auth:
            headers["Authorization"] = f"Basic {self.endpoint.basic_auth}"
        return headers

    def encode_request(self, prompt: Prompt) -> bytes:
        fields, extra_fields = self.make_fields(prompt), self._extra_fields
        return orjson.dumps(_merge_fields(fields, extra_fields) if extra_fields else fields)

    def apply_output_cap(self, body: bytes, output_cap: int) -> bytes:
        if output_cap == self.output_cap and not self._is_cap_field_renamed:
            return body
        return orjson.dumps(_merge_fields(orjson.loads(body), self.make_cap_fields(output_cap)))

    def _join_url(self, path: str) -> URL:
        base = self.endpoint.url
        return base.with_path(base.raw_path.rstrip("/") + path, encoded=True, keep_query=True)

    def _get_thinking_fields(self, reasoning: str) -> JsonObject:
        thinking = self.endpoint.provider.thinking
        if not reasoning:
            return {}
        if reasoning in ("on", "off", "none", "0"):
            return thinking.on if reasoning == "on" else thinking.off
        if thinking.effort and reasoning in _EFFORTS:
            return thinking.effort(reasoning)
        if thinking.budget and reasoning.isdecimal() and len(reasoning) < 9:
            return thinking.budget(int(reasoning))
        choices = ", ".join(["off", "on", *(_EFFORTS if thinking.effort else ())])
        raise InputError(
            f"{self.model.name} does not support --reasoning {reasoning!r}. Use one of {choices}"
            + (", or a number of tokens." if thinking.budget else ".")
        )


def make_answer_schema(prompt: Prompt) -> JsonObject:
    properties = {
        "class": {"type": "string", "enum": prompt.choices},
        "rationale": {"type": "string"},
        "returns": {"type": "array", "items": {"type": "integer"}},
    }
    constraints = {"required": list(properties), "additionalProperties": False}
    return {"type": "object", "properties": properties, **constraints}


def _merge_fields(base: JsonObject, overrides: JsonObject) -> JsonObject:
    """Return `base` recursively merged with `overrides`, in which None removes a field."""
    result = dict(base)
    for name, value in overrides.items():
        if value is None:
            result.pop(name, None)
        elif isinstance(value, dict) and isinstance(result.get(name), dict):
            result[name] = _merge_fields(result[name], value)
        else:
            result[name] = value
    return result
