"""Sends one HTTP request, times its phases, and reads the response within a size limit."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

import aiohttp
from aiohttp.connector import Connection
from multidict import CIMultiDict

from schemas.calls import RateSignal
from stages.call.adapters.base import ApiAdapter, Completion
from stages.call.adapters.usage import PARSE_ERRORS, get_service_tier
from stages.call.http.errors import RequestError, classify_error, extract_error, parse_error_body
from stages.call.http.json_decoding import decode_json
from stages.call.providers import JsonObject
from stages.call.rate_limiting.headers import EMPTY_RATE_SIGNAL, parse_rate_signal

_CONNECT_TIMEOUT_S = 10.0
_CONNECT_S_PER_CALL = 0.01  # calls that start together wait for each other's handshakes
_USAGE_TIMEOUT_S = 2.0  # after the finish reason, for the usage or an end marker
_EOF_TIMEOUT_S = 0.05  # after the end marker, so that the connection can be reused
_MAX_BASE_BYTES = 8 * 2**20
_MAX_BYTES_PER_TOKEN = 512  # a stream wraps each token in its own JSON document


@dataclass(slots=True)
class Exchange:
    """One request and its response. Times are from `perf_counter`, and 0 if never reached."""

    start_time: float = field(default_factory=perf_counter)
    connect_time: float = 0.0
    first_byte_time: float = 0.0
    first_token_time: float = 0.0
    end_time: float = 0.0
    status: int | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    completion: Completion = field(default_factory=Completion)
    server_error: JsonObject | None = None  # the response's error object
    error: RequestError | None = None

    @property
    def rate_signal(self) -> RateSignal | None:
        if self.status is None:
            return None
        if self.error is None:
            return parse_rate_signal(self.headers)
        if self.error.kind == "throttled":
            return parse_rate_signal(self.headers, True, self.error.retry_after_s)
        return EMPTY_RATE_SIGNAL  # an exhausted quota's headers would delay other calls for hours

    @property
    def service_tier(self) -> str | None:
        tier = self.completion.service_tier or self.headers.get("x-gemini-service-tier")
        return get_service_tier({"service_tier": tier, **self.completion.usage_fields})

    @property
    def is_billable(self) -> bool:
        """Whether inference may have run. It continues after a gateway timeout (504, 524)."""
        if self.server_error is None:
            return self.connect_time > 0
        completion = self.completion
        has_output = bool(completion.text or completion.thinking or completion.usage_fields)
        return has_output or self.status in (504, 524)


class _TimedBody(aiohttp.BytesPayload):
    """A request body that passes its `exchange` to `_TimedConnector`."""

    exchange: Exchange


class _TimedConnector(aiohttp.TCPConnector):
    """Records `Exchange.connect_time`, with far less overhead than aiohttp's tracing."""

    async def connect(self, req: aiohttp.ClientRequest, *args: Any, **kwargs: Any) -> Connection:
        connection = await super().connect(req, *args, **kwargs)
        if isinstance(body := req.body, _TimedBody):
            body.exchange.connect_time = perf_counter()
        return connection


def open_session() -> aiohttp.ClientSession:
    # With a connection limit, requests would queue while their timeout runs.
    connector = _TimedConnector(limit=0)
    return aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar())


class Transport:
    def __init__(self, session: aiohttp.ClientSession, adapter: ApiAdapter) -> None:
        self._session, self._adapter, model = session, adapter, adapter.model
        self._url = adapter.make_url(model.sse)
        self._headers = CIMultiDict(adapter.make_headers())
        connect_timeout_s = _CONNECT_TIMEOUT_S + _CONNECT_S_PER_CALL * (model.concurrency or 0)
        self._timeout = aiohttp.ClientTimeout(model.timeout, sock_connect=connect_timeout_s)
        self._max_bytes = _MAX_BASE_BYTES + _MAX_BYTES_PER_TOKEN * adapter.output_cap

    async def post_request(self, body: bytes, exchange: Exchange) -> None:
        """POST `body` and record the response in `exchange`, even if cancelled.

        A server or network error is stored in `exchange.error`.
        """
        adapter = self._adapter
        data = _TimedBody(body[:-1] + adapter.STREAM_FIELDS + b"}" if adapter.model.sse else body)
        data.exchange = exchange
        try:
            async with self._session.post(
                self._url,
                data=data,
                headers=self._headers,
                timeout=self._timeout,
                proxy=adapter.endpoint.proxy,
                allow_redirects=False,  # a redirect would send the key to another host
            ) as response:
                exchange.first_byte_time = perf_counter()
                exchange.status, exchange.headers = response.status, response.headers
                if response.status >= 300:
                    exchange.server_error = {}  # classified by status if reading the body fails
                    exchange.server_error = parse_error_body(
                        await self._read_body(response.content)
                    )
                elif response.headers.get("content-type", "").startswith("text/event-stream"):
                    await self._read_stream(response.content, exchange)
                else:
                    self._parse_document(await self._read_body(response.content), exchange)
        except RequestError as error:
            exchange.error = error.with_traceback(None)  # the frames reference the response body
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
            exchange.error = self._classify_network_error(error, exchange.connect_time > 0)
        finally:
            exchange.end_time = perf_counter()
        if exchange.server_error is not None and exchange.status is not None:
            exchange.error = classify_error(
                adapter.endpoint.provider, exchange.status, exchange.headers, exchange.server_error
            )

    async def _read_body(self, content: aiohttp.StreamReader) -> bytes:
        chunks = []
        while not content.at_eof():
            chunks.append(await content.readany())
            self._check_size(content)
        return b"".join(chunks)

    async def _read_stream(self, content: aiohttp.StreamReader, exchange: Exchange) -> None:
        """Read `content` into `exchange` until EOF or, if it stays open, a complete reply."""
        completion = exchange.completion
        try:
            async with asyncio.timeout(None) as deadline:
                await self._read_events(content, exchange, deadline)
        except TimeoutError:
            if not (completion.finish_reason or completion.is_complete):
                raise
        except aiohttp.ClientError, OSError:
            if not completion.is_complete:
                raise
        if not completion.finish_reason:
            raise RequestError("transient", "the stream ended without a finish reason")

    async def _read_events(
        self, content: aiohttp.StreamReader, exchange: Exchange, deadline: asyncio.Timeout
    ) -> None:
        completion, splitter = exchange.completion, EventSplitter()
        while exchange.server_error is None:
            chunk = await content.readany()
            self._check_size(content)
            events = [] if completion.is_complete else splitter.split_events(chunk or b"\n\n")
            for data in events:
                completion.is_complete |= data == b"[DONE]"
                if not completion.is_complete:
                    self._parse_document(data, exchange)
            if not exchange.first_token_time and (completion.text or completion.thinking):
                exchange.first_token_time = perf_counter()
            if not chunk:
                break
            if events and (completion.finish_reason or completion.is_complete):
                timeout_s = _EOF_TIMEOUT_S if completion.is_complete else _USAGE_TIMEOUT_S
                deadline.reschedule(asyncio.get_running_loop().time() + timeout_s)

    def _parse_document(self, data: bytes, exchange: Exchange) -> None:
        try:
            document = decode_json(data)
            self._adapter.parse_document(document, exchange.completion)
        except PARSE_ERRORS:
            raise RequestError("transient", "the response is empty or malformed") from None
        if document.get("error") or exchange.completion.error:
            exchange.server_error = extract_error(exchange.completion.error or document)

    def _check_size(self, content: aiohttp.StreamReader) -> None:
        if content.total_bytes > self._max_bytes:
            raise RequestError("too_large", f"the response exceeds {self._max_bytes >> 20} MB")

    def _classify_network_error(self, error: Exception, is_connected: bool) -> RequestError:
        # aiohttp's messages are not used, because they can quote the request headers.
        host = f"{self._url.host}:{self._url.port}"
        if self._adapter.endpoint.proxy:
            host += " through the proxy"
        if isinstance(error, aiohttp.ClientConnectorCertificateError):
            return RequestError("fatal", f"{host} has an untrusted certificate; see SSL_CERT_FILE")
        if isinstance(error, aiohttp.ClientHttpProxyError):
            message = f"cannot reach {host}: HTTP {error.status}"
            return RequestError("fatal" if error.status in (403, 407) else "unreachable", message)
        cause = getattr(error, "strerror", None) or type(error).__name__
        if not is_connected:
            return RequestError("unreachable", f"cannot connect to {host}: {cause}")
        if isinstance(error, TimeoutError):
            message = f"timed out after {self._timeout.total:g} s; see --timeout"
            return RequestError("transient", message)
        return RequestError("transient", f"the connection to {host} failed: {cause}")


class EventSplitter:
    """Extracts the data of server-sent events from arbitrarily chunked bytes."""

    def __init__(self) -> None:
        self._partial_line = bytearray()
        self._data_lines: list[bytes] = []

    def split_events(self, chunk: bytes) -> list[bytes]:
        self._partial_line += chunk
        if b"\n" not in chunk:
            return []
        *lines, self._partial_line = self._partial_line.split(b"\n")
        events = []
        for line in lines:
            if line.startswith(b"data:"):
                self._data_lines.append(bytes(line[5:].strip()))
            elif not line.strip():
                if any(self._data_lines):
                    events.append(b"\n".join(self._data_lines))
                self._data_lines.clear()
        return events
