import asyncio
import time
from dataclasses import dataclass, replace

import pytest

from pipeline.store.reply_cache import SqliteReplyCache
from schemas.calls import Reply, Usage
from schemas.models import Model
from schemas.settings import GenerationSettings
from stages.call.adapters.endpoints import validate_models
from stages.call.cost.budget import Budget
from stages.call.local.backend import LocalBackendFactory
from stages.call.pool import BACKENDS, ClientPool
from stages.call.providers import PROVIDERS, Provider
from tests.mocks import faults
from tests.mocks.provider import Answer, Delays, delay_connections
from tests.mocks.samples import PROMPT

MAX_OUTPUT_USD = 1000 * 2e-6


@pytest.fixture
def cache(tmp_path):
    with SqliteReplyCache(tmp_path) as reply_cache:
        yield reply_cache


def get_cached_reply(client, prompt, repeat):
    (prepared,) = client.prepare_requests([(prompt, repeat)])
    return prepared if isinstance(prepared, Reply) else None


async def test_cache_key_depends_only_on_url_body_and_repeat(make_client, cache, monkeypatch):
    async with ClientPool(cache, Budget(None)) as pool:
        client = make_client(pool=pool)
        assert get_cached_reply(client, PROMPT, 0) is None
        original = await client.request_reply(PROMPT)
        monkeypatch.setenv("OPENAI_API_KEY", "another-key")

        cached_reply = get_cached_reply(make_client(pool=pool, sse=True), PROMPT, 0)

        assert cached_reply == replace(
            original,
            cached=True,
            cost_usd=0,
            attempts=(),
            original_cost_usd=original.cost_usd,
            original_latency_ms=sum(original.phases_ms[1:4]),
        )
        assert get_cached_reply(client, PROMPT, 1) is None
        assert get_cached_reply(client, replace(PROMPT, query="other"), 0) is None
        for change in ({"temperature": 1}, {"model_id": "b"}, {"base_url": "http://127.0.0.1:1"}):
            assert get_cached_reply(make_client(pool=pool, **change), PROMPT, 0) is None


@pytest.mark.parametrize(
    ("step", "is_cached"),
    [(Answer("", "refused"), True), (Answer("", "truncated"), True), (faults.SERVER_ERROR, False)],
)
async def test_cache_stores_finished_replies_only(mock, make_client, cache, step, is_cached):
    mock.enqueue_steps(step)
    async with ClientPool(cache, Budget(None)) as pool:
        client = make_client(pool=pool, retries=0)

        await client.request_reply(PROMPT)

        assert (get_cached_reply(client, PROMPT, 0) is not None) == is_cached


async def test_permits_for_same_account_and_model_are_shared(make_client, monkeypatch):
    first, same, other_model = make_client(), make_client(temperature=1), make_client(model_id="b")
    monkeypatch.setenv("OPENAI_API_KEY", "another-key")

    other_account = make_client()

    assert first.try_acquire_permit()

    counts = [client.in_flight_count for client in (first, same, other_model, other_account)]
    assert counts == [1, 1, 0, 0]


async def test_spending_cap_with_calls_in_flight_is_not_exceeded(mock, make_client):
    mock.answer = Answer("F15", output_tokens=999)
    budget = Budget(cap_usd=5.9 * MAX_OUTPUT_USD)
    async with ClientPool(None, budget) as pool:
        client = make_client(pool=pool, max_tokens=1000)

        replies = await asyncio.gather(*(client.request_reply(PROMPT) for _ in range(20)))

    assert [reply.finish for reply in replies] == ["stop"] * 5 + ["skipped"] * 15
    assert budget.liability_usd == pytest.approx(sum(reply.cost_usd for reply in replies))
    assert "--max-cost" in client.stop_reason


async def test_cost_of_timed_out_attempt_is_maximum(mock, make_client):
    mock.enqueue_steps(faults.HANG)
    budget = Budget(None)
    async with ClientPool(None, budget) as pool:
        reply = await make_client(pool=pool, max_tokens=1000, timeout=0.3, retries=0).request_reply(
            PROMPT
        )

    assert "timed out" in reply.detail
    assert budget.spent_usd == pytest.approx(reply.cost_usd)
    assert reply.cost_usd > MAX_OUTPUT_USD


async def test_cost_of_cancelled_call_is_maximum_and_reported(mock, make_client):
    request_received = asyncio.Event()
    mock.enqueue_steps(lambda _: request_received.set() or faults.HANG)
    budget = Budget(cap_usd=1)
    async with ClientPool(None, budget) as pool:
        client, cancelled_replies = make_client(pool=pool, max_tokens=1000), []
        call = asyncio.create_task(client.request_reply(PROMPT, on_cancel=cancelled_replies.append))
        await request_received.wait()

        call.cancel()
        with pytest.raises(asyncio.CancelledError):
            await call

    assert budget.liability_usd == budget.spent_usd > MAX_OUTPUT_USD
    assert [reply.cost_usd for reply in cancelled_replies] == [pytest.approx(budget.spent_usd)]


async def test_cost_with_unknown_price_is_none(make_client):
    assert (await make_client("qwen", price=None).request_reply(PROMPT)).cost_usd is None
    assert (await make_client("vllm", price=None).request_reply(PROMPT)).cost_usd == 0


async def test_attempt_phases_with_injected_delays_cover_elapsed_time(mock, make_client):
    mock.delays = Delays(first_byte=0.04, first_token=0.05, body=0.06)
    mock.enqueue_steps(faults.make_error(503, "Later", {"Retry-After": "0.07"}))
    client = make_client(sse=True)

    start_time = time.perf_counter()
    with delay_connections(0.03):
        failed, answered = attempts = (await client.request_reply(PROMPT)).attempts
    elapsed_ms = (time.perf_counter() - start_time) * 1000

    phases = ("limit_ms", "connect_ms", "first_byte_ms", "body_ms", "backoff_ms")
    total = sum(getattr(attempt, phase) for attempt in attempts for phase in phases)
    assert (failed.status, failed.first_token_ms, answered.backoff_ms) == (503, None, 0)
    assert failed.connect_ms > 29
    assert failed.backoff_ms > 69
    assert answered.first_byte_ms > 39
    assert answered.first_token_ms > 88
    assert answered.body_ms > 59
    assert 247 < total <= elapsed_ms


@dataclass
class FakeEngine:
    weights: str
    revision: str = ""
    max_concurrency: int = 2

    async def load_weights(self):
        self.revision = self.weights

    async def generate_reply(self, prompt, generation, repeat):
        return Reply("stop", f"{prompt.choices[repeat]}", usage=Usage(10, 1))


async def test_cache_key_of_local_model_depends_on_weights_only(cache):
    async def request_served_reply(name, weights):
        async with ClientPool(cache, Budget(0), lambda _: FakeEngine(weights)) as pool:
            client = pool.create_client(Model(name=name), GenerationSettings())
            await pool.load_models()
            assert [bool(client.try_acquire_permit()) for _ in range(3)] == [True, True, False]
            assert client.identity == {"weights": weights}
            return bool(get_cached_reply(client, PROMPT, 1)), (
                await client.request_reply(PROMPT, 1)
            ).text

    assert await request_served_reply("local/a", "first") == (False, "F22")
    assert await request_served_reply("local/moved", "first") == (True, "F22")
    assert await request_served_reply("local/a", "retrained") == (False, "F22")


@pytest.mark.parametrize("provider", ["openai", "anthropic", "gemini"])
async def test_cap_below_default_maximum_cost_lowers_output_cap(mock, make_client, cache, provider):
    mock.answer = Answer("F15", output_tokens=100)
    cap = 4 * MAX_OUTPUT_USD
    budget = Budget(cap)
    async with ClientPool(cache, budget) as pool:
        client = make_client(provider, pool=pool)

        replies = await asyncio.gather(*(client.request_reply(PROMPT, n) for n in range(50)))

        assert get_cached_reply(make_client(provider, pool=pool), PROMPT, 0).text == "F15"
    last = mock.requests[-1].body
    assert (last.get("max_tokens") or last["generationConfig"]["maxOutputTokens"]) == 512
    assert {reply.finish for reply in replies} == {"stop", "skipped"}
    assert 0.75 * cap < budget.spent_usd <= cap


async def test_reply_truncated_by_lowered_output_cap_is_skipped(mock, make_client, cache):
    mock.answer = Answer("Let me", "truncated", output_tokens=1024)
    async with ClientPool(cache, Budget(2 * MAX_OUTPUT_USD)) as pool:
        client = make_client(pool=pool)

        reply = await client.request_reply(PROMPT)

        assert get_cached_reply(client, PROMPT, 0) is None
    assert (reply.finish, reply.detail) == ("skipped", client.stop_reason)
    assert reply.cost_usd > MAX_OUTPUT_USD


async def test_reservation_with_ignored_output_cap_uses_observed_cost(mock, make_client):
    mock.answer = Answer("F15", output_tokens=1000)
    cap = 5.9 * MAX_OUTPUT_USD
    budget = Budget(cap)
    async with ClientPool(None, budget) as pool:
        client = make_client(pool=pool, max_tokens=10)
        await client.request_reply(PROMPT)

        await asyncio.gather(*(client.request_reply(PROMPT) for _ in range(20)))

    assert len(mock.requests) == 5
    assert budget.spent_usd <= cap


async def test_cache_key_after_cap_field_rename_is_unchanged(make_client, cache):
    async with ClientPool(cache, Budget(None)) as pool:
        client = make_client(model_id="o3", pool=pool)
        for repeat in range(2):
            await client.request_reply(PROMPT, repeat)

        assert get_cached_reply(make_client(model_id="o3", pool=pool), PROMPT, 1)


class EchoBackendFactory(LocalBackendFactory):
    def __init__(self, resources):
        super().__init__(resources._replace(get_engine=FakeEngine))


async def test_pool_with_registered_backend_routes_provider_to_backend(monkeypatch):
    monkeypatch.setitem(BACKENDS, "echo", EchoBackendFactory)
    monkeypatch.setitem(PROVIDERS, "acme", Provider(base_url="", backend="echo"))
    model = Model(name="acme/m")
    validate_models([model])

    async with ClientPool(None, Budget(None)) as pool:
        client = pool.create_client(model, GenerationSettings())
        await pool.load_models()

        assert (await client.request_reply(PROMPT)).text == "F15"
