import base64
from urllib.parse import quote

import pytest

from stages.call.adapters.redaction import redact_urls
from tests.mocks.faults import Response, make_error
from tests.mocks.provider import Answer, MockProvider
from tests.mocks.samples import APIS, KEY, PROMPT


@pytest.mark.parametrize("sse", [False, True])
@pytest.mark.parametrize("provider", APIS)
async def test_api_key_echoed_by_server_is_redacted(mock, make_client, caplog, provider, sse):
    mock.served_model = KEY
    mock.headers = {"x-request-id": KEY}
    mock.enqueue_steps(
        make_error(500, f"Bad header {KEY}", code=KEY),
        Response(502, b"x" * 460 + KEY.encode()),
        Answer("F15", finish=KEY),
        Answer(f"Your key is {KEY}", thinking=KEY),
        make_error(401, f"Incorrect key: {KEY}"),
    )
    client = make_client(provider, sse=sse)

    replies = [await client.request_reply(PROMPT) for _ in range(3)]

    assert replies[0].text == "Your key is [redacted]"
    assert KEY[:6] not in f"{replies} {client.stop_reason} {caplog.text}"


async def test_url_credentials_are_sent_and_redacted(mock, make_client):
    mock.key = None
    mock.enqueue_steps(
        lambda request: make_error(401, f"{request.headers['Authorization']} s3cr@t {request.url}")
    )
    url = mock.get_base_url().replace("//", "//me:s3cr%40t@") + "?token=0123456789abcdef"

    reply = await make_client(base_url=url).request_reply(PROMPT)

    basic = base64.b64encode(b"me:s3cr@t").decode()
    assert mock.requests[0].headers["Authorization"] == f"Basic {basic}"
    assert mock.requests[0].url.query["token"] == "0123456789abcdef"
    assert reply.detail.count("[redacted]") == 3


async def test_placeholder_key_is_not_redacted_in_reply(mock, make_client, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", " none\n")
    mock.key = "none"
    mock.enqueue_steps("none of these")

    assert (await make_client().request_reply(PROMPT)).text == "none of these"


async def test_redirect_is_not_followed(mock, make_client):
    async with MockProvider() as redirect_target:
        mock.enqueue_steps(
            Response(307, headers={"Location": f"{redirect_target.get_base_url()}/messages"})
        )
        client = make_client("anthropic")

        await client.request_reply(PROMPT)

    assert redirect_target.requests == redirect_target.rejected == []
    assert "redirects" in client.stop_reason


async def test_error_detail_is_one_bounded_printable_line(mock, make_client):
    mock.enqueue_steps(make_error(401, "\x1b[2Jone\ntwo" + "x" * 10_000))

    detail = (await make_client().request_reply(PROMPT)).detail

    assert detail.isprintable()
    assert len(detail) <= 500


async def test_request_with_proxy_variable_uses_proxy(mock, make_client, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", f"http://me:secret@127.0.0.1:{mock.port}")

    reply = await make_client(base_url="http://llm.invalid/v1").request_reply(PROMPT)

    assert reply.finish == "stop"
    assert mock.requests[0].headers["Host"] == "llm.invalid"
    assert "Proxy-Authorization" in mock.requests[0].headers


@pytest.mark.parametrize("provider", APIS)
@pytest.mark.parametrize("query", ["key=q7", "key=zq7x9", "sig=zq%2f7%2Bx", "k=zq+7", "zq7x9abc"])
async def test_query_credential_of_any_length_is_redacted(mock, make_client, provider, query):
    def echo_url(request):
        decoded = [value or name for name, value in request.url.query.items()]
        return f"{query} {request.url} {quote(query)} {decoded[0]}"

    mock.enqueue_steps(lambda request: make_error(500, echo_url(request)), echo_url)
    url = f"{mock.get_base_url(provider)}?{query}&api-version=2026-01-01"

    reply = await make_client(provider, base_url=url).request_reply(PROMPT)

    for text in (reply.text, reply.attempts[0].error):
        assert text.count("[redacted]") == 4
        assert "api-version=2026-01-01" in text


async def test_query_credential_equal_to_class_name_is_kept_in_answer(mock, make_client):
    mock.enqueue_steps("F15 for ?key=F15")

    reply = await make_client(base_url=f"{mock.get_base_url()}?key=F15").request_reply(PROMPT)

    assert reply.text == "F15 for ?key=[redacted]"


def test_redact_urls_replaces_only_credentials():
    command = "hrrp eval 1 --base-url 'http://me:pw@host/v1?api-key=1&api-version=2&s%20g=a%2Fb' 1"

    assert redact_urls(command) == (
        "hrrp eval 1 --base-url 'http://***@host/v1?api-key=***&api-version=2&s%20g=***' 1"
    )
