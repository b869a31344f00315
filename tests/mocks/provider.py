"""A strict loopback mock of the OpenAI, Anthropic and Gemini APIs.

    async with MockProvider() as mock:      # on the test's own loop
        model = mock.make_model("openai/m") # a Model whose base_url is the mock
    with MockProvider() as mock:            # in a background thread, for sync and CLI tests
        run("--model", "anthropic/m", "--base-url", mock.get_base_url("anthropic"))

    MockProvider(answer="text")             # or a function of the Request, giving any Step
    MockProvider(key="sk-...")              # require this key; by default no key is checked
    MockProvider(delays=Delays(first_byte=0.2))
    with delay_connections(0.1): ...        # loopback connects at once, so this delays the client
    mock.enqueue_steps(faults.THROTTLED, faults.DISCONNECT, Answer("", finish="truncated"))
    mock.requests                           # the log: .prompt, .system, .body, .headers, .url
    mock.max_in_flight_count
    mock.served_model = "weights-b"         # in replies and in GET /v1/models
    mock.model_list = faults.Response(404)  # replaces the response to GET /v1/models
    mock.model_list_request_count           # those requests are not in `requests`

Enqueued steps serve the next valid requests, one each; after them `answer` does. A step is a
string, an `Answer`, or a fault from `tests.mocks.faults`. The default names the first candidate.
A wrong path, key or version, or an unknown or null field, is rejected as the vendor would.
"""

import asyncio
import re
import time
from collections import deque
from contextlib import ExitStack
from dataclasses import dataclass, field
from unittest.mock import patch

import orjson
from aiohttp import TCPConnector, web
from anyio.from_thread import start_blocking_portal

from schemas.calls import ANSWER_CUE
from schemas.models import Model
from tests.mocks.dialects import Answer, Anthropic, Gemini, OpenAI, Request, RequestRejectedError
from tests.mocks.faults import BrokenStream, Drop, HeldOpenStream, Response

__all__ = [
    "Answer",
    "Delays",
    "MockProvider",
    "Request",
    "answer_first_candidate",
    "delay_connections",
]

_GEMINI_PATH = re.compile(r"/v1beta/models/([^/:]+):(generateContent|streamGenerateContent)")


@dataclass
class Delays:
    """Seconds until the headers, then until a stream's first text, then until the end."""

    first_byte: float = 0.0
    first_token: float = 0.0
    body: float = 0.0


def delay_connections(seconds):
    """Return a context manager that delays each new aiohttp connection by `seconds`."""
    create = TCPConnector._create_connection

    async def create_delayed_connection(*args):
        await asyncio.sleep(seconds)
        return await create(*args)

    return patch.object(TCPConnector, "_create_connection", create_delayed_connection)


def answer_first_candidate(request):
    if request.choices:
        answer = {"class": request.choices[0], "rationale": "It is listed first.", "returns": []}
        return orjson.dumps(answer).decode()
    listed = re.search(r'Candidate classes: "?([^",\n]+)', request.prompt)
    return f"{ANSWER_CUE} {listed[1] if listed else 'A'}\nRationale: It is listed first."


@dataclass
class MockProvider:
    answer: object = answer_first_candidate
    key: str | None = None
    delays: Delays = field(default_factory=Delays)
    headers: dict = field(default_factory=dict)
    """Sent with every answer."""
    served_model: str | None = None
    """None: a reply reports the requested model, and GET /v1/models lists "mock"."""
    model_list: Response | None = None
    model_list_request_count: int = 0
    port: int = 0
    requests: list = field(default_factory=list)
    rejected: list = field(default_factory=list)
    """The error message for each invalid request. These requests are not in `requests`."""
    in_flight_count: int = 0
    max_in_flight_count: int = 0
    _steps: deque = field(default_factory=deque)

    def enqueue_steps(self, *steps):
        self._steps.extend(steps)

    def get_base_url(self, provider="openai"):
        path = "" if provider in ("anthropic", "gemini", "google") else "/v1"
        return f"http://127.0.0.1:{self.port}{path}"

    def make_model(self, name="openai/mock", **settings):
        return Model(name=name, base_url=self.get_base_url(name.partition("/")[0]), **settings)

    async def __aenter__(self):
        server = web.Server(self._handle_request, access_log=None, handler_cancellation=True)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self.port, backlog=16384).start()
        self.port = self._runner.addresses[0][1]
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    def __enter__(self):
        self._exit_stack = ExitStack()
        portal = self._exit_stack.enter_context(start_blocking_portal())
        return self._exit_stack.enter_context(portal.wrap_async_context_manager(self))

    def __exit__(self, *_):
        self._exit_stack.close()

    async def _handle_request(self, http_request):
        if (http_request.method, http_request.path) == ("GET", "/v1/models"):
            return self._list_models(http_request)
        dialect = _select_dialect(http_request)
        try:
            request = self._validate_request(
                dialect, http_request, await http_request.content.read()
            )
        except RequestRejectedError as rejection:
            self.rejected.append(rejection.message)
            error = (dialect or OpenAI()).make_error(rejection.status, rejection.message)
            return web.json_response(error, status=rejection.status)
        self.requests.append(request)
        step = self._steps.popleft() if self._steps else self.answer
        self.in_flight_count += 1
        self.max_in_flight_count = max(self.max_in_flight_count, self.in_flight_count)
        try:
            step = step(request) if callable(step) else step
            step = await step if asyncio.iscoroutine(step) else step
            return await self._run_step(step, dialect, request, http_request)
        finally:
            self.in_flight_count -= 1

    def _list_models(self, http_request):
        self.model_list_request_count += 1
        if self.key is not None and Anthropic().get_key(http_request.headers) != self.key:
            return web.json_response(OpenAI().make_error(401, "Incorrect API key"), status=401)
        model = {"id": self.served_model or "mock", "object": "model", "created": 1}
        default = Response(200, {"object": "list", "data": [model | {"owned_by": "mock"}]})
        return (self.model_list or default).to_aiohttp()

    def _validate_request(self, dialect, http_request, raw):
        if dialect is None or http_request.method != "POST":
            raise RequestRejectedError(
                404, f"No route for {http_request.method} {http_request.path}"
            )
        if self.key is not None and dialect.get_key(http_request.headers) != self.key:
            raise dialect.make_key_error(dialect.get_key(http_request.headers))
        if http_request.content_type != "application/json":
            raise RequestRejectedError(415, "Send application/json")
        request = dialect.parse_request(orjson.loads(raw), http_request.headers)
        request.number, request.arrival_time, request.url = (
            len(self.requests),
            time.monotonic(),
            http_request.url,
        )
        request.served_model = self.served_model or request.model
        return request

    async def _run_step(self, step, dialect, request, http_request):
        if isinstance(step, Drop):
            await asyncio.sleep(step.after_s)
            http_request.transport.abort()
            return web.Response()
        if isinstance(step, Response):
            return step.to_aiohttp()
        if isinstance(step, HeldOpenStream):
            response = await _start_response(http_request, {}, "text/event-stream")
            await response.write(b"".join(dialect.make_events(request, step.answer)))
            await asyncio.Event().wait()
        broken = step if isinstance(step, BrokenStream) else None
        answer = Answer(step) if isinstance(step, str) else broken.answer if broken else step
        if self.delays.first_byte:
            await asyncio.sleep(self.delays.first_byte)
        headers = {dialect.id_header: f"req-{request.number}", **self.headers}
        if request.stream:
            return await self._send_stream(
                dialect.make_events(request, answer), broken, headers, http_request
            )
        body = orjson.dumps(dialect.make_response(request, answer))
        if not (self.delays.body or broken):
            return web.Response(body=body, headers=headers, content_type="application/json")
        response = await _start_response(http_request, headers, "application/json")
        await response.write(b"\n")
        await asyncio.sleep(self.delays.body)
        await response.write(body[: len(body) // 2] if broken else body)
        return response

    async def _send_stream(self, events, broken, headers, http_request):
        opening, texts, closing = events
        response = await _start_response(http_request, headers, "text/event-stream")
        await response.write(opening)
        await asyncio.sleep(self.delays.first_token)
        await response.write(texts)
        await asyncio.sleep(self.delays.body)
        await response.write(broken.ending if broken else closing)
        return response


async def _start_response(http_request, headers, content_type):
    response = web.StreamResponse(headers={**headers, "Content-Type": content_type})
    await response.prepare(http_request)
    return response


def _select_dialect(http_request):
    if http_request.path == "/v1/chat/completions":
        return OpenAI()
    if http_request.path == "/v1/messages":
        return Anthropic()
    if match := _GEMINI_PATH.fullmatch(http_request.path):
        stream = match[2] == "streamGenerateContent"
        return (
            Gemini(match[1], stream) if stream == (http_request.query.get("alt") == "sse") else None
        )
    return None
