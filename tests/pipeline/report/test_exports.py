import csv
import re
from collections import Counter
from html import unescape
from io import StringIO
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from pipeline.report.table_formats import Table, format_csv, format_latex, format_markdown
from pipeline.summaries.escaping import format_single_line
from tests.mocks import faults
from tests.pipeline.helpers import run_hrrp, run_hrrp_json
from tests.pipeline.report.helpers import (
    UNSAFE_LABELS,
    read_csv_rows,
    read_json_lines,
    save_unsafe_dataset,
)

SPECIAL_TEXTS = st.text("=+-@\t\r\n \\`*_{}[]()<>|~&$!#^%:;,\"'/.aw1歼\x1b", max_size=30)


def run_eval(*args, status=0):
    return run_hrrp_json("eval", *args, "--episodes", 4, "--out", "run", status=status)


def test_table_exports_contain_run_metrics_in_every_format(data, llm):
    run = run_eval(data, "--model", "matcher", *llm)
    (pair,) = run["comparisons"]
    for suffix in ("csv", "md", "tex"):
        run_hrrp("report", "run", "--results", f"r.{suffix}", "--comparisons", f"c.{suffix}")

    scores = {row["model"]: float(row["accuracy"]) for row in read_csv_rows("r.csv")}
    assert scores == {result["model"]: result["accuracy"] for result in run["results"]}
    assert float(read_csv_rows("c.csv")[0]["ci95_low"]) == pair["ci95"][0]
    assert "| openai/mock | 33.3% |" in Path("r.md").read_text()
    assert "\nopenai/mock & 33.3\\% &" in Path("r.tex").read_text()
    assert f"| matcher | openai/mock | {100 * pair['difference']:.1f} |" in Path("c.md").read_text()
    assert "\nmatcher & openai/mock &" in Path("c.tex").read_text()


def test_query_export_of_incomplete_run_has_row_per_planned_query(data, mock, llm):
    mock.enqueue_steps(*["Predicted Target Class: long"] * 4, "Who knows?")
    mock.answer = faults.make_error(401, "Bad key")
    (result,) = run_eval(data, *llm, "--concurrency", 1, status=3)["results"]
    run_hrrp("report", "run", "--queries", "q.jsonl", "--results", "r.md", status=3)
    rows = read_json_lines("q.jsonl")

    assert len({row["query_id"] for row in rows}) == result["n"]
    assert Counter(row["outcome"] for row in rows) == Counter(result["outcomes"])
    assert result["outcomes"]["skipped"]
    scored = [row["correct"] for row in rows if row["correct"] is not None]
    assert sum(scored) / len(scored) == result["accuracy"]
    assert "INCOMPLETE" in Path("r.md").read_text()


def test_query_export_with_repeats_sums_cost_in_one_row(data, llm):
    settings = "--repeats", 3, "--price", "1,1", "--open-set", "--ways", 2
    (result,) = run_eval(data, *llm, *settings)["results"]
    run_hrrp("report", "run", "--queries", "q.jsonl")
    rows = read_json_lines("q.jsonl")

    assert len(rows) == result["n"]
    assert sum(row["cost_usd"] for row in rows) == pytest.approx(result["cost_usd"])
    assert "none of these" in {row["truth"] for row in rows}


def test_labels_are_unchanged_in_json_lines_and_escaped_in_csv():
    run_eval(save_unsafe_dataset(), "--model", "matcher")
    run_hrrp("report", "run", "--queries", "q.jsonl")
    run_hrrp("report", "run", "--queries", "q.csv")

    assert {row["truth"] for row in read_json_lines("q.jsonl")} == set(UNSAFE_LABELS.values())
    assert "'" + UNSAFE_LABELS["long"] in {row["truth"] for row in read_csv_rows("q.csv")}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--results", "existing.csv"), "--overwrite"),
        (("--queries", "q.tex"), "must end in .csv or .jsonl"),
        (("--queries", "a.csv", "--results", "a.csv"), "duplicate output"),
        (("--queries", "run/log.jsonl", "--overwrite"), "the run's log"),
    ],
)
def test_invalid_export_path_is_rejected_before_any_file_is_written(data, options, message):
    run_eval(data, "--model", "matcher")
    Path("existing.csv").write_text("existing")

    assert message in run_hrrp("report", "run", *options, status=2).stderr
    assert Path("existing.csv").read_text() == "existing"
    assert not Path("run/report.html").exists()


@given(SPECIAL_TEXTS)
@example(" =1")
@example("＝1")
def test_to_csv_escapes_formulas_and_preserves_numbers(text):
    csv_text = "".join(format_csv(["text", "number"], [{"text": text, "number": -0.5}]))
    _, (value, number) = csv.reader(StringIO(csv_text, newline=""))

    assert not value.lstrip().startswith(("=", "+", "-", "@", "＝"))
    assert number == "-0.5"


@given(SPECIAL_TEXTS)
@example("![a](http://b) <b> `c` \\| &amp;")
def test_to_markdown_renders_value_as_literal_text(text):
    table = "".join(format_markdown(Table(["A", "B"], [[text, "end"]], [True, True])))
    html = MarkdownIt().enable(["table", "strikethrough"]).render(table)
    value, end = re.findall("<td[^>]*>(.*?)</td>", html)

    assert "<" not in value
    assert (unescape(value), end) == (format_single_line(text), "end")


@given(SPECIAL_TEXTS)
@example("\\input{x} ^^5c")
def test_to_latex_escapes_all_special_characters(text):
    table = Table(["Setting", "A", "Notes"], [["", text, ""]], [True] * 3)
    row = list(format_latex(table))[-2].removesuffix(" \\\\\n")
    escapes = r"\\text(backslash|asciitilde|asciicircum|less|greater|bar)\{\}|\\[&%$#_{}]|\{[][*]\}"

    assert not set(re.sub(escapes, "", row)) & set("\\{}$&#^_~%[*\n")


def test_to_latex_renders_titles_and_notes_as_full_width_rows():
    rows = [["a_b", "one", "1", "5% lost"], ["a_b", "two", "2", ""], ["c", "one", "3", ""]]
    table = Table(["Setting", "Model", "N", "Notes"], rows, [True, True, False, True])
    lines = "".join(format_latex(table)).splitlines()
    wide_row = r"\multicolumn{2}{p{0.9\linewidth}}"

    assert lines[1] == r"\begin{tabular}{lr}"
    assert [line.removesuffix(r" \\") for line in lines[3:-2]] == [
        "Model & N",
        *(r"\midrule", wide_row + r"{\itshape a\_b}"),
        *("one & 1", wide_row + r"{\footnotesize\quad 5\% lost}", "two & 2"),
        *(r"\midrule", wide_row + r"{\itshape c}", "one & 3"),
    ]
