import asyncio
import json
import struct
from base64 import b64encode
from contextlib import asynccontextmanager
from functools import partial

import aiohttp
import pytest
from aiohttp import web

from pipeline import InputError
from pipeline.streaming import graph
from stages.ingest.live import authentication
from stages.ingest.live import http as http_source
from stages.ingest.live.authentication import TOKEN_VARIABLE
from stages.ingest.live.client_source import ClientSource
from stages.ingest.live.decoding import MAX_MESSAGE_BYTES
from stages.ingest.live.messages import parse_message
from stages.ingest.live.registry import URL_SCHEMES, UrlScheme
from stages.ingest.live.tcp import TcpListener
from tests.pipeline.streaming.helpers import (
    encode_lines,
    get_answers,
    get_counts,
    get_events,
    get_profile,
    make_message,
    make_unknown_profile,
    start_stream,
)

TCP, WS, HTTP = (f"{scheme}://127.0.0.1:0" for scheme in ("tcp", "ws", "http"))
TRACKS = ("fast", "slow")
TOKEN = "a-long-secret-token"


def encode_vector(label):
    return get_profile(label).astype("<f4").tobytes()


@asynccontextmanager
async def open_connection(live):
    reader, writer = await asyncio.open_connection("127.0.0.1", live.port)
    try:
        yield reader, writer
    finally:
        writer.close()


async def send_tcp(live, data):
    async with open_connection(live) as (_, writer):
        writer.write(data)
        await writer.drain()


@pytest.fixture
async def http():
    async with aiohttp.ClientSession() as session:
        yield session


async def test_tcp_listener_rejects_truncated_line_and_accepts_next_client():
    async with start_stream(TCP) as live:
        await send_tcp(live, encode_lines(make_message("long")) + b'{"track": "long", "prof')
        await live.wait_for_event("rejected")
        await send_tcp(live, encode_lines(make_message("long", 1)))
        answers = await live.wait_for_answers(2)

    assert [(answer["seq"], answer["label"]) for answer in answers] == [(0, "long"), (1, "long")]


async def test_tcp_listener_reads_track_numbers_of_binary_vectors():
    async with start_stream(TCP, format="float32", numbered=True) as live:
        await send_tcp(
            live, struct.pack("<I", 5) + encode_vector("twin") + b"\6\0\0\0" + encode_vector("long")
        )
        answers = await live.wait_for_answers(2)

    assert [(answer["track"], answer["label"]) for answer in answers] == [(5, "twin"), (6, "long")]


async def test_stream_after_stop_answers_already_sent_messages():
    async with start_stream(TCP, max_wait=600) as live:
        await send_tcp(live, encode_lines(*[make_message("long")] * 300))

    assert get_counts(live.events[-1]) == (300, 0, 0)


async def test_blocked_output_drops_only_oldest_profiles_of_high_rate_track(
    monkeypatch,
):
    monkeypatch.setattr(graph, "_NETWORK_BUFFER_SIZE", 10)
    messages = [
        make_message("long", track="fast" if index % 100 else "slow") for index in range(3000)
    ]
    async with start_stream(TCP, backlog=100, max_wait=600) as live:
        live.reader_enabled.clear()
        await send_tcp(live, encode_lines(*messages))
        await live.poll_until(lambda: live.stream.status()["received"] == 3000)
        assert live.stream.status()["queues"]["backlog"] <= 100

    answered, dropped, _ = get_counts(live.events[-1])
    fast, slow = (
        [answer["seq"] for answer in get_answers(live.events) if answer["track"] == track]
        for track in TRACKS
    )
    assert slow == list(range(30))
    assert fast[-1] == 2969
    assert answered == len(fast) + 30 < 1000
    assert (
        sum(event["tracks"][0]["dropped"] for event in get_events(live.events, "dropped"))
        == dropped
    )


async def test_http_post_returns_answers_in_response(http):
    async with start_stream(HTTP) as live:
        single = await http.post(live.address, json=make_message("twin"))
        array = await http.post(f"{live.address}/any", json=[make_message("long"), {"track": "b"}])
        multiline = await http.post(
            live.address, data=encode_lines(make_message("short"), make_message("long"))
        )
        invalid = await http.post(live.address, data=b"nonsense")
        oversized = await http.post(live.address, data=b" " * (MAX_MESSAGE_BYTES + 1))

        assert (await single.json())["label"] == "twin"
        assert [event.get("label", event.get("event")) for event in await array.json()] == [
            "long",
            "rejected",
        ]
        labels = [json.loads(line)["label"] for line in (await multiline.text()).splitlines()]
        assert labels == ["short", "long"]
        assert (invalid.status, oversized.status) == (400, 413)
    assert get_counts(live.events[-1]) == (4, 0, 3)


async def test_network_enrolment_cannot_set_output_path(http, tmp_path):
    enrolment = {
        "enrol": "../comb",
        "profile": make_unknown_profile().tolist(),
        "save_support": "here.npz",
    }
    async with start_stream(HTTP) as live:
        reply = await (await http.post(live.address, json=enrolment)).json()

    assert (reply["event"], reply["saved"]) == ("enrolled", None)
    assert not list(tmp_path.iterdir())


async def test_websocket_listener_accepts_text_and_binary_and_replies_on_request(http):
    async with start_stream(WS, format="float32") as live:
        async with http.ws_connect(f"{live.address}/?track=b") as sender:
            await sender.send_bytes(encode_vector("long") * 2)
        await live.wait_for_answers(2)
        async with http.ws_connect(f"{live.address}/?answers=1") as requester:
            await requester.send_json(make_message("twin"))
            assert (await requester.receive_json())["label"] == "twin"

    assert [answer["track"] for answer in get_answers(live.events)] == ["b", "b", "twin"]


async def test_tcp_client_retries_and_reconnects(unused_tcp_port):
    def handle_client(_, writer):
        writer.write(encode_lines(make_message("long")))
        writer.close()

    async with start_stream(f"tcp://127.0.0.1:{unused_tcp_port}", connect=True) as live:
        await live.wait_for_event("disconnected")
        async with await asyncio.start_server(handle_client, "127.0.0.1", unused_tcp_port):
            answers = await live.wait_for_answers(2)

    assert [answer["seq"] for answer in answers[:2]] == [0, 1]
    assert len(get_events(live.events, "connected")) >= 2


async def test_websocket_client_reconnects_and_hides_url_secret(unused_tcp_port):
    async def handle_client(request):
        if not refused_keys:
            refused_keys.append(request.query["key"])
            return web.Response(status=503)
        peer = web.WebSocketResponse()
        await peer.prepare(request)
        await peer.send_json(make_message("long"))
        await peer.close()
        return peer

    refused_keys, runner = [], web.ServerRunner(web.Server(handle_client))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", unused_tcp_port).start()
    async with start_stream(f"ws://127.0.0.1:{unused_tcp_port}/?key=secret", connect=True) as live:
        await live.wait_for_answers(2)
    await runner.cleanup()

    assert refused_keys == ["secret"]
    assert "503" in get_events(live.events, "disconnected")[0]["reason"]
    assert "secret" not in str(live.events)


@pytest.mark.parametrize(
    ("scheme", "socket_type"), [("zmq", "XPUB"), ("zmq+pull", "PUSH"), ("zmq+req", "REP")]
)
async def test_zeromq_client_reconnects_after_sink_restart(scheme, socket_type, unused_tcp_port):
    zmq = pytest.importorskip("zmq", reason="needs the extra `zmq`")
    from zmq.asyncio import Context

    async with start_stream(f"{scheme}://127.0.0.1:{unused_tcp_port}") as live:
        for generation in (1, 2):
            with Context() as context, context.socket(getattr(zmq, socket_type)) as sink:
                sink.bind(f"tcp://127.0.0.1:{unused_tcp_port}")
                if socket_type != "PUSH":
                    await sink.recv()  # the subscription, or the request
                await sink.send(encode_vector("twin") * 3)
                answers = await live.wait_for_answers(3 * generation)

    assert [answer["label"] for answer in answers] == ["twin"] * 6


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Host": "rebound.invalid"},
        {"Host": "rebound.invalid", "Origin": "http://rebound.invalid"},
        {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "script"},
    ],
)
async def test_cross_origin_requests_return_status_403(http, headers):
    async with start_stream(HTTP, ui=True) as live:
        posted = await http.post(live.address, json=make_message("long"), headers=headers)
        read = await http.get(f"{live.events[0]['dashboard']}api/view", headers=headers)
        with pytest.raises(aiohttp.WSServerHandshakeError, match="403"):
            await http.ws_connect(live.address, headers=headers)
        await http.close()

    assert (posted.status, read.status) == (403, 403)
    assert get_counts(live.events[-1]) == (0, 0, 0)


async def test_tcp_listener_refuses_fragmented_http_request(monkeypatch):
    async def authenticate_in_fragments(listener, client):
        client.receive = partial(client.receive, 2)
        return await authenticate_client(listener, client)

    authenticate_client = TcpListener._authenticate_client
    monkeypatch.setattr(TcpListener, "_authenticate_client", authenticate_in_fragments)
    async with start_stream(TCP) as live, open_connection(live) as (_, writer):
        writer.write(b"POST / HTTP/1.1\r\n\r\n" + encode_lines(make_message("long")))
        await live.wait_for_event("refused")

    assert get_counts(live.events[-1]) == (0, 0, 0)


async def test_http_listener_requires_token_and_omits_token_from_logs(http, monkeypatch, tmp_path):
    monkeypatch.setenv(TOKEN_VARIABLE, TOKEN)
    basic = f"Basic {b64encode(f'anyone:{TOKEN}'.encode()).decode()}"
    authorizations = ["", "Bearer wrong", "Basic ???", f"Bearer {TOKEN}", basic]
    async with start_stream(HTTP, out="live") as live:
        replies = [
            await http.post(
                live.address, json=make_message("long"), headers={"Authorization": value}
            )
            for value in authorizations
        ]

    assert [reply.status for reply in replies] == [401, 401, 401, 200, 200]
    assert TOKEN not in str(live.events) + (tmp_path / "live/events.jsonl").read_text()


async def test_malformed_http_request_is_reported_without_request_text(capsys, caplog):
    async with start_stream(HTTP) as live:
        await send_tcp(
            live, b"GET / HTTP/1.1\r\nAuthorization: Bearer %b\1\r\n\r\n" % TOKEN.encode()
        )
        await live.wait_for_event("refused")

    assert TOKEN not in str(live.events) + capsys.readouterr().err + caplog.text


async def test_tcp_listener_requires_token_on_first_line(monkeypatch):
    monkeypatch.setenv(TOKEN_VARIABLE, TOKEN)
    async with start_stream(TCP) as live:
        await send_tcp(live, encode_lines(make_message("long"), make_message("long")))
        await send_tcp(live, encode_lines({"token": "wrong"}, make_message("long")))
        await live.wait_for_event("refused", 2)
        await send_tcp(live, encode_lines({"token": TOKEN}, make_message("twin")))

    assert [answer["track"] for answer in get_answers(live.events)] == ["twin"]


@pytest.mark.parametrize("source", [TCP, HTTP])
async def test_listener_refuses_client_over_max_connections(source):
    async with (
        start_stream(source, max_connections=1) as live,
        open_connection(live),
        open_connection(live) as (reader, _),
    ):
        await reader.read()
        assert "--max-connections" in (await live.wait_for_event("refused"))["reason"]


@pytest.mark.parametrize("scheme", ["tcp", "http"])
async def test_listener_on_port_in_use_raises_input_error(scheme):
    async with start_stream(TCP) as first:
        with pytest.raises(InputError, match="Cannot listen"):
            async with start_stream(f"{scheme}://127.0.0.1:{first.port}"):
                pass


async def test_http_post_with_oversized_chunked_body_returns_status_413(http):
    async def generate_chunks():
        for _ in range(5):
            yield b" " * (MAX_MESSAGE_BYTES // 4)

    async with start_stream(HTTP) as live:
        response = await http.post(live.address, data=generate_chunks())
        assert (response.status, (await response.json())["event"]) == (413, "rejected")


async def test_http_post_with_stalled_body_is_rejected_after_timeout(monkeypatch):
    monkeypatch.setattr(http_source, "_BODY_TIMEOUT_S", 0)
    async with start_stream(HTTP) as live, open_connection(live) as (reader, writer):
        writer.write(b"POST / HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: 99\r\n\r\n{")

        assert b" 400 " in await reader.readline()
        assert "incomplete" in (await live.wait_for_event("rejected"))["reason"]


@pytest.mark.parametrize(
    ("token", "size", "status"),
    [(TOKEN, 9, b" 100 "), ("wrong", 9, b" 401 "), (TOKEN, MAX_MESSAGE_BYTES + 1, b" 413 ")],
)
async def test_100_continue_requires_token_and_valid_size(monkeypatch, token, size, status):
    monkeypatch.setenv(TOKEN_VARIABLE, TOKEN)
    headers = f"Authorization: Bearer {token}\r\nExpect: 100-continue\r\nContent-Length: {size}"
    async with start_stream(HTTP) as live, open_connection(live) as (reader, writer):
        writer.write(f"POST / HTTP/1.1\r\nHost: 127.0.0.1\r\n{headers}\r\n\r\n".encode())

        assert status in await reader.readline()


async def test_http_listener_closes_unauthenticated_connection_after_timeout(monkeypatch):
    monkeypatch.setattr(authentication, "AUTH_TIMEOUT_S", 0)
    async with start_stream(HTTP) as live, open_connection(live) as (reader, _):
        assert await reader.read() == b""


@pytest.mark.parametrize(
    ("path", "headers", "status"),
    [
        ("", {}, 200),
        ("app.js", {}, 200),
        ("api/status", {}, 200),
        ("missing", {}, 404),
        ("%2E%2E%2Fdashboard.py", {}, 404),
        ("app.js", {"Origin": "null"}, 403),
    ],
)
async def test_dashboard_responses_have_security_headers(http, path, headers, status):
    async with (
        start_stream(ui=True) as live,
        http.get(live.events[0]["dashboard"] + path, headers=headers) as response,
    ):
        assert response.status == status
        assert "default-src 'none'" in response.headers["Content-Security-Policy"]
        assert response.headers["Cache-Control"] == "no-store"


async def test_registry_row_adds_url_scheme(monkeypatch):
    class OneMessageClient(ClientSource):
        async def read_connection(self, context):
            self.mark_connected(context.sink)
            message = parse_message(make_message("twin"), context.message_format.cell_count, 0)
            await context.sink.offer_messages([message])
            await asyncio.Event().wait()

    monkeypatch.setitem(URL_SCHEMES, "custom", UrlScheme(client=OneMessageClient))
    async with start_stream("custom://127.0.0.1:1") as live:
        answers = await live.wait_for_answers(1)

    assert (live.address, answers[0]["label"]) == ("custom://127.0.0.1:1", "twin")
