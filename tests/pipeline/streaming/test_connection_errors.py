import errno
import json
import os
import socket
import struct
import urllib.request

import anyio
import pytest

from tests.pipeline.helpers import start_hrrp
from tests.pipeline.streaming.helpers import encode_lines, make_message, start_stream

WEBSOCKET_REQUEST = (
    b"GET /?answers=1 HTTP/1.1\r\nHost: 127.0.0.1\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
    b"Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\nSec-WebSocket-Version: 13\r\n\r\n"
)
PARTIAL_POST = b"POST / HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: 99\r\n\r\n{"


def send_payload_and_reset(port, payload):
    with socket.create_connection(("127.0.0.1", port)) as client:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        client.sendall(payload)


@pytest.mark.parametrize(
    ("scheme", "payloads"), [("tcp", [b"", b"{"]), ("http", [WEBSOCKET_REQUEST, PARTIAL_POST])]
)
def test_listener_after_connection_resets_continues_serving(data, scheme, payloads):
    arguments = "stream", f"{scheme}://127.0.0.1:0", "--support", data, "--max-connections", 1000
    with start_hrrp(*arguments) as process:
        try:
            address = json.loads(process.stdout.readline())["source"]
            port = int(address.rpartition(":")[2])
            for payload in payloads * 100:
                send_payload_and_reset(port, payload)
            if scheme == "tcp":
                with socket.create_connection(("127.0.0.1", port)) as client:
                    client.sendall(encode_lines(make_message("long")))
            else:
                urllib.request.urlopen(address, encode_lines(make_message("long"))).close()
            answer = next(line for line in map(json.loads, process.stdout) if "seq" in line)
        finally:
            process.terminate()
        _, errors = process.communicate()

    assert (answer["label"], process.returncode) == ("long", 0)
    assert b"Traceback" not in errors


@pytest.mark.parametrize("code", [errno.ECONNABORTED, errno.EMFILE])
async def test_tcp_listener_after_error_resumes_accepting(monkeypatch, code):
    create_listener, errors = anyio.create_tcp_listener, [OSError(code, os.strerror(code))]

    async def create_failing_listener(**arguments):
        async def fail_first_call():
            del listener.accept
            raise errors.pop()

        server = await create_listener(**arguments)
        (listener,) = server.listeners
        listener.accept = fail_first_call
        return server

    monkeypatch.setattr(anyio, "create_tcp_listener", create_failing_listener)
    async with start_stream("tcp://127.0.0.1:0") as live:
        async with await anyio.connect_tcp("127.0.0.1", live.port) as client:
            await client.send(encode_lines(make_message("long")))
        (answer,) = await live.wait_for_answers(1)

    assert (answer["label"], errors) == ("long", [])
