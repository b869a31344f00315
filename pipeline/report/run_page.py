"""The report page of a run, built from its store alone."""

from base64 import b64encode
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import groupby
from pathlib import Path

from pipeline.report import charts, timing
from pipeline.report.browser import build_browser_data
from pipeline.report.curves import make_curve_panel
from pipeline.report.page import write_page
from pipeline.report.plots import Panel
from pipeline.report.shortcuts import Advice, get_advice
from pipeline.report.tables import iter_export_lines
from pipeline.store.metadata import format_json
from pipeline.store.reader import RunReader, StoredTrial
from pipeline.store.trace_queries import read_monitor_samples
from pipeline.summaries import formatting
from pipeline.summaries.formatting import find_varied_settings, format_setting_value, format_usd
from pipeline.telemetry.run_trace import trace_run
from schemas.calls import add_costs
from schemas.results import Comparison, Result, Summary
from schemas.settings import Settings
from schemas.traces import PHASES

MAX_RESULTS = 400
MAX_PAIRS = 4000
"""Above this count, only the pairs with each configuration's best model are shown."""
MAX_CONFUSION_ENTRIES = 150_000

_DOWNLOAD_SUFFIXES = {"CSV": ".csv", "Markdown": ".md", "LaTeX": ".tex"}


@dataclass(frozen=True, slots=True, kw_only=True)
class ConfigurationSection:
    index: int
    title: str
    short_title: str
    """The title without the data set's name."""
    results: Sequence[Result]
    columns: Mapping[str, Callable[[Result], str]]
    best_pairs: Sequence[Comparison]
    other_pairs: Sequence[Comparison]
    added_noise: str
    shortcuts: Sequence[Advice]
    panels: Sequence[Panel]


def write_run_page(run: RunReader, summary: Summary, path: Path) -> None:
    shown = _truncate_summary(summary)
    results, trial_ids = shown.results, {result.trial for result in shown.results}
    trials = [trial for trial in run.read_trials() if trial.id in trial_ids]
    indices = {model: index for index, model in enumerate(dict.fromkeys(r.model for r in results))}
    titles, trace = formatting.make_configuration_titles(summary.results), trace_run(run)
    queue_panel = timing.make_queue_panel(
        read_monitor_samples(run), [m.model for m in trace.models]
    )
    write_page(
        path,
        "run.html",
        ("figures.js", "browser.js"),
        run_name=run.run_directory.resolve().name,
        summary=summary,
        totals=_format_totals(summary.results, sum(model.calls for model in trace.models)),
        configurations=list(_iter_sections(shown, titles, indices)),
        models=list(indices),
        omitted_result_count=len(summary.results) - len(results),
        shows_all_pairs=len(shown.comparisons) <= MAX_PAIRS,
        curve_panels=[make_curve_panel(n, results, indices) for n in find_varied_settings(results)],
        downloads={
            name: _make_download_link(s, run, shown) for name, s in _DOWNLOAD_SUFFIXES.items()
        },
        trace=trace,
        phases=PHASES,
        timing_panels=[timing.make_latency_panel(trace), queue_panel],
        browser=build_browser_data(run, trials),
        invocations=run.read_metadata("launches", []),
        identity=run.read_metadata("identity", {}),
        sources=_describe_sources(trials),
        model_options=_describe_models(trials, run.read_metadata("models", {})),
        settings=dict(_iter_setting_values(summary.results)),
    )


def _truncate_summary(summary: Summary) -> Summary:
    """Return `summary` with the whole configurations that fit in `MAX_RESULTS`, at least one."""
    if len(summary.results) <= MAX_RESULTS:
        return summary
    end_index = max(summary.results[MAX_RESULTS].cell, summary.results[0].cell + 1)
    results = tuple(result for result in summary.results if result.cell < end_index)
    pairs = tuple(pair for pair in summary.comparisons if pair.cell < end_index)
    return replace(summary, results=results, comparisons=pairs)


def _format_totals(results: Sequence[Result], call_count: int) -> dict[str, str]:
    planned_count, finished_count = sum(r.n for r in results), sum(r.finished for r in results)
    configuration_count = len({result.cell for result in results})
    cost = reduce(add_costs, [result.cost_usd for result in results])
    original_cost = reduce(add_costs, [result.original_cost_usd for result in results])
    cache_hit_count = sum(result.cache_hit_count for result in results)
    totals = {
        "Models": f"{len({result.model for result in results}):,}",
        "Configurations": f"{configuration_count:,}" if configuration_count > 1 else "",
        "Queries": f"{finished_count:,}"
        + f" of {planned_count:,}" * (finished_count < planned_count),
        "LLM calls": f"{call_count:,}",
        "Cache hits": f"{cache_hit_count:,}" if cache_hit_count else "",
        "Cost": format_usd(cost) if call_count or cache_hit_count else "",
        "Original cost": format_usd(original_cost) if cache_hit_count else "",
    }
    return {name: total for name, total in totals.items() if total}


def _iter_sections(
    summary: Summary, titles: Mapping[int, str], model_indices: Mapping[str, int]
) -> Iterator[ConfigurationSection]:
    max_entry_count = MAX_CONFUSION_ENTRIES // len({result.cell for result in summary.results})
    for index, group in groupby(formatting.sort_results(summary.results), lambda r: r.cell):
        results = list(group)
        pairs = [pair for pair in summary.comparisons if pair.cell == index]
        best_model = next((result.model for result in results if result.tied_with_best), None)
        yield ConfigurationSection(
            index=index,
            title=titles[index],
            short_title=titles[index].removeprefix(f"{results[0].data}, "),
            results=results,
            columns=formatting.select_result_columns([result for result in results if result.n]),
            best_pairs=[pair for pair in pairs if best_model in (pair.better, pair.worse)],
            other_pairs=[pair for pair in pairs if best_model not in (pair.better, pair.worse)],
            added_noise=formatting.describe_added_noise(results[0]),
            shortcuts=get_advice(results[0].shortcuts),
            panels=[
                charts.make_trade_off_panel(results, model_indices),
                charts.make_outcome_panel(results),
                charts.make_confusion_panel(results, max_entry_count),
            ],
        )


def _make_download_link(suffix: str, run: RunReader, summary: Summary) -> tuple[str, str]:
    """Return a file name, and a data URL of the results in the format of `suffix`."""
    content = "".join(iter_export_lines("results", suffix, run, summary)).encode()
    return f"results{suffix}", f"data:text/plain;charset=utf-8;base64,{b64encode(content).decode()}"


def _describe_sources(trials: Sequence[StoredTrial]) -> dict[str, str]:
    """Return the read summaries of `trials` by data set, one per line; each added SNR has one."""
    summaries = defaultdict(list)
    for source, summary in dict.fromkeys((trial.data, trial.read_summary) for trial in trials):
        summaries[source].append(summary)
    return {source: "\n".join(lines) for source, lines in summaries.items()}


def _describe_models(
    trials: Sequence[StoredTrial], identities: Mapping[str, Mapping[str, object]]
) -> dict[str, str]:
    """Return the explicit options and `identities` entry of each model in `trials`, as text."""
    descriptions = {}
    for model, entry in {trial.model: trial.entry for trial in trials}.items():
        fields = {**entry.model_dump(mode="json", exclude_unset=True), **identities.get(model, {})}
        items = [f"{k} = {format_json(v)}" for k, v in fields.items() if v not in (None, {}, model)]
        descriptions[model] = (", ".join(items) or "default settings") if entry.is_llm else "no LLM"
    return descriptions


def _iter_setting_values(results: Sequence[Result]) -> Iterator[tuple[str, tuple[str, bool]]]:
    """Yield each setting's name, its values in `results`, and whether any is not the default."""
    for name, field in Settings.model_fields.items():
        values = list(dict.fromkeys(format_setting_value(r.settings[name]) for r in results))
        yield name, (", ".join(values), values != [format_setting_value(field.default)])
