"""The adapter for Anthropic's Messages API."""

from yarl import URL

from schemas.calls import Prompt, Usage
from stages.call.adapters.base import ApiAdapter, Completion, make_answer_schema
from stages.call.adapters.usage import add_unitemised_tokens, get_count, merge_usage
from stages.call.providers import JsonObject

_VERSION = "2023-06-01"  # later versions reject `temperature` for every model


class AnthropicAdapter(ApiAdapter):
    STREAM_FIELDS = b',"stream":true'
    MODEL_LIST_PATH = "/v1/models"
    REQUIRES_CACHE_WARMING = True

    def make_url(self, is_streamed: bool) -> URL:
        return self._join_url("/v1/messages")

    def make_api_headers(self) -> dict[str, str]:
        return {"anthropic-version": _VERSION, **super().make_api_headers()}

    def make_fields(self, prompt: Prompt) -> JsonObject:
        blocks: list[JsonObject] = [
            {"type": "text", "text": prompt.shared, "cache_control": {"type": "ephemeral"}},
            {"type": "text", "text": prompt.query},
        ]
        fields: JsonObject = {
            "model": self.model.model_id,
            "max_tokens": self.output_cap,
            "messages": [{"role": "user", "content": [block for block in blocks if block["text"]]}],
        }
        if prompt.system:
            fields["system"] = prompt.system
        if self.generation.temperature is not None:
            fields["temperature"] = self.generation.temperature
        if self.generation.structured:
            output_format = {"type": "json_schema", "schema": make_answer_schema(prompt)}
            fields["output_config"] = {"format": output_format}
        return fields

    def parse_document(self, document: JsonObject, completion: Completion) -> None:
        message = document.get("message") or document
        completion.id = message.get("id") or completion.id
        completion.served_model = message.get("model") or completion.served_model
        if usage := message.get("usage"):
            merge_usage(completion.usage_fields, usage)
        completion.is_complete = document.get("type") == "message_stop"
        delta: JsonObject = document.get("delta") or document.get("content_block") or {}
        for block in [delta] if delta else message.get("content") or ():
            block_type = block.get("type")
            if block_type in ("text", "text_delta") and block["text"]:
                completion.text.append(block["text"])
            elif block_type in ("thinking", "thinking_delta") and block.get("thinking"):
                completion.thinking.append(block["thinking"])
        if reason := (delta or message).get("stop_reason"):
            completion.finish_reason = str(reason)

    def parse_usage(self, fields: JsonObject) -> Usage:
        read_count = get_count(fields, "cache_read_input_tokens")
        write_count = get_count(fields, "cache_creation_input_tokens")
        usage = Usage(
            get_count(fields, "input_tokens") + read_count + write_count,
            get_count(fields, "output_tokens"),
            read_count,
            write_count,
            get_count(fields.get("output_tokens_details"), "thinking_tokens"),
        )
        return add_unitemised_tokens(usage, get_count(fields, "total_tokens"))
