"""Classification of responses with status 200."""

import json
from dataclasses import replace

import pytest

from schemas.calls import Reply, Usage
from stages.call.http import transport
from tests.mocks.faults import HeldOpenStream, Response, make_error
from tests.mocks.provider import Answer
from tests.mocks.samples import APIS, PROMPT

parametrize_api = pytest.mark.parametrize("provider", APIS)
parametrize_sse = pytest.mark.parametrize("sse", [False, True])
LONG_PROMPT = replace(PROMPT, shared="0.123 " * 4000)


def make_event_stream(*documents):
    body = "".join(f"data: {json.dumps(document)}\n\n" for document in documents)
    return Response(200, body.encode(), {"Content-Type": "text/event-stream"})


@parametrize_api
@parametrize_sse
async def test_incomplete_reply_is_retried_and_then_fails(mock, make_client, provider, sse):
    unfinished = [Answer(""), " \n", Answer("", thinking="F22"), "<think>F22", Answer("F22", "new")]
    mock.enqueue_steps(*unfinished, "F15", *unfinished)

    answered = await make_client(provider, sse=sse, retries=5).request_reply(PROMPT)
    failed = await make_client(provider, sse=sse, retries=4).request_reply(PROMPT)

    assert (answered.finish, answered.text) == ("stop", "F15")
    assert (failed.finish, failed.text) == ("failed", "")
    assert "finish reason: new" in failed.detail


@pytest.mark.parametrize("reason", ["eos", "eos_token", "end_turn", "stop_sequence", "STOP", None])
async def test_finish_reasons_of_compatible_servers_are_accepted(mock, make_client, reason):
    mock.enqueue_steps(Answer("F15", reason))

    assert (await make_client(retries=0).request_reply(PROMPT)).finish == "stop"


@parametrize_api
@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        (Answer("F1", output_tokens=16), "truncated"),
        (Answer("", thinking="Hm", output_tokens=90, thinking_tokens=90), "truncated"),
        (Answer("F15", output_tokens=15), "stop"),
        (Answer("F15", output_tokens=90), "stop"),
    ],
)
async def test_reply_with_stop_at_output_cap_is_truncated(
    mock, make_client, provider, answer, expected
):
    mock.enqueue_steps(answer)

    assert (
        await make_client(provider, max_tokens=16, retries=0).request_reply(PROMPT)
    ).finish == expected


@parametrize_api
@parametrize_sse
async def test_served_model_with_line_break_is_recorded_on_one_line(
    mock, make_client, provider, sse
):
    mock.served_model = "weights\nb"

    assert (await make_client(provider, sse=sse).request_reply(PROMPT)).served_model == "weights b"


@parametrize_api
@pytest.mark.parametrize("invalid", [rb"\ud83d", b"\xff"])
async def test_invalid_character_in_reply_is_replaced(mock, make_client, provider, invalid):
    document = {
        "model": "@",
        "choices": [{"message": {"content": "F15 @", "reasoning": "@"}, "finish_reason": "stop"}],
        "content": [{"type": "text", "text": "F15 @"}],
        "candidates": [{"content": {"parts": [{"text": "F15 @"}]}, "finishReason": "STOP"}],
    }
    bodies = [json.dumps(item).encode() for item in ({"error": {"message": "@"}}, document)]
    for status, body in zip((500, 200), bodies, strict=True):
        mock.enqueue_steps(Response(status, body.replace(b"@", invalid)))

    reply = await make_client(provider, retries=1).request_reply(PROMPT)

    assert reply.text == "F15 \ufffd"
    assert "\\ud83d" not in repr(reply)


async def test_surrogate_pair_split_across_events_is_joined(mock, make_client):
    choices = [{"delta": {"content": half}} for half in ("\ud83d", "\ude00")]
    choices[-1]["finish_reason"] = "stop"
    mock.enqueue_steps(make_event_stream(*({"choices": [choice]} for choice in choices)))

    assert (await make_client(sse=True, retries=0).request_reply(PROMPT)).text == "😀"


@parametrize_api
async def test_stream_kept_open_after_reply_succeeds(mock, make_client, provider, monkeypatch):
    monkeypatch.setattr(transport, "_USAGE_TIMEOUT_S", 0.05 if provider == "gemini" else 3600)
    mock.enqueue_steps(HeldOpenStream(Answer("F15", output_tokens=7)))

    reply = await make_client(provider, sse=True, retries=0).request_reply(PROMPT)

    assert (reply.finish, reply.text, reply.usage.output_tokens) == ("stop", "F15", 7)


async def test_usage_with_later_null_keeps_earlier_count(mock, make_client):
    usage = {"prompt_tokens": 50, "prompt_tokens_details": {"cached_tokens": 40}}
    mock.enqueue_steps(
        make_event_stream(
            {"choices": [{"delta": {"content": "F15"}, "finish_reason": "stop"}], "usage": usage},
            {"usage": {"prompt_tokens": None, "prompt_tokens_details": {"cached_tokens": None}}},
            {"usage": {"completion_tokens": 3, "prompt_tokens_details": None}},
        )
    )

    assert (await make_client(sse=True).request_reply(PROMPT)).usage == Usage(50, 3, 40)


async def test_truncated_prompt_with_cached_tokens_fails(mock, make_client):
    mock.enqueue_steps(*(Answer("F15", input_tokens=4096, cache_read_tokens=n) for n in (4, 4095)))
    client, prompt = make_client(), replace(PROMPT, shared="0.123 " * 1500)

    for repeat in range(2):
        assert "prompt truncated" in (await client.request_reply(prompt, repeat)).detail


@pytest.mark.parametrize(
    "raw", ["No vision", '{"error": {"message": "No vision"}}', {"message": "No vision"}]
)
async def test_openrouter_error_includes_upstream_message(mock, make_client, raw):
    metadata = {"raw": raw, "provider_name": "Acme"}
    mock.enqueue_steps(make_error(400, "Provider returned error", code=400, metadata=metadata))

    assert (await make_client("openrouter").request_reply(PROMPT)).detail.endswith(
        ": Acme: No vision"
    )


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (Reply("stop", "F15", detail="stop", usage=Usage(9, 3)), "stop"),
        (Reply("stop", "F1", detail="stop", usage=Usage(9, 16)), "truncated"),
        (Reply("stop", "", detail="stop"), None),
        (Reply("stop", "<mm:think>F15", detail="stop"), None),
        (Reply("stop", "F15", detail="OTHER"), None),
        (Reply("stop", "F15", detail="stop", usage=Usage(4096, 3, 4)), None),
    ],
)
async def test_cached_reply_has_same_validation_as_new_reply(make_client, reply, expected):
    validated = make_client(max_tokens=16)._backend.validate_cached_reply(reply, LONG_PROMPT)

    assert (validated and validated.finish) == expected
