import asyncio
from dataclasses import replace

import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st

from schemas.calls import Usage
from schemas.errors import InputError
from schemas.models import Model
from schemas.settings import GenerationSettings
from stages.call.adapters.chat_completions import ChatCompletionsAdapter
from stages.call.adapters.registry import ADAPTERS
from stages.call.http.transport import EventSplitter
from stages.call.providers import PROVIDERS
from stages.parse.thinking import split_thinking
from tests.mocks.faults import Response
from tests.mocks.provider import Answer
from tests.mocks.samples import APIS, PROMPT

parametrize_api = pytest.mark.parametrize("provider", APIS)
parametrize_sse = pytest.mark.parametrize("sse", [False, True], ids=["unstreamed", "streamed"])


@parametrize_sse
@pytest.mark.parametrize("provider", [name for name, row in PROVIDERS.items() if row.base_url])
async def test_request_to_each_provider_contains_prompt_and_returns_reply(
    mock, make_client, provider, sse
):
    mock.key = None if provider == "ollama" else mock.key

    reply = await make_client(provider, sse=sse).request_reply(PROMPT)

    (request,) = mock.requests
    assert (reply.finish, reply.text.splitlines()[0]) == ("stop", "Predicted Target Class: F15")
    assert (request.system, request.prompt) == (PROMPT.system, PROMPT.shared + PROMPT.query)
    assert request.stream == sse
    assert reply.attempts[0].request_id == "req-0"


@parametrize_sse
@parametrize_api
async def test_reply_with_thinking_has_separate_thinking_and_normalised_usage(
    mock, make_client, provider, sse
):
    counts = {"input_tokens": 100, "output_tokens": 50, "cache_read_tokens": 60}
    mock.enqueue_steps(Answer("Класс: F15\n✓", thinking="F22?", thinking_tokens=30, **counts))

    reply = await make_client(provider, sse=sse).request_reply(PROMPT)

    assert (reply.text, reply.thinking) == ("Класс: F15\n✓", "F22?")
    assert reply.usage == Usage(thinking_tokens=30, **counts)
    assert reply.cost_usd == pytest.approx(200e-6)


@parametrize_sse
@parametrize_api
async def test_reply_with_output_cap_exhausted_by_thinking_is_truncated(
    mock, make_client, provider, sse
):
    mock.enqueue_steps(Answer("", finish="truncated", thinking="Let me see"))

    assert (await make_client(provider, sse=sse).request_reply(PROMPT)).finish == "truncated"


@parametrize_api
async def test_request_with_unset_settings_omits_fields(mock, make_client, provider):
    await make_client(provider).request_reply(replace(PROMPT, system="", shared=""))
    await make_client(provider, temperature=0).request_reply(PROMPT)

    bare, full = (orjson.dumps(request.body) for request in mock.requests)
    assert b"temperature" not in bare
    assert b"system" not in bare
    assert b'"temperature":0' in full


@parametrize_api
async def test_structured_request_allows_only_candidates(mock, make_client, provider):
    reply = await make_client(provider, structured=True, reasoning="low").request_reply(PROMPT)

    assert mock.requests[0].choices == ["F15", "F22"]
    assert orjson.loads(reply.text)["class"] == "F15"


async def test_structured_request_without_schema_support_has_schema_in_prompt(mock, make_client):
    await make_client("deepseek", structured=True).request_reply(PROMPT)

    assert mock.requests[0].body["response_format"] == {"type": "json_object"}
    assert '"enum":["F15","F22"]' in mock.requests[0].prompt


@pytest.mark.parametrize(
    ("provider", "reasoning", "expected"),
    [
        ("openai", "off", '"reasoning_effort":"none"'),
        ("openai", "High", '"reasoning_effort":"high"'),
        ("anthropic", "20000", '"thinking":{"type":"enabled","budget_tokens":20000}'),
        ("anthropic", "low", '"output_config":{"effort":"low"}'),
        ("gemini", "low", '"maxOutputTokens":8192,"thinkingConfig":{"thinkingLevel":"LOW"}'),
        ("gemini", "off", '"thinkingBudget":0'),
        ("deepseek", "off", '"thinking":{"type":"disabled"}'),
        ("qwen", "off", '"enable_thinking":false'),
        ("vllm", "off", '"chat_template_kwargs":{"enable_thinking":false}'),
    ],
)
async def test_reasoning_option_sets_vendor_fields(
    mock, make_client, provider, reasoning, expected
):
    await make_client(provider, reasoning=reasoning).request_reply(PROMPT)

    assert expected in orjson.dumps(mock.requests[0].body).decode()


@pytest.mark.parametrize(("provider", "reasoning"), [("openai", "2000"), ("gemini", "hgih")])
async def test_unsupported_reasoning_option_raises(make_client, provider, reasoning):
    with pytest.raises(InputError, match="--reasoning"):
        make_client(provider, reasoning=reasoning)


async def test_extra_body_is_merged_into_nested_fields(mock, make_client):
    await make_client(
        "gemini", max_tokens=9, extra_body={"generationConfig": {"topP": 0.5}}
    ).request_reply(PROMPT)

    assert mock.requests[0].body["generationConfig"] == {"maxOutputTokens": 9, "topP": 0.5}


def test_request_to_openai_has_new_cap_field_and_prefix_cache_key():
    model = Model(name="openai/any")
    adapter = ChatCompletionsAdapter(model, GenerationSettings())

    first, second = adapter.make_fields(PROMPT), adapter.make_fields(replace(PROMPT, query="other"))

    assert "max_completion_tokens" in first
    assert "max_tokens" not in first
    assert first["prompt_cache_key"] == second["prompt_cache_key"]


async def test_max_tokens_field_after_rejection_is_renamed_once(mock, make_client):
    client = make_client(model_id="o3", retries=0)

    replies = [await client.request_reply(PROMPT) for _ in range(3)]

    assert [reply.finish for reply in replies] == ["stop"] * 3
    assert len(mock.rejected) == 1


@pytest.mark.parametrize(("length", "concurrent_count"), [(10_000, 3), (100, 4)])
async def test_cache_warmer_serialises_first_request_of_long_prefix_only(
    mock, make_client, length, concurrent_count
):
    barrier = asyncio.Barrier(concurrent_count)

    async def answer_after_barrier(_):
        await barrier.wait()
        return "F15"

    mock.enqueue_steps(
        *["F15"] * (4 - concurrent_count), *[answer_after_barrier] * concurrent_count
    )
    client = make_client("anthropic", concurrency=8)
    prompts = [replace(PROMPT, shared="word " * length, query=str(n)) for n in range(4)]

    replies = await asyncio.gather(*map(client.request_reply, prompts))

    shared, query = mock.requests[0].body["messages"][0]["content"]
    assert mock.max_in_flight_count == concurrent_count
    first, second = (reply.attempts[0] for reply in replies[:2])
    assert (second.limit_ms > first.connect_ms + first.first_byte_ms) == (concurrent_count == 3)
    assert "cache_control" in shared
    assert "cache_control" not in query


async def test_reply_without_optional_fields_is_parsed(mock, make_client):
    content = [{"type": "text", "text": "<think>F22?</think> F15"}]
    mock.enqueue_steps(
        Response(200, {"choices": [{"message": {"content": content}}], "usage": None})
    )

    reply = await make_client().request_reply(PROMPT)

    assert (reply.finish, reply.text, reply.thinking, reply.usage) == ("stop", "F15", "F22?", None)


async def test_stream_with_long_line_is_parsed(mock, make_client):
    chunk = {"choices": [{"delta": {"content": "x" * 2**20}, "finish_reason": "stop"}]}
    body = b"data: " + orjson.dumps(chunk)
    mock.enqueue_steps(Response(200, body, {"Content-Type": "text/event-stream"}))

    assert len((await make_client(sse=True).request_reply(PROMPT)).text) == 2**20


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("F15", ("F15", "")),
        ("<think>F22?</think>\nF15", ("F15", "F22?")),
        ("F22?</think>F15", ("F15", "F22?")),
        ("<think>It may be F22", ("", "It may be F22")),
        ("<think>a</think>F15<think>b", ("F15", "a\nb")),
    ],
)
def test_split_thinking_removes_inline_thinking_from_answer(text, parts):
    assert split_thinking(text) == parts


@given(st.lists(st.text(), max_size=5), st.sampled_from([b"\n", b"\r\n"]), st.integers(1, 20))
def test_event_splitter_output_is_independent_of_chunking(texts, newline, size):
    expected = [orjson.dumps(text) for text in texts]
    stream = b"".join(b": ping\nevent: e\ndata: %s\n\n" % data for data in expected)
    stream, splitter = stream.replace(b"\n", newline), EventSplitter()

    chunks = [stream[start : start + size] for start in range(0, len(stream), size)]

    assert [event for chunk in chunks for event in splitter.split_events(chunk)] == expected


class HeaderAdapter(ChatCompletionsAdapter):
    def make_api_headers(self):
        return {"x-acme": "1", **super().make_api_headers()}


async def test_registered_adapter_is_used_by_provider(mock, make_client, monkeypatch):
    monkeypatch.setitem(ADAPTERS, "acme", HeaderAdapter)
    monkeypatch.setitem(PROVIDERS, "acme", replace(PROVIDERS["openai"], api="acme"))

    assert (await make_client("acme").request_reply(PROMPT)).finish == "stop"
    assert mock.requests[0].headers["x-acme"] == "1"
