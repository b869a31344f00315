"""A real Ray cluster on loopback, in a subprocess, for tests and benchmarks."""

import os
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

LOOPBACK_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "nowhere",  # Ray sends a report even when disabled.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Binds nodes to 127.0.0.1 on any system.
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(),
}
"""The driver also needs these variables."""


@dataclass(frozen=True)
class LocalCluster:
    address: str
    process: subprocess.Popen[str]

    def kill_last_node(self) -> None:
        print(file=self.process.stdin, flush=True)
        self.process.stdout.readline()


@contextmanager
def start_cluster(node_count: int) -> Iterator[LocalCluster]:
    """Start `node_count` nodes of one CPU each, and stop them on exit."""
    with tempfile.TemporaryDirectory() as home:
        # Without this file, Ray queries the cloud vendors' instance metadata addresses.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        hf_home = os.environ.get("HF_HOME", str(Path.home() / ".cache/huggingface"))
        with subprocess.Popen(
            [sys.executable, "-P", __file__, str(node_count)],
            env=os.environ
            | LOOPBACK_ENVIRONMENT
            | {"HOME": home, "RAY_TMPDIR": home, "HF_HOME": hf_home},
            cwd=home,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as process:
            yield LocalCluster(process.stdout.readline().strip(), process)


def _run_cluster(node_count: int) -> None:
    """Start `node_count` nodes, print the address, and remove a node per stdin line until EOF."""
    from ray.cluster_utils import Cluster

    cluster = Cluster()
    resources = {"num_cpus": 1, "num_gpus": 0, "object_store_memory": 200 * 2**20}
    try:
        nodes = [cluster.add_node(**resources, include_dashboard=False) for _ in range(node_count)]
        print(cluster.address, flush=True)
        for _ in sys.stdin:
            cluster.remove_node(nodes.pop(), allow_graceful=False)
            print(flush=True)
    finally:
        cluster.shutdown()


if __name__ == "__main__":
    _run_cluster(int(sys.argv[1]))
