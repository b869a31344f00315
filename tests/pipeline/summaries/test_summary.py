import json
from pathlib import Path

import pytest
from sklearn import metrics

import pipeline
from tests.pipeline.helpers import run_hrrp, run_single_result
from tests.pipeline.store.helpers import execute_sql


def test_summary_metrics_match_scikit_learn_on_logged_answers(monkeypatch):
    monkeypatch.setattr("pipeline.summaries.predictions._EPISODE_BATCH_SIZE", 7)
    result = run_single_result("eval", "simulated:40", "--model", "matcher", "--out", "run")

    lines = map(json.loads, Path("run/log.jsonl").read_text().splitlines())
    answers = [(line["truth"], line["label"]) for line in lines if line["event"] == "query"]
    true_labels, predicted_labels = zip(*answers, strict=True)
    assert result["accuracy"] == pytest.approx(
        metrics.accuracy_score(true_labels, predicted_labels)
    )
    assert result["macro_f1"] == pytest.approx(
        metrics.f1_score(true_labels, predicted_labels, average="macro")
    )
    expected = metrics.confusion_matrix(true_labels, predicted_labels, labels=result["classes"])
    assert [row[:-1] for row in result["confusion"]] == expected.tolist()


def test_summary_with_missing_episode_reports_corrupt_store(data):
    run_hrrp("eval", data, "--model", "matcher", "--episodes", 3, "--out", "run")
    execute_sql("DELETE FROM episodes WHERE number = 1")

    with pytest.raises(pipeline.InputError, match="corrupt"):
        pipeline.results("run")
