import subprocess
import sys
from datetime import UTC, datetime
from types import SimpleNamespace

import genai_prices
import pytest
from genai_prices.data_snapshot import get_snapshot

from schemas.calls import Usage
from schemas.models import Model, Price
from stages.call.cost import pricing
from stages.call.cost.pricing import ModelPricing, get_pricing

USAGES = [
    Usage(900, 100),
    Usage(5000, 700, cache_read_tokens=3000, cache_write_tokens=1000, thinking_tokens=600),
    Usage(200_000, 10),
    Usage(300_000, 10, cache_write_tokens=300_000),
]


def get_listed_cost(usage, name, provider_id, timestamp):
    genai_usage = genai_prices.Usage(
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        cache_read_tokens=usage.cache_read_tokens,
        cache_write_tokens=usage.cache_write_tokens,
        output_reasoning_tokens=usage.thinking_tokens,
    )
    price = genai_prices.calc_price(
        genai_usage, name, provider_id=provider_id, genai_request_timestamp=timestamp
    )
    return float(price.total_price)


@pytest.mark.parametrize("provider_id", ["openai", "anthropic", "google", "deepseek", "openrouter"])
def test_cost_of_listed_model_equals_genai_prices_at_any_hour(provider_id, monkeypatch):
    (provider,) = (p for p in get_snapshot().providers if p.id == provider_id)
    pricings = {model.id: ModelPricing(model.id, provider_id, None) for model in provider.models}
    known = {
        name: model_pricing for name, model_pricing in pricings.items() if model_pricing.is_known
    }
    assert len(known) > len(pricings) / 2

    for hour in (2, 20):
        timestamp = datetime(2027, 1, 2, hour, tzinfo=UTC)
        monkeypatch.setattr(pricing, "time", SimpleNamespace(time=timestamp.timestamp))
        for name, model_pricing in known.items():
            for usage in USAGES:
                listed = get_listed_cost(usage, name, provider_id, timestamp)
                assert model_pricing.compute_cost(usage) == pytest.approx(listed), name
                assert (
                    model_pricing.compute_max_cost(usage.input_tokens, usage.output_tokens)
                    >= listed - 1e-12
                )


@pytest.mark.parametrize(("name", "provider_id"), [("no-such", "openai"), ("gpt-4o", None)])
def test_cost_of_unlisted_model_is_none(name, provider_id):
    unknown = ModelPricing(name, provider_id, None)

    assert (unknown.is_known, unknown.compute_cost(USAGES[0]), unknown.compute_max_cost(1, 1)) == (
        False,
        None,
        None,
    )


def test_cost_of_self_hosted_model_is_zero():
    assert get_pricing(Model(name="vllm/gpt-4o")).compute_cost(USAGES[0]) == 0


def test_user_price_overrides_list_and_defaults_cache_prices():
    user_pricing = get_pricing(
        Model(name="vllm/gpt-4o", price=Price(input=2, output=10, cache_write=4))
    )

    assert user_pricing.compute_cost(USAGES[1]) == pytest.approx(
        (4000 * 2 + 1000 * 4 + 700 * 10) / 1e6
    )
    assert user_pricing.compute_max_cost(1000, 100) == pytest.approx((1000 * 4 + 100 * 10) / 1e6)


def test_get_pricing_does_not_import_genai_prices():
    code = (
        "import sys; from stages.call.cost.pricing import Model, get_pricing; "
        "get_pricing(Model(name='openai/gpt-4o')); "
        "assert 'genai_prices' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
