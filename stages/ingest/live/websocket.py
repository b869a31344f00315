"""The `ws://` and `wss://` client source, and the frame decoding that `http` also uses."""

from collections.abc import AsyncIterable, AsyncIterator

import aiohttp
import anyio

from schemas.live import InvalidMessage, Message, TrackName
from stages.ingest.live.client_source import CONNECT_TIMEOUT_S, ClientSource
from stages.ingest.live.decoding import MAX_MESSAGE_BYTES, TOO_LARGE, JsonDecoder, MessageFormat
from stages.ingest.live.source import SourceContext

MAX_FRAME_BYTES = 4 * MAX_MESSAGE_BYTES
"""A frame over `MAX_MESSAGE_BYTES` is rejected; one over this limit closes the connection."""
_HEARTBEAT_S = 20.0
_FRAMES_PER_CHECKPOINT = 64
_PROTOCOL_ERROR = InvalidMessage("the frame violates the WebSocket protocol")


class WebSocketClient(ClientSource):
    connection_errors = (OSError, aiohttp.ClientError)

    async def read_connection(self, context: SourceContext) -> None:
        async with aiohttp.ClientSession() as session:
            with anyio.fail_after(CONNECT_TIMEOUT_S):
                server = await session.ws_connect(
                    self.origin, heartbeat=_HEARTBEAT_S, max_msg_size=MAX_FRAME_BYTES
                )
            async with server:
                self.mark_connected(context.sink)
                async for messages in read_frames(server, context.message_format, "ws"):
                    await context.sink.offer_messages(messages)


async def read_frames(
    frames: AsyncIterable[aiohttp.WSMessage], message_format: MessageFormat, track: TrackName
) -> AsyncIterator[list[Message]]:
    """Yield the messages of `frames`. Text frames are always JSON, so a binary sender can enrol."""
    text_decoder = JsonDecoder(message_format.cell_count)
    binary_decoder, frame_count = message_format.create_decoder(track), 0
    async for frame in frames:
        if frame.type is aiohttp.WSMsgType.TEXT:
            yield text_decoder.decode_frame(frame.data.encode())
        elif frame.type is aiohttp.WSMsgType.BINARY:
            yield binary_decoder.decode_frame(frame.data)
        elif isinstance(frame.data, aiohttp.WebSocketError):
            is_too_large = frame.data.code == aiohttp.WSCloseCode.MESSAGE_TOO_BIG
            yield [TOO_LARGE if is_too_large else _PROTOCOL_ERROR]
        if (frame_count := frame_count + 1) % _FRAMES_PER_CHECKPOINT == 0:
            await anyio.lowlevel.checkpoint()
