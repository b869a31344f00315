"""The base class of the sources that connect to a server."""

from abc import abstractmethod
from typing import ClassVar

import anyio

from schemas.events import ConnectionEvent
from stages.ingest.live.source import MessageSink, NetworkSource, SourceContext

CONNECT_TIMEOUT_S, KEEPALIVE_INTERVAL_S = 10.0, 10
CLOSED_BY_PEER = "closed by the peer"
_MIN_BACKOFF_S, _MAX_BACKOFF_S = 0.1, 2.0


class ClientSource(NetworkSource):
    """Reconnects with exponential backoff, and reports each change of state once."""

    connection_errors: ClassVar[tuple[type[Exception], ...]] = (OSError,)
    _is_connected: bool | None = None

    @abstractmethod
    async def read_connection(self, context: SourceContext) -> None:
        """Connect, call `mark_connected`, and deliver messages until the connection closes."""

    async def read_messages(self, context: SourceContext) -> None:
        context.on_ready(str(self.address))
        backoff_s = _MIN_BACKOFF_S
        while True:
            reason = CLOSED_BY_PEER
            try:
                await self.read_connection(context)
            except self.connection_errors as error:
                reason = _describe_error(error.__cause__ or error)
            backoff_s = _MIN_BACKOFF_S if self._is_connected else min(2 * backoff_s, _MAX_BACKOFF_S)
            self.mark_disconnected(context.sink, reason)
            await anyio.sleep(backoff_s)

    def mark_connected(self, sink: MessageSink) -> None:
        self._is_connected = True
        sink.report_event(ConnectionEvent(event="connected", address=str(self.address)))

    def mark_disconnected(self, sink: MessageSink, reason: str) -> None:
        if self._is_connected is not False:
            event = ConnectionEvent(event="disconnected", address=str(self.address), reason=reason)
            sink.report_event(event)
        self._is_connected = False


def _describe_error(error: BaseException) -> str:
    """Describe `error` without its message, which may quote a URL that contains secrets."""
    if status := getattr(error, "status", None):
        return f"HTTP status {status}"
    return getattr(error, "strerror", None) or type(error).__name__
