"""Categories of finish reasons. One table serves all protocols, because gateways mix them."""

from typing import Literal

FinishCategory = Literal["stop", "truncated", "refused", "overflow", "broken"]
"""`broken` is a server failure or an unknown reason; another attempt may succeed."""

_CATEGORY_BY_REASON: dict[str, FinishCategory] = {
    # The empty reason is a non-streamed reply without one. The transport rejects such a stream.
    **dict.fromkeys(("", "stop", "end_turn", "stop_sequence", "eos", "eos_token"), "stop"),
    **dict.fromkeys(("complete", "completed", "normal"), "stop"),
    **dict.fromkeys(("length", "max_tokens", "max_output_tokens", "continuation"), "truncated"),
    **dict.fromkeys(("content_filter", "content_filtered", "guardrail_intervened"), "refused"),
    **dict.fromkeys(("refusal", "sensitive", "safety", "recitation", "language"), "refused"),
    **dict.fromkeys(("blocklist", "prohibited_content", "spii", "model_armor"), "refused"),
    **dict.fromkeys(("model_context_window_exceeded", "model_length"), "overflow"),
}


def classify_finish_reason(reason: str) -> FinishCategory:
    return _CATEGORY_BY_REASON.get(reason.lower(), "broken")
