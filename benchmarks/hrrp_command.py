"""Runs `hrrp` against the mock provider, and measures a process's time and memory."""

import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.provider import Provider

ROOT = Path(__file__).parents[1]
HRRP = (sys.executable, ROOT / "run.py")

_MAXRSS_PER_MB = 1e6 if sys.platform == "darwin" else 1e6 / 1024


def start_command(*arguments: object) -> subprocess.Popen[bytes]:
    """Start `hrrp` with `arguments`, `--json` and a dummy API key."""
    return subprocess.Popen(
        [*HRRP, *map(str, arguments), "--json"],
        env=os.environ | {"OPENAI_API_KEY": "mock"},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    )


def wait_for_json(process: subprocess.Popen[bytes]) -> Any:
    """Return the JSON output of `process`. Exit status 3 (incomplete run) is not an error."""
    stdout, stderr = process.communicate()
    if process.returncode not in (0, 3):
        raise SystemExit(stderr.decode())
    return json.loads(stdout)


def write_simulated_dataset(directory: Path) -> Path:
    dataset_path = directory / "aircraft.npz"
    wait_for_json(start_command("simulate", dataset_path))
    return dataset_path


def make_eval_arguments(
    dataset_path: Path, provider: Provider, model: str, call_count: int
) -> list[object]:
    """Return the arguments of an uncached 2-way `eval` of `model` with `call_count` calls."""
    return [
        *("eval", dataset_path, "--model", f"openai/{model}", "--base-url", provider.base_url),
        *("--ways", 2, "--episodes", call_count // 2, "--no-cache"),
        *("--out", dataset_path.parent / model),
    ]


def format_target_status(is_met: bool) -> str:
    return "met" if is_met else "MISSED"


class CommandError(Exception):
    """A measured command failed, so its measurements are invalid."""


@dataclass(frozen=True)
class Measurement:
    """The resource usage and output of one command."""

    start_time: float
    """From `time.time()`, like the mock provider's counters."""
    wall_s: float
    cpu_s: float
    """User and system time of all threads, and of the child processes that were waited for."""
    peak_mb: float
    """Of the largest process. A child inherits its parent's peak, so keep the parent small."""
    stdout_path: Path
    timed_out: bool

    def read_json(self) -> Any:
        return json.loads(self.stdout_path.read_bytes())


def measure_command(
    command: Sequence[object],
    home_directory: Path,
    extra_environment: Mapping[str, str] | None = None,
    timeout_s: float = 300,
) -> Measurement:
    """Run `command` in `home_directory`, isolated from the user's keys, proxies and cache."""
    home_directory.mkdir(parents=True, exist_ok=True)
    environment = {
        "PATH": os.environ["PATH"],
        "PYTHONPATH": str(ROOT),
        "HOME": str(home_directory),
        "OPENAI_API_KEY": "mock",
        **(extra_environment or {}),
    }
    arguments, stdout_path = list(map(str, command)), home_directory / "stdout"
    with stdout_path.open("wb") as stdout, tempfile.TemporaryFile() as stderr:
        start_time = time.time()
        process = subprocess.Popen(
            arguments, cwd=home_directory, env=environment, stdout=stdout, stderr=stderr
        )
        kill_timer = threading.Timer(timeout_s, process.kill)
        kill_timer.daemon = True
        kill_timer.start()
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        kill_timer.cancel()
        wall_s = time.time() - start_time
        timed_out = wall_s >= timeout_s
        if process.returncode and not timed_out:
            stderr.seek(0)
            stderr_tail = stderr.read()[-2000:].decode(errors="replace").strip()
            raise CommandError(f"exit status {process.returncode}: {stderr_tail}")
    cpu_s, peak_mb = usage.ru_utime + usage.ru_stime, usage.ru_maxrss / _MAXRSS_PER_MB
    return Measurement(start_time, wall_s, cpu_s, peak_mb, stdout_path, timed_out)
