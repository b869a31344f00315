"""Small test datasets, and functions that run the command."""

import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from click.testing import CliRunner

from pipeline.cli import hrrp as hrrp_command

RUN_PY = Path(__file__).parents[2] / "run.py"
RETURNS = {"short": (40, 48), "long": (20, 55, 95), "twin": (30, 36, 70, 76)}


def make_aircraft(per_class=12, cells=128, seed=0, noise=None):
    """Return profiles and labels of three classes. `noise` holds one noise level per class."""
    rng = np.random.default_rng(seed)
    profiles, labels = [], []
    for index, (name, returns) in enumerate(RETURNS.items()):
        for _ in range(per_class):
            echo = (noise[index] if noise else 0.04) * rng.normal(size=(cells, 2)) @ [1, 1j]
            echo[list(returns)] += rng.uniform(0.6, 1, len(returns))
            profiles.append(np.roll(np.abs(echo), rng.integers(-25, 25)) * rng.uniform(0.1, 10))
            labels.append(name)
    return np.array(profiles), np.array(labels)


def run_hrrp(*args, status=0):
    """Run `hrrp` with `args` in this process, and assert that its exit code is `status`."""
    result = CliRunner().invoke(hrrp_command, list(map(str, args)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def run_hrrp_json(*args, status=0):
    return json.loads(run_hrrp(*args, "--json", status=status).stdout)


def run_single_result(*args, status=0):
    (result,) = run_hrrp_json(*args, status=status)["results"]
    return result


def start_hrrp(*args, **popen):
    """Start `hrrp` with `args` in a subprocess, for tests that send it signals."""
    command = [sys.executable, RUN_PY, *map(str, args)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **popen)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
