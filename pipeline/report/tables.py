"""A run's results, comparisons and queries, as unrounded records or as formatted tables."""

from collections.abc import Iterator
from dataclasses import asdict
from itertools import product

from pipeline.report.stored_queries import StoredQuery, iter_stored_queries
from pipeline.report.table_formats import (
    Record,
    Table,
    format_csv,
    format_json_lines,
    format_latex,
    format_markdown,
)
from pipeline.store.query_details import read_replies
from pipeline.store.reader import RunReader
from pipeline.summaries import formatting
from pipeline.summaries.usage import summarise_calls
from schemas.answers import format_query_id
from schemas.calls import OUTCOMES
from schemas.results import Result, Summary
from schemas.settings import Settings

_RECORD_FORMATS = {".csv": format_csv, ".jsonl": format_json_lines}
_TABLE_FORMATS = {".md": format_markdown, ".tex": format_latex}

_METRIC_FIELDS = (
    *("macro_f1", "answered_accuracy", "controlled_accuracy", "chance", "tied_with_best"),
    *("complete", "n", "finished", "shortcuts", "auroc", "calibration_error", "scores_shown"),
    *("call_share", "cost_usd", "cache_share", "input_tokens", "output_tokens", "latency_ms"),
    *("not_applicable", "problem"),
)
_NOISE_FIELDS = ("snr_reached_db", "noise_added_fraction")
_USAGE_FIELDS = ("cost_usd", "input_tokens", "output_tokens")
_ORIGINAL_FIELDS = tuple(f"original_{field}" for field in (*_USAGE_FIELDS, "latency_ms"))
_DETAIL_FIELDS = (*_ORIGINAL_FIELDS, "cache_hit_count", "served_models", *_NOISE_FIELDS)
_RESULT_FIELDS = (
    *("cell", "data", "model", "accuracy", "ci95_low", "ci95_high"),
    *(*_METRIC_FIELDS, *OUTCOMES, *Settings.model_fields, *_DETAIL_FIELDS),
)
_COMPARISON_FIELDS = (
    *("cell", "setting", "better", "worse", "difference", "ci95_low", "ci95_high"),
    *("p_value", "significant", "n", "episodes_to_settle", "complete", *_NOISE_FIELDS),
)
_QUERY_FIELDS = (
    *("query_id", "cell", "setting", "model", "episode", "position", "profile", "truth", "label"),
    *("outcome", "correct", "offline_label", "confidence", "novelty", "cited", "invented"),
    *("cached", "input_tokens", "output_tokens", "cost_usd", "latency_ms", "explanation", "reply"),
    *(*_ORIGINAL_FIELDS, "served_model", *_NOISE_FIELDS),
)


def get_export_suffixes(name: str) -> list[str]:
    return [*_RECORD_FORMATS] if name == "queries" else [*_RECORD_FORMATS, *_TABLE_FORMATS]


def iter_export_lines(name: str, suffix: str, run: RunReader, summary: Summary) -> Iterator[str]:
    """Yield the table `name` (results, comparisons or queries) in the format of `suffix`."""
    if suffix in _TABLE_FORMATS:
        make_table = _make_result_table if name == "results" else _make_comparison_table
        return _TABLE_FORMATS[suffix](make_table(summary))
    fields, records = {
        "results": (_RESULT_FIELDS, _iter_result_records(summary)),
        "comparisons": (_COMPARISON_FIELDS, _iter_comparison_records(summary)),
        "queries": (_QUERY_FIELDS, _iter_query_records(run, summary)),
    }[name]
    return _RECORD_FORMATS[suffix](fields, records)


def _iter_result_records(summary: Summary) -> Iterator[Record]:
    fields = ("cell", "data", "model", "accuracy", *_METRIC_FIELDS, *_DETAIL_FIELDS)
    for result in formatting.sort_results(summary.results):
        record = _get_fields(result, *fields) | _split_interval(result.ci95)
        record |= {str(outcome): count for outcome, count in result.outcomes.items()}
        yield record | result.settings | {"prompt": result.prompt}


def _iter_comparison_records(summary: Summary) -> Iterator[Record]:
    configurations = _make_configuration_records(summary)
    for pair in summary.comparisons:
        yield asdict(pair) | _split_interval(pair.ci95) | configurations[pair.cell]


def _iter_query_records(run: RunReader, summary: Summary) -> Iterator[Record]:
    """Yield a record per planned query of `run`, so that each result has `n` records."""
    configurations = _make_configuration_records(summary)
    for trial in run.read_trials():
        if trial.is_control:
            continue
        defaults = configurations[trial.configuration_index] | {"model": trial.model}
        queries = iter_stored_queries(run, trial)
        query = next(queries, None)
        for key in product(range(trial.episode_count), range(trial.queries_per_episode)):
            record = defaults | {"query_id": format_query_id(trial.id, *key), "outcome": "skipped"}
            record["episode"], record["position"] = key
            if query and (query.answer.episode, query.answer.position) == key:
                record |= _make_answer_record(run, query)
                query = next(queries, None)
            yield record


def _make_configuration_records(summary: Summary) -> dict[int, dict[str, object]]:
    titles = formatting.make_configuration_titles(summary.results)
    return {
        result.cell: _get_fields(result, "cell", *_NOISE_FIELDS) | {"setting": titles[result.cell]}
        for result in summary.results
    }


def _make_answer_record(run: RunReader, query: StoredQuery) -> dict[str, object]:
    record = _get_fields(answer := query.answer, "outcome", "confidence", "novelty")
    record |= {"profile": query.profile_id, "truth": query.true_label, "label": query.label}
    record |= {"correct": query.is_correct, "offline_label": query.get_label(answer.offline_choice)}
    if answer.call is None:
        return record
    replies = read_replies(run, query.trial.id, answer)
    reply, call, usage = replies[0], replies[0].usage, summarise_calls(r.usage for r in replies)
    latency_ms = call.original_latency_ms if call.cached else call.latency_ms
    latency_ms = None if latency_ms is None else round(latency_ms, 3)
    record |= _get_fields(usage, *_USAGE_FIELDS, *_ORIGINAL_FIELDS)
    record |= {"cited": reply.citations, "invented": reply.invalid_citations, "reply": reply.text}
    return record | {
        "explanation": reply.explanation,
        "served_model": call.served_model,
        "cached": usage.cache_hit_count == len(replies),
        "latency_ms": None if call.cached else latency_ms,
        "original_latency_ms": latency_ms,
    }


def _make_result_table(summary: Summary) -> Table:
    titles = formatting.make_configuration_titles(summary.results)
    columns = formatting.select_result_columns(summary.results)
    rows = [
        [titles[r.cell], r.model, *(column(r) for column in columns.values()), _format_notes(r)]
        for r in formatting.sort_results(summary.results)
    ]
    is_text = [True, True, *[False] * len(columns), True]
    return Table(["Configuration", "Model", *columns, "Notes"], rows, is_text)


def _make_comparison_table(summary: Summary) -> Table:
    header = ["Configuration", "Better", "Worse", "Points", "95% interval", "p", "Queries", "Notes"]
    titles = formatting.make_configuration_titles(summary.results)
    noise_notes = {r.cell: formatting.describe_added_noise(r) for r in summary.results}
    rows = []
    for pair in summary.comparisons:
        p_value = "<0.001" if pair.p_value < 0.001 else f"{pair.p_value:.3f}"
        notes = formatting.describe_significance(pair), "INCOMPLETE" * (not pair.complete)
        row = [
            titles[pair.cell],
            pair.better,
            pair.worse,
            formatting.format_points(pair.difference),
        ]
        row += [formatting.format_interval(pair.ci95), p_value, f"{pair.n:,}"]
        rows.append([*row, "; ".join(filter(None, (*notes, noise_notes[pair.cell])))])
    return Table(header, rows, [True] * 3 + [False] * 4 + [True])


def _format_notes(result: Result) -> str:
    """Return the warnings of `result`, because an exported table is read without the report."""
    shortcuts = ", ".join(result.shortcuts).replace("_", " ")
    rank = "best, or tied with it" if result.tied_with_best else ""
    notes = rank, formatting.format_remarks(result), formatting.describe_added_noise(result)
    return "; ".join(filter(None, (*notes, shortcuts and f"SHORTCUT: {shortcuts}")))


def _get_fields(source: object, *names: str) -> dict[str, object]:
    return {name: getattr(source, name) for name in names}


def _split_interval(ci95: tuple[float, float] | None) -> dict[str, float]:
    return {"ci95_low": ci95[0], "ci95_high": ci95[1]} if ci95 else {}
