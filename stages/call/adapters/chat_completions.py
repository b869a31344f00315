"""The adapter for OpenAI's Chat Completions API, which most other servers also implement."""

import zlib
from functools import cached_property

import orjson
from yarl import URL

from schemas.calls import Prompt, Usage
from stages.call.adapters.base import ApiAdapter, Completion, make_answer_schema
from stages.call.adapters.usage import add_unitemised_tokens, get_count, merge_usage
from stages.call.providers import JsonObject


class ChatCompletionsAdapter(ApiAdapter):
    STREAM_FIELDS = b',"stream":true,"stream_options":{"include_usage":true}'
    MODEL_LIST_PATH = "/models"

    @cached_property
    def _has_new_fields(self) -> bool:
        endpoint = self.endpoint
        return endpoint.is_vendor and endpoint.url.host in endpoint.provider.new_field_hosts

    def make_url(self, is_streamed: bool) -> URL:
        return self._join_url("/chat/completions")

    def adapt_to_error(self, message: str) -> None:
        # OpenAI's reasoning models reject `max_tokens`, but other servers silently ignore
        # `max_completion_tokens`. An unknown server therefore gets the former until it rejects it.
        self._is_cap_field_renamed |= "max_completion_tokens" in message and "max_tokens" in message

    def make_fields(self, prompt: Prompt) -> JsonObject:
        user = {"role": "user", "content": prompt.shared + prompt.query}
        system = [{"role": "system", "content": prompt.system}] if prompt.system else []
        fields: JsonObject = {
            "model": self.model.model_id,
            "messages": [*system, user],
            "max_completion_tokens" if self._has_new_fields else "max_tokens": self.output_cap,
        }
        if self.generation.temperature is not None:
            fields["temperature"] = self.generation.temperature
        if self._has_new_fields:
            fields["prompt_cache_key"] = f"hrrp-{zlib.crc32(prompt.shared.encode()):08x}"
        if self.generation.structured and self.endpoint.provider.supports_json_schema:
            schema = {"name": "answer", "strict": True, "schema": make_answer_schema(prompt)}
            fields["response_format"] = {"type": "json_schema", "json_schema": schema}
        elif self.generation.structured:
            fields["response_format"] = {"type": "json_object"}
            text = orjson.dumps(make_answer_schema(prompt)).decode()
            user["content"] += f"\n\nReply with one json object that fits this schema: {text}"
        return fields

    def make_cap_fields(self, output_cap: int) -> JsonObject:
        if self._has_new_fields or self._is_cap_field_renamed:
            return {"max_tokens": None, "max_completion_tokens": output_cap}
        return {"max_tokens": output_cap}

    def parse_document(self, document: JsonObject, completion: Completion) -> None:
        completion.id = document.get("id") or completion.id
        completion.served_model = document.get("model") or completion.served_model
        if usage := document.get("usage"):
            merge_usage(completion.usage_fields, usage)
        if service_tier := document.get("service_tier"):
            completion.service_tier = service_tier
        if not (choices := document.get("choices")):
            return
        choice = choices[0]
        if choice.get("error"):
            completion.error = choice
        if reason := choice.get("finish_reason"):
            completion.finish_reason = str(reason)
        message = choice.get("message") or choice.get("delta") or {}
        if reasoning := message.get("reasoning_content") or message.get("reasoning"):
            completion.thinking.append(reasoning)
        if refusal := message.get("refusal"):
            completion.is_refused = True
            completion.text.append(refusal)
        if content := message.get("content"):
            if not isinstance(content, str):
                content = "".join(part["text"] for part in content if part.get("type") == "text")
            completion.text.append(content)

    def parse_usage(self, fields: JsonObject) -> Usage:
        details = fields.get("prompt_tokens_details")
        usage = Usage(
            get_count(fields, "prompt_tokens"),
            get_count(fields, "completion_tokens"),
            get_count(details, "cached_tokens") or get_count(fields, "prompt_cache_hit_tokens"),
            get_count(details, "cache_write_tokens"),
            get_count(fields.get("completion_tokens_details"), "reasoning_tokens"),
        )
        return add_unitemised_tokens(usage, get_count(fields, "total_tokens"))
