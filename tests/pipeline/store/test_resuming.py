import asyncio
import os
import re
import signal
import sys
import threading
from pathlib import Path

import numpy as np
import orjson
import pytest

from tests.mocks.faults import Drop
from tests.mocks.provider import answer_first_candidate
from tests.pipeline.helpers import (
    make_aircraft,
    run_hrrp,
    run_hrrp_json,
    run_single_result,
    start_hrrp,
)
from tests.pipeline.store.helpers import execute_sql

TIMEOUT_S = 120
WORKER_START_HOOK = """
import sys

if "--process-name" in sys.orig_argv:  # passed only to loky workers
    print("worker starting", file=sys.stderr, flush=True)
"""

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and limits")


def stall_requests_after(mock, answer_count, stalled_count):
    """Stall all requests after the first `answer_count`; return an event set at `stalled_count`."""
    stalled_event = threading.Event()

    async def answer_or_stall_request(request):
        if request.number + 1 == answer_count + stalled_count:
            stalled_event.set()
        if request.number >= answer_count:
            await asyncio.Event().wait()
        return answer_first_candidate(request)

    mock.answer = answer_or_stall_request
    return stalled_event


def read_files(directory):
    return {path.name: path.read_bytes() for path in Path(directory).iterdir()}


def test_rerun_calls_only_for_new_episodes(data, mock, llm):
    first, second = (
        run_hrrp_json("eval", data, *llm, "--no-cache", "--episodes", 4) for _ in range(2)
    )
    assert (first, len(mock.requests)) == (second, 12)

    longer = run_hrrp_json("eval", data, *llm, "--no-cache", "--episodes", 6, "--concurrency", 2)
    assert (longer["run"], longer["results"][0]["n"], len(mock.requests)) == (first["run"], 18, 18)

    shorter = run_single_result("eval", data, *llm, "--no-cache", "--episodes", 4)
    assert shorter["confusion"] == first["results"][0]["confusion"]


def test_rerun_with_added_model_keeps_stored_answers(data, mock, llm):
    run_hrrp("eval", data, *llm, "--no-cache", "--episodes", 2)

    summary = run_hrrp_json("eval", data, "--model", "matcher", *llm, "--no-cache", "--episodes", 2)

    assert [result["complete"] for result in summary["results"]] == [True, True]
    assert len(mock.requests) == 6


def test_rerun_repeats_only_failed_calls(data, mock, llm):
    mock.enqueue_steps("long", Drop(), "long", Drop())
    command = "eval", data, *llm, "--no-cache", "--episodes", 3, "--retries", 0, "--concurrency", 1
    assert run_single_result(*command, status=3)["outcomes"]["failed"] == 2

    assert run_single_result(*command)["outcomes"]["answered"] == 9
    assert [r.prompt for r in mock.requests[9:]] == [mock.requests[n].prompt for n in (1, 3)]


def test_new_run_uses_cached_replies_at_no_cost(data, mock, llm):
    first, cached = (
        run_single_result("eval", data, *llm, "--episodes", 3, "--price", "1,1", "--out", directory)
        for directory in "ab"
    )

    assert len(mock.requests) == 9
    assert (first["cache_share"], cached["cache_share"]) == (0, 1)
    assert first["cost_usd"] > cached["cost_usd"] == 0
    assert cached["latency_ms"] is None


@pytest.mark.parametrize(
    ("change", "expected_message"),
    [
        (["--seed", 1], "seed was 0 and is now 1"),
        (["--prompt", "paper"], "prompt was evidence and is now paper"),
        (["--temperature", 0], "temperature was unset"),
        (["--base-url", "http://127.0.0.1:1/v1"], "base_url"),
        (["--scale", "power"], "data"),
    ],
)
def test_rerun_with_changed_setting_is_rejected_naming_it(data, llm, change, expected_message):
    command = "eval", data, *llm, "--episodes", 1, "--out", "run"
    run_hrrp(*command)
    before = read_files("run")

    assert expected_message in run_hrrp(*command, *change, status=2).stderr.splitlines()[-1]
    assert read_files("run") == before


def test_eval_changed_data_with_same_name_creates_new_directory(data):
    command = "eval", data, "--model", "matcher", "--episodes", 1
    first = run_hrrp_json(*command)["run"]
    profiles, labels = make_aircraft(seed=5)
    np.savez(data, profiles=profiles, labels=labels)

    assert run_hrrp_json(*command)["run"] != first


@posix_only
@pytest.mark.parametrize(("name", "status"), [("SIGINT", 130), ("SIGTERM", 130), ("SIGKILL", -9)])
def test_rerun_after_signal_repeats_only_in_flight_calls(data, mock, llm, name, status):
    stalled_event = stall_requests_after(mock, 10, stalled_count=4)
    command = "eval", data, *llm, "--no-cache", "--episodes", 10, "--concurrency", 4, "--out", "run"
    process = start_hrrp(*command, "--json")
    assert stalled_event.wait(TIMEOUT_S)
    assert "another process" in run_hrrp(*command, status=2).stderr

    process.send_signal(getattr(signal, name))
    stdout, stderr = process.communicate()

    assert (process.returncode, b"Traceback" in stderr) == (status, False)
    if status == 130:
        assert orjson.loads(stdout)["results"][0]["outcomes"]["skipped"] == 20
    mock.answer = answer_first_candidate
    assert run_single_result(*command)["outcomes"]["answered"] == 30
    assert len(mock.requests) == 34


@posix_only
def test_sigint_to_process_group_during_worker_start_prints_no_traceback(
    data, tmp_path, monkeypatch
):
    Path("sitecustomize.py").write_text(WORKER_START_HOOK)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    command = "eval", data, "--model", "rf-sc", "--episodes", 5000
    process = start_hrrp(*command, start_new_session=True)
    while b"worker starting" not in process.stderr.readline():
        assert process.poll() is None

    os.killpg(process.pid, signal.SIGINT)
    _, stderr = process.communicate()

    assert (process.returncode, re.search(b"Traceback|Error", stderr)) == (130, None)


@posix_only
def test_eval_with_closed_stdin_succeeds(data):
    process = start_hrrp("eval", data, "--model", "matcher", preexec_fn=lambda: os.close(0))
    process.communicate()

    assert process.returncode == 0


def test_max_cost_includes_calls_priced_later(data, mock, llm):
    command = "eval", data, *llm, "--no-cache", "--max-tokens", 50, "--out", "run"
    assert run_single_result(*command, "--episodes", 10)["cost_usd"] is None

    priced = run_single_result(*command, "--episodes", 10, "--price", "1,1")
    cost = priced["cost_usd"]
    run_hrrp(*command, "--episodes", 20, "--price", "1,1", "--max-cost", cost, status=3)

    assert cost == pytest.approx((priced["input_tokens"] + priced["output_tokens"]) / 1e6)
    assert len(mock.requests) == 30


@posix_only
def test_run_with_full_disk_stops_with_resumable_error(data, mock, llm):
    import resource

    command = "eval", data, *llm, "--no-cache", "--episodes", 60, "--concurrency", 4, "--out", "run"
    limit = resource.RLIMIT_FSIZE, (600_000, 600_000)
    process = start_hrrp(*command, preexec_fn=lambda: resource.setrlimit(*limit))
    _, stderr = process.communicate()

    assert (process.returncode, b"Traceback" in stderr) == (3, False)
    assert b"Cannot write to run" in stderr
    assert run_single_result(*command)["outcomes"]["answered"] == 180
    assert len(mock.requests) <= 184


def test_max_cost_applies_across_invocations_and_can_be_raised(data, mock, llm):
    command = "eval", data, *llm, "--price", "100,100", "--max-tokens", 100, "--episodes", 20
    first = run_single_result(*command, "--max-cost", 1, status=3)
    call_count = len(mock.requests)

    assert 0 < first["cost_usd"] <= 1
    assert first["outcomes"]["skipped"] == 60 - call_count
    assert run_single_result(*command, "--max-cost", 1, status=3)["cost_usd"] <= 1
    assert run_single_result(*command, "--max-cost", 100)["complete"]
    assert len(mock.requests) == 60


@posix_only
def test_max_cost_includes_calls_lost_to_sigkill(data, mock, llm):
    stalled_event = stall_requests_after(
        mock, 1, stalled_count=3
    )  # under a cap, the first call runs alone
    command = "eval", data, *llm, "--price", "0,1000", "--max-tokens", 1000, "--max-cost"
    process = start_hrrp(*command, 6.5, "--concurrency", 8)
    assert stalled_event.wait(TIMEOUT_S)
    process.kill()
    process.communicate()

    assert (
        "$3.00 more counts against --max-cost"
        in start_hrrp(*command, 3.5).communicate()[1].decode()
    )
    assert len(mock.requests) == 4


def test_rescore_reparses_stored_replies_without_calls(data, mock, llm):
    original = run_single_result("eval", data, *llm, "--episodes", 3, "--out", "run")
    execute_sql("UPDATE answers SET outcome = 'unparsed', choice = NULL")
    data.unlink()

    completed = run_hrrp("rescore", "run", "--json")

    assert "9 answers changed" in completed.stderr
    assert orjson.loads(completed.stdout)["results"] == [original]
    assert len(mock.requests) == 9


@pytest.mark.parametrize(
    ("corrupt_store", "expected_message"),
    [
        (lambda: execute_sql("PRAGMA user_version = 99"), "newer"),
        (lambda: execute_sql("PRAGMA application_id = 1"), "not a run store"),
        (lambda: Path("run/run.sqlite").write_text("notes " * 1000), "corrupt"),
        (lambda: os.truncate("run/run.sqlite", 20_000), "corrupt"),
    ],
)
def test_store_unreadable_is_rejected_and_not_modified(data, corrupt_store, expected_message):
    command = "eval", data, "--model", "matcher", "--episodes", 3, "--out", "run"
    run_hrrp(*command)
    corrupt_store()
    before = read_files("run")

    assert expected_message in run_hrrp(*command, status=2).stderr
    assert expected_message in run_hrrp("rescore", "run", status=2).stderr
    assert read_files("run") == before
