"""Helpers that create reports and read their contents."""

import csv
import json
import re
from pathlib import Path

import numpy as np

from tests.pipeline.helpers import make_aircraft, run_hrrp

UNSAFE_LABELS = {
    "short": "</script><img src=//example.invalid/x onerror=alert(1)>",
    "long": '=1+1|\\input{x} <a href="//example.invalid">a</a>',
    "twin": "歼-20 \x1b[31m%{x} $a_b$",
}


def save_unsafe_dataset():
    profiles, labels = make_aircraft()
    np.savez("hostile.npz", profiles=profiles, labels=[UNSAFE_LABELS[name] for name in labels])
    return "hostile.npz"


def make_reply_with_citations(request):
    """Return a reply with the first class in `request`, two valid citations and one invalid."""
    label = re.search(r'Candidate classes: "?([^",\n]+)', request.prompt)[1]
    returns = re.search(r"Query:.*?returns ([\d ]+)", request.prompt, re.DOTALL)[1].split()
    return f"Predicted Target Class: {label}\nRationale: So.\nReturns: {', '.join(returns[:2])}, 0"


def make_eval_report(*eval_args, status=0, episode_count=4):
    run_hrrp("eval", *eval_args, "--episodes", episode_count, "--out", "run", status=status)
    run_hrrp("report", "run", status=status)
    return Path("run/report.html")


def make_sweep_report(text, status=0):
    Path("sweep.toml").write_text(text)
    run_hrrp("sweep", "sweep.toml", "--out", "run", status=status)
    run_hrrp("report", "run", status=status)
    return Path("run/report.html")


def read_embedded_json(page, attributes=""):
    pattern = f'<script type="application/json"{attributes}>(.*?)</script>'
    return [json.loads(text) for text in re.findall(pattern, page.read_text(encoding="utf-8"))]


def read_browser_queries(page):
    (browser_data,) = read_embedded_json(page, ' id="browser-data"')
    return browser_data["queries"]


def read_visible_text(page):
    """Return the text of `page` without its tags, scripts and styles."""
    text = re.sub(r"<(script|style)\b.*?</\1>", "", page.read_text(encoding="utf-8"), flags=re.S)
    return " ".join(re.sub(r"<[^>]*>", " ", text).split())


def read_csv_rows(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def read_json_lines(path):
    return [json.loads(line) for line in Path(path).read_bytes().splitlines()]
