"""Measures the time to print the help text, and the time to the first request."""

from pathlib import Path

from benchmarks.hrrp_command import HRRP, measure_command
from benchmarks.peers.clients import WAYS, PipelineClient, Workload, open_harness
from benchmarks.peers.formatting import print_durations, print_heading
from benchmarks.peers.profiles import write_profiles

MAX_HELP_S = 0.3
MAX_FIRST_CALL_S = 1.0
CELL_COUNT = 256
BYTES_PER_CELL = {"npz": 4, "csv": 9}
WORKLOAD = Workload(call_count=300, concurrency=8)


def measure_startup(directory: Path, large_mb: float, round_count: int) -> None:
    print_heading("Start-up")
    command = [*HRRP, "--help"]
    help_s = [measure_command(command, directory / "home").wall_s for _ in range(round_count)]
    print_durations("hrrp --help", help_s, MAX_HELP_S)
    with open_harness(directory) as harness:
        for extension, size_mb in (("npz", 1), ("npz", large_mb), ("csv", large_mb)):
            profile_count = int(size_mb * 1e6 / CELL_COUNT / BYTES_PER_CELL[extension])
            path = write_profiles(directory / f"start.{extension}", profile_count, CELL_COUNT, WAYS)
            client = PipelineClient("hrrp", path)
            runs = [harness.run_client(client, WORKLOAD) for _ in range(round_count)]
            delays = [run.counters.first_request_time - run.measurement.start_time for run in runs]
            name = f"first call, {path.stat().st_size / 1e6:.0f} MB {extension}"
            print_durations(name, delays, MAX_FIRST_CALL_S)
