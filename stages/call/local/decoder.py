"""Runs a causal model token by token, reusing the cached prefix of the previous prompt."""

from collections.abc import Sequence
from itertools import pairwise, takewhile
from threading import Event
from typing import Any

import torch

from stages.call.local.kv_cache import CacheMode, get_rope_state, make_cache, run_forward

CHUNK_TOKENS = 128  # the granularity of prefill and of prefix reuse


class GenerationInterruptedError(Exception):
    """Raised in a forward pass after the `stop_event` of `Decoder.start_reply` is set."""


class Decoder:
    """One sequence of tokens and the model's key-value cache for it.

    Its logits equal those of one forward pass over the whole sequence, up to rounding.
    """

    def __init__(self, model: Any, cache_mode: CacheMode) -> None:
        self.length = 0  # tokens
        self._model, self._cache_mode = model, cache_mode
        self._cache: Any = None
        self._processed_tokens: list[int] = []
        self._chunks: list[Sequence[int]] = []
        self._pending_tokens: list[int] = []
        self._logits = torch.empty(0)
        self._temperature = 0.0
        self._rng = torch.Generator()
        self._stop_event: Event | None = None
        for module in model.modules():
            if isinstance(module, torch.nn.ModuleList):
                for layer in module:
                    layer.register_forward_pre_hook(self._raise_if_stopped)

    def start_reply(self, temperature: float, seed: int, stop_event: Event | None) -> None:
        """Configure the sampling of the next reply. A `temperature` of 0 is greedy decoding."""
        self._temperature, self._stop_event = temperature, stop_event
        self._rng.manual_seed(seed)

    def read_prompt(self, tokens: Sequence[int], shared_count: int) -> int:
        """Prefill `tokens`, whose first `shared_count` may recur. Return the reused token count.

        Rounding depends on where chunks end. Only whole chunks are reused, and their ends depend
        on this prompt alone, so the reply does not depend on which prompt came before.
        """
        starts = [*range(0, shared_count, CHUNK_TOKENS)]
        starts += range(shared_count, len(tokens), CHUNK_TOKENS)
        chunks = [tokens[start:end] for start, end in pairwise([*starts, len(tokens)])]
        if self._cache_mode is not CacheMode.CHUNKED or self._is_rope_changed(1, len(tokens)):
            chunks = [tokens]
        pairs = zip(chunks[:-1], self._chunks, strict=False)
        reused = [new for new, _ in takewhile(lambda pair: pair[0] == pair[1], pairs)]
        self._truncate_cache(sum(map(len, reused)))
        for chunk in chunks[len(reused) :]:
            self._process_tokens(chunk)
        self._chunks, self._pending_tokens, self.length = chunks, [], len(tokens)
        return sum(map(len, reused))

    def append_tokens(self, tokens: Sequence[int]) -> None:
        """Append `tokens` to the sequence, deferring the forward pass until logits are required."""
        self._pending_tokens.extend(tokens)
        self.length += len(tokens)

    def sample_token(self) -> int:
        """Sample the next token without appending it."""
        return self._sample_index(self._compute_log_probabilities())

    def choose_sequence(self, sequences: Sequence[Sequence[int]]) -> int:
        """Append one of `sequences` by constrained decoding, and return its index."""
        candidates = list(range(len(sequences)))
        depth = 0
        while len(candidates) > 1:
            complete = [index for index in candidates if len(sequences[index]) == depth]
            next_tokens = {i: sequences[i][depth] for i in candidates if i not in complete}
            token = self._choose_token(sorted({*next_tokens.values()}), can_end=bool(complete))
            if token is None:
                return complete[0]
            self.append_tokens([token])
            candidates = [index for index, next_token in next_tokens.items() if next_token == token]
            depth += 1
        self.append_tokens(sequences[candidates[0]][depth:])
        return candidates[0]

    def _choose_token(self, options: list[int], can_end: bool) -> int | None:
        """Sample one of `options` or, if `can_end`, None with the remaining probability mass."""
        if len(options) + can_end == 1:
            return options[0] if options else None
        log_weights = self._compute_log_probabilities()[options]
        if can_end:
            end_log_weight = (1 - log_weights.exp().sum()).clamp(min=0).log()
            log_weights = torch.cat([log_weights, end_log_weight[None]])
        return [*options, None][self._sample_index(log_weights)]

    def _sample_index(self, log_weights: torch.Tensor) -> int:
        if self._temperature == 0:
            return int(log_weights.argmax())
        weights = ((log_weights - log_weights.max()).double() / self._temperature).softmax(dim=0)
        return int(torch.multinomial(weights, 1, generator=self._rng))

    def _compute_log_probabilities(self) -> torch.Tensor:
        if self._pending_tokens:
            self._process_tokens(self._pending_tokens)
            self._pending_tokens = []
        return self._logits.log_softmax(dim=0)

    def _raise_if_stopped(self, *_: object) -> None:
        if self._stop_event is not None and self._stop_event.is_set():
            raise GenerationInterruptedError

    def _process_tokens(self, tokens: Sequence[int]) -> None:
        cached_length = len(self._processed_tokens)
        self._processed_tokens.extend(tokens)
        if self._cache is None or self._is_rope_changed(cached_length, len(self._processed_tokens)):
            self._cache, self._chunks = make_cache(self._cache_mode), []
            passes = [self._processed_tokens]
        elif self._cache_mode is CacheMode.CHUNKED:
            passes = [list(tokens)]
        else:
            passes = [[token] for token in tokens]
        use_cache = self._cache_mode is not CacheMode.DISABLED
        try:
            for pass_tokens in passes:
                logits, self._cache = run_forward(self._model, pass_tokens, self._cache, use_cache)
        except BaseException:
            self._chunks = []  # some layers have cached these tokens, and some have not
            raise
        self._logits = logits[0]

    def _is_rope_changed(self, old_length: int, new_length: int) -> bool:
        return get_rope_state(self._model, old_length) != get_rope_state(self._model, new_length)

    def _truncate_cache(self, length: int) -> None:
        """Truncate the cache to `length` tokens. `length` is 0 unless the mode is `CHUNKED`."""
        del self._processed_tokens[length:]
        if length:
            self._cache.crop(length - self._cache.get_seq_length())
        else:
            self._cache = None
