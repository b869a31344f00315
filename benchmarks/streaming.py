"""Throughput, latency and memory of `hrrp stream`, at fixed rates and under overload.

python -m benchmarks.streaming [rates] [overload] [memory] [sources]

The command runs in a subprocess and writes every line to a file. Profiles are
simulated flights; at 256 cells, the middle of the range window.
"""

import asyncio
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import aiohttp
import numpy as np
import orjson
import psutil

import pipeline
from benchmarks.hrrp_command import format_target_status
from schemas.reading import ReadOptions
from stages.extract.spectrum import convert_to_range_domain
from stages.ingest.simulator import simulate_flights

RUN_SCRIPT = Path(__file__).parents[1] / "run.py"
DURATION_S = 5
TRACK_COUNT = 8
POOL_SIZE = 512
BINARY_OPTIONS = ("--format", "float32", "--numbered")

SendFunction = Callable[[bytes], object]


@dataclass
class Workload:
    directory: Path
    cell_count: int
    class_count: int
    shot_count: int = 5

    def __str__(self) -> str:
        return f"{self.cell_count} cells, {self.class_count * self.shot_count} supports"

    def crop_profiles(self, dataset: pipeline.Dataset, rows: np.ndarray) -> np.ndarray:
        start = (dataset.cell_count - self.cell_count) // 2
        return dataset.amplitudes(rows)[:, start : start + self.cell_count].astype(np.float32)

    @cached_property
    def support(self) -> Path:
        examples = pipeline.load(f"simulated:{self.shot_count}")
        assert examples.labels is not None
        rows, path = np.arange(self.class_count * self.shot_count), self.directory / f"{self}.npz"
        np.savez(path, profiles=self.crop_profiles(examples, rows), labels=examples.labels[rows])
        return path

    @cached_property
    def profiles(self) -> np.ndarray:
        flights = convert_to_range_domain(
            simulate_flights(TRACK_COUNT, POOL_SIZE // TRACK_COUNT, 0), ReadOptions()
        )
        return self.crop_profiles(flights, np.arange(POOL_SIZE))

    def encode_lines(self) -> list[bytes]:
        """Return JSON lines with floats at full precision."""
        return [
            orjson.dumps({"track": row % TRACK_COUNT, "profile": values}) + b"\n"
            for row, values in enumerate(self.profiles.tolist())
        ]

    def encode_records(self, tracks: np.ndarray | None = None) -> list[bytes]:
        numbers = (np.arange(POOL_SIZE) % TRACK_COUNT if tracks is None else tracks).astype("<u4")
        return [n.tobytes() + v.tobytes() for n, v in zip(numbers, self.profiles, strict=True)]


class StreamProcess:
    def __init__(self, workload: Workload, source: object, *options: object) -> None:
        self._output = workload.directory / "lines.jsonl"
        command = [
            sys.executable,
            RUN_SCRIPT,
            "stream",
            source,
            "--support",
            workload.support,
            *options,
        ]
        with self._output.open("wb") as output:
            self.process = psutil.Popen(
                list(map(str, command)),
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=subprocess.DEVNULL,
            )
        with self._output.open("rb") as output:
            while not (line := output.readline()):
                if self.process.poll() is not None:
                    raise SystemExit(f"{command} failed")
                time.sleep(0.005)
        self.address: str = orjson.loads(line)["source"]
        self._cpu_before = sum(self.process.cpu_times()[:2])
        self.cpu_s = 0.0

    @contextmanager
    def connect_tcp(self) -> Iterator[SendFunction]:
        with socket.create_connection(("127.0.0.1", int(self.address.rpartition(":")[2]))) as peer:
            peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            yield peer.sendall

    def write_stdin(self, data: bytes) -> None:
        self.process.stdin.write(data)
        self.process.stdin.flush()

    def stop_process(self, by_signal: bool = True) -> dict[str, Any]:
        self.cpu_s = sum(self.process.cpu_times()[:2]) - self._cpu_before
        if by_signal:
            self.process.terminate()
        self.process.communicate()
        with self._output.open("rb") as output:
            output.seek(max(self._output.stat().st_size - 4096, 0))
            summary: dict[str, Any] = orjson.loads(output.readlines()[-1])
        assert summary["received"] == sum(
            summary[key] for key in ("answered", "dropped", "rejected")
        )
        return summary

    def read_latencies(self) -> np.ndarray:
        with self._output.open("rb") as output:
            lines = map(orjson.loads, output)
            return np.array([line["latency_ms"] for line in lines if "seq" in line])


def send_messages_at_rate(
    send: SendFunction, messages: list[bytes], rate: float, seconds: float = DURATION_S
) -> float:
    """Send `messages` at `rate` per second for `seconds`, and return the achieved rate."""
    start_time, sent_count, total_count = time.perf_counter(), 0, int(rate * seconds)
    while sent_count < total_count and (elapsed := time.perf_counter() - start_time) < 2 * seconds:
        first = sent_count % len(messages)
        if due_messages := messages[
            first : first + min(int(elapsed * rate) + 1, total_count) - sent_count
        ]:
            send(b"".join(due_messages))
            sent_count += len(due_messages)
        if first + len(due_messages) < len(messages):
            time.sleep(0.0005)
    return sent_count / (time.perf_counter() - start_time)


def measure_capacity(workload: Workload, messages: list[bytes], *options: object) -> float:
    """Return the maximum profiles per second, measured on stdin with back-pressure."""
    stream = StreamProcess(workload, "-", *options)
    block, start_time = b"".join(messages), time.perf_counter()
    while time.perf_counter() - start_time < DURATION_S / 2:
        stream.write_stdin(block)
    summary = stream.stop_process(by_signal=False)
    return float(summary["answered"] / summary["elapsed_s"])


def measure_stream_at_rate(workload: Workload, encoding: str, rate: int) -> tuple[str, bool, float]:
    options = BINARY_OPTIONS if encoding == "binary" else ()
    messages = workload.encode_records() if options else workload.encode_lines()
    stream = StreamProcess(workload, "tcp://127.0.0.1:0", *options)
    with stream.connect_tcp() as send:
        achieved_rate = send_messages_at_rate(send, messages, rate)
    summary = stream.stop_process()
    p50, p99 = np.percentile(stream.read_latencies(), [50, 99])
    report = (
        f"  {encoding} over TCP, {achieved_rate:,.0f} per second: {summary['dropped']:,} dropped, "
        f"p50 {p50:.1f} ms, p99 {p99:.1f} ms, {stream.cpu_s / DURATION_S:.0%} of a core"
    )
    return report, not summary["dropped"] and achieved_rate > 0.99 * rate, p99


def measure_rates(directory: Path) -> None:
    for workload in (Workload(directory, 256, 3), Workload(directory, 984, 12)):
        print(workload)
        binary = measure_capacity(workload, workload.encode_records(), *BINARY_OPTIONS)
        lines = measure_capacity(workload, workload.encode_lines())
        print(f"  maximum on stdin: {binary:,.0f} per second binary, {lines:,.0f} as JSON lines")
        has_targets = workload.cell_count == 256
        for encoding, rate in (("binary", 10_000), ("JSON", 5_000)):
            report, is_lossless, _ = measure_stream_at_rate(workload, encoding, rate)
            status = format_target_status(is_lossless)
            print(report, f"(target: none dropped; {status})" * has_targets)
        report, is_lossless, p99 = measure_stream_at_rate(workload, "JSON", 1_000)
        status = format_target_status(is_lossless and p99 < 10)
        print(report, f"(target: p99 under 10; {status})" * has_targets)


def measure_overload(directory: Path) -> None:
    for workload in (Workload(directory, 256, 3), Workload(directory, 984, 12)):
        max_rate = measure_capacity(workload, workload.encode_records(), *BINARY_OPTIONS)
        stream = StreamProcess(workload, "tcp://127.0.0.1:0", *BINARY_OPTIONS)
        with stream.connect_tcp() as send:
            offered_rate = send_messages_at_rate(send, workload.encode_records(), 10 * max_rate)
        summary = stream.stop_process()
        halves = np.array_split(stream.read_latencies(), 2)
        first_p99, second_p99 = (np.percentile(half, 99) for half in halves)
        print(
            f"{workload}, sent {offered_rate / max_rate:.1f} times its capacity of "
            f"{max_rate:,.0f} per second: "
            f"received {summary['received']:,} = answered {summary['answered']:,} + dropped "
            f"{summary['dropped']:,} + rejected {summary['rejected']}; p99 {first_p99:.0f} ms "
            f"in the first half and {second_p99:.0f} ms in the second (target: bounded)"
        )


def measure_memory(directory: Path) -> None:
    workload, megabytes = Workload(directory, 256, 3), []
    stream = StreamProcess(workload, "-", *BINARY_OPTIONS, "--ui", "--out", directory / "long")
    block_count = -(-1_000_000 // POOL_SIZE)
    for block in range(block_count):
        tracks = (block * POOL_SIZE + np.arange(POOL_SIZE)) // 10
        stream.write_stdin(b"".join(workload.encode_records(tracks)))
        megabytes.append(stream.process.memory_info().rss / 2**20)
    summary = stream.stop_process(by_signal=False)
    tenth, half, end = (megabytes[int(block_count * fraction) - 1] for fraction in (0.1, 0.5, 1))
    print(
        f"{summary['answered']:,} profiles of {summary['tracks']:,} tracks: {tenth:.0f} MB after "
        f"a tenth, {half:.0f} MB at half, {end:.0f} MB at the end "
        f"(target: flat; {format_target_status(end < 1.05 * tenth)})"
    )


def measure_sources(directory: Path) -> None:
    """Print the CPU time per profile for each source, also with 10x the profiles or supports."""
    print("microseconds of CPU per profile: 2,048 profiles; ten times the profiles; the supports")
    default, many_supports = Workload(directory, 256, 3), Workload(directory, 256, 3, shot_count=50)
    sizes = (default, 4), (default, 40), (many_supports, 4)
    local = _measure_stdin, _measure_lines_file, _measure_data_file
    network = _measure_tcp, _measure_websocket, _measure_http, _measure_zeromq
    for measure in (*local, *network, _measure_python):
        costs = [measure(workload, count) / (count * POOL_SIZE) * 1e6 for workload, count in sizes]
        name = measure.__name__.removeprefix("_measure_")
        print(f"  {name:12}", *(f"{cost:8.0f}" for cost in costs))


def _wait_for_cpu_time(stream: StreamProcess, count: int) -> float:
    """Wait for `stream.process` to exit, and return its CPU seconds, read before it is reaped."""
    stream.process.stdin.close()
    stream.process.stdin = None
    while stream.process.status() != psutil.STATUS_ZOMBIE:
        time.sleep(0.01)
    assert stream.stop_process(by_signal=False)["answered"] == count
    return stream.cpu_s


def _measure_stdin(workload: Workload, repeat_count: int) -> float:
    stream = StreamProcess(workload, "-")
    stream.write_stdin(b"".join(workload.encode_lines()) * repeat_count)
    return _wait_for_cpu_time(stream, repeat_count * POOL_SIZE)


def _measure_lines_file(workload: Workload, repeat_count: int) -> float:
    path = workload.directory / "in.jsonl"
    path.write_bytes(b"".join(workload.encode_lines()) * repeat_count)
    return _wait_for_cpu_time(StreamProcess(workload, path), repeat_count * POOL_SIZE)


def _measure_data_file(workload: Workload, repeat_count: int) -> float:
    path = workload.directory / "in.npz"
    np.savez(path, profiles=np.tile(workload.profiles, (repeat_count, 1)))
    return _wait_for_cpu_time(StreamProcess(workload, path), repeat_count * POOL_SIZE)


def _start_lossless_stream(workload: Workload, source: str) -> StreamProcess:
    return StreamProcess(workload, source, "--backlog", 2**16, "--max-wait", 600)


def _measure_cpu_time_after_drain(stream: StreamProcess, count: int) -> float:
    while stream.process.cpu_percent(0.3) > 5:
        pass
    stream.process.terminate()
    return _wait_for_cpu_time(stream, count)


def _measure_tcp(workload: Workload, repeat_count: int) -> float:
    stream = _start_lossless_stream(workload, "tcp://127.0.0.1:0")
    with stream.connect_tcp() as send:
        send(b"".join(workload.encode_lines()) * repeat_count)
    return _measure_cpu_time_after_drain(stream, repeat_count * POOL_SIZE)


def _measure_websocket(workload: Workload, repeat_count: int) -> float:
    async def send_messages() -> None:
        async with aiohttp.ClientSession() as http, http.ws_connect(stream.address) as peer:
            for line in workload.encode_lines() * repeat_count:
                await peer.send_str(line.decode())

    stream = _start_lossless_stream(workload, "ws://127.0.0.1:0")
    asyncio.run(send_messages())
    return _measure_cpu_time_after_drain(stream, repeat_count * POOL_SIZE)


def _measure_http(workload: Workload, repeat_count: int) -> float:
    """POST `workload` `repeat_count` times, one profile per request, from 16 clients."""

    async def post_lines(http: aiohttp.ClientSession, lines: list[bytes]) -> None:
        for line in lines:
            async with http.post(stream.address, data=line) as reply:
                await reply.read()

    async def send_messages() -> None:
        lines = workload.encode_lines() * repeat_count
        async with aiohttp.ClientSession() as http:
            await asyncio.gather(*(post_lines(http, lines[first::16]) for first in range(16)))

    stream = StreamProcess(workload, "http://127.0.0.1:0")
    asyncio.run(send_messages())
    return _measure_cpu_time_after_drain(stream, repeat_count * POOL_SIZE)


def _measure_zeromq(workload: Workload, repeat_count: int) -> float:
    import zmq

    with zmq.Context() as context, context.socket(zmq.PUSH) as sink:
        port = sink.bind_to_random_port("tcp://127.0.0.1")
        stream = _start_lossless_stream(workload, f"zmq+pull://127.0.0.1:{port}")
        for profile in list(workload.profiles) * repeat_count:
            sink.send(profile.tobytes())
        return _measure_cpu_time_after_drain(stream, repeat_count * POOL_SIZE)


def _measure_python(workload: Workload, repeat_count: int) -> float:
    async def generate_messages() -> AsyncIterator[object]:
        for row, profile in enumerate(pool * repeat_count):
            yield {"track": row % TRACK_COUNT, "profile": profile}

    async def consume_lines() -> float:
        events = pipeline.stream(generate_messages(), workload.support)
        await anext(events)
        start_time = time.process_time()
        async for _ in events:
            pass
        return time.process_time() - start_time

    pool = list(workload.profiles)
    return asyncio.run(consume_lines())


def main() -> None:
    functions = measure_rates, measure_overload, measure_memory, measure_sources
    parts = {function.__name__.removeprefix("measure_"): function for function in functions}
    with tempfile.TemporaryDirectory() as directory:
        for name in sys.argv[1:] or parts:
            parts[name](Path(directory))


if __name__ == "__main__":
    main()
