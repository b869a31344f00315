"""The speed-up from a second Ray node, and the driver's CPU time per query, which bounds it.

python -m benchmarks.cluster
"""

import os
import tempfile
import time
from pathlib import Path

import pipeline
from tests.mocks import ray_cluster

EPISODE_COUNTS = {"rf-sc": 1500, "matcher": 15_000}
WARM_UP_EPISODE_COUNT = 200


def measure_throughput(model: str, address: str, directory: Path) -> tuple[float, float]:
    """Return the queries per second of `model`, and the driver's CPU seconds per query."""
    options = {"models": [model], "ray": address}
    pipeline.evaluate(episodes=WARM_UP_EPISODE_COUNT, out=directory / "warm-up", **options)
    start_time, start_cpu_s = time.perf_counter(), time.process_time()
    summary = pipeline.evaluate(episodes=EPISODE_COUNTS[model], out=directory, **options)
    wall_s, cpu_s = time.perf_counter() - start_time, time.process_time() - start_cpu_s
    query_count = summary.results[0].n
    return query_count / wall_s, cpu_s / query_count


def main() -> None:
    os.environ.update(ray_cluster.LOOPBACK_ENVIRONMENT)
    import ray  # Ray reads these variables on import.

    rates = {}
    for node_count in (1, 2):
        with ray_cluster.start_cluster(node_count) as cluster:
            ray.init(cluster.address, log_to_driver=False, logging_level="error")
            for model in EPISODE_COUNTS:
                with tempfile.TemporaryDirectory() as directory:
                    rate, driver_s = measure_throughput(model, cluster.address, Path(directory))
                rates[model, node_count] = rate
                print(
                    f"{model}, {node_count} x 1 CPU: {rate:,.0f} queries/s, "
                    f"driver {driver_s * 1e6:.0f} us per query"
                )
            ray.shutdown()
    for model in EPISODE_COUNTS:
        print(f"{model}: {rates[model, 2] / rates[model, 1]:.2f}x from the second node")


if __name__ == "__main__":
    main()
