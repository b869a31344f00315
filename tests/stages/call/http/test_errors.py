import asyncio
import itertools
import random
from dataclasses import replace

import pytest

from stages.call.http import circuit_breaker
from tests.mocks import faults
from tests.mocks.faults import Response, make_error
from tests.mocks.provider import Answer, MockProvider
from tests.mocks.samples import APIS, PROMPT


def parametrize_faults(cases):
    ids = [f"{provider}-{index}" for index, (provider, _) in enumerate(cases)]
    return pytest.mark.parametrize(("provider", "fault"), cases, ids=ids)


@pytest.fixture
def backoff_started(monkeypatch):
    """An event that is set when a call first backs off."""
    event, compute_backoff = asyncio.Event(), circuit_breaker.CircuitBreaker.compute_backoff

    def notify_and_compute_backoff(breaker, retry_count):
        event.set()
        return compute_backoff(breaker, retry_count)

    monkeypatch.setattr(
        circuit_breaker.CircuitBreaker, "compute_backoff", notify_and_compute_backoff
    )
    return event


@parametrize_faults(faults.THROTTLING)
async def test_throttled_request_is_resent_without_consuming_retry(
    mock, make_client, provider, fault
):
    mock.enqueue_steps(fault)

    reply = await make_client(provider, retries=0).request_reply(PROMPT)

    assert reply.finish == "stop"
    assert [attempt.cost_usd > 0 for attempt in reply.attempts] == [False, True]


@parametrize_faults(faults.TRANSIENT)
async def test_request_with_transient_error_consumes_retry(mock, make_client, provider, fault):
    mock.enqueue_steps(fault, fault, fault)
    client = make_client(provider, retries=1)

    first, second = await client.request_reply(PROMPT), await client.request_reply(PROMPT)

    assert (first.finish, first.text, second.finish) == ("failed", "", "stop")
    assert [bool(attempt.error) for attempt in second.attempts] == [True, False]


@parametrize_faults(faults.BROKEN_STREAMS)
async def test_broken_stream_is_retried_and_billed_at_maximum_cost(
    mock, make_client, provider, fault
):
    mock.enqueue_steps(fault, "F15")

    reply = await make_client(provider, sse=True, max_tokens=1000).request_reply(PROMPT)

    assert reply.text == "F15"
    assert reply.attempts[0].cost_usd > 1000 * 2e-6


@parametrize_faults(faults.EXHAUSTED)
async def test_exhausted_account_stops_client(mock, make_client, provider, fault):
    mock.enqueue_steps(fault)
    client = make_client(provider)

    first, second = await client.request_reply(PROMPT), await client.request_reply(PROMPT)

    assert (first.finish, second.finish, len(mock.requests)) == ("failed", "skipped", 1)
    assert second.detail == client.stop_reason
    assert "exhausted" in client.stop_reason


@parametrize_faults(faults.REFUSALS)
async def test_refusal_is_recorded_without_retry(mock, make_client, provider, fault):
    mock.enqueue_steps(fault)
    client = make_client(provider)

    reply = await client.request_reply(PROMPT)

    assert (reply.finish, len(mock.requests), client.stop_reason) == ("refused", 1, None)


@parametrize_faults(faults.OVERFLOWS)
async def test_context_overflow_fails_only_affected_query(mock, make_client, provider, fault):
    mock.enqueue_steps(fault)
    client = make_client(provider)

    reply = await client.request_reply(PROMPT)

    assert (reply.finish, reply.text, len(mock.requests)) == ("failed", "", 1)
    assert "context" in reply.detail
    assert client.stop_reason is None


@pytest.mark.parametrize("provider", APIS)
async def test_invalid_key_stops_client(mock, make_client, provider):
    mock.key = "another"
    client = make_client(provider)

    await client.request_reply(PROMPT)

    assert "key was refused" in client.stop_reason
    assert len(mock.rejected) == 1


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (faults.UNKNOWN_MODEL, "unknown model"),
        (make_error(400, "Model Not Exist"), "unknown model"),
        (faults.make_throttled_response(3600), "a delay of 3600 s"),
    ],
)
async def test_fatal_error_stops_clients_of_same_model_only(mock, make_client, fault, reason):
    mock.enqueue_steps(fault)
    client, same_model, other_model = (
        make_client(),
        make_client(temperature=1),
        make_client(model_id="b"),
    )

    await client.request_reply(PROMPT)

    assert reason in client.stop_reason
    assert same_model.stop_reason == client.stop_reason
    assert (await other_model.request_reply(PROMPT)).finish == "stop"


async def test_rejected_setting_stops_only_affected_client(mock, make_client):
    mock.enqueue_steps(make_error(400, "Unsupported value: 'temperature'"))
    client, same_model = make_client(temperature=0), make_client()

    await client.request_reply(PROMPT)

    assert "temperature" in client.stop_reason
    assert (await same_model.request_reply(PROMPT)).finish == "stop"


async def test_unclassified_rejections_stop_client_only_if_consecutive(mock, make_client):
    mock.enqueue_steps(make_error(422, "No"), "F15")
    mock.answer = make_error(422, "No")
    client = make_client()

    finishes = [(await client.request_reply(PROMPT)).finish for _ in range(15)]

    assert finishes == ["failed", "stop", *["failed"] * 12, "skipped"]


async def test_should_retry_header_false_prevents_retry(mock, make_client):
    mock.enqueue_steps(make_error(500, "No", {"x-should-retry": "false"}))

    assert len((await make_client().request_reply(PROMPT)).attempts) == 1


async def test_stop_requests_interrupts_limiter_and_backoff_waits(
    mock, make_client, backoff_started
):
    mock.enqueue_steps(make_error(503, "Later", {"Retry-After": "100"}))
    client = make_client(rpm=0.1)
    calls = [asyncio.create_task(client.request_reply(PROMPT)) for _ in range(3)]
    await backoff_started.wait()

    client._backend.stop_requests("interrupted")
    replies = await asyncio.wait_for(asyncio.gather(*calls), 20)

    assert {(reply.finish, reply.detail) for reply in replies} == {("skipped", "interrupted")}
    assert len(mock.requests) == 1


async def test_persistent_server_error_opens_circuit(mock, make_client):
    mock.answer = faults.SERVER_ERROR
    client = make_client()

    for _ in range(50):
        await client.request_reply(PROMPT)

    assert "every request fails" in client.stop_reason
    assert len(mock.requests) == 2 * 6 + 10


async def test_closed_port_opens_circuit_after_one_call(make_client):
    async with MockProvider() as closed_server:
        client = make_client(base_url=closed_server.get_base_url())

    reply = await client.request_reply(PROMPT)

    assert (reply.finish, reply.cost_usd, len(reply.attempts)) == ("failed", 0, 6)
    assert "cannot connect" in client.stop_reason


async def test_request_during_short_outage_succeeds_after_retries(make_client, backoff_started):
    async with MockProvider() as closed_server:
        client = make_client(base_url=closed_server.get_base_url(), retries=15, concurrency=20)
    calls = asyncio.gather(*(client.request_reply(PROMPT) for _ in range(20)))
    await backoff_started.wait()

    async with MockProvider(port=closed_server.port):
        replies = await calls

    assert {reply.finish for reply in replies} == {"stop"}
    assert replies[0].attempts[0].status is None


async def test_fast_failures_with_replies_in_flight_keep_circuit_closed(mock, make_client):
    all_received, failures_returned = asyncio.Barrier(60), asyncio.Event()

    async def fail_odd_requests_first(request):
        await all_received.wait()
        if request.number % 2:
            return faults.SERVER_ERROR
        await failures_returned.wait()
        return "F15"

    mock.answer = fail_odd_requests_first
    client = make_client(retries=0, concurrency=60)

    for index, call in enumerate(
        asyncio.as_completed([client.request_reply(PROMPT) for _ in range(60)])
    ):
        assert (await call).finish == ("failed" if index < 30 else "stop")
        if index == 29:
            failures_returned.set()

    assert client.stop_reason is None


async def test_throttling_beyond_timeout_stops_client(mock, make_client, monkeypatch):
    fake_clock = itertools.count(step=circuit_breaker.THROTTLE_TIMEOUT_S * 0.6)
    monkeypatch.setattr(circuit_breaker, "monotonic", fake_clock.__next__)
    mock.answer = faults.THROTTLED
    client = make_client()

    assert (await client.request_reply(PROMPT)).finish == "failed"
    assert "throttled" in client.stop_reason


async def test_request_with_oversized_response_fails(mock, make_client):
    mock.enqueue_steps(Response(200, b" " * 10 * 2**20))

    reply = await make_client(max_tokens=10).request_reply(PROMPT)

    assert (reply.finish, reply.detail) == ("failed", "the response exceeds 8 MB")


async def test_truncated_prompt_fails_and_is_billed(mock, make_client):
    mock.enqueue_steps(Answer("F15", input_tokens=4096))

    reply = await make_client().request_reply(replace(PROMPT, shared="0.123 " * 4000))

    assert (reply.finish, reply.text) == ("failed", "")
    assert "by the server to 4096" in reply.detail
    assert reply.cost_usd > 0


def corrupt_document(value, rng):
    """Return `value` with random parts replaced by values of other types."""
    if rng.random() < 0.08:
        return rng.choice([None, -1, 1e300, True, "text", [], [None], {}, {"text": 1}])
    if isinstance(value, dict):
        return {name: corrupt_document(part, rng) for name, part in value.items()}
    return [corrupt_document(part, rng) for part in value] if isinstance(value, list) else value


@pytest.mark.parametrize("provider", APIS)
async def test_malformed_document_never_raises(mock, make_client, provider):
    rng = random.Random(0)
    usage = {"prompt_tokens": 5, "input_tokens": 5, "prompt_tokens_details": {"cached_tokens": 1}}
    reply = {
        "id": "a",
        "choices": [{"message": {"content": "F15", "reasoning": "Hm"}, "finish_reason": "stop"}],
        "content": [{"type": "text", "text": "F15"}],
        "candidates": [{"content": {"parts": [{"text": "F15"}]}, "finishReason": "STOP"}],
        "usage": usage,
        "usageMetadata": {"promptTokenCount": 5},
    }
    failure = {"error": {"code": 500, "message": "No", "details": [{"retryDelay": "0s"}]}}
    finishes = set()

    for index, (status, document) in enumerate(
        [(200, reply)] * 90 + [(200, failure), (400, failure)] * 20
    ):
        mock.enqueue_steps(Response(status, corrupt_document(document, rng)))
        answer = await make_client(provider, f"mock-{index}", retries=0).request_reply(PROMPT)
        assert isinstance(answer.text, str)
        finishes.add(answer.finish)

    assert finishes == {"stop", "failed"}


@pytest.mark.parametrize("status", [400, 500])
async def test_always_failing_prompts_keep_circuit_closed(mock, make_client, status):
    mock.answer = lambda request: (
        faults.make_error(status, "No") if "failing" in request.prompt else "F15"
    )
    client = make_client()
    queries = ["valid", *["failing"] * 8, "valid", "failing", "valid"]

    replies = [await client.request_reply(replace(PROMPT, query=query)) for query in queries]

    assert [reply.finish for reply in replies] == [
        "stop" if query == "valid" else "failed" for query in queries
    ]


async def test_timeouts_older_than_last_reply_keep_circuit_closed(mock, make_client):
    all_received = asyncio.Barrier(16)

    async def hang_after_barrier(_):
        await all_received.wait()
        return faults.HANG

    mock.enqueue_steps(*[hang_after_barrier] * 15)
    client = make_client(concurrency=16, timeout=1, retries=0)
    hanging = asyncio.gather(*(client.request_reply(PROMPT) for _ in range(15)))
    await all_received.wait()

    await client.request_reply(PROMPT)

    assert {reply.finish for reply in await hanging} == {"failed"}
    assert client.stop_reason is None
