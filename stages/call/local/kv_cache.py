"""Detects the `CacheMode` in which a model's logits equal those of one uncached forward pass."""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import suppress
from enum import Enum, auto
from itertools import pairwise
from typing import Any

import torch
from transformers.cache_utils import DynamicCache, DynamicLayer, DynamicSlidingWindowLayer

_STATIC_ROPE_TYPES = ("default", "linear", "yarn", "llama3", "proportional")
_PROBE_LENGTH = 20


class CacheMode(Enum):
    CHUNKED = auto()
    """Any number of tokens can be appended to the cache in one pass, or cropped from it."""
    STEPWISE = auto()
    """The prompt takes one pass, and each later token its own, as in `model.generate`."""
    DISABLED = auto()
    """Each pass reads the whole sequence."""


def run_forward(
    model: Any, tokens: Sequence[int], cache: Any, use_cache: bool = True, logit_count: int = 1
) -> tuple[torch.Tensor, Any]:
    """Return `model`'s logits for the last `logit_count` of `tokens`, and the new cache or None."""
    is_renamed = "cache" in inspect.signature(model.forward).parameters  # during transformers 5
    cache_name = "cache" if is_renamed else "past_key_values"
    token_ids = torch.tensor([tokens], device=model.device)
    arguments = {} if cache is None else {cache_name: cache}
    output = model(token_ids, use_cache=use_cache, logits_to_keep=logit_count, **arguments)
    new_cache = getattr(output, cache_name, None) if use_cache else None
    return output.logits[0, -logit_count:].float().cpu(), new_cache


@torch.inference_mode()
def detect_cache_mode(model: Any) -> CacheMode:
    """Return the fastest mode that reproduces `model`'s single-pass logits on a probe sequence.

    `CHUNKED` also requires a cache of plain keys and values, because an error in a recurrent
    state can be too small to measure on the probe. Raise ValueError if `model` is not causal.
    """
    vocabulary_size = model.get_input_embeddings().num_embeddings
    generator = torch.Generator().manual_seed(0)
    tokens = torch.randint(vocabulary_size, (_PROBE_LENGTH,), generator=generator).tolist()
    expected, _ = run_forward(model, tokens, None, use_cache=False, logit_count=_PROBE_LENGTH)
    tolerance = torch.finfo(model.dtype).eps ** 0.5

    def is_exact(mode: CacheMode, chunk_ends: Sequence[int]) -> bool:
        cache, rows = make_cache(mode), []
        for start, end in pairwise([0, *chunk_ends]):
            use_cache = mode is not CacheMode.DISABLED
            logits, cache = run_forward(model, tokens[start:end], cache, use_cache)
            rows.append(logits[0])
        reference = expected[[end - 1 for end in chunk_ends]]
        spread = (reference - reference.mean(dim=1, keepdim=True)).norm()
        return bool((torch.stack(rows) - reference).norm() <= tolerance * spread)

    default_cache = None
    with suppress(Exception):  # an unsupported use of the cache raises any type of error
        _, default_cache = run_forward(model, tokens[:2], None)
        if _is_key_value_cache(default_cache) and is_exact(CacheMode.CHUNKED, [7, 15, 19, 20]):
            return CacheMode.CHUNKED
    with suppress(Exception):
        if is_exact(CacheMode.STEPWISE, [16, 17, 18, 19, 20]):
            return CacheMode.STEPWISE
    if default_cache is None and not is_exact(CacheMode.DISABLED, [2]):
        raise ValueError("It is not causal: its logits depend on later tokens.")
    return CacheMode.DISABLED


def make_cache(mode: CacheMode) -> DynamicCache | None:
    """Return the cache for a new sequence in `mode`; None selects the model's default cache.

    Unlike the default, a cache without a config keeps the tokens outside a sliding window. It
    can therefore be cropped, and only the attention mask applies the window, as in one pass.
    """
    return DynamicCache() if mode is CacheMode.CHUNKED else None


def get_rope_state(model: Any, length: int) -> tuple[int, ...]:
    """Return a key that is equal for two values of `length` only if their RoPE frequencies are.

    LongRoPE and dynamic RoPE re-encode every position when the sequence grows past a threshold,
    which invalidates the cache. The result is empty if the frequencies are constant.
    """
    config = model.config.get_text_config()
    state: list[int] = []
    for parameters in _iter_rope_parameters(getattr(config, "rope_parameters", None)):
        if parameters["rope_type"] == "longrope":
            state.append(length > parameters["original_max_position_embeddings"])
        elif parameters["rope_type"] == "dynamic":
            state.append(max(length, config.max_position_embeddings))
        elif parameters["rope_type"] not in _STATIC_ROPE_TYPES:
            state.append(length)
    return tuple(state)


def _iter_rope_parameters(parameters: object) -> Iterator[dict[str, Any]]:
    """Yield each RoPE parameter set in `parameters`, which is one set or a set per layer type."""
    if isinstance(parameters, dict):
        if "rope_type" in parameters:
            yield parameters
        for value in parameters.values():
            yield from _iter_rope_parameters(value)


def _is_key_value_cache(cache: Any) -> bool:
    """Return whether `cache` stores only keys and values. Cache subclasses add other state."""
    return type(cache) is DynamicCache and all(
        type(layer) in (DynamicLayer, DynamicSlidingWindowLayer) for layer in cache.layers
    )
