"""The network sources by URL scheme."""

from dataclasses import dataclass

from schemas.errors import InputError
from schemas.live import StreamSettings
from stages.ingest.live import zeromq
from stages.ingest.live.address import parse_address
from stages.ingest.live.authentication import Authenticator
from stages.ingest.live.http import HttpListener
from stages.ingest.live.source import NetworkSource
from stages.ingest.live.tcp import TcpClient, TcpListener
from stages.ingest.live.websocket import WebSocketClient


@dataclass(frozen=True, slots=True)
class UrlScheme:
    """The sources of one scheme. If `listener` and `client` are set, `--connect` uses `client`."""

    listener: type[NetworkSource] | None = None
    client: type[NetworkSource] | None = None
    default_port: int | None = None


URL_SCHEMES = {
    "tcp": UrlScheme(listener=TcpListener, client=TcpClient),
    "ws": UrlScheme(listener=HttpListener, client=WebSocketClient, default_port=80),
    "wss": UrlScheme(client=WebSocketClient, default_port=443),
    "http": UrlScheme(listener=HttpListener),
    **dict.fromkeys(zeromq.SOCKET_TYPES, UrlScheme(client=zeromq.ZeroMqClient)),
}


def create_network_source(url: str, settings: StreamSettings) -> NetworkSource:
    """Validate `url` and `settings` and return the source, without opening a socket."""
    name = url.partition("://")[0].lower()
    if (scheme := URL_SCHEMES.get(name)) is None:
        raise InputError(f"{name}:// is not a source. Choose from: {'://, '.join(URL_SCHEMES)}://.")
    listener = None if settings.connect else scheme.listener
    if (source_class := listener or scheme.client) is None:
        raise InputError(f"The {name}:// source can only listen. Omit --connect.")
    address = parse_address(url, listener is not None, scheme.default_port)
    if settings.rate is not None:
        raise InputError(f"--rate applies only to replays, not to {address}. Omit it.")
    if listener:
        Authenticator(address)  # raises if a required token is not set
    return source_class(url, settings, address)
