"""Measures CPU time per call, the duration of a burst, and peak concurrency."""

import math
import resource
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from benchmarks.hrrp_command import CommandError, format_target_status
from benchmarks.peers.clients import (
    WAYS,
    Client,
    ClientRun,
    Harness,
    Workload,
    open_harness,
    round_to_episodes,
)
from benchmarks.peers.formatting import format_median, print_heading, print_max_ratio, print_row

CPU_CONCURRENCY = 100
CPU_TARGETS = (("openai", 0.5), ("inspect_ai", 0.02), ("lm-deluge", 1.0), ("lm-deluge", 0.5))
"""The maximum ratio of the pipeline's CPU time to a peer's. The last is optional."""
BASELINE_PEER = "aiohttp"
MAX_BASELINE_RATIO = 1.05
BURST_IDEAL_S = 5
DEFAULT_OPEN_FILE_LIMIT = 1024


def warm_up_clients(clients: Sequence[Client], directory: Path) -> None:
    """Run each of `clients` once, so that bytecode compilation and disk reads are not timed."""
    with open_harness(directory) as harness:
        for client in clients:
            harness.run_client(client, Workload(WAYS, WAYS))


def measure_cpu_per_call(
    clients: Sequence[Client],
    peers: Sequence[Client],
    directory: Path,
    call_count: int,
    round_count: int,
) -> None:
    print_heading(f"CPU per call at concurrency {CPU_CONCURRENCY}: long run minus short run")
    cpu_ms: dict[str, list[float]] = defaultdict(list)
    with open_harness(directory) as harness:
        for client in [*clients, *peers] * round_count:
            cpu_ms[client.name].append(_measure_marginal_cpu_ms(harness, client, call_count))
    for name, values in cpu_ms.items():
        print_row(name, format_median(values, "ms", decimals=3))
    for client in clients:
        for peer_name, max_ratio in CPU_TARGETS:
            if peer_name in cpu_ms:
                ratio = median(cpu_ms[client.name]) / median(cpu_ms[peer_name])
                print_max_ratio(f"{client.name} / {peer_name}", ratio, max_ratio)


def _measure_marginal_cpu_ms(harness: Harness, client: Client, call_count: int) -> float:
    short_count = round_to_episodes(call_count * client.call_fraction / 10)
    long_count = max(round_to_episodes(call_count * client.call_fraction), 2 * short_count)
    short, long = (
        harness.run_client(client, Workload(count, CPU_CONCURRENCY)).measurement
        for count in (short_count, long_count)
    )
    if long.timed_out:
        raise CommandError(f"{client.name} timed out on {long_count:,} calls.")
    return 1000 * (long.cpu_s - short.cpu_s) / (long_count - short_count)


def measure_burst(
    client: Client,
    peers: Sequence[Client],
    directory: Path,
    call_count: int,
    round_count: int,
    timeout_s: float,
) -> None:
    """Time `call_count` calls of 1 s. Only `client` and `BASELINE_PEER` run in every round."""
    workload = Workload(round_to_episodes(call_count), math.ceil(call_count / BURST_IDEAL_S))
    print_heading(
        f"{workload.call_count:,} calls of 1 s at concurrency {workload.concurrency:,}: "
        f"first request to last reply (ideal {BURST_IDEAL_S} s)"
    )
    repeated_clients = [client, *(peer for peer in peers if peer.name == BASELINE_PEER)]
    runs: dict[str, list[ClientRun]] = defaultdict(list)
    with open_harness(directory, latency_s=1) as harness:
        for next_client in [client, *peers, *repeated_clients * (round_count - 1)]:
            runs[next_client.name].append(harness.run_client(next_client, workload, timeout_s))
    for name, client_runs in runs.items():
        print_row(name, _format_burst(client_runs, workload))
    if BASELINE_PEER in runs:
        ratio = _compute_median_s(runs[client.name]) / _compute_median_s(runs[BASELINE_PEER])
        print_max_ratio(f"{client.name} / {BASELINE_PEER}", ratio, MAX_BASELINE_RATIO)


def _compute_median_s(runs: Sequence[ClientRun]) -> float:
    return median(math.inf if run.measurement.timed_out else run.duration_s for run in runs)


def _format_burst(runs: Sequence[ClientRun], workload: Workload) -> str:
    for run in runs:
        if run.measurement.timed_out:
            progress = f"{run.counters.reply_count:,} of {workload.call_count:,} replies"
            return f"timed out after {run.measurement.wall_s:.0f} s, with {progress}"
    return (
        f"{format_median([run.duration_s for run in runs], 's')}; "
        f"start to exit {median(run.measurement.wall_s for run in runs):.2f} s; "
        f"{min(run.counters.peak_in_flight for run in runs):,} in flight"
    )


def measure_peak_concurrency(
    client: Client, directory: Path, target_count: int, latency_s: float
) -> None:
    call_count, file_limit = round_to_episodes(target_count + WAYS - 1), DEFAULT_OPEN_FILE_LIMIT
    print_heading(
        f"{call_count:,} concurrent calls of {latency_s:g} s, soft limit of {file_limit:,} files"
    )
    with open_harness(directory, latency_s) as harness, _set_soft_file_limit(file_limit):
        run = harness.run_client(client, Workload(call_count, concurrency=call_count))
    counters = run.counters
    is_met = counters.peak_in_flight >= target_count and not run.measurement.timed_out
    print_row(
        client.name,
        f"{counters.peak_in_flight:,} in flight, sent in "
        f"{counters.last_request_time - counters.first_request_time:.1f} s; "
        f"{counters.reply_count:,} answered, {counters.request_count - call_count} retried; "
        f"target {target_count:,}: {format_target_status(is_met)}",
    )


@contextmanager
def _set_soft_file_limit(file_count: int) -> Iterator[None]:
    original_limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (file_count, original_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, original_limits)
