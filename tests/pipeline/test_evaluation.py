import json
import re
from itertools import cycle
from pathlib import Path

import numpy as np
import pytest

from tests.mocks.faults import Drop
from tests.mocks.provider import Answer, answer_first_candidate
from tests.pipeline.helpers import make_aircraft, run_hrrp, run_hrrp_json, run_single_result


def test_eval_scores_default_models_on_same_episodes(data):
    document = run_hrrp_json("eval", data, "--episodes", 6, "--queries", 2)

    results = {result["model"]: result for result in document["results"]}
    assert list(results) == ["matcher", "svm-hrrp", "svm-sc", "rf-sc"]
    assert {(r["n"], r["complete"], r["outcomes"]["answered"]) for r in results.values()} == {
        (36, True, 36)
    }
    assert results["matcher"]["accuracy"] > 0.9 > results["svm-hrrp"]["accuracy"]
    assert len(document["comparisons"]) == 6


def test_eval_without_data_uses_simulator():
    result = run_single_result("eval", "--model", "matcher", "--episodes", 5)

    assert (result["data"], result["n"]) == ("simulated", 15)


def test_eval_on_measured_data_reports_shortcut_and_controlled_accuracy(real_file):
    models = "--model", "matcher", "--model", "svm-hrrp", "--model", "svm-sc"
    matcher, svm_hrrp, svm_sc = run_hrrp_json("eval", real_file, *models, "--episodes", 400)[
        "results"
    ]

    assert svm_hrrp["accuracy"] == pytest.approx(0.73, abs=0.04)
    assert svm_sc["accuracy"] == pytest.approx(0.44, abs=0.04)
    assert matcher["accuracy"] >= 0.65
    assert "noise_floor" in svm_hrrp["shortcuts"]
    assert svm_hrrp["controlled_accuracy"] < 0.45 < matcher["controlled_accuracy"]


def test_controlled_accuracy_is_reported_only_with_shortcut(data):
    profiles, labels = make_aircraft(30, noise=(0.005, 0.03, 0.15))
    np.savez("unfair.npz", profiles=profiles, labels=labels)

    without_shortcut, with_shortcut = (
        run_single_result("eval", file, "--model", "matcher") for file in (data, "unfair.npz")
    )

    assert (without_shortcut["shortcuts"], without_shortcut["controlled_accuracy"]) == ([], None)
    assert "noise_floor" in with_shortcut["shortcuts"]
    assert with_shortcut["controlled_accuracy"] is not None


def test_first_candidate_model_scores_at_chance(data, mock, llm):
    result = run_single_result("eval", data, *llm, "--episodes", 10)

    assert result["accuracy"] == pytest.approx(1 / 3)
    assert (result["prompt"], result["scores_shown"]) == ("evidence", True)
    assert result["overruled"]["count"] == pytest.approx(20, abs=2)
    assert result["cost_usd"] is None
    assert len(mock.requests) == 30


def test_results_do_not_depend_on_concurrency(data, mock, llm):
    mock.answer = lambda request: ["short", "long", "twin"][len(request.prompt) % 3]
    results = [
        run_single_result(
            "eval", data, *llm, "--concurrency", n, "--out", n, "--no-cache", "--episodes", 20
        )
        for n in (1, 50)
    ]

    for result in results:
        del result["latency_ms"], result["original_latency_ms"]
    assert results[0] == results[1]


def test_accuracy_counts_unanswered_as_incorrect_and_excludes_failed_calls(data, mock, llm):
    mock.enqueue_steps(
        "Who knows.", Answer("", finish="truncated"), Answer("", finish="refused"), Drop()
    )
    options = "--episodes", 3, "--concurrency", 1, "--retries", 0

    result = run_single_result("eval", data, *llm, *options, status=3)

    outcomes = "answered", "unparsed", "refused", "truncated", "failed", "skipped"
    assert result["outcomes"] == dict(zip(outcomes, (5, 1, 1, 1, 1, 0), strict=True))
    assert (result["n"], result["finished"], result["complete"]) == (9, 8, False)
    assert result["accuracy"] * 8 == pytest.approx(result["answered_accuracy"] * 5)


def test_repeats_are_separate_calls_with_majority_vote(data, mock, llm):
    replies = cycle(["long", "twin", "twin"])
    mock.answer = lambda _: next(replies)

    result = run_single_result(
        "eval", data, *llm, "--episodes", 4, "--repeats", 3, "--concurrency", 1
    )

    assert (len(mock.requests), result["n"]) == (36, 12)
    assert np.sum(result["confusion"], axis=0)[result["classes"].index("twin")] == 12


def test_cascade_calls_llm_only_below_threshold(mock, llm):
    result = run_single_result(
        "eval", "simulated:40", *llm, "--episodes", 20, "--cascade", "--price", "1,1"
    )

    assert 0 < len(mock.requests) < 60
    assert result["call_share"] == len(mock.requests) / 60
    first, last = result["cascade"][0], result["cascade"][-1]
    assert (first["call_share"], first["cost_usd"]) == (0, 0)
    assert (last["accuracy"], last["cost_usd"]) == pytest.approx(
        (result["accuracy"], result["cost_usd"])
    )


def test_neutral_names_are_hidden_from_model_and_mapped_back(data, mock, llm):
    result = run_single_result("eval", data, *llm, "--episodes", 4, "--neutral-names")

    assert not any("twin" in request.prompt for request in mock.requests)
    assert result["outcomes"]["answered"] == 12
    assert result["classes"] == ["long", "short", "twin"]


def test_eval_counts_invalid_citations(data, mock, llm):
    mock.answer = lambda request: answer_first_candidate(request) + "\nReturns used: 9999"

    citations = run_single_result("eval", data, *llm, "--episodes", 2)["citations"]

    assert citations == {"cited": 6, "invented": 6, "share_held": 0}


def test_open_set_result_has_auroc(data):
    result = run_single_result(
        "eval", data, "--model", "matcher", "--ways", 2, "--shots", 3, "--open-set"
    )

    assert result["n"] == 300
    assert result["auroc"] > 0.8
    assert result["classes"][-1] == "none of these"


def test_support_option_samples_from_separate_dataset(data):
    profiles, labels = make_aircraft(2, seed=1)
    np.savez("swapped.npz", profiles=profiles, labels=np.roll(labels, 2))

    result = run_single_result("eval", data, "--model", "matcher", "--support", "swapped.npz")

    assert result["accuracy"] < 0.1


def test_dry_run_prints_prompt_without_key_call_or_directory(data, mock, llm):
    estimate = run_hrrp_json("eval", data, "--model", "openai/mock", "--episodes", 7, "--dry-run")

    assert (estimate["calls"], estimate["cost_usd"]) == (21, None)
    assert not Path("runs").exists()
    run_hrrp("eval", data, *llm, "--episodes", 1, "--concurrency", 1)
    assert estimate["prompt"].endswith(mock.requests[0].prompt)


def test_log_has_one_json_line_per_query(data, llm):
    run_hrrp("eval", data, *llm, "--episodes", 2, "--out", "run")

    lines = [json.loads(line) for line in Path("run/log.jsonl").read_text().splitlines()]

    ids = {line["query_id"] for line in lines if line["event"] == "query"}
    assert ids == {f"1-{episode}-{position}" for episode in range(2) for position in range(3)}


def test_secrets_are_absent_from_run_directory_and_terminal(data, mock, monkeypatch):
    key, password = "sk-" + "k" * 30, "hunter2hunter2"
    monkeypatch.setenv("OPENAI_API_KEY", key)
    mock.answer = f"Predicted Target Class: long\nYour key is {key}."
    url = f"{mock.get_base_url()}?token={password * 2}"
    arguments = ["eval", str(data), "--model", "openai/m", "--base-url", url, "--out", "run"]
    monkeypatch.setattr("sys.argv", ["hrrp", *arguments])

    completed = run_hrrp(*arguments, "--episodes", 1)

    written = completed.output.encode() + b"".join(
        path.read_bytes() for path in Path("run").iterdir()
    )
    assert b"Your key is" in written
    assert key.encode() not in written
    assert password.encode() not in written


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--model", "opnai/x"], "Did you mean 'openai'"),
        (["--model", "openai/x", "--model", "anthropic/y"], "takes one provider"),
        (["--shots", 12], "aircraft.npz"),
        (["--ways", 4], "aircraft.npz"),
        (["--episodes", 0], "--episodes cannot be 0"),
        (["--prompt", "papr"], "paper"),
        (["--max-cost", 1], "--price"),
        (["--price", "cheap"], "--price"),
        (["--support", "missing.npz"], "missing.npz"),
    ],
)
def test_eval_invalid_input_is_rejected_before_any_call_or_write(
    data, mock, llm, arguments, message
):
    completed = run_hrrp("eval", data, *llm, *arguments, status=2)

    assert re.search(f"Error: .*{message}", completed.stderr)
    assert not mock.requests
    assert not Path("runs").exists()


def test_missing_key_error_names_environment_variable(data):
    assert "OPENAI_API_KEY" in run_hrrp("eval", data, "--model", "openai/x", status=2).stderr


def test_baseline_is_rejected_at_zero_shots(data):
    assert (
        "not applicable"
        in run_hrrp("eval", data, "--model", "rf-sc", "--shots", 0, status=2).stderr
    )


@pytest.mark.real_model
def test_local_model_answers_every_query():
    model = "local/HuggingFaceTB/SmolLM2-135M-Instruct"

    result = run_single_result(
        "eval", "simulated:20", "--model", model, "--episodes", 1, "--out", "run"
    )

    assert (result["outcomes"]["answered"], result["cost_usd"]) == (3, 0)
    assert "--concurrency" not in run_hrrp_json("trace", "run")["diagnosis"]
