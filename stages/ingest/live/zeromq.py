"""The `zmq` sources, which connect to a PUB, PUSH or REP socket. ZeroMQ itself reconnects."""

import struct
from contextlib import suppress
from dataclasses import dataclass
from importlib.util import find_spec
from typing import TYPE_CHECKING

import anyio

from schemas.errors import InputError, describe_missing_extra
from schemas.live import Message
from stages.ingest.live.client_source import CLOSED_BY_PEER, KEEPALIVE_INTERVAL_S, ClientSource
from stages.ingest.live.gnuradio import GnuRadioDecoder
from stages.ingest.live.source import SourceContext

if TYPE_CHECKING:
    from zmq.asyncio import Socket

SOCKET_TYPES = {"zmq": "SUB", "zmq+sub": "SUB", "zmq+pull": "PULL", "zmq+req": "REQ"}
_REQUEST = struct.pack("<I", 32)  # the maximum number of vectors in a REP sink's reply
_RECEIVE_BATCH_SIZE = 64
_SCHEME_HINT = "a PUB sink needs zmq://, a PUSH sink zmq+pull:// and a REP sink zmq+req://"


@dataclass
class ZeroMqClient(ClientSource):
    default_format = "float32"

    def __post_init__(self) -> None:
        if not find_spec("zmq"):
            raise InputError(f"ZeroMQ {describe_missing_extra('zmq')}")

    async def read_connection(self, context: SourceContext) -> None:
        import zmq.asyncio

        zmq_context = zmq.asyncio.Context()
        try:
            socket = zmq_context.socket(zmq.SocketType[SOCKET_TYPES[self.address.scheme]])
            await self._poll_socket(socket, context)
        finally:
            zmq_context.destroy(linger=0)

    async def _poll_socket(self, socket: Socket, context: SourceContext) -> None:
        import zmq.asyncio
        from zmq.utils.monitor import parse_monitor_message

        errors: dict[int, str] = {
            zmq.EVENT_CONNECT_RETRIED: "no server is listening",
            zmq.EVENT_DISCONNECTED: f"{CLOSED_BY_PEER}; {_SCHEME_HINT}",
        }
        state_socket = socket.get_monitor_socket(zmq.EVENT_HANDSHAKE_SUCCEEDED | sum(errors))
        self._connect_socket(socket)
        sync_socket: zmq.Socket[bytes] = zmq.Socket.shadow(socket.underlying)  # avoids futures
        decoder, poller = GnuRadioDecoder(context.message_format), zmq.asyncio.Poller()
        poller.register(socket, zmq.POLLIN)
        poller.register(state_socket, zmq.POLLIN)
        while True:
            ready_sockets = dict(await poller.poll())
            if should_request := socket in ready_sockets:
                messages: list[Message] = []
                with suppress(zmq.ZMQError):  # the queue is empty, or REQ has had its one reply
                    for _ in range(_RECEIVE_BATCH_SIZE):
                        messages += decoder.decode_frames(sync_socket.recv_multipart(zmq.NOBLOCK))
                await context.sink.offer_messages(messages)
            if state_socket in ready_sockets:
                state = parse_monitor_message(await state_socket.recv_multipart())["event"]
                if state in errors:
                    self.mark_disconnected(context.sink, errors[state])
                else:
                    self.mark_connected(context.sink)
                    should_request = True
            if should_request and socket.type == zmq.REQ:
                await socket.send(_REQUEST)
            await anyio.lowlevel.checkpoint()

    def _connect_socket(self, socket: Socket) -> None:
        import zmq

        socket.ipv6, socket.tcp_keepalive = ":" in self.address.host, 1
        socket.tcp_keepalive_idle = socket.tcp_keepalive_intvl = KEEPALIVE_INTERVAL_S
        if socket.type == zmq.SUB:
            socket.subscribe(b"")
        if socket.type == zmq.REQ:
            socket.req_relaxed = 1  # a restarted sink has lost the pending request
        try:
            socket.connect(f"tcp://{self.address.authority}")
        except zmq.ZMQError as error:
            raise InputError(
                f"Cannot connect to {self.address}: {error}. Check the host."
            ) from error
