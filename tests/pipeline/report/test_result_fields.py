"""Original usage, served model, SNR reached and ranking, in results, the report and exports."""

import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from pipeline.store.reader import CallUsage
from pipeline.summaries.usage import summarise_calls
from schemas.calls import Reply, Usage
from tests.pipeline.helpers import make_aircraft, run_hrrp, run_hrrp_json
from tests.pipeline.report.helpers import (
    make_sweep_report,
    read_csv_rows,
    read_embedded_json,
    read_json_lines,
    read_visible_text,
)

USAGE_FIELDS = "cost_usd", "input_tokens", "output_tokens", "latency_ms"


def run_eval(*arguments, output_directory="run", episode_count=2):
    return run_hrrp_json("eval", *arguments, "--episodes", episode_count, "--out", output_directory)


def get_figure(title):
    (figure,) = [f for f in read_embedded_json(Path("run/report.html")) if f["title"] == title]
    return figure


def execute_sql(statement):
    with closing(sqlite3.connect("run/run.sqlite")) as connection, connection:
        connection.execute(statement)


def test_cached_result_has_original_usage_in_every_output(data, mock, llm):
    mock.served_model = "weights-b"
    options = data, *llm, "--price", "20,100", "--repeats", 2
    (paid,) = run_eval(*options, output_directory="first")["results"]
    (cached,) = run_eval(*options)["results"]
    text = run_hrrp("report", "run", "--results", "r.csv", "--queries", "q.jsonl").stdout
    run_hrrp("report", "run", "--results", "r.md")
    (row,), queries = read_csv_rows("r.csv"), read_json_lines("q.jsonl")

    assert [cached[name] for name in USAGE_FIELDS] == [0, 0, 0, None]
    for name in USAGE_FIELDS:
        assert paid[name] > 0
        assert cached[f"original_{name}"] == pytest.approx(paid[name], rel=1e-3)
        assert float(row[f"original_{name}"]) == cached[f"original_{name}"]
    for name in USAGE_FIELDS[:3]:
        assert sum(query[f"original_{name}"] for query in queries) == pytest.approx(paid[name])
        assert not any(query[name] for query in queries)
    assert all(query["original_latency_ms"] > 0 for query in queries)
    assert {query["served_model"] for query in queries} == {"weights-b"}
    assert (cached["served_models"], row["served_models"]) == (["weights-b"], "weights-b")
    for output in (text, Path("r.md").read_text(), read_visible_text(Path("run/report.html"))):
        assert f"${paid['cost_usd']:.4f}, {paid['input_tokens']:,} input" in output
        assert "served by weights-b" in output
    expected_price = 1000 * paid["cost_usd"] / paid["n"]
    assert get_figure("Cost")["data"][0]["x"] == pytest.approx([expected_price])
    assert get_figure("Latency")["data"][0]["x"] == [cached["original_latency_ms"]]


def test_partly_cached_cascade_original_cost_curve_equals_uncached_run(llm):
    options = "simulated:20", *llm, "--price", "1,1", "--cascade", "--cascade-threshold", 1
    run_eval(*options, output_directory="short", episode_count=1)
    (mixed,) = run_eval(*options)["results"]
    (paid,) = run_eval(*options, "--no-cache", output_directory="uncached")["results"]

    assert 0 < mixed["cost_usd"] < paid["cost_usd"]
    expected = [point["cost_usd"] for point in paid["cascade"]]
    assert [point["original_cost_usd"] for point in mixed["cascade"]] == pytest.approx(expected)
    assert mixed["cascade"][-1]["cost_usd"] == pytest.approx(mixed["cost_usd"])


def test_original_totals_with_unknown_cache_hit_usage_are_none():
    known = Reply("stop", usage=Usage(10, 2), cached=True, original_cost_usd=0.5)
    unknown = Reply("stop", cached=True)

    usage = summarise_calls(map(CallUsage.from_reply, [known, unknown]))

    assert (usage.cost_usd, usage.original_cost_usd, usage.original_latency_ms) == (0, None, None)
    assert (usage.original_input_tokens, usage.original_output_tokens) == (None, None)


def test_unreachable_snr_is_reported_and_plotted_at_snr_reached():
    profiles, labels = make_aircraft(noise=(0.1, 0.1, 0.1))  # about 0 dB
    np.savez("noisy.npz", profiles=profiles, labels=labels)
    sweep = 'data = ["noisy.npz"]\nepisodes = 2\nmodels = ["matcher", "svm-hrrp"]\n'
    page = make_sweep_report(sweep + "[grid]\nsnr_db = [20, -15]")
    exports = "--results", "r.jsonl", "--comparisons", "c.jsonl", "--queries", "q.jsonl"
    results = run_hrrp_json("report", "run", *exports)["results"]
    text = run_hrrp("report", "run", "--results", "r.md", "--comparisons", "c.md").stdout

    snr_db = results[0]["snr_reached_db"]
    assert -5 < snr_db < 3
    for records in (results, *map(read_json_lines, exports[1::2])):
        noise_fields = {
            (r["cell"], r["snr_reached_db"], r["noise_added_fraction"]) for r in records
        }
        assert noise_fields == {(0, snr_db, 0), (1, -15, 1)}
    for output in (
        text,
        read_visible_text(page),
        Path("r.md").read_text(),
        Path("c.md").read_text(),
    ):
        assert f"{snr_db:z.1f} dB (median; 20 dB requested), noise added to 0.0% of" in output
    assert [trace["x"] for trace in get_figure("noisy.npz")["data"]] == [[-15, snr_db]] * 2


def test_snr_axis_without_stored_snr_reached_is_categorical(data):
    make_sweep_report(
        'data = ["aircraft.npz"]\nepisodes = 2\nmodels = ["matcher"]\n[grid]\nsnr_db = [40, -15]'
    )
    execute_sql("UPDATE tasks SET snr_reached_db = NULL, noise_added_fraction = NULL")

    assert "SNR reached: not recorded (40 dB requested)" in run_hrrp("report", "run").stdout
    figure = get_figure("aircraft.npz")
    assert figure["data"][0]["x"] == [0, 1]
    assert "requested" in figure["layout"]["xaxis"]["title"]["text"]


def test_incomplete_result_with_highest_accuracy_is_not_ranked(data, llm):
    run_eval(data, "--model", "matcher", *llm, episode_count=20)
    execute_sql("DELETE FROM answers WHERE call IS NULL AND episode = 19")
    exports = "--results", "r.csv", "--comparisons", "c.jsonl"

    summary = run_hrrp_json("report", "run", *exports, status=3)
    text = run_hrrp("report", "run", "--results", "r.md", status=3).stdout

    incomplete, complete = summary["results"]
    assert incomplete["accuracy"] > complete["accuracy"]
    assert (incomplete["tied_with_best"], complete["tied_with_best"]) == (None, True)
    assert [row["model"] for row in read_csv_rows("r.csv")] == ["openai/mock", "matcher"]
    for output in (text, Path("r.md").read_text(), read_visible_text(Path("run/report.html"))):
        assert output.index("33.3%") < output.index(f"{incomplete['accuracy']:.1%}")
    (pair,) = read_json_lines("c.jsonl")
    assert (pair["better"], pair["n"], pair["complete"]) == ("matcher", 57, False)
    assert "INCOMPLETE, on 57 queries" in text


def test_ranking_with_only_incomplete_results_has_no_best(data, llm):
    run_eval(data, "--model", "matcher", *llm)
    execute_sql("DELETE FROM answers WHERE episode = 1")

    results = run_hrrp_json("report", "run", status=3)["results"]

    assert [result["tied_with_best"] for result in results] == [None, None]
    assert "The best" not in run_hrrp("report", "run", status=3).stdout
    assert "Pairs (1)" in read_visible_text(Path("run/report.html"))
