"""Unwritable standard streams, ASCII locales and out-of-range options, for any command."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.pipeline.helpers import RUN_PY, make_aircraft, run_hrrp

ASCII_LOCALE = {
    "LC_ALL": "C",
    "PYTHONUTF8": "0",
    "PYTHONCOERCECLOCALE": "0",
    "PYTHONIOENCODING": "ascii",
}

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full and a C locale")


def run_command(*arguments, redirection="", environment=None):
    command = ["sh", "-c", f'exec "$@" {redirection}', "sh", sys.executable, RUN_PY, *arguments]
    return subprocess.run(
        command, capture_output=True, env=os.environ | (environment or {}), check=False
    )


def save_dataset(path, label):
    profiles, labels = make_aircraft(per_class=2)
    np.savez(path, profiles=profiles, labels=np.where(labels == "twin", label, labels))


@pytest.mark.usefixtures("data")
@pytest.mark.parametrize(
    ("arguments", "redirection"),
    [
        (["--help"], ">/dev/full"),
        (["--version"], ">&-"),
        (["extract", "aircraft.npz"], ">/dev/full"),
        (["extract", "aircraft.npz", "--json"], ">&-"),
        (["stream", "aircraft.npz", "--support", "aircraft.npz"], ">&-"),
    ],
)
def test_unwritable_stdout_exits_3_with_one_message(arguments, redirection):
    process = run_command(*arguments, redirection=redirection)

    assert process.returncode == 3
    assert process.stderr.count(b"Cannot write to stdout") == 1
    assert b"Traceback" not in process.stderr


@pytest.mark.parametrize("redirection", ["2>/dev/full", "2>&-"])
def test_unwritable_stderr_does_not_stop_command(data, redirection):
    process = run_command("extract", data, "--json", redirection=redirection)

    assert process.returncode == 0
    assert json.loads(process.stdout)


def test_ascii_locale_supports_non_ascii_paths_arguments_and_labels():
    save_dataset("données.npz", "Ñamcú")

    process = run_command(
        "extract", "données.npz", "--where", "class=Ñamcú", environment=ASCII_LOCALE
    )

    assert process.returncode == 0
    assert process.stdout.decode().count("Ñamcú") == 2


def test_unencodable_label_is_escaped():
    save_dataset("data.npz", "歼-20")

    process = run_command("extract", "data.npz", environment={"PYTHONIOENCODING": "latin-1"})

    assert process.returncode == 0
    assert rb"\u6b7c-20" in process.stdout


def test_non_utf8_path_is_reported(data):
    path = data.rename(Path(os.fsdecode(b"caf\xe9.npz")))

    assert "not valid UTF-8" in run_hrrp("inspect", path, "--json", status=2).stderr


def test_option_beyond_64_bits_is_reported(data):
    result = run_hrrp("stream", data, "--support", data, "--calls-per-hour", 10**30, status=2)

    assert "--calls-per-hour cannot be" in result.stderr
