"""The rate limiter against simulated servers. Virtual time makes the results machine-independent.

python -m benchmarks.servers
"""

from benchmarks.hrrp_command import format_target_status
from benchmarks.limits import MAX_429S_PER_100_CALLS, MAX_SLOWDOWN
from tests.mocks.simulated_server import SCENARIOS, simulate_calls

SEEDS = range(3)


def main() -> None:
    print(
        f"Worst of {len(SEEDS)} seeds. Targets: {MAX_SLOWDOWN:.2f}x the ideal time, "
        f"{MAX_429S_PER_100_CALLS} 429s per 100 calls"
    )
    for name, (server, call_count) in SCENARIOS.items():
        results = [simulate_calls(server, call_count, seed=seed) for seed in SEEDS]
        duration_s = max(result.duration_s for result in results)
        slowdown = duration_s / server.compute_ideal_duration(call_count)
        throttled_per_100 = 100 * max(result.throttled_count for result in results) / call_count
        is_met = slowdown <= MAX_SLOWDOWN and throttled_per_100 <= MAX_429S_PER_100_CALLS
        status = format_target_status(is_met)
        print(f"{name:28} {slowdown:.2f}x {throttled_per_100:5.1f}  {status}", flush=True)


if __name__ == "__main__":
    main()
