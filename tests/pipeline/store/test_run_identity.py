import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from pipeline.planning import versions
from stages.ingest.episodes import conditions
from stages.prompt import templates
from tests.mocks.faults import Response
from tests.mocks.provider import MockProvider, answer_first_candidate
from tests.pipeline.helpers import make_aircraft, run_hrrp, run_hrrp_json, run_single_result
from tests.pipeline.store.helpers import execute_sql

ENCODING_SOURCE = """
from stages.prompt.encoding import Encoding, EpisodeText

class Tagged(Encoding):
    def encode(self, block, centres, matches):
        from user_package import helper

        rows = [str(positions) for positions in centres.positions]
        return [
            EpisodeText.from_rows(episode, [helper.get_tag(episode.number) + row for row in rows])
            for episode in block.episodes
        ]
"""


def write_tag(tag):
    """Write `tag` for episodes >= 2, keeping the size and mtime that validate bytecode."""
    path = Path("user_package/tags.py")
    path.write_text(f"def get_tag(number):\n    return 'tag-{tag}' if number >= 2 else ''\n")
    os.utime(path, (1e9, 1e9))


def unload_user_modules():
    for name in [name for name in sys.modules if name.startswith("user_")]:
        del sys.modules[name]


@pytest.fixture
def user_encoding(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    Path("user_encoding.py").write_text(ENCODING_SOURCE)
    Path("user_package").mkdir()
    Path("user_package/helper.py").write_text("from .tags import get_tag\n")
    write_tag("a")
    yield
    unload_user_modules()


@pytest.mark.usefixtures("user_encoding")
@pytest.mark.parametrize("source", ["user_encoding.py", "user_encoding"])
def test_rerun_with_edited_imported_module_starts_new_run_with_new_code(data, mock, llm, source):
    command = "eval", data, *llm, "--no-cache", "--prompt", f"{source}:Tagged", "--episodes"
    first_directory = run_hrrp_json(*command, 2)["run"]

    write_tag("b")
    error_message = run_hrrp(*command, 3, "--out", first_directory, status=2).stderr
    second_directory = run_hrrp_json(*command, 3)["run"]

    assert f"the source of the prompt {source}:Tagged" in error_message
    assert second_directory == f"{first_directory}-2"
    assert sum("tag-b" in request.prompt for request in mock.requests) == 3

    write_tag("a")
    Path("user_encoding.py").write_text(f"# A comment changes nothing.\n{ENCODING_SOURCE}")
    assert run_hrrp_json(*command, 3)["run"] == first_directory
    assert sum("tag-a" in request.prompt for request in mock.requests) == 3
    assert len(mock.requests) == 6 + 9 + 3


def test_rerun_with_changed_built_in_prompt_is_rejected_for_any_llm(data, llm, monkeypatch):
    command = "eval", data, "--episodes", 1, "--out", "run", *llm[2:], "--model"
    run_hrrp(*command, "openai/mock")
    monkeypatch.setattr(templates, "QUESTION", "Which class?")

    for model in ("openai/mock", "openai/other"):
        assert "the prompt evidence" in run_hrrp(*command, model, status=2).stderr


def test_cascade_with_changed_matcher_scores_is_rejected(data, llm):
    command = "eval", data, *llm, "--cascade", "--cascade-threshold", 1, "--out", "run"
    run_hrrp(*command, "--episodes", 2)
    execute_sql("UPDATE answers SET confidence = confidence / 2")

    assert "the matcher now scores" in run_hrrp(*command, status=2).stderr


def test_new_classifier_version_recomputes_only_offline_trials(data, mock, llm, monkeypatch):
    command = "eval", data, "--model", "matcher", *llm, "--no-cache", "--episodes", 2
    expected = run_hrrp_json(*command, "--out", "run")
    execute_sql("UPDATE answers SET choice = (choice + 1) % 3 WHERE call IS NULL")
    assert run_hrrp_json(*command, "--out", "run") != expected

    monkeypatch.setattr(versions, "_hash_sources", lambda _: "upgraded")

    assert run_hrrp_json(*command, "--out", "run") == expected
    assert execute_sql("SELECT count(*) FROM superseded_answers WHERE NOT is_control") == [(6,)]
    assert len(mock.requests) == 6


def test_classifier_version_changes_with_source(tmp_path, monkeypatch):
    for package in ("stages", "pipeline"):
        source_files = shutil.ignore_patterns("__pycache__", "static")
        shutil.copytree(versions._SOURCE_ROOT / package, package, ignore=source_files)
    monkeypatch.setattr(versions, "_SOURCE_ROOT", tmp_path)
    monkeypatch.setattr(versions, "_hash_sources", versions._hash_sources.__wrapped__)
    original_version = versions.get_classifier_version()

    Path("stages/match/__init__.py").write_text("THRESHOLD = 2\n")

    assert versions.get_classifier_version() != original_version


@pytest.mark.parametrize(("options", "exit_status"), [((), 0), (("--protocol", "controlled"), 2)])
def test_rerun_with_changed_noise_recomputes_controls_but_rejects_results(
    monkeypatch, options, exit_status
):
    profiles, labels = make_aircraft(per_class=30, noise=(0.01, 0.05, 0.2))
    np.savez("noisy.npz", profiles=profiles, labels=labels)
    command = "eval", "noisy.npz", "--model", "matcher", "--episodes", 3, "--out", "run", *options
    run_hrrp(*command)
    make_generator = conditions.RowGenerator
    monkeypatch.setattr(
        conditions, "RowGenerator", lambda stream: make_generator(f"other {stream}")
    )

    run_hrrp(*command, status=exit_status)

    expected_rows = [] if exit_status else [(1,)] * 9
    assert execute_sql("SELECT is_control FROM superseded_answers") == expected_rows


def test_rerun_with_changed_weights_repeats_calls_in_new_directory(data, mock):
    command = (
        "eval",
        data,
        "--model",
        "vllm/mock",
        "--base-url",
        mock.get_base_url(),
        "--episodes",
        1,
    )

    def run_eval_with_weights(root, *options, status=0):
        mock.model_list = Response(200, {"data": [{"id": "mock", "root": root}]})
        return run_hrrp(*command, *options, status=status).stderr

    run_eval_with_weights("/weights/a")
    (first_directory,) = Path("runs").iterdir()

    assert "/weights/b" in run_eval_with_weights("/weights/b", "--out", first_directory, status=2)
    assert f"{first_directory}-2" in run_eval_with_weights("/weights/b")
    mock.model_list = Response(503)
    assert f"Resuming {first_directory}-2:" in run_hrrp(*command).stderr
    assert f"Resuming {first_directory}:" in run_eval_with_weights("/weights/a")
    run_eval_with_weights("/weights/a", "--out", "from_cache")
    assert len(mock.requests) == 6


@pytest.mark.parametrize("cache_option", ["--cache", "--no-cache"])
def test_rerun_without_model_list_detects_changed_weights_from_replies(
    data, mock, llm, cache_option
):
    command = "eval", data, *llm, cache_option, "--concurrency", 1, "--episodes"
    mock.model_list, mock.served_model = Response(404), "weights-a"
    run_hrrp(*command, 1)
    mock.served_model = "weights-b"

    stopped = run_single_result(*command, 2, status=3)
    rerun = run_single_result(*command, 2)

    assert (stopped["finished"], stopped["served_models"]) == (3, ["weights-a"])
    assert "was weights-a and is now weights-b" in stopped["problem"]
    assert (rerun["finished"], rerun["served_models"]) == (6, ["weights-b"])


def test_server_restart_with_different_weights_stops_run(data, mock, llm):
    def set_weights(root):
        mock.model_list = Response(200, {"data": [{"id": "mock", "root": root}]})

    set_weights("a")
    mock.enqueue_steps(
        "long", "long", lambda request: set_weights("b") or answer_first_candidate(request)
    )

    result = run_single_result("eval", data, *llm, "--concurrency", 1, "--episodes", 2, status=3)

    assert (result["finished"], len(mock.requests)) == (2, 3)


def test_rerun_drops_unplanned_model_without_answers(data, mock, llm, caplog):
    command = "eval", data, *llm[2:], "--episodes", 1, "--out", "run", "--price", "1,1"
    run_hrrp(*command, "--model", "matcher", "--model", "openai/kept")
    usage = {"prompt_tokens": 1000, "completion_tokens": 1}
    mock.answer = Response(200, {"choices": [{"finish_reason": "error"}], "usage": usage})
    failed = run_single_result(*command, "--model", "openai/misspelt", "--retries", 0, status=3)
    mock.answer = answer_first_candidate

    run_hrrp(*command, "--model", "openai/mock", "--max-cost", 1)

    results = run_hrrp_json("report", "run")["results"]
    assert [result["model"] for result in results] == ["matcher", "openai/kept", "openai/mock"]
    ((spent_usd,),) = execute_sql("SELECT value FROM facts WHERE name = 'spent_usd'")
    assert float(spent_usd) - sum(result["cost_usd"] for result in results) == pytest.approx(
        failed["cost_usd"]
    )
    assert failed["cost_usd"] > 0
    assert "Interrupted calls" not in caplog.text


def test_rerun_accepts_changed_base_url_of_model_without_answers(data, llm):
    command = "eval", data, "--episodes", 1, "--out", "run", "--retries", 0
    with MockProvider(answer=Response(404)) as other_server:
        run_hrrp(*command, *llm[:2], "--base-url", other_server.get_base_url(), status=3)

    assert run_single_result(*command, *llm)["complete"]
