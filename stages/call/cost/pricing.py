"""Computes the cost of a call from the user's price or from the genai-prices list."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

from schemas.calls import Usage
from schemas.models import Model, Price
from stages.call.adapters.endpoints import get_price_list
from stages.call.providers import get_provider

if TYPE_CHECKING:
    from genai_prices.types import ModelPrice


@dataclass(frozen=True, slots=True)
class _PriceTier:
    """USD per million tokens, for every token of a call with over `threshold` input tokens."""

    threshold: int
    input: float
    output: float
    cache_read: float
    cache_write: float
    thinking: float
    usd_per_call: float = 0.0

    def compute_cost(self, usage: Usage) -> float:
        uncached_tokens = usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens
        micro_usd = (
            max(uncached_tokens, 0) * self.input
            + usage.cache_read_tokens * self.cache_read
            + usage.cache_write_tokens * self.cache_write
            + max(usage.output_tokens - usage.thinking_tokens, 0) * self.output
            + usage.thinking_tokens * self.thinking
        )
        return micro_usd / 1e6 + self.usd_per_call

    def compute_max_cost(self, input_tokens: int, output_tokens: int) -> float:
        micro_usd = input_tokens * max(self.input, self.cache_read, self.cache_write)
        micro_usd += output_tokens * max(self.output, self.thinking)
        return micro_usd / 1e6 + self.usd_per_call


type _TierLookup = Callable[[int | None, str | None], list[_PriceTier]]
"""Maps a Unix minute (None: all times) and a service tier to tiers, highest threshold first."""


class ModelPricing:
    """The prices of one model. A cost of None means unknown."""

    def __init__(self, model_id: str, price_list: str | None, price: Price | None) -> None:
        """Use `price` if given, or else the genai-prices provider `price_list`, loaded on use."""
        self.is_fixed = price is not None
        self._model_id, self._price_list, self._price = model_id, price_list, price

    @property
    def is_known(self) -> bool:
        """Whether the model has a price. The first access may block to load genai-prices."""
        return self._tier_lookup is not None

    def compute_cost(self, usage: Usage, service_tier: str | None = None) -> float | None:
        """Return the USD cost of `usage`, at standard prices if `service_tier` is unlisted."""
        if self._tier_lookup is None:
            return None
        # Some vendors' prices depend on the time of day.
        for tier in self._tier_lookup(int(time.time() // 60), service_tier):
            if usage.input_tokens > tier.threshold:
                break
        return tier.compute_cost(usage)

    def compute_max_cost(
        self, input_tokens: int, max_output_tokens: int, service_tiers: Iterable[str] = ()
    ) -> float | None:
        """Return the maximum USD over all hours, cache states, standard and `service_tiers`."""
        if self._tier_lookup is None:
            return None
        return max(
            tier.compute_max_cost(input_tokens, max_output_tokens)
            for service_tier in (None, *service_tiers)
            for tier in self._tier_lookup(None, service_tier)
            if tier.threshold <= input_tokens
        )

    @cached_property
    def _tier_lookup(self) -> _TierLookup | None:
        if price := self._price:
            read_price = price.input if price.cache_read is None else price.cache_read
            write_price = price.input if price.cache_write is None else price.cache_write
            tier = _PriceTier(0, price.input, price.output, read_price, write_price, price.output)
            return lambda _minute, _service_tier: [tier]
        # Without a provider id, genai-prices would guess one, and price a local model as hosted.
        return _load_tier_lookup(self._price_list, self._model_id) if self._price_list else None


def get_pricing(model: Model) -> ModelPricing:
    """Return the pricing of `model`. Offline and self-hosted models are free by default."""
    provider = get_provider(model) if model.is_llm else None
    if provider is None or provider.is_self_hosted:
        return ModelPricing(model.model_id, None, model.price or Price(input=0, output=0))
    model_id = model.model_id.removeprefix(provider.model_id_prefix)
    return ModelPricing(model_id, get_price_list(model), model.price)


def _load_tier_lookup(provider_id: str, model_id: str) -> _TierLookup | None:
    import genai_prices

    try:
        price = genai_prices.calc_price(genai_prices.Usage(), model_id, provider_id=provider_id)
    except LookupError:
        return None
    listed = price.model.prices
    periods = [period.prices for period in listed] if isinstance(listed, list) else [listed]

    @lru_cache(maxsize=32)
    def get_tiers(minute: int | None, service_tier: str | None) -> list[_PriceTier]:
        if minute is None and not service_tier:
            return [tier for prices in periods for tier in _convert_prices(prices)]
        timestamp = datetime.fromtimestamp(time.time() if minute is None else minute * 60, UTC)
        # Vendors name the same choice in different fields: Anthropic's fast tier is a `speed`.
        context = dict.fromkeys(("service_tier", "speed", "processing"), service_tier or "")
        return _convert_prices(price.model.get_prices(timestamp, context))

    return get_tiers


def _convert_prices(prices: ModelPrice) -> list[_PriceTier]:
    """Convert `prices` from decimals to floats, which makes costs 50 times faster to compute."""
    from genai_prices.types import TieredPrices

    def get_rate(name: str, threshold: int, default: float = 0.0) -> float:
        price = getattr(prices, name)
        if isinstance(price, TieredPrices):
            price = [price.base, *(t.price for t in price.tiers if t.start <= threshold)][-1]
        return default if price is None else float(price)

    tiered_prices = [price for price in vars(prices).values() if isinstance(price, TieredPrices)]
    thresholds = {0} | {tier.start for price in tiered_prices for tier in price.tiers}
    return [
        _PriceTier(
            threshold,
            input_rate := get_rate("input_mtok", threshold),
            output_rate := get_rate("output_mtok", threshold),
            cache_read=get_rate("cache_read_mtok", threshold, input_rate),
            cache_write=get_rate("cache_write_mtok", threshold, input_rate),
            thinking=get_rate("output_reasoning_mtok", threshold, output_rate),
            usd_per_call=get_rate("requests_kcount", threshold) / 1000,
        )
        for threshold in sorted(thresholds, reverse=True)
    ]
