"""A sweep with an unavailable and a slow model, and a long run with errors and `kill -9`.

python -m benchmarks.resilience [--models 25] [--model-calls 200] [--calls 100000] [--kills 20]
"""

import argparse
import math
import sqlite3
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path
from subprocess import Popen
from typing import Any

import psutil

from benchmarks.hrrp_command import (
    format_target_status,
    make_eval_arguments,
    start_command,
    wait_for_json,
    write_simulated_dataset,
)
from benchmarks.provider import ModelBehaviour, Provider, start_provider

LATENCY_S = 0.2
MODEL_CONCURRENCY = 4
MAX_SLOWDOWN = 1.05
ERROR_FRACTION = 0.1
MAX_MEMORY_MB = 300
MAX_MEMORY_GROWTH = 1.15
MAX_RERUN_COUNT = 3
DEGRADED_MODELS = {
    "unavailable": ModelBehaviour(is_unavailable=True),
    "slow": ModelBehaviour(latency_s=20 * LATENCY_S),
}


def time_sweep(
    dataset_path: Path, healthy_models: list[str], degraded_models: list[str], call_count: int
) -> float:
    """Return the seconds from the first request to the last reply of `healthy_models`."""
    with start_provider(DEGRADED_MODELS, default=ModelBehaviour(LATENCY_S)) as provider:
        run_directory = dataset_path.parent / f"sweep-{len(degraded_models)}"
        model_tables = "".join(
            f'[[models]]\nname = "openai/{name}"\nbase_url = "{provider.base_url}"\n'
            f"concurrency = {MODEL_CONCURRENCY}\n"
            for name in degraded_models + healthy_models
        )
        sweep_path = run_directory.with_suffix(".toml")
        sweep_path.write_text(
            f'data = ["{dataset_path.name}"]\nepisodes = {call_count // 2}\nways = 2\n'
            + model_tables
        )
        output = wait_for_json(
            start_command("sweep", sweep_path, "--no-cache", "--out", run_directory)
        )
        counters = [provider.fetch_counters(name) for name in healthy_models]
    incomplete_models = {result["model"] for result in output["results"] if not result["complete"]}
    if incomplete_models - {"openai/unavailable"}:
        raise SystemExit(f"these models have incomplete results: {sorted(incomplete_models)}")
    start_time = min(counter.first_request_time for counter in counters)
    return max(counter.last_reply_time for counter in counters) - start_time


def measure_model_isolation(dataset_path: Path, model_count: int, call_count: int) -> None:
    healthy_models = [f"model-{index}" for index in range(model_count - len(DEGRADED_MODELS))]
    baseline_s = time_sweep(dataset_path, healthy_models, [], call_count)
    degraded_s = time_sweep(dataset_path, healthy_models, list(DEGRADED_MODELS), call_count)
    slowdown = degraded_s / baseline_s
    print(
        f"{len(healthy_models)} models of {call_count} calls: {baseline_s:.2f} s alone, "
        f"{degraded_s:.2f} s with an unavailable and a slow one: {slowdown:.3f}x "
        f"(target {MAX_SLOWDOWN}x): {format_target_status(slowdown <= MAX_SLOWDOWN)}",
        flush=True,
    )


def measure_peak_mb(process: Popen[bytes], provider: Provider, reply_count: float) -> float:
    """Return the peak RSS of `process` until it exits or `provider` reaches `reply_count`."""
    peak_bytes = 0
    with suppress(psutil.NoSuchProcess):
        monitor = psutil.Process(process.pid)
        while (
            process.poll() is None and provider.fetch_counters("faulty").reply_count < reply_count
        ):
            peak_bytes = max(peak_bytes, monitor.memory_info().rss)
            time.sleep(0.05)
    return peak_bytes / 1e6


def run_command_with_kills(
    arguments: list[object], provider: Provider, call_count: int, kill_count: int
) -> tuple[Any, list[float]]:
    """Return the final result, and the peak memory of each invocation in MB."""
    peaks_mb = []
    for kill_number in range(1, kill_count + 1):
        with start_command(*arguments) as process:
            reply_count = call_count * kill_number / (kill_count + 1)
            peaks_mb.append(measure_peak_mb(process, provider, reply_count))
            process.kill()
    for _ in range(MAX_RERUN_COUNT):  # A call whose attempts all failed needs another invocation.
        process = start_command(*arguments)
        peaks_mb.append(measure_peak_mb(process, provider, math.inf))
        (result,) = wait_for_json(process)["results"]
        if result["complete"]:
            break
    return result, peaks_mb


def measure_crash_recovery(dataset_path: Path, call_count: int, kill_count: int) -> None:
    behaviour = ModelBehaviour(LATENCY_S, error_fraction=ERROR_FRACTION)
    with start_provider(default=behaviour) as provider:
        start_time = time.monotonic()
        arguments = make_eval_arguments(dataset_path, provider, "faulty", call_count)
        result, peaks_mb = run_command_with_kills(arguments, provider, call_count, kill_count)
        counters = provider.fetch_counters("faulty")
    (store_path,) = (dataset_path.parent / "faulty").glob("*.sqlite")
    with closing(sqlite3.connect(store_path)) as connection:
        sql = "SELECT count(*), count(DISTINCT episode || ' ' || position) FROM answers"
        outcome_count, query_count = connection.execute(sql).fetchone()
    is_exactly_once = outcome_count == query_count == result["n"] == call_count
    middle_index = len(peaks_mb) // 2
    early_mb, late_mb = max(peaks_mb[: middle_index or 1]), max(peaks_mb[middle_index:])
    is_bounded = late_mb <= MAX_MEMORY_GROWTH * early_mb and max(peaks_mb) < MAX_MEMORY_MB
    print(
        f"{call_count} calls, {counters.error_count} errors, {kill_count} kills, "
        f"{time.monotonic() - start_time:.0f} s: {outcome_count} outcomes for {query_count} "
        f"queries: {format_target_status(is_exactly_once)}\n"
        f"  repeated calls: {counters.reply_count - call_count}, "
        f"with up to {counters.peak_in_flight} in flight\n"
        f"  peak memory: {early_mb:.0f} MB in the first half, {late_mb:.0f} MB in the second "
        f"(target: constant, under {MAX_MEMORY_MB} MB): {format_target_status(is_bounded)}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", type=int, default=25, help="models in the sweep; 0 skips it")
    parser.add_argument("--model-calls", type=int, default=200, help="calls per model in the sweep")
    parser.add_argument(
        "--calls", type=int, default=100_000, help="calls in the long run; 0 skips it"
    )
    parser.add_argument("--kills", type=int, default=20, help="SIGKILLs in the long run")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        dataset_path = write_simulated_dataset(Path(directory))
        if options.models:
            measure_model_isolation(dataset_path, options.models, options.model_calls)
        if options.calls:
            measure_crash_recovery(dataset_path, options.calls, options.kills)


if __name__ == "__main__":
    main()
