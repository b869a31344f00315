"""The `tcp://` sources.

Nothing is written to an accepted client: if it closed with unread data, the connection would be
reset, and the end of its input would be lost.
"""

import socket
from contextlib import suppress
from dataclasses import replace
from functools import partial

import anyio
import orjson
from anyio.abc import Listener, SocketAttribute, SocketStream, TaskGroup

from schemas.events import ErrorEvent
from stages.ingest.live import authentication
from stages.ingest.live.client_source import CONNECT_TIMEOUT_S, KEEPALIVE_INTERVAL_S, ClientSource
from stages.ingest.live.decoding import MessageDecoder
from stages.ingest.live.source import READ_BYTES, MessageSink, NetworkSource, SourceContext

_MAX_HANDSHAKE_BYTES = 4096
_ACCEPT_BACKOFF_S = 0.05
_DISCONNECTS = (anyio.EndOfStream, anyio.BrokenResourceError, anyio.ClosedResourceError, OSError)
_KEEPALIVE = {"KEEPIDLE": KEEPALIVE_INTERVAL_S, "KEEPINTVL": KEEPALIVE_INTERVAL_S, "KEEPCNT": 3}


class TcpListener(NetworkSource):
    _open_count = _accepted_count = 0

    async def read_messages(self, context: SourceContext) -> None:
        async def accept_clients(listener: Listener[SocketStream], tasks: TaskGroup) -> None:
            while True:
                try:
                    await listener.serve(partial(self._handle_client, context), tasks)
                except ConnectionError:
                    pass
                except OSError:  # for example, no free descriptor
                    await anyio.sleep(_ACCEPT_BACKOFF_S)

        address, host = self.address, self.address.host
        self._authenticator = authentication.Authenticator(address)
        try:
            server = await anyio.create_tcp_listener(local_host=host, local_port=address.port)
        except OSError as error:
            raise address.make_bind_error(error) from error
        async with server, anyio.create_task_group() as tasks:
            context.on_ready(str(replace(address, port=server.extra(SocketAttribute.local_port))))
            for listener in server.listeners:
                tasks.start_soon(accept_clients, listener, tasks)

    async def _handle_client(self, context: SourceContext, client: SocketStream) -> None:
        self._open_count += 1
        try:
            async with client:
                _enable_keepalive(client)
                refusal, first_bytes = await self._authenticate_client(client)
                if refusal:
                    context.sink.report_event(event := ErrorEvent(event="refused", reason=refusal))
                    await client.send(orjson.dumps(event, option=orjson.OPT_APPEND_NEWLINE))
                    return
                self._accepted_count += 1
                decoder = context.message_format.create_decoder(f"tcp-{self._accepted_count}")
                await context.sink.offer_messages(decoder.decode_chunk(first_bytes))
                await _forward_messages(client, decoder, context.sink)
        except _DISCONNECTS:
            pass
        finally:
            self._open_count -= 1

    async def _authenticate_client(self, client: SocketStream) -> tuple[str | None, bytes]:
        """Return the reason to refuse `client`, or None, and the message bytes read so far."""
        if self._open_count > self.settings.max_connections:
            return authentication.TOO_MANY_CLIENTS.format(self.settings.max_connections), b""
        data = b""
        if not self._authenticator.is_token_required:
            with suppress(anyio.EndOfStream):
                while len(data) < authentication.PROTOCOL_PREFIX_BYTES:
                    data += await client.receive()
            return authentication.check_protocol(data), data
        with anyio.move_on_after(authentication.AUTH_TIMEOUT_S):
            while b"\n" not in data and len(data) < _MAX_HANDSHAKE_BYTES:
                data += await client.receive()
        handshake, _, data = data.partition(b"\n")
        return self._authenticator.check_handshake(handshake), data


class TcpClient(ClientSource):
    async def read_connection(self, context: SourceContext) -> None:
        with anyio.fail_after(CONNECT_TIMEOUT_S):
            server = await anyio.connect_tcp(self.address.host, self.address.port)
        async with server:
            _enable_keepalive(server)
            self.mark_connected(context.sink)
            decoder = context.message_format.create_decoder("tcp")
            await _forward_messages(server, decoder, context.sink)


async def _forward_messages(peer: SocketStream, decoder: MessageDecoder, sink: MessageSink) -> None:
    with suppress(*_DISCONNECTS):
        while True:
            await sink.offer_messages(decoder.decode_chunk(await peer.receive(READ_BYTES)))
    await sink.offer_messages(decoder.decode_remainder())


def _enable_keepalive(peer: SocketStream) -> None:
    """Detect a half-open connection to `peer` within a minute; the system default is hours."""
    # After a reset the socket is closed, or None under uvloop, but its data is still readable.
    with suppress(OSError, AttributeError):
        raw_socket = peer.extra(SocketAttribute.raw_socket)
        raw_socket.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in _KEEPALIVE.items():
            if option := getattr(socket, f"TCP_{name}", None):
                raw_socket.setsockopt(socket.IPPROTO_TCP, option, value)
