"""`hrrp eval` with default settings under an undisclosed rate limit. All cases take 4 minutes.

python -m benchmarks.limits [CASE ...]
"""

import argparse
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from benchmarks.hrrp_command import (
    format_target_status,
    make_eval_arguments,
    start_command,
    wait_for_json,
    write_simulated_dataset,
)
from benchmarks.provider import ModelBehaviour, start_provider

LATENCY_S = 0.2
RATE_CHANGE_S = 10
MAX_SLOWDOWN = 1.10
MAX_429S_PER_100_CALLS = 5


@dataclass(frozen=True)
class Case:
    call_count: int
    rate: float
    """Calls per second; under a token limit, calls of the mean size."""
    later_rate: float | None = None
    limits_tokens: bool = False

    @property
    def ideal_duration_s(self) -> float:
        if self.later_rate is None:
            return self.call_count / self.rate
        return RATE_CHANGE_S + (self.call_count - self.rate * RATE_CHANGE_S) / self.later_rate


CASES = {
    "50": Case(1000, 50),
    "5": Case(500, 5),
    "500": Case(10_000, 500),
    "tokens": Case(1000, 50, limits_tokens=True),
    "falling": Case(700, 50, later_rate=20),
    "rising": Case(1500, 50, later_rate=100),
}


def measure_mean_token_count(dataset_path: Path, call_count: int) -> float:
    with start_provider() as provider:
        arguments = make_eval_arguments(dataset_path, provider, "sizing", call_count)
        wait_for_json(start_command(*arguments))
        return provider.fetch_counters("sizing").token_count / call_count


def measure_case(name: str, case: Case, dataset_path: Path) -> None:
    call_count, ideal_s = case.call_count, case.ideal_duration_s
    unit = measure_mean_token_count(dataset_path, call_count) if case.limits_tokens else 1
    behaviour = ModelBehaviour(
        LATENCY_S, case.rate * unit, case.limits_tokens, case.later_rate, RATE_CHANGE_S
    )
    with start_provider(default=behaviour) as provider:
        start_time = time.time()
        process = start_command(*make_eval_arguments(dataset_path, provider, name, call_count))
        (result,) = wait_for_json(process)["results"]
        wall_s = time.time() - start_time
        counters = provider.fetch_counters(name)
    lost_count = call_count - result["n"]
    slowdown = (counters.last_reply_time - counters.first_request_time) / ideal_s
    per_100 = 100 * counters.throttled_count / call_count
    is_met = not lost_count and slowdown <= MAX_SLOWDOWN and per_100 <= MAX_429S_PER_100_CALLS
    print(
        f"{name:8} {call_count:6} calls, ideal {ideal_s:3.0f} s: {lost_count} lost, "
        f"{slowdown:.3f}x ({wall_s / ideal_s:.3f}x from start to exit), "
        f"{per_100:.1f} 429s per 100: {format_target_status(is_met)}",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    cases = {name: CASES[name] for name in parser.parse_args().cases}
    print(
        f"Targets: no call lost, {MAX_SLOWDOWN:.2f}x from first request to last reply, "
        f"{MAX_429S_PER_100_CALLS} 429s per 100 calls"
    )
    with tempfile.TemporaryDirectory() as directory:
        dataset_path = write_simulated_dataset(Path(directory))
        for name, case in cases.items():
            measure_case(name, case, dataset_path)


if __name__ == "__main__":
    main()
