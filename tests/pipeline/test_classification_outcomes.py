"""`classify` on frames without a target, and its report of cost, tokens and cache hits."""

from dataclasses import replace

import numpy as np
import pytest

import pipeline
from tests.pipeline.helpers import make_aircraft, run_hrrp, run_hrrp_json

TARGET_ROWS = [1, 3, 4]
NO_TARGET_ROWS = [0, 2, 5]


def make_noise(row_count, cell_count=128):
    return np.random.default_rng(1).rayleigh(size=(row_count, cell_count))


@pytest.fixture(autouse=True)
def query_files(working_directory):
    targets, _ = make_aircraft(1, seed=9)
    frames = make_noise(6)
    frames[TARGET_ROWS], frames[2] = targets, 0
    np.savez("targets.npz", profiles=targets)
    np.savez("mixed.npz", profiles=frames)
    np.savez("empty.npz", profiles=frames[NO_TARGET_ROWS])


def run_classify(query_file, *options):
    return run_hrrp_json("classify", query_file, "--support", "aircraft.npz", *options)


@pytest.mark.parametrize(
    ("uses_llm", "options", "expected_call_count"),
    [
        (False, [], 0),
        (False, ["--open-set"], 0),
        (False, ["--model", "svm-hrrp"], 0),
        (True, [], 3),
        (True, ["--repeats", 3, "--open-set"], 9),
        (True, ["--cascade", "--cascade-threshold", 0.4], 0),
    ],
)
def test_classify_frames_without_target_returns_no_label_and_skips_call(
    data, mock, llm, uses_llm, options, expected_call_count
):
    options = [*llm * uses_llm, *options]

    assert run_classify("mixed.npz", *options, "--dry-run")["calls"] == expected_call_count
    predictions = run_classify("mixed.npz", *options)["predictions"]

    assert len(mock.requests) == expected_call_count
    no_targets = [predictions[row] for row in NO_TARGET_ROWS]
    assert [(prediction["label"], prediction["outcome"]) for prediction in no_targets] == [
        (None, "no_target")
    ] * 3
    expected = run_classify("targets.npz", *options)["predictions"]
    assert [predictions[row] for row in TARGET_ROWS] == expected


def test_classify_file_without_target_exits_0_and_sends_no_request(data, mock, llm):
    command = "classify", "empty.npz", "--support", data, *llm

    assert "No profile has a target" in run_hrrp(*command, "--dry-run").stdout
    assert run_hrrp_json(*command, "--dry-run")["calls"] == 0
    assert run_hrrp(*command).stdout.count(": no target\n") == 3
    assert not mock.requests


def test_api_preserves_row_order_across_blocks(data, monkeypatch):
    monkeypatch.setattr("pipeline.classification.SAMPLES_PER_BLOCK", 4 * 128)
    frames, labels = make_aircraft(5, seed=9)
    frames[[0, 4, 5, 6, 7, 14]] = 0

    predictions = pipeline.classify(frames, data, settings=pipeline.Settings(shots=1))

    expected = [label if frame.any() else None for frame, label in zip(frames, labels, strict=True)]
    assert [prediction.label for prediction in predictions] == expected


def test_detection_precedes_regridding(data):
    """Averaging 64 cells into one coarse cell would hide the single return in row 0."""
    frames = make_noise(2, 4096)
    frames[0, 2000] = 8
    queries = replace(pipeline.load(frames), resolution_m=0.01)
    support = replace(pipeline.load(data), resolution_m=0.64)

    predictions = pipeline.classify(queries, support)

    assert [prediction.outcome for prediction in predictions] == ["answered", "no_target"]


def test_classify_reports_cost_tokens_and_cache_hits(data, mock, llm):
    mock.served_model = "weights-b"
    options = *llm, "--price", "2,10"

    uncached = run_classify("mixed.npz", *options)
    cached = run_classify("mixed.npz", *options)
    text = run_hrrp("classify", "mixed.npz", "--support", data, *options).stdout

    expected_cost = (2 * uncached["input_tokens"] + 10 * uncached["output_tokens"]) / 1e6
    assert uncached["cost_usd"] == pytest.approx(expected_cost)
    assert expected_cost > 0
    assert (uncached["cache_share"], cached["cache_share"], cached["cache_hit_count"]) == (0, 1, 3)
    assert (cached["cost_usd"], cached["input_tokens"], cached["latency_ms"]) == (0, 0, None)
    assert cached["original_cost_usd"] == pytest.approx(expected_cost)
    assert cached["original_input_tokens"] == uncached["input_tokens"]
    assert "served by weights-b; this run: cost $0.00," in text
    assert f"cache hits: 3 (100%); originally: cost ${expected_cost:.4f}," in text
