from contextlib import asynccontextmanager

import pytest
from aiohttp import test_utils, web

from pipeline.store.reply_cache import SqliteReplyCache
from schemas.models import Model
from schemas.settings import GenerationSettings
from stages.call.cost.budget import Budget
from stages.call.pool import ClientPool
from stages.call.served_model import is_same_model
from tests.mocks.faults import Response
from tests.mocks.samples import PROMPT


@asynccontextmanager
async def open_client(model, cache=None):
    async with ClientPool(cache, Budget(None)) as pool:
        client = pool.create_client(model, GenerationSettings())
        await pool.load_models()
        yield client


async def fetch_description(provider, documents_by_path, base_path="/v1"):
    async def send_document(request):
        if request.path not in documents_by_path:
            raise web.HTTPNotFound
        return web.json_response(documents_by_path[request.path])

    async with test_utils.RawTestServer(send_document) as server:
        model = Model(name=f"{provider}/m", base_url=str(server.make_url(base_path)))
        async with open_client(model) as client:
            return client.tracker.model.description


def make_model_list(*entries):
    return {"/v1/models": {"data": entries}}


SERVERS = {
    "vllm": lambda weights, start: make_model_list(
        {"id": "other", "root": f"adapter-{start}"},
        {"id": "m", "root": weights, "created": start, "permission": [{"id": start}]},
    ),
    "llamacpp name": lambda weights, start: make_model_list({"id": weights, "created": start}),
    "llamacpp size": lambda weights, start: make_model_list(
        {"id": "m", "meta": {"size": ord(weights), "n_ctx": start}}
    ),
    "llamacpp path": lambda weights, start: (
        make_model_list({"id": "m"}) | {"/props": {"model_path": weights, "total_slots": start}}
    ),
    "ollama time": lambda weights, start: make_model_list(
        {"id": "other", "created": start}, {"id": "m:latest", "created": ord(weights)}
    ),
    "ollama digest": lambda weights, start: (
        make_model_list({"id": "m:latest", "created": start})
        | {"/api/tags": {"models": [{"name": "m:latest", "digest": weights}]}}
    ),
}


@pytest.mark.parametrize("server", SERVERS)
async def test_description_changes_with_weights_but_not_on_restart(server):
    original, restarted, replaced = [
        await fetch_description(server.split()[0], SERVERS[server](weights, start))
        for weights, start in (("a", 1), ("a", 2), ("b", 2))
    ]

    assert original == restarted != replaced


async def test_description_redacts_short_url_credential():
    model_list = make_model_list({"id": "m", "root": "https://gateway/weights?key=k3y%2Bz"})

    description = await fetch_description("vllm", model_list, "/v1?key=k3y%2Bz")

    assert description == 'root="https://gateway/weights?key=[redacted]"'


@pytest.mark.parametrize(
    "document", [[], {"data": 5}, {"data": ["m"]}, {"data": [{"id": "m", "root": "m"}]}]
)
async def test_description_is_empty_for_uninformative_model_list(document):
    assert await fetch_description("vllm", {"/v1/models": document}) == ""


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("gpt-4o", "openai/GPT-4o-2024-08-06", True),
        ("anthropic.claude-3-5-sonnet-20240620-v1:0", "claude-3.5-sonnet@20240620", True),
        ("qwen2.5:latest", "Qwen2.5", True),
        ("gpt-4o-2024-08-06", "gpt-4o-2024-11-20", False),
        ("gpt-4o", "gpt-4o-mini", False),
        ("llama3:8b", "llama3:70b", False),
        ("/a/model.gguf", "/b/model.gguf", False),
    ],
)
def test_is_same_model_ignores_only_name_formatting(first, second, expected):
    assert is_same_model(first, second) is expected


async def test_cache_separates_replies_by_served_model(mock, tmp_path):
    async def call_model_with_weights(weights):
        mock.served_model = weights
        with SqliteReplyCache(tmp_path) as cache:
            async with open_client(mock.make_model("llamacpp/any"), cache) as client:
                reply = await client.request_reply(PROMPT)
        return reply.served_model, reply.cached

    assert await call_model_with_weights("a") == ("a", False)
    assert await call_model_with_weights("b") == ("b", False)
    assert await call_model_with_weights("a") == ("a", True)


async def test_cache_with_late_model_list_uses_fetched_description(mock, tmp_path):
    model = mock.make_model("llamacpp/any")
    mock.model_list, mock.served_model = Response(503), "a"
    with SqliteReplyCache(tmp_path) as cache:
        async with open_client(model, cache) as client:
            mock.model_list = None
            await client.request_reply(PROMPT)
        async with open_client(model, cache) as client:
            assert (await client.request_reply(PROMPT)).cached
