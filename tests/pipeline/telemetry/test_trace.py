"""`hrrp trace` on the stores of short runs."""

import asyncio
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from pipeline.store.format import STORE_FILE_NAME
from schemas.traces import PHASES
from tests.mocks.faults import make_error
from tests.mocks.provider import answer_first_candidate
from tests.pipeline.helpers import run_hrrp, run_hrrp_json, start_hrrp, wait_until

RECORDINGS = json.loads(Path(__file__).with_name("recorded_timings.json").read_text())
"""By bottleneck: the options, final monitor samples, call timings and commit time of a real run."""


def trace_evaluation(*arguments):
    run_hrrp("eval", *arguments, "--out", "run", "--price", "1,1")
    return run_hrrp_json("trace", "run")


def test_trace_attributes_delays_to_phases_that_sum_to_total(data, mock, llm):
    mock.delays.first_byte, mock.delays.first_token = 0.03, 0.02

    trace = trace_evaluation(data, *llm, "--episodes", 3, "--sse")

    (model,) = trace["models"]
    assert (model["model"], model["calls"]) == ("openai/mock", 9)
    assert list(model["ms"]) == [*PHASES, "first_token"]
    assert model["ms"]["first_byte"]["p50"] >= 29
    assert model["ms"]["first_token"]["p50"] >= 48
    for call in trace["slowest"]:
        *phases, total = call["ms"].values()
        assert sum(phases) == pytest.approx(total)


def test_trace_excludes_cache_hits_from_latencies(data, llm):
    run_hrrp("eval", data, *llm, "--episodes", 2, "--out", "earlier")

    (model,) = trace_evaluation(data, *llm, "--episodes", 3)["models"]

    assert (model["calls"], model["cache_hits"]) == (3, 6)


def test_query_trace_has_all_stages_attempts_prompt_and_reply(data, mock, llm):
    mock.enqueue_steps(make_error(503, "Busy"), "Predicted Target Class: twin\n\x1b[2J")
    trace_evaluation(data, *llm, "--episodes", 1, "--concurrency", 1)

    (answer,) = run_hrrp_json("trace", "run", "--query", "1-0-0")["answers"]

    spans = {span["name"]: span["ms"] for span in answer["spans"]}
    stages = "ingest", "extract", "match", "prompt", "queue", "parse", "store"
    assert tuple(name for name in spans if name in stages) == stages
    assert spans["attempt 1: backoff"] > 0
    assert [attempt["status"] for attempt in answer["attempts"]] == [503, 200]
    assert (answer["prompt"], answer["label"]) == (mock.requests[0].prompt, "twin")
    assert "\\x1b[2J" in run_hrrp("trace", "run", "--query", "1-0-0").stdout
    assert "no query '7-7-7'" in run_hrrp("trace", "run", "--query", "7-7-7", status=2).stderr


def test_query_trace_shows_served_model(data, mock, llm):
    mock.served_model = "weights-b"
    trace_evaluation(data, *llm, "--episodes", 1)

    (answer,) = run_hrrp_json("trace", "run", "--query", "1-0-0")["answers"]

    assert answer["served_model"] == "weights-b"
    assert "Served model: weights-b" in run_hrrp("trace", "run", "--query", "1-0-0").stdout


def replace_timings(recording):
    """Overwrite the timings in the store with `recording`, and return the last replaced sample."""
    assignments = ", ".join(f"{phase}_ms = ?" for phase in PHASES[:-1])
    with closing(sqlite3.connect(Path("run", STORE_FILE_NAME))) as db, db:
        *_, (replaced,) = db.execute("DELETE FROM samples RETURNING sample")
        for sample in recording["samples"]:
            row = sample["launch"], sample["elapsed_s"], json.dumps(sample)
            db.execute("INSERT INTO samples VALUES (?, ?, ?)", row)
        for call_id, times in enumerate(recording["calls"], 1):
            db.execute(
                f"UPDATE calls SET started = ?, {assignments} WHERE id = ?", (*times, call_id)
            )
        db.execute("UPDATE answers SET store_wait_ms = 0")
        db.execute("UPDATE commits SET work_ms = ?", (recording["store_ms"],))
    return json.loads(replaced)


@pytest.mark.parametrize(
    ("bottleneck", "expected_cause", "expected_text"),
    [
        ("provider", "provider", "faster model"),
        ("concurrency", "our_limit", "--concurrency"),
        ("rpm", "our_limit", "--rpm 500"),
        ("cost_cap", "our_limit", "--max-cost"),
        ("extract", "stage", "The bottleneck of openai/mock was the extract stage"),
        ("event_loop", "event_loop", "blocking code"),
    ],
)
def test_diagnosis_of_recorded_timings_names_bottleneck(
    data, llm, bottleneck, expected_cause, expected_text
):
    recording = RECORDINGS[bottleneck]
    trace_evaluation(data, *llm, *recording["options"])
    live_sample = replace_timings(recording)

    trace = run_hrrp_json("trace", "run")

    assert live_sample.keys() == recording["samples"][-1].keys()
    assert trace["cause"] == expected_cause
    assert expected_text in trace["diagnosis"]


def test_trace_without_llm_has_stages_but_no_calls(data):
    trace = trace_evaluation(data, "--model", "matcher")

    assert (trace["models"], trace["cause"]) == ([], "stage")
    assert "match" in run_hrrp("trace", "run").stdout


def test_trace_reads_run_in_progress(data, mock, llm):
    async def answer_first_five_requests(request):
        if request.number >= 5:
            await asyncio.Event().wait()
        return answer_first_candidate(request)

    mock.answer = answer_first_five_requests
    process = start_hrrp("eval", data, *llm, "--concurrency", 1, "--out", "run")
    wait_until(lambda: len(mock.requests) == 6)
    try:
        assert run_hrrp_json("trace", "run")["models"][0]["calls"] == 5
    finally:
        process.kill()
        process.communicate()


def test_trace_rejects_empty_directory_without_writing():
    Path("empty").mkdir()

    assert "not a run directory" in run_hrrp("trace", "empty", status=2).stderr
    assert not any(Path("empty").iterdir())
