"""Tests of costs above the standard price of itemised tokens, and of the cap with such costs."""

import asyncio

import genai_prices
import pytest

from schemas.calls import Usage
from schemas.models import Model
from schemas.settings import GenerationSettings
from stages.call.adapters.chat_completions import ChatCompletionsAdapter
from stages.call.adapters.endpoints import get_untrusted_host
from stages.call.cost.budget import Budget
from stages.call.cost.pricing import get_pricing
from stages.call.pool import ClientPool
from tests.mocks.provider import Answer
from tests.mocks.samples import APIS, PROMPT


def make_answer(**fields):
    return Answer("F15", input_tokens=500, output_tokens=30, **fields)


def get_listed_cost(model_id, provider_id, price_context=None):
    usage = genai_prices.Usage(input_tokens=500, output_tokens=30)
    price = genai_prices.calc_price(
        usage, model_id, provider_id=provider_id, price_context=price_context
    )
    return float(price.total_price)


def find_model_with_variant(provider_id, price_context):
    providers = genai_prices.data_snapshot.get_snapshot().providers
    (provider,) = (provider for provider in providers if provider.id == provider_id)
    return next(
        model.id
        for model in provider.models
        if any(variant.when == price_context for variant in model.price_variants or ())
        and get_listed_cost(model.id, provider_id, price_context)
        != get_listed_cost(model.id, provider_id)
    )


@pytest.mark.parametrize("sse", [False, True])
@pytest.mark.parametrize(
    ("usage_fields", "expected"),
    [
        ({"cost": 0.02}, 0.02),
        ({"cost": 0}, 0),
        (
            {"cost": 0.001, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.02}},
            0.021,
        ),
        ({"cost": 0.02, "cost_details": {"upstream_inference_cost": 0.02}}, 0.02),
        ({"cost": -1}, 560e-6),
        ({"cost": None}, 560e-6),
    ],
)
async def test_cost_with_reported_cost_ignores_price(
    mock, make_client, sse, usage_fields, expected
):
    mock.enqueue_steps(make_answer(usage_fields=usage_fields))

    assert (
        await make_client("openrouter", sse=sse).request_reply(PROMPT)
    ).cost_usd == pytest.approx(expected)


@pytest.mark.parametrize("sse", [False, True])
@pytest.mark.parametrize(
    ("provider", "fields", "price_context"),
    [
        ("openai", {"reply_fields": {"service_tier": "priority"}}, {"service_tier": "priority"}),
        ("openai", {"reply_fields": {"service_tier": "flex"}}, {"service_tier": "flex"}),
        ("anthropic", {"usage_fields": {"speed": "fast"}}, {"speed": "fast"}),
        ("google", {"usage_fields": {"serviceTier": "priority"}}, {"service_tier": "priority"}),
        ("google", {"usage_fields": {"trafficType": "ON_DEMAND_FLEX"}}, {"service_tier": "flex"}),
    ],
)
async def test_cost_with_service_tier_uses_tier_price(
    mock, make_client, sse, provider, fields, price_context
):
    model_id = find_model_with_variant(provider, price_context)
    mock.enqueue_steps(make_answer(**fields))

    reply = await make_client(provider, model_id, sse=sse, price=None).request_reply(PROMPT)

    assert reply.cost_usd == pytest.approx(get_listed_cost(model_id, provider, price_context))


@pytest.mark.parametrize("provider", APIS)
async def test_usage_with_unitemised_tokens_is_billed_as_thinking(mock, make_client, provider):
    mock.enqueue_steps(make_answer(usage_fields={"total_tokens": 1530, "totalTokenCount": 1530}))

    reply = await make_client(provider).request_reply(PROMPT)

    assert reply.usage == Usage(500, 1030, thinking_tokens=1000)
    assert reply.cost_usd == pytest.approx(2560e-6)


async def test_cost_of_empty_reply_with_zero_usage_is_zero(mock, make_client):
    mock.enqueue_steps(Answer("", input_tokens=0, output_tokens=0))

    assert (await make_client().request_reply(PROMPT)).attempts[0].cost_usd == 0


@pytest.mark.parametrize("max_tokens", [None, 40])
@pytest.mark.parametrize(
    "fields",
    [
        {"usage_fields": {"cost": 0.02}},
        {"usage_fields": {"total_tokens": 2500}},
        {"reply_fields": {"service_tier": "priority"}},
    ],
)
async def test_cap_with_concurrent_calls_and_surcharge_is_not_exceeded(
    mock, make_client, fields, max_tokens
):
    mock.answer = make_answer(**fields)
    budget = Budget(cap_usd=0.05)
    async with ClientPool(None, budget) as pool:
        settings = {"pool": pool, "price": None, "concurrency": 50, "max_tokens": max_tokens}
        clients = [make_client(model_id="gpt-4o", temperature=n / 4, **settings) for n in range(4)]

        replies = await asyncio.gather(*(client.request_reply(PROMPT) for client in clients * 10))

    assert 0.025 < budget.spent_usd <= 0.05
    assert budget.spent_usd == pytest.approx(sum(reply.cost_usd for reply in replies))


async def test_cap_after_first_observed_cost_allows_concurrent_calls(mock, make_client):
    barrier = asyncio.Barrier(3)

    async def answer_after_barrier(_):
        await barrier.wait()
        return "F15"

    mock.enqueue_steps("F15", *[answer_after_barrier] * 3)
    async with ClientPool(None, Budget(cap_usd=10)) as pool:
        client = make_client(pool=pool, concurrency=4)

        await asyncio.gather(*(client.request_reply(PROMPT) for _ in range(4)))

    assert mock.max_in_flight_count == 3


@pytest.mark.parametrize(
    ("name", "base_url", "listed_as"),
    [
        ("glm/glm-4.7", "https://open.bigmodel.cn/api/paas/v4", ("glm-4.7", "zhipuai")),
        ("glm/glm-4.7", None, ("glm-4.7", "zai")),
        ("gemini/models/gemini-2.5-flash", None, ("gemini-2.5-flash", "google")),
        *(
            ("openai/gpt-4o", f"https://{region}.api.openai.com/v1", ("gpt-4o", "openai"))
            for region in ("ae", "au", "in", "jp")
        ),
    ],
)
def test_pricing_for_vendor_host_uses_host_price_list(name, base_url, listed_as):
    model = Model(name=name, base_url=base_url)

    assert get_untrusted_host(model) is None
    assert get_pricing(model).compute_cost(Usage(500, 30)) == pytest.approx(
        get_listed_cost(*listed_as)
    )


def test_request_body_for_regional_host_keeps_cache_key_fields():
    model = Model(name="openai/any", base_url="https://jp.api.openai.com/v1")

    fields = ChatCompletionsAdapter(model, GenerationSettings()).make_fields(PROMPT)

    assert list(fields) == ["model", "messages", "max_tokens"]
