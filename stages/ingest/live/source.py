"""The `StreamSource` interface. A new URL scheme is a `NetworkSource` and a row in `registry`."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterable, Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Protocol

from aiohttp.web import AbstractRouteDef

from schemas.dataset import Dataset
from schemas.events import StreamEvent
from schemas.live import FormatName, Message, OutputLine, StreamSettings
from stages.ingest.live.address import Address
from stages.ingest.live.decoding import MessageFormat

READ_BYTES = 2**18

type Origin = str | Dataset | AsyncIterable[object]


class MessageSink(Protocol):
    async def put_messages(self, messages: Sequence[Message]) -> None:
        """Enqueue `messages` with back-pressure, so that none is dropped."""

    async def offer_messages(self, messages: Sequence[Message]) -> None:
        """Enqueue `messages` without back-pressure; older profiles may be dropped."""

    async def request_replies(self, messages: Sequence[Message]) -> list[OutputLine]:
        """Enqueue `messages` with back-pressure, and return the answer or event for each."""

    def report_event(self, event: StreamEvent) -> None:
        """Emit `event`, subject to a rate limit."""


@dataclass(frozen=True, slots=True)
class SourceContext:
    sink: MessageSink
    message_format: MessageFormat
    status_routes: Sequence[AbstractRouteDef]
    """For a source that runs an HTTP server."""
    on_ready: Callable[[str], None]
    """Must be called with the source's display name, before any use of `sink`."""


@dataclass
class StreamSource(ABC):
    origin: Origin
    settings: StreamSettings
    default_format: ClassVar[FormatName] = "json"

    @property
    def is_live(self) -> bool:
        """Whether data may be in transit when the stream is stopped."""
        return True

    @abstractmethod
    async def read_messages(self, context: SourceContext) -> None:
        """Deliver messages to `context.sink` until the input ends or the task is cancelled."""


@dataclass
class NetworkSource(StreamSource):
    origin: str
    """The full URL, which may contain secrets."""
    address: Address
