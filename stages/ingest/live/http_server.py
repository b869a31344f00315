"""An aiohttp server with access control, for the HTTP source and the dashboard."""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Any

import anyio
import orjson
from aiohttp import web
from aiohttp.http import HttpProcessingError

from schemas.events import ErrorEvent
from stages.ingest.live import authentication
from stages.ingest.live.address import Address
from stages.ingest.live.decoding import MAX_MESSAGE_BYTES
from stages.ingest.live.source import MessageSink

_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_KEEPALIVE_TIMEOUT_S = 75.0
_SHUTDOWN_TIMEOUT_S = 0.5


@asynccontextmanager
async def serve_routes(
    address: Address, routes: Iterable[web.AbstractRouteDef], sink: MessageSink, max_clients: int
) -> AsyncIterator[Address]:
    """Serve `routes`, and yield `address` with the bound port. Refusals are reported to `sink`."""

    async def add_security_headers(_: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(_SECURITY_HEADERS)

    app = web.Application(client_max_size=MAX_MESSAGE_BYTES)
    app.add_routes(routes)
    app.on_response_prepare.append(add_security_headers)
    await (app_runner := web.AppRunner(app)).setup()
    assert app_runner.server is not None
    server = _AuthenticatingServer(app_runner.server, address, sink, max_clients)
    await (runner := web.ServerRunner(server, shutdown_timeout=_SHUTDOWN_TIMEOUT_S)).setup()
    try:
        try:
            await web.TCPSite(runner, address.host, address.port).start()
        except OSError as error:
            raise address.make_bind_error(error) from error
        yield replace(address, port=runner.addresses[0][1])
    finally:
        with anyio.CancelScope(shield=True):
            await runner.cleanup()


def make_json_response(document: object, status: int = 200) -> web.Response:
    return web.json_response(body=orjson.dumps(document), status=status)


class _AuthenticatingServer(web.Server):
    """Wraps an application's server, because a middleware sees requests but not connections."""

    def __init__(self, app: web.Server, address: Address, sink: MessageSink, max_clients: int):
        (logger := logging.Logger(__name__)).addFilter(self._should_log)
        super().__init__(
            self._handle_request,
            request_factory=app.request_factory,
            logger=logger,
            access_log=None,
            keepalive_timeout=_KEEPALIVE_TIMEOUT_S,
        )
        self._app, self._sink, self._max_clients = app, sink, max_clients
        self._authenticator = authentication.Authenticator(address)
        self._auth_timers: dict[web.RequestHandler, asyncio.TimerHandle] = {}

    def connection_made(self, handler: web.RequestHandler, transport: asyncio.Transport) -> None:
        super().connection_made(handler, transport)
        if len(self.connections) > self._max_clients:
            self._report_refusal(authentication.TOO_MANY_CLIENTS.format(self._max_clients))
            transport.close()
        else:
            timer = self._loop.call_later(authentication.AUTH_TIMEOUT_S, transport.close)
            self._auth_timers[handler] = timer

    def connection_lost(self, handler: web.RequestHandler, exc: Any = None) -> None:
        self._cancel_auth_timer(handler)
        super().connection_lost(handler, exc)

    async def _handle_request(self, request: web.BaseRequest) -> web.StreamResponse:
        if not (reason := self._authenticator.check_request(request.headers)):
            self._cancel_auth_timer(request.protocol)
            return await self._app.request_handler(request)
        is_unauthorized = reason == authentication.INVALID_TOKEN
        response = make_json_response(self._report_refusal(reason), 401 if is_unauthorized else 403)
        response.headers.update(_SECURITY_HEADERS)
        if is_unauthorized:
            response.headers["WWW-Authenticate"] = 'Basic realm="hrrp: the token is the password"'
        response.force_close()
        return response

    def _should_log(self, record: logging.LogRecord) -> bool:
        """Return False if `record` is about a malformed request, as it may quote the token."""
        error = record.exc_info and record.exc_info[1]
        if isinstance(error, HttpProcessingError):
            self._report_refusal("the request is not valid HTTP")
        return not isinstance(error, HttpProcessingError | web.RequestPayloadError)

    def _cancel_auth_timer(self, handler: web.RequestHandler) -> None:
        if timer := self._auth_timers.pop(handler, None):
            timer.cancel()

    def _report_refusal(self, reason: str) -> ErrorEvent:
        self._sink.report_event(event := ErrorEvent(event="refused", reason=reason))
        return event
