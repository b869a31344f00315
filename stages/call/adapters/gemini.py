"""The adapter for Gemini's generateContent API."""

from urllib.parse import quote

from yarl import URL

from schemas.calls import Prompt, Usage
from stages.call.adapters.base import ApiAdapter, Completion, make_answer_schema
from stages.call.adapters.usage import add_unitemised_tokens, get_count, merge_usage
from stages.call.providers import JsonObject


class GeminiAdapter(ApiAdapter):
    def make_url(self, is_streamed: bool) -> URL:
        name = quote(self.model.model_id.removeprefix("models/"), safe="")
        if is_streamed:
            url = self._join_url(f"/v1beta/models/{name}:streamGenerateContent")
            return url.update_query(alt="sse")
        return self._join_url(f"/v1beta/models/{name}:generateContent")

    def make_api_headers(self) -> dict[str, str]:
        return {"x-goog-api-key": self.endpoint.key} if self.endpoint.key else {}

    def make_fields(self, prompt: Prompt) -> JsonObject:
        config: JsonObject = {"maxOutputTokens": self.output_cap}
        fields: JsonObject = {
            "contents": [{"role": "user", "parts": [{"text": prompt.shared + prompt.query}]}],
            "generationConfig": config,
        }
        if prompt.system:
            fields["systemInstruction"] = {"parts": [{"text": prompt.system}]}
        if self.generation.temperature is not None:
            config["temperature"] = self.generation.temperature
        if self.generation.structured:
            config["responseMimeType"] = "application/json"
            config["responseJsonSchema"] = make_answer_schema(prompt)
        return fields

    def make_cap_fields(self, output_cap: int) -> JsonObject:
        return {"generationConfig": {"maxOutputTokens": output_cap}}

    def parse_document(self, document: JsonObject, completion: Completion) -> None:
        completion.id = document.get("responseId") or completion.id
        completion.served_model = document.get("modelVersion") or completion.served_model
        merge_usage(completion.usage_fields, document.get("usageMetadata") or {})
        if block_reason := (document.get("promptFeedback") or {}).get("blockReason"):
            completion.finish_reason, completion.is_refused = str(block_reason), True
        candidate = (document.get("candidates") or [{}])[0]
        if reason := candidate.get("finishReason"):
            completion.finish_reason = str(reason)
        for part in (candidate.get("content") or {}).get("parts") or ():
            if text := part.get("text"):
                (completion.thinking if part.get("thought") else completion.text).append(text)

    def parse_usage(self, fields: JsonObject) -> Usage:
        thinking_count = get_count(fields, "thoughtsTokenCount")
        usage = Usage(
            get_count(fields, "promptTokenCount"),
            get_count(fields, "candidatesTokenCount") + thinking_count,
            get_count(fields, "cachedContentTokenCount"),
            thinking_tokens=thinking_count,
        )
        total = get_count(fields, "totalTokenCount") - get_count(fields, "toolUsePromptTokenCount")
        return add_unitemised_tokens(usage, total)
