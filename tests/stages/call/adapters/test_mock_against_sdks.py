"""Validates the mock provider against the vendors' SDKs."""

import anthropic
import openai
import pytest
from google import genai

from tests.mocks.provider import Answer
from tests.mocks.samples import KEY, PROMPT

ANSWER = Answer(
    "Predicted Target Class: F15",
    finish="truncated",
    thinking="F22?",
    input_tokens=100,
    output_tokens=50,
    cache_read_tokens=60,
    thinking_tokens=30,
)
MESSAGES = [{"role": "user", "content": [{"type": "text", "text": "Which?"}]}]


async def assert_request_matches_sdk(mock, client, auth_header):
    await client.request_reply(PROMPT)
    expected, actual = mock.requests[0], mock.requests[-1]
    assert actual.url == expected.url
    assert actual.headers[auth_header] == expected.headers[auth_header]


async def test_mock_response_is_accepted_by_openai_sdk(mock, make_client):
    mock.answer = ANSWER
    arguments = {"model": "mock", "messages": [{"role": "user", "content": "Which?"}]}
    async with openai.AsyncOpenAI(
        api_key=KEY, base_url=mock.get_base_url("openai"), _strict_response_validation=True
    ) as client:
        create = client.chat.completions.create
        unstreamed = await create(**arguments)
        stream = await create(**arguments, stream=True, stream_options={"include_usage": True})
        *chunks, last = [chunk async for chunk in stream]
        with pytest.raises(openai.AuthenticationError):
            await client.with_options(api_key="wrong").chat.completions.create(**arguments)

    assert unstreamed.choices[0].message.content == ANSWER.text
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == ANSWER.text
    assert unstreamed.choices[0].finish_reason == chunks[-1].choices[0].finish_reason == "length"
    assert unstreamed.usage == last.usage
    assert unstreamed.usage.prompt_tokens_details.cached_tokens == 60
    await assert_request_matches_sdk(mock, make_client("openai"), "Authorization")


async def test_mock_response_is_accepted_by_anthropic_sdk(mock, make_client):
    mock.answer = ANSWER
    arguments = {"model": "mock", "max_tokens": 50, "messages": MESSAGES}
    async with anthropic.AsyncAnthropic(
        api_key=KEY, base_url=mock.get_base_url("anthropic"), _strict_response_validation=True
    ) as client:
        unstreamed = await client.messages.create(**arguments)
        async with client.messages.stream(**arguments) as stream:
            streamed = await stream.get_final_message()
        with pytest.raises(anthropic.AuthenticationError):
            await client.with_options(api_key="wrong").messages.create(**arguments)

    for message in (unstreamed, streamed):
        assert (message.content[0].thinking, message.content[1].text) == ("F22?", ANSWER.text)
        assert message.stop_reason == "max_tokens"
        assert (message.usage.input_tokens, message.usage.output_tokens) == (40, 50)
    await assert_request_matches_sdk(mock, make_client("anthropic"), "Authorization")


async def test_mock_response_is_accepted_by_gemini_sdk(mock, make_client):
    mock.answer = ANSWER
    options = {"base_url": mock.get_base_url("gemini"), "api_version": "v1beta"}
    arguments = {"model": "mock", "contents": "Which?"}
    async with genai.Client(api_key=KEY, vertexai=False, http_options=options).aio as client:
        unstreamed = await client.models.generate_content(**arguments)
        chunks = [chunk async for chunk in await client.models.generate_content_stream(**arguments)]

    assert unstreamed.text == "".join(chunk.text or "" for chunk in chunks) == ANSWER.text
    assert unstreamed.candidates[0].finish_reason == genai.types.FinishReason.MAX_TOKENS
    assert unstreamed.usage_metadata == chunks[-1].usage_metadata
    assert unstreamed.usage_metadata.thoughts_token_count == 30
    await assert_request_matches_sdk(mock, make_client("gemini"), "x-goog-api-key")


async def test_mock_with_unknown_field_or_invalid_path_rejects_request(mock, make_client):
    await make_client(extra_body={"temprature": 1}).request_reply(PROMPT)
    await make_client("anthropic", base_url=mock.get_base_url("openai")).request_reply(PROMPT)

    assert (mock.requests, len(mock.rejected)) == ([], 2)
