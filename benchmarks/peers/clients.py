"""Runs the pipeline or a peer against the mock provider, and verifies the number of calls."""

import json
import shutil
import sqlite3
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from benchmarks.hrrp_command import HRRP, CommandError, Measurement, measure_command
from benchmarks.peers.environments import Peer
from benchmarks.peers.profiles import REPLY
from benchmarks.provider import Counters, ModelBehaviour, Provider, start_provider
from pipeline.store.format import STORE_FILE_NAME

WAYS = 3
"""Calls per episode. The dataset has as many classes, so `REPLY` always names a candidate."""


@dataclass(frozen=True)
class Workload:
    call_count: int
    concurrency: int


@dataclass(frozen=True)
class ClientRun:
    measurement: Measurement
    counters: Counters

    @property
    def duration_s(self) -> float:
        """The time from the first request to the last reply."""
        return self.counters.last_reply_time - self.counters.first_request_time


class Client(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def call_fraction(self) -> float: ...

    @property
    def environment(self) -> dict[str, str]: ...

    def make_command(self, base_url: str, model: str, workload: Workload) -> list[object]: ...

    def count_answers(self, measurement: Measurement) -> int:
        """Return the number of expected answers in the output of `measurement`."""


@dataclass(frozen=True)
class PipelineClient:
    """The whole pipeline: sampling, extraction, prompt, cache, parser, store, trace and log."""

    name: str
    dataset_path: Path
    call_fraction: float = 1.0

    @property
    def environment(self) -> dict[str, str]:
        return {}

    def make_command(self, base_url: str, model: str, workload: Workload) -> list[object]:
        return [
            *(*HRRP, "eval", self.dataset_path, "--prompt", "paper", "--out", "run", "--json"),
            *("--model", f"openai/{model}", "--base-url", base_url),
            *("--episodes", workload.call_count // WAYS, "--concurrency", workload.concurrency),
        ]

    def count_answers(self, measurement: Measurement) -> int:
        return measurement.read_json()["results"][0]["outcomes"].get("answered", 0)


@dataclass(frozen=True)
class PeerClient:
    """A peer's driver module, run by the interpreter of that peer's virtual environment."""

    peer: Peer
    python_path: Path
    prompts_path: Path

    @property
    def name(self) -> str:
        return self.peer.name

    @property
    def call_fraction(self) -> float:
        return self.peer.call_fraction

    @property
    def environment(self) -> dict[str, str]:
        return self.peer.environment

    def make_command(self, base_url: str, model: str, workload: Workload) -> list[object]:
        arguments = base_url, model, workload.concurrency, workload.call_count, self.prompts_path
        return [self.python_path, "-m", self.peer.driver_module, *arguments]

    def count_answers(self, measurement: Measurement) -> int:
        reply_counts = measurement.read_json().items()
        return sum(count for text, count in reply_counts if text.casefold() == REPLY.casefold())


@dataclass(frozen=True)
class Harness:
    provider: Provider
    home_directory: Path

    def run_client(self, client: Client, workload: Workload, timeout_s: float = 300) -> ClientRun:
        """Run `client` in an emptied `home_directory`, so that its cache is cold."""
        shutil.rmtree(self.home_directory, ignore_errors=True)
        model = f"mock-{uuid.uuid4().hex[:8]}"
        command = client.make_command(self.provider.base_url, model, workload)
        measurement = measure_command(command, self.home_directory, client.environment, timeout_s)
        counters = self.provider.fetch_counters(model)
        if not measurement.timed_out:
            distinct_count = counters.reply_count - counters.duplicate_count
            counts = client.count_answers(measurement), counters.request_count, distinct_count
            if set(counts) != {workload.call_count}:
                raise CommandError(
                    f"{client.name}: expected {workload.call_count} answers, requests and "
                    f"distinct requests, but got {counts}."
                )
        return ClientRun(measurement, counters)


@contextmanager
def open_harness(directory: Path, latency_s: float = 0) -> Iterator[Harness]:
    with start_provider(default=ModelBehaviour(latency_s, text=REPLY)) as provider:
        yield Harness(provider, directory / "home")


def round_to_episodes(call_count: float) -> int:
    """Round `call_count` down to a multiple of `WAYS`; rounding up could add a round trip."""
    return max(1, int(call_count // WAYS)) * WAYS


def record_prompts(client: PipelineClient, call_count: int, path: Path) -> float:
    """Write the prompts of `client` to `path` for the peers; return their mean character count."""
    with open_harness(path.parent) as harness:
        harness.run_client(client, Workload(call_count, concurrency=100))
    with closing(sqlite3.connect(harness.home_directory / "run" / STORE_FILE_NAME)) as connection:
        prompts = connection.execute(
            "SELECT system, shared || query FROM calls JOIN prompts ON prompts.id = prompt"
            " ORDER BY episode, position"
        ).fetchall()
    path.write_text(json.dumps(prompts))
    return sum(len(system) + len(user) for system, user in prompts) / len(prompts)
