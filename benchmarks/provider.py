"""A Chat Completions mock with low overhead, so that it never dominates a measurement.

    with start_provider({"slow": ModelBehaviour(latency_s=4)}) as provider:
        ...  # send requests to provider.base_url
        provider.fetch_counters("slow").request_count

It ignores the prompt: every reply of a model has the same text.
"""

import asyncio
import json
import random
import resource
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import cast

import orjson
import uvloop

from tests.mocks.rate_limits import TokenBucket

OUTPUT_TOKEN_COUNT = 20
BYTES_PER_TOKEN = 4


@dataclass(frozen=True)
class ModelBehaviour:
    """The latency, rate limit, errors and reply text of one model."""

    latency_s: float = 0.0
    limit: float | None = None
    """The rate per second, and the burst size, of an undisclosed token bucket."""
    limits_tokens: bool = False
    """If true, `limit` counts tokens instead of requests."""
    later_limit: float | None = None
    limit_change_s: float = 0.0
    """Seconds from the first request until `later_limit` applies."""
    is_unavailable: bool = False
    """If true, every request gets a 503."""
    error_fraction: float = 0.0
    """The fraction of requests that get one of `ERROR_RESPONSES`."""
    text: str = "Predicted Target Class: none of these"


@dataclass
class Counters:
    """Request statistics of one model. Times are from `time.time()`."""

    request_count: int = 0
    reply_count: int = 0
    token_count: int = 0
    """Counts successful requests only."""
    throttled_count: int = 0
    error_count: int = 0
    duplicate_count: int = 0
    """Replies to a request body that already had one: calls billed twice."""
    in_flight_count: int = 0
    peak_in_flight: int = 0
    first_request_time: float = 0.0
    last_request_time: float = 0.0
    last_reply_time: float = 0.0


def _make_response(status: int, body: bytes, headers: bytes = b"") -> bytes:
    head = b"HTTP/1.1 %d Mock\r\nContent-Type: application/json\r\nContent-Length: %d\r\n%b\r\n"
    return head % (status, len(body), headers) + body


def _make_error_response(status: int, code: str, headers: bytes = b"") -> bytes:
    error = {"message": code.replace("_", " "), "type": code, "code": code}
    return _make_response(status, orjson.dumps({"error": error}), headers)


THROTTLED = _make_error_response(429, "rate_limit_exceeded", b"Retry-After: 1\r\n")
UNAVAILABLE = _make_error_response(503, "service_unavailable")
DISCONNECT = b""
TRUNCATED = _make_response(200, b'{"choices": [{"message": {"content": "Predicted"}}]}')[:-20]
ERROR_RESPONSES = (
    THROTTLED,
    UNAVAILABLE,
    _make_error_response(500, "server_error"),
    _make_response(502, b"<html>Bad gateway</html>"),
    _make_response(200, b"\n\n"),
    DISCONNECT,
    TRUNCATED,
)


class _MockModel:
    def __init__(self, name: str, behaviour: ModelBehaviour) -> None:
        self.counters = Counters()
        self._name = name
        self._behaviour = behaviour
        self._bucket = TokenBucket(behaviour.limit) if behaviour.limit else None
        self._random = random.Random(name)
        self._body_hashes: set[int] = set()

    def handle_request(self, body: bytes, transport: asyncio.Transport) -> None:
        counters, now = self.counters, time.time()
        counters.request_count += 1
        counters.first_request_time = counters.first_request_time or now
        counters.last_request_time = now
        input_token_count = len(body) // BYTES_PER_TOKEN
        error_response = self._choose_error_response(now, input_token_count + OUTPUT_TOKEN_COUNT)
        if error_response is not None:
            counters.throttled_count += error_response is THROTTLED
            transport.write(error_response)
            if error_response in (DISCONNECT, TRUNCATED):
                transport.close()
            return
        counters.in_flight_count += 1
        counters.peak_in_flight = max(counters.peak_in_flight, counters.in_flight_count)
        asyncio.get_running_loop().call_later(
            self._behaviour.latency_s, self._send_reply, hash(body), input_token_count, transport
        )

    def _choose_error_response(self, now: float, token_count: int) -> bytes | None:
        behaviour = self._behaviour
        if behaviour.is_unavailable or self._random.random() < behaviour.error_fraction:
            self.counters.error_count += 1
            return UNAVAILABLE if behaviour.is_unavailable else self._random.choice(ERROR_RESPONSES)
        if self._bucket is None:
            return None
        elapsed_s = now - self.counters.first_request_time
        if behaviour.later_limit and elapsed_s >= behaviour.limit_change_s:
            self._bucket.rate = behaviour.later_limit
        amount = token_count if behaviour.limits_tokens else 1
        return THROTTLED if self._bucket.try_consume_units(elapsed_s, amount) else None

    def _send_reply(
        self, body_hash: int, input_token_count: int, transport: asyncio.Transport
    ) -> None:
        counters = self.counters
        counters.in_flight_count -= 1
        counters.reply_count += 1
        counters.token_count += input_token_count + OUTPUT_TOKEN_COUNT
        counters.duplicate_count += body_hash in self._body_hashes
        counters.last_reply_time = time.time()
        self._body_hashes.add(body_hash)
        message = {"role": "assistant", "content": self._behaviour.text}
        completion = {
            "id": "chatcmpl-mock",
            "object": "chat.completion",
            "created": 0,
            "model": self._name,
            "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
            "usage": {
                "prompt_tokens": input_token_count,
                "completion_tokens": OUTPUT_TOKEN_COUNT,
                "total_tokens": input_token_count + OUTPUT_TOKEN_COUNT,
            },
        }
        if not transport.is_closing():
            transport.write(_make_response(200, orjson.dumps(completion)))


class _ModelRegistry(dict[str, _MockModel]):
    def __init__(self, behaviours: Mapping[str, ModelBehaviour], default: ModelBehaviour) -> None:
        super().__init__({name: _MockModel(name, behaviours[name]) for name in behaviours})
        self._default = default

    def __missing__(self, name: str) -> _MockModel:
        return self.setdefault(name, _MockModel(name, self._default))


class _HttpConnection(asyncio.Protocol):
    """Treats any POST as a chat completion; `GET /MODEL` returns that model's counters."""

    def __init__(self, models: _ModelRegistry) -> None:
        self._models = models
        self._buffer = b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._buffer += data
        head, separator, body = self._buffer.partition(b"\r\n\r\n")
        length = head.lower().partition(b"content-length:")[2].partition(b"\r\n")[0]
        if not separator or len(body) < int(length or 0):
            return
        self._buffer = b""
        if head.startswith(b"POST"):
            self._models[orjson.loads(body)["model"]].handle_request(body, self._transport)
        else:
            model = self._models[head.split()[1][1:].decode()]
            self._transport.write(_make_response(200, orjson.dumps(model.counters)))


@dataclass(frozen=True)
class Provider:
    """A handle to a running mock provider."""

    port: int

    @property
    def base_url(self) -> str:
        return f"http://127.0.0.1:{self.port}/v1"

    def fetch_counters(self, model: str) -> Counters:
        """Return the counters of `model`, named as in the request: `x` for `openai/x`."""
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://127.0.0.1:{self.port}/{model}") as response:
            return Counters(**json.load(response))


@contextmanager
def start_provider(
    models: Mapping[str, ModelBehaviour] | None = None, default: ModelBehaviour | None = None
) -> Iterator[Provider]:
    """Serve on a free loopback port from a subprocess, which exits when its stdin closes."""
    behaviours = {name: asdict(behaviour) for name, behaviour in (models or {}).items()}
    config_json = json.dumps([behaviours, asdict(default or ModelBehaviour())])
    with subprocess.Popen(
        [sys.executable, "-m", "benchmarks.provider", config_json],
        cwd=Path(__file__).parents[1],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as process:
        assert process.stdout is not None
        yield Provider(int(process.stdout.readline()))


async def _run_server(config_json: str) -> None:
    fields_by_model, default_fields = json.loads(config_json)
    behaviours = {name: ModelBehaviour(**fields) for name, fields in fields_by_model.items()}
    models = _ModelRegistry(behaviours, ModelBehaviour(**default_fields))
    max_open_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (max_open_files, max_open_files))
    server = await asyncio.get_running_loop().create_server(
        lambda: _HttpConnection(models), "127.0.0.1", 0, backlog=16_384
    )
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    uvloop.run(_run_server(sys.argv[1]))
