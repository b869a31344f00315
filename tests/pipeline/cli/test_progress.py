"""The progress display, as plain lines and as a table."""

import io
import re

import pytest
from rich.console import Console

from pipeline.cli import progress
from pipeline.telemetry.progress import ModelProgress
from tests.mocks.faults import make_error
from tests.pipeline.helpers import run_hrrp


@pytest.fixture(autouse=True)
def short_log_interval(monkeypatch):
    monkeypatch.setattr(progress, "LOG_INTERVAL_S", 0.02)


def test_progress_without_terminal_prints_plain_lines(data, mock, llm):
    mock.delays.first_byte = 0.05

    log = run_hrrp("eval", data, *llm, "--episodes", 3, "--concurrency", 1, "--price", "1,1").stderr

    assert re.search(r"openai/mock: [1-8]/9, 1 in flight, .* correct, \$\S+ spent; ETA: 0:", log)
    assert "\x1b" not in log


def test_table_in_small_terminal_shows_running_models_and_name_suffixes():
    display = progress._ProgressDisplay(is_scored=True)
    names = [f"openrouter/a-vendor/a-model-with-a-long-name-{n}" for n in range(25)]
    display.set_models([ModelProgress(name, 9, 9 * (n < 20), ()) for n, name in enumerate(names)])
    console = Console(width=80, height=12, file=io.StringIO())

    console.print(display._build_table(*console.size))

    lines = console.file.getvalue().splitlines()
    assert len(lines) < 12
    assert re.search(r"long-name-24 +0/9", lines[5])
    assert "and 16 more" in lines[-1]


def test_stop_reason_is_printed_once_while_other_model_runs(data, mock, llm):
    mock.enqueue_steps(make_error(401, "No such key"))
    mock.delays.first_byte = 0.1
    command = "eval", data, *llm, "--model", "openai/other", "--episodes", 2, "--concurrency", 1

    log = run_hrrp(*command, status=3).stderr

    assert log.count("has stopped: the key was refused") == 1
