"""Compare this pipeline with peer libraries against one loopback mock, and print each target.

The first run installs each peer in its own virtual environment. Peers send the same prompts as the
pipeline. Each value is the median over the rounds, with its range. Use an idle machine.
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks.hrrp_command import ROOT
from benchmarks.peers import calling
from benchmarks.peers.clients import (
    WAYS,
    PeerClient,
    PipelineClient,
    record_prompts,
    round_to_episodes,
)
from benchmarks.peers.environments import PEERS, install_peer
from benchmarks.peers.matching import compare_matcher_with_svm
from benchmarks.peers.profiles import write_profiles
from benchmarks.peers.startup import measure_startup

PARTS = ("cpu", "burst", "in-flight", "matcher", "start")
PROFILE_COUNT = 2400


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.peers",
        description=__doc__,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add_option, names = parser.add_argument, [peer.name for peer in PEERS]
    environments = ROOT / "benchmarks/.peers"
    add_option("--parts", nargs="+", choices=PARTS, default=PARTS, help="measurements to run")
    add_option("--peers", nargs="*", choices=names, default=names, help="libraries to compare with")
    add_option("--environments", type=Path, default=environments, help="installation directory")
    add_option("--rounds", type=int, default=3, help="repetitions per client")
    add_option("--cells", type=int, nargs="+", default=[256, 984], help="range cells per profile")
    add_option("--calls", type=int, default=12_000, help="calls in the CPU test's long run")
    add_option("--burst", type=int, default=5000, help="calls of 1 s, a fifth of them concurrent")
    add_option("--burst-timeout", type=float, default=30, help="timeout of a burst, in seconds")
    add_option("--in-flight", type=int, default=10_000, help="concurrent calls to reach")
    add_option("--hold", type=float, default=10, help="latency of those calls, in seconds")
    add_option("--episodes", type=int, default=3000, help="episodes in the matcher's long run")
    add_option("--large-mb", type=float, default=95, help="size of the start-up test's large files")
    return parser.parse_args()


def prepare_peers(
    options: argparse.Namespace, client: PipelineClient, directory: Path
) -> list[PeerClient]:
    """Install `options.peers`, record the prompts of `client`, and run each client's warm-up."""
    prompts_path = directory / "prompts.json"
    peers = [
        PeerClient(peer, install_peer(peer, options.environments), prompts_path)
        for peer in PEERS
        if peer.name in options.peers
    ]
    if peers:
        call_count = round_to_episodes(max(options.calls, options.burst))
        mean_length = record_prompts(client, call_count, prompts_path)
        print(f"Prompts: all distinct, {mean_length:,.0f} bytes on average")
        print("Peers:", ", ".join(peer_client.peer.requirements[0] for peer_client in peers))
    calling.warm_up_clients([client, *peers], directory)
    return peers


def run_measurements(options: argparse.Namespace, directory: Path) -> None:
    parts, round_count = set(options.parts), options.rounds
    clients = [
        PipelineClient(
            f"hrrp, {cell_count} cells",
            write_profiles(directory / f"{cell_count}.npz", PROFILE_COUNT, cell_count, WAYS),
        )
        for cell_count in options.cells
    ]
    client = clients[0]
    peers = prepare_peers(options, client, directory) if parts & {"cpu", "burst"} else []
    if "cpu" in parts:
        calling.measure_cpu_per_call(clients, peers, directory, options.calls, round_count)
    if "burst" in parts:
        timeout_s = options.burst_timeout
        calling.measure_burst(client, peers, directory, options.burst, round_count, timeout_s)
    if "in-flight" in parts:
        calling.measure_peak_concurrency(client, directory, options.in_flight, options.hold)
    if "matcher" in parts:
        for cell_count in options.cells:
            compare_matcher_with_svm(directory, cell_count, options.episodes, round_count)
    if "start" in parts:
        measure_startup(directory, options.large_mb, round_count)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        run_measurements(parse_options(), Path(temporary_directory))
