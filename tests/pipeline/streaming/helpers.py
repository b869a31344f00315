"""A stream that runs concurrently with a test, and messages to send to it."""

import asyncio
import json
from contextlib import asynccontextmanager
from pathlib import Path

import numpy as np

import pipeline
from tests.pipeline.helpers import make_aircraft

SUPPORTS, LABELS = make_aircraft(per_class=4)
TIMEOUT_S = 60
_QUERIES, _QUERY_LABELS = make_aircraft(per_class=30, seed=1)
_POLL_INTERVAL_S = 0.005


def get_profile(label, index=0):
    return _QUERIES[label == _QUERY_LABELS][index % 30]


def make_unknown_profile(seed=0):
    """Return a profile, generated from `seed`, of a target that belongs to no support class."""
    rng = np.random.default_rng(seed)
    echo = 0.04 * rng.normal(size=(128, 2)) @ [1, 1j]
    echo[10:120:11] += rng.uniform(0.8, 1, 10)
    return np.abs(echo)


def make_noise(seed=0):
    return np.abs(np.random.default_rng(seed).normal(size=(128, 2)) @ [1, 1j])


def make_message(label, index=0, **fields):
    return {"track": label, "profile": get_profile(label, index).tolist(), **fields}


def encode_lines(*messages):
    return b"".join(json.dumps(message).encode() + b"\n" for message in messages)


def get_answers(lines):
    return [line for line in lines if "seq" in line]


def get_events(lines, name):
    return [line for line in lines if line.get("event") == name]


def read_files(directory):
    return {path.name: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def get_counts(summary):
    """Return `answered`, `dropped` and `rejected` from `summary`; assert they sum to `received`."""
    counts = tuple(summary[key] for key in ("answered", "dropped", "rejected"))
    assert summary["received"] == sum(counts)
    return counts


async def generate_messages(messages):
    for message in messages:
        yield message


async def run_stream(source, **arguments):
    """Return all output lines for `source`, which may also be a list of messages."""
    source = generate_messages(source) if isinstance(source, list) else source
    return [line async for line in pipeline.stream(source, SUPPORTS, LABELS, **arguments)]


class RunningStream:
    """Collects a stream's output in a task. If `source` is None, `send_messages` is the input."""

    def __init__(self, source, arguments):
        self._queue, self._line_added = asyncio.Queue(), asyncio.Event()
        self.stream = pipeline.stream(source or self._read_queue(), SUPPORTS, LABELS, **arguments)
        self.events = []
        self.reader_enabled = asyncio.Event()
        self.reader_enabled.set()
        self.task = asyncio.create_task(self._collect_lines())
        self.task.add_done_callback(lambda _: self._line_added.set())

    @property
    def address(self):
        return self.events[0]["source"]

    @property
    def port(self):
        return int(self.address.rpartition(":")[2])

    def send_messages(self, *messages):
        for message in messages:
            self._queue.put_nowait(message)

    async def poll_until(self, predicate):
        """Poll until `predicate` is true, for state that emits no output, such as a queue depth."""
        await self._wait_until(predicate, lambda: asyncio.sleep(_POLL_INTERVAL_S))

    async def wait_for_event(self, name, count=1):
        """Return the `count`-th event `name`."""
        await self._wait_until(lambda: len(get_events(self.events, name)) >= count)
        return get_events(self.events, name)[count - 1]

    async def wait_for_answers(self, count):
        await self._wait_until(lambda: len(get_answers(self.events)) >= count)
        return get_answers(self.events)

    async def _wait_until(self, predicate, wait_for_change=None):
        async with asyncio.timeout(TIMEOUT_S):
            while not predicate():
                if self.task.done():
                    self.task.result()
                    raise AssertionError(f"the stream ended: {self.events[-3:]}")
                self._line_added.clear()
                await (wait_for_change or self._line_added.wait)()

    async def _read_queue(self):
        while True:
            yield await self._queue.get()

    async def _collect_lines(self):
        async for line in self.stream:
            self.events.append(line)
            self._line_added.set()
            await self.reader_enabled.wait()


@asynccontextmanager
async def start_stream(source=None, model="matcher", out=None, max_cost=None, **options):
    """Yield a started `RunningStream`; on exit, stop it and wait for its summary."""
    arguments = {"model": model, "out": out, "max_cost": max_cost}
    live = RunningStream(source, {"options": pipeline.StreamSettings(**options), **arguments})
    await live.wait_for_event("started")
    try:
        yield live
    finally:
        live.reader_enabled.set()
        live.stream.stop()
        await live.task
    get_counts(live.events[-1])
