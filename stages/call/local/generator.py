"""Generates a reply with a local model, synchronously."""

import hashlib
import re
import time
from threading import Event, Lock

import orjson
import torch

from schemas.calls import ANSWER_CUE, Attempt, Prompt, Reply, Usage
from schemas.settings import GenerationSettings
from stages.call.local.decoder import Decoder, GenerationInterruptedError
from stages.call.local.weights import load_weights

RATIONALE_TOKENS = 40
CITATION_TOKENS = 12
LABEL_TOKENS = 16  # reserved for the field labels inserted between generated text
_TEXT_LABELS = ("\nRationale:", "\nReturns used:")
_JSON_LABELS = ('", "rationale": "', '", "returns": [')
# A colon could start a second answer line, which would override the first.
_RATIONALE_END = re.compile(r'[\n:："<{\\]|(?<=[a-z)][.!?])')
_CITATION_END = re.compile(r"[^\d, ]")


class TextGenerator:
    """A causal language model whose answer is constrained to `Prompt.choices`. Thread-safe."""

    def __init__(self, name: str) -> None:
        self._weights = weights = load_weights(name)
        self.revision = weights.revision
        self._decoder = Decoder(weights.model, weights.cache_mode)
        self._lock = Lock()

    def generate_reply(
        self, prompt: Prompt, generation: GenerationSettings, repeat: int, stop: Event | None = None
    ) -> Reply:
        """Return the reply to `prompt`, which is `skipped` if another thread sets `stop`."""
        with self._lock, torch.inference_mode():
            seed = _compute_seed(prompt, repeat)
            self._decoder.start_reply(generation.temperature or 0.0, seed, stop)
            try:
                return self._decode_reply(prompt, generation)
            except GenerationInterruptedError:
                return Reply("skipped", detail="interrupted")
            except RuntimeError as error:  # torch's out-of-memory error
                return Reply("failed", detail=f"The local model failed: {error}")

    def _decode_reply(self, prompt: Prompt, generation: GenerationSettings) -> Reply:
        start_time, weights = time.perf_counter(), self._weights
        prefill, space = ('{"class": "', "") if generation.structured else (ANSWER_CUE, " ")
        tokens, shared_count = weights.encode_prompt(prompt, prefill)
        sequences = [weights.encode_continuation(prefill, space + name) for name in prompt.choices]
        required_count = len(tokens) + max(map(len, sequences)) + LABEL_TOKENS
        if (free_count := weights.context_length - required_count) < 0:
            detail = (
                f"The prompt and answer require {required_count} tokens, but the context length is "
                f"{weights.context_length}. Use fewer --shots or --ways, or another model."
            )
            return Reply("failed", detail=detail)

        reused_count = self._decoder.read_prompt(tokens, shared_count)
        prefill_ms = 1000 * (time.perf_counter() - start_time)
        choice = prompt.choices[self._decoder.choose_sequence(sequences)]
        max_tokens = min(free_count, generation.max_tokens or free_count)
        text = self._explain_choice(choice, prompt, generation.structured, max_tokens)
        usage = Usage(len(tokens), self._decoder.length - len(tokens), reused_count)
        attempt = Attempt(
            limit_ms=0.0,
            connect_ms=0.0,
            first_byte_ms=prefill_ms,
            body_ms=1000 * (time.perf_counter() - start_time) - prefill_ms,
            backoff_ms=0.0,
            first_token_ms=prefill_ms,
            status=None,
            request_id=None,
            error=None,
            usage=usage,
            cost_usd=0.0,
        )
        return Reply("stop", text, detail="stop", usage=usage, attempts=(attempt,))

    def _explain_choice(self, choice: str, prompt: Prompt, is_json: bool, max_tokens: int) -> str:
        """Generate a rationale and citations for `choice`, and return the complete reply text."""
        labels = _JSON_LABELS if is_json else _TEXT_LABELS
        rationale_limit = min(RATIONALE_TOKENS, max_tokens)
        rationale, is_complete = self._generate_field(labels[0], _RATIONALE_END, rationale_limit)
        rationale += "" if is_complete else "…"
        cited = []
        if prompt.citable:
            citation_limit = min(CITATION_TOKENS, max_tokens - rationale_limit)
            citation, is_complete = self._generate_field(labels[1], _CITATION_END, citation_limit)
            cited = [*map(int, re.findall(r"\d{1,9}", citation))][: None if is_complete else -1]
        if is_json:
            answer = {"class": choice, "rationale": rationale, "returns": cited}
            return orjson.dumps(answer).decode()
        text = f"{ANSWER_CUE} {choice}{labels[0]} {rationale}"
        return f"{text}{labels[1]} {', '.join(map(str, cited))}" if prompt.citable else text

    def _generate_field(self, label: str, end: re.Pattern[str], limit: int) -> tuple[str, bool]:
        """Return the text generated after `label`, and whether it ended within `limit` tokens."""
        self._decoder.append_tokens(self._weights.encode_continuation(ANSWER_CUE + " x", label))
        tokens: list[int] = []
        text = ""
        for _ in range(limit):
            if (token := self._decoder.sample_token()) in self._weights.end_tokens:
                return text, True
            tokens.append(token)
            text = self._weights.decode_tokens(tokens).lstrip()
            if match := end.search(text):
                return text[: match.start()].rstrip(), True
            self._decoder.append_tokens([token])
        return text.rstrip(), False


def _compute_seed(prompt: Prompt, repeat: int) -> int:
    encoded = orjson.dumps([prompt.system, prompt.shared, prompt.query, repeat])
    return int.from_bytes(hashlib.sha256(encoded).digest()[:7])
