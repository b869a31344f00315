"""The `http://` and `ws://` listener, which accepts POST requests and WebSockets on any path."""

import asyncio
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import count

import anyio
import orjson
from aiohttp import web

from schemas.live import MAX_NAME_LENGTH, InvalidMessage, Message, OutputLine
from stages.ingest.live.decoding import MAX_MESSAGE_BYTES, TOO_LARGE, JsonDecoder, MessageFormat
from stages.ingest.live.http_server import make_json_response, serve_routes
from stages.ingest.live.source import MessageSink, NetworkSource, SourceContext
from stages.ingest.live.websocket import MAX_FRAME_BYTES, read_frames

_BODY_TIMEOUT_S = 30.0
_ANY_PATH = r"/{path:[\s\S]*}"


class HttpListener(NetworkSource):
    async def read_messages(self, context: SourceContext) -> None:
        sink, max_clients = context.sink, self.settings.max_connections
        routes = [
            *context.status_routes,
            make_post_route(_ANY_PATH, sink, context.message_format),
            web.get(_ANY_PATH, partial(_handle_websocket, context, count(1))),
        ]
        async with serve_routes(self.address, routes, sink, max_clients) as address:
            context.on_ready(str(address))
            await anyio.sleep_forever()


def make_post_route(path: str, sink: MessageSink, message_format: MessageFormat) -> web.RouteDef:
    async def send_continue(request: web.Request) -> None:
        """Answer `Expect: 100-continue`, unless `Content-Length` exceeds `MAX_MESSAGE_BYTES`."""
        is_expected = request.headers["Expect"].lower() == "100-continue"
        if is_expected and request.transport and (request.content_length or 0) <= MAX_MESSAGE_BYTES:
            request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")

    return web.post(path, partial(_handle_post, sink, message_format), expect_handler=send_continue)


async def _handle_post(
    sink: MessageSink, message_format: MessageFormat, request: web.Request
) -> web.Response:
    """Reply to `request` with one result per message: an array for an array body, else lines."""
    body = await _read_body(request)
    is_json = message_format.name == "json" or "json" in request.content_type
    if isinstance(body, InvalidMessage):
        messages: list[Message] = [body]
    elif is_json:
        messages = JsonDecoder(message_format.cell_count).decode_frame(body)
    else:
        messages = message_format.create_decoder(_get_track(request, "http")).decode_frame(body)
    replies = await sink.request_replies(messages or [InvalidMessage("the body is empty")])
    status = 200
    if all(reply.get("event") == "rejected" for reply in replies):
        status = 413 if messages == [TOO_LARGE] else 400
    if is_json and isinstance(body, bytes) and body.lstrip().startswith(b"["):
        return make_json_response(replies, status)
    content_type = "application/json" if len(replies) == 1 else "application/x-ndjson"
    return web.Response(body=encode_lines(replies), status=status, content_type=content_type)


async def _handle_websocket(
    context: SourceContext, client_numbers: Iterator[int], request: web.Request
) -> web.StreamResponse:
    """Read WebSocket messages, and reply to each if the URL of `request` has `?answers=1`."""
    client = web.WebSocketResponse(max_msg_size=MAX_FRAME_BYTES, compress=False)
    if not client.can_prepare(request):
        return web.Response(text="POST profiles here, or open a WebSocket.\n", status=405)
    await client.prepare(request)
    track = _get_track(request, f"ws-{next(client_numbers)}")
    with suppress(ConnectionError):  # the client disconnected before reading its replies
        async for messages in read_frames(client, context.message_format, track):
            if "answers" in request.query:
                for reply in await context.sink.request_replies(messages):
                    await client.send_str(orjson.dumps(reply).decode())
            else:
                await context.sink.offer_messages(messages)
    return client


def encode_lines(lines: Iterable[OutputLine]) -> bytes:
    return b"".join([orjson.dumps(line, option=orjson.OPT_APPEND_NEWLINE) for line in lines])


def _get_track(request: web.Request, default: str) -> str:
    return request.query.get("track", "")[:MAX_NAME_LENGTH] or default


async def _read_body(request: web.Request) -> bytes | InvalidMessage:
    if (request.content_length or 0) > MAX_MESSAGE_BYTES:
        return TOO_LARGE
    try:
        async with asyncio.timeout(_BODY_TIMEOUT_S):
            return await request.read()
    except web.HTTPRequestEntityTooLarge:
        return TOO_LARGE
    except OSError, web.RequestPayloadError:
        return InvalidMessage("the request body is incomplete")
