"""Run stores and a reply cache written by commit df720ee; see fixtures/make_format_1.py."""

import json
import tarfile
from pathlib import Path

import pytest

from pipeline.store.migrations import FORMAT_VERSION
from tests.mocks.faults import Response
from tests.pipeline.helpers import run_hrrp, run_hrrp_json, run_single_result
from tests.pipeline.store.fixtures.make_format_1 import (
    ARCHIVE_PATH,
    LLM_COMMAND,
    make_proxy_environment,
)
from tests.pipeline.store.helpers import execute_sql

STORE_PATH = Path("run/run.sqlite")
RESUME_COMMAND = *LLM_COMMAND, "--model", "matcher", "--out", "run", "--no-cache"


@pytest.fixture(autouse=True)
def released_results(mock, tmp_path, monkeypatch):
    with tarfile.open(ARCHIVE_PATH) as archive:
        archive.extractall(tmp_path)
    for name, value in make_proxy_environment(mock).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("HRRP_CACHE_DIR", str(tmp_path / "cache"))
    return json.loads((tmp_path / "summary.json").read_text())["results"]


def select_fields(actual, expected):
    """Return `actual` without the fields that were added after `expected` was written."""
    if isinstance(expected, dict):
        return {name: select_fields(actual[name], value) for name, value in expected.items()}
    return actual


@pytest.mark.parametrize("journal_mode", ["DELETE", "WAL"])
def test_readers_return_released_results_from_read_only_directory(released_results, journal_mode):
    execute_sql(f"PRAGMA journal_mode = {journal_mode}")
    stored_bytes = STORE_PATH.read_bytes()
    STORE_PATH.parent.chmod(0o555)
    try:
        results = run_hrrp_json("report", "run", "--out", "report.html")["results"]
        run_hrrp("trace", "run")
        query_trace = run_hrrp("trace", "run", "--query", "1-0-0").stdout
    finally:
        STORE_PATH.parent.chmod(0o755)

    assert list(map(select_fields, results, released_results, strict=True)) == released_results
    assert "It is listed first" in query_trace
    assert STORE_PATH.read_bytes() == stored_bytes


def test_resume_migrates_store_and_calls_only_for_new_episodes(mock, released_results, caplog):
    llm_result, matcher_result = run_hrrp_json(*RESUME_COMMAND, "--episodes", 3)["results"]

    assert mock.requests == []
    assert select_fields(llm_result, released_results[0]) == released_results[0]
    assert matcher_result["complete"]
    assert "matcher is recomputed" in caplog.text
    assert execute_sql("SELECT count(*) FROM superseded_answers WHERE NOT is_control") == [(9,)]
    assert execute_sql("PRAGMA user_version") == [(FORMAT_VERSION,)]

    run_hrrp(*RESUME_COMMAND, "--episodes", 4)
    run_hrrp(*LLM_COMMAND, "--episodes", 1, "--out", "new")
    assert len(mock.requests) == 3
    schema_query = "SELECT sql FROM sqlite_master ORDER BY name"
    assert execute_sql(schema_query) == execute_sql(schema_query, "new")


@pytest.mark.parametrize(
    ("statement", "expected_cause"),
    [
        ("UPDATE calls SET query = 'other' WHERE episode = 2", "the prompt paper"),
        ("UPDATE episodes SET episode = episode || ' ' WHERE number = 2", "episode 2"),
        ("UPDATE profiles SET peak = 2 * peak", "different amplitudes"),
    ],
)
def test_resume_rejects_changed_content_without_migrating(statement, expected_cause):
    execute_sql(statement)
    stored_bytes = STORE_PATH.read_bytes()

    assert expected_cause in run_hrrp(*RESUME_COMMAND, status=2).stderr
    assert STORE_PATH.read_bytes() == stored_bytes


def test_new_run_hits_released_cache_and_computes_cost_from_usage(mock, released_results):
    result = run_single_result(*LLM_COMMAND, "--episodes", 3)

    assert (mock.requests, result["cost_usd"], result["original_latency_ms"]) == ([], 0, None)
    assert result["confusion"] == released_results[0]["confusion"]
    assert result["original_cost_usd"] == pytest.approx(released_results[0]["cost_usd"])


def test_released_cache_misses_when_name_is_alias_of_other_weights(mock):
    mock.model_list = Response(200, {"data": [{"id": "mock", "root": "/weights/b"}]})

    run_hrrp(*LLM_COMMAND, "--episodes", 3)

    assert len(mock.requests) == 9


@pytest.mark.parametrize("run_directory", ["run_with_non_answers", "new"])
def test_released_empty_and_unfinished_replies_are_requested_again(mock, run_directory):
    result = run_single_result(*LLM_COMMAND, "--seed", 1, "--episodes", 1, "--out", run_directory)

    assert (len(mock.requests), result["outcomes"]["answered"]) == (2, 3)
