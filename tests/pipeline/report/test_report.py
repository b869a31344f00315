import asyncio
import re
import sqlite3
from collections import Counter
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from pipeline.report import browser, run_page
from tests.mocks import faults
from tests.pipeline.helpers import make_aircraft, run_hrrp, run_hrrp_json, start_hrrp, wait_until
from tests.pipeline.report.helpers import (
    make_eval_report,
    make_sweep_report,
    read_browser_queries,
    read_embedded_json,
    read_visible_text,
    reply_with_citations,
)

MATCHER_OPTIONS = ("--model", "matcher")


def read_files(directory):
    return {path.name: path.read_bytes() for path in Path(directory).iterdir()}


def execute_sql(statement):
    with closing(sqlite3.connect("run/run.sqlite")) as db, db:
        db.execute(statement)


def test_report_without_dataset_prints_eval_summary(data, llm):
    eval_summary = run_hrrp_json(
        "eval", data, *MATCHER_OPTIONS, *llm, "--episodes", 4, "--out", "run"
    )
    data.unlink()
    before = read_files("run")

    assert run_hrrp_json("report", "run") == eval_summary
    after = read_files("run")
    assert after.pop("report.html").startswith(b"<!doctype html>")
    assert after == before
    assert "95% interval" in run_hrrp("report", "run").stdout


def test_report_without_finished_queries_is_marked_and_exits_3(data, mock, llm):
    mock.answer = faults.make_error(401, "Bad key")
    text = read_visible_text(make_eval_report(data, *llm, status=3))

    assert "Incomplete: 0 of 12 queries have finished" in text
    assert "No query has finished" in text


def test_report_of_running_evaluation_contains_stored_answers(data, mock, llm):
    async def wait_forever(_):
        await asyncio.Event().wait()

    mock.enqueue_steps(*["Predicted Target Class: long"] * 5)
    mock.answer = wait_forever
    with start_hrrp("eval", data, *llm, "--concurrency", 1, "--out", "run") as process:
        try:
            wait_until(lambda: len(mock.requests) > 5)
            (result,) = run_hrrp_json("report", "run", status=3)["results"]
        finally:
            process.kill()

    assert result["finished"] == len(read_browser_queries(Path("run/report.html"))) == 5


@pytest.mark.parametrize(
    ("corrupt_run", "message"),
    [
        (lambda: Path("run/run.sqlite").unlink(), "is not a run directory"),
        (lambda: Path("run/run.sqlite").write_bytes(b"noise" * 999), "is corrupt"),
        (lambda: execute_sql("PRAGMA user_version = 99"), "newer"),
        (lambda: execute_sql("DELETE FROM profiles"), "is corrupt"),
        (lambda: execute_sql("UPDATE trials SET settings = '[]'"), "is corrupt"),
    ],
)
def test_report_of_unreadable_run_fails_without_modifying_it(data, corrupt_run, message):
    make_eval_report(data, *MATCHER_OPTIONS)
    corrupt_run()
    before = read_files("run")

    assert message in run_hrrp("report", "run", status=2).stderr
    assert read_files("run") == before


def test_report_refuses_to_overwrite_unsigned_file(data):
    make_eval_report(data, *MATCHER_OPTIONS)
    Path("existing.html").write_text("existing")

    assert (
        "did not write it" in run_hrrp("report", "run", "--out", "existing.html", status=2).stderr
    )
    assert Path("existing.html").read_text() == "existing"


def test_report_marks_and_explains_shortcut():
    profiles, labels = make_aircraft(noise=(0.002, 0.03, 0.2))
    np.savez("noisy.npz", profiles=profiles, labels=labels)
    page = make_eval_report("noisy.npz", *MATCHER_OPTIONS)

    assert "This data has a shortcut" in read_visible_text(page)
    assert "Controlled" in read_visible_text(page)
    assert len(read_browser_queries(page)) == 12  # the control trial's queries are excluded


def test_sweep_report_has_curve_per_setting_and_sweep_file(data):
    text = 'data = ["aircraft.npz"]\nepisodes = 3\nmodels = ["matcher"]\n[grid]\n'
    page = make_sweep_report(text + "snr_db = [10, -10]\nshots = [0, 2]\n")
    results = run_hrrp_json("report", "run")["results"]
    scores = {r["settings"]["snr_db"]: r["accuracy"] for r in results if r["n"]}

    (figure,) = [f for f in read_embedded_json(page) if f["title"] == "aircraft.npz, shots 2"]
    (line,) = figure["data"]
    assert line["x"] == sorted(r["snr_reached_db"] for r in results if r["n"])
    assert line["y"] == pytest.approx([scores[-10], scores[10]], abs=1e-4)
    assert "not applicable" in read_visible_text(page)
    assert "snr_db = [10, -10]" in read_visible_text(page)
    assert set(re.findall(r"(\S+) dB requested", read_visible_text(page))) == {"10", "-10"}


def test_report_states_count_of_omitted_results_and_figures(data, monkeypatch):
    monkeypatch.setattr(run_page, "MAX_RESULTS", 2)
    monkeypatch.setattr(run_page, "MAX_CONFUSION_ENTRIES", 1)
    text = 'data = ["aircraft.npz"]\nepisodes = 2\nmodels = ["matcher"]\n[grid]\nshots = [1, 2, 3]'
    page_text = read_visible_text(make_sweep_report(text))

    assert "downloads, to limit its size: the last 1." in page_text
    assert "Figures omitted to limit the page size: 1" in page_text


def test_query_sample_is_stratified_by_model_class_and_status(data, mock, llm, monkeypatch):
    monkeypatch.setattr(browser, "MAX_QUERIES", 24)
    page = make_eval_report(data, *MATCHER_OPTIONS, *llm, episode_count=30)
    queries = read_browser_queries(page)

    assert Counter(query["model"] for query in queries) == {"matcher": 12, "openai/mock": 12}
    strata = Counter((q["true_label"], q["status"]) for q in queries if q["model"] == "openai/mock")
    assert list(strata.values()) == [2] * 6
    assert "24 of 180 queries are shown; 156 are omitted" in read_visible_text(page)


def test_long_replies_are_truncated_and_page_size_is_bounded(data, mock, llm):
    mock.answer = "Predicted Target Class: long\nRationale: " + "<" * 50_000
    page = make_eval_report(data, *llm, episode_count=15)
    queries = read_browser_queries(page)

    assert page.stat().st_size < 15e6
    assert 0 < len(queries) < 45
    assert "characters omitted" in queries[0]["texts"]["Raw reply"]


@pytest.mark.parametrize("shots", [0, 1, 3])
def test_valid_citations_are_located_at_query_peaks(data, mock, llm, shots):
    mock.answer = reply_with_citations
    profiles = np.load(data)["profiles"]

    for query in read_browser_queries(make_eval_report(data, *llm, "--shots", shots)):
        profile = profiles[query["profile_id"]]
        returns = np.flatnonzero(profile > profile.max() / 2)
        assert query["valid_citations"]
        assert set(query["valid_citations"]) <= set(returns)
        (invalid_cell,) = query["invalid_citations"]
        assert invalid_cell not in query["centres"]
        assert "0 (not in the data)" in query["texts"]["Cited returns"]


def test_matcher_explanation_and_shifts_are_recomputed_from_store(data):
    profiles = np.load(data)["profiles"]

    for query in read_browser_queries(make_eval_report(data, *MATCHER_OPTIONS, "--shots", 2)):
        best = query["candidates"][0]
        assert best["name"] == query["label"] == query["true_label"]
        assert query["label"] in query["texts"]["Classifier's explanation"]
        assert "different class" not in query["texts"]["Classifier's explanation"]
        support = best["supports"][0]
        aligned = np.roll(profiles[support["profile_id"]], support["shift"])
        assert aligned[query["centres"][0] + np.arange(-2, 3)].max() > aligned.max() / 2


def test_report_does_not_import_encoding_named_in_store(data, mock, llm):
    mock.answer = reply_with_citations
    make_eval_report(data, *llm)
    Path("custom.py").write_text("open('ran', 'w').close()")
    execute_sql("UPDATE trials SET settings = json_set(settings, '$.prompt', 'custom.py:E')")

    run_hrrp("report", "run")

    assert not Path("ran").exists()
    assert not any(
        query["valid_citations"] for query in read_browser_queries(Path("run/report.html"))
    )
