"""The figures of one configuration, whose results share their data, settings and episodes."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from pipeline.report import plots
from pipeline.report.plots import Figure, Panel, make_axis, make_category_axis
from pipeline.summaries.formatting import format_percent, format_usd
from schemas.results import Result

MAX_CLASSES_WITH_LABELS = 40
MAX_CLASSES_WITH_COUNTS = 14
NO_ANSWER_LABEL = "(no answer)"
MIN_LOG_AXIS_RATIO = 20

_OUTCOME_COLOURS = {
    "correct": "--accent",
    "wrong": "--bad",
    "unparsed": "#e8a013",
    "refused": "#a463f2",
    "truncated": "#2fb3a6",
    "failed": "--muted",
    "skipped": "--line",
}


def make_trade_off_panel(results: Sequence[Result], model_indices: Mapping[str, int]) -> Panel:
    """Plot accuracy against cost and latency. `model_indices` selects each model's style."""
    scored = [result for result in results if result.accuracy is not None]

    def plot_accuracy(
        title: str, x_title: str, get_x_coordinate: Callable[[Result], float | None]
    ) -> list[Figure]:
        points = [(result, x) for result in scored if (x := get_x_coordinate(result)) is not None]
        if not points:
            return []
        traces = [
            plots.make_accuracy_trace([r], model_indices[r.model]) | {"x": [x], "mode": "markers"}
            for r, x in points
        ]
        x_axis = _make_value_axis(x_title, [x for _, x in points])
        return [plots.make_accuracy_figure(title, traces, x_axis, _get_reference_levels(scored))]

    figures = plot_accuracy("Cost", "US dollars per 1,000 queries", _compute_cost_per_thousand)
    figures += plot_accuracy(
        "Latency", "Median provider latency (ms)", lambda r: r.original_latency_ms
    )
    if traces := [_make_cascade_trace(r, model_indices[r.model]) for r in scored if r.cascade]:
        x_axis = make_axis("Queries sent to the LLM", tickformat=".0%", rangemode="tozero")
        figures.append(plots.make_accuracy_figure("Cascade", traces, x_axis, {}))
    caption = (
        "Bars are 95% intervals, and hollow points are incomplete. A cache hit counts with its "
        "original cost and latency. A model has no point where these are unknown."
    )
    return Panel("Accuracy against cost and latency", caption, figures)


def make_outcome_panel(results: Sequence[Result]) -> Panel:
    rows = [(result, _count_outcomes(result)) for result in results if result.n]
    traces = [
        plots.HORIZONTAL_BAR
        | {"name": outcome, "marker": {"color": colour}, "hoverinfo": "text"}
        | {"x": [round(counts[outcome] / result.n, 4) for result, counts in rows]}
        | {"hovertext": [f"{counts[outcome]:,} {outcome}" for _, counts in rows]}
        for outcome, colour in _OUTCOME_COLOURS.items()
        if any(counts[outcome] for _, counts in rows)
    ]
    layout = {
        "barmode": "stack",
        "bargap": 0.35,
        "showlegend": True,
        "xaxis": {"tickformat": ".0%", "range": [0, 1.001]},
        "yaxis": make_category_axis([result.model for result, _ in rows], autorange="reversed"),
    }
    caption = (
        "Unparsed, refused and truncated replies count as wrong. "
        "Failed and skipped queries are excluded from every score."
    )
    figures = [Figure("", traces, layout, 80 + 26 * len(rows))] if rows else []
    return Panel("Outcomes", caption, figures)


def make_confusion_panel(results: Sequence[Result], max_entry_count: int) -> Panel:
    """Plot the confusion matrices of `results` in order, up to `max_entry_count` in total."""
    scored = [result for result in results if result.finished]
    entry_counts = np.cumsum([len(result.classes) ** 2 for result in scored])
    figures = [*map(_plot_confusion, scored[: np.count_nonzero(entry_counts <= max_entry_count)])]
    caption = "Rows are true classes. The shade is the fraction of the row with each prediction."
    return Panel("Confusion matrices", caption, figures, len(scored) - len(figures))


def _compute_cost_per_thousand(result: Result) -> float | None:
    """Return the uncached LLM cost of `result` in US dollars per 1,000 queries; None if unknown."""
    if not result.prompt:
        return None
    if result.original_cost_usd is not None:
        return 1000 * result.original_cost_usd / result.finished
    paid_count = result.finished * (1 - (result.cache_share or 0))
    return (
        None if result.cost_usd is None or not paid_count else 1000 * result.cost_usd / paid_count
    )


def _make_value_axis(title: str, values: Sequence[float]) -> plots.PlotlySpec:
    if 0 < min(values) * MIN_LOG_AXIS_RATIO < max(values):
        return make_axis(title, type="log", dtick="D2", minorloglabels="complete")
    return make_axis(title, range=[-0.04 * (max_value := max(values) or 1), 1.1 * max_value])


def _get_reference_levels(results: Sequence[Result]) -> dict[str, float]:
    """Return the chance accuracy, and the best accuracy of the complete non-LLM `results`."""
    levels = {"chance": results[0].chance}
    if offline := [result for result in results if result.complete and not result.prompt]:
        best = max(offline, key=lambda result: result.accuracy or 0)
        levels[f"{best.model}, with no LLM"] = best.accuracy or 0
    return levels


def _make_cascade_trace(result: Result, model_index: int) -> plots.PlotlySpec:
    return plots.make_series_style(result.model, model_index) | {
        "x": [point.call_share for point in result.cascade],
        "y": [point.accuracy for point in result.cascade],
        "hovertext": [
            f"{plots.escape_label(result.model)}<br>Threshold {point.threshold:g}: "
            f"{format_percent(point.accuracy)}, cost {format_usd(point.cost_usd)}"
            + f", original cost {format_usd(point.original_cost_usd)}"
            * bool(result.cache_share)
            for point in result.cascade
        ],
        "hoverinfo": "text",
    }


def _count_outcomes(result: Result) -> dict[str, int]:
    counts = {str(outcome): count for outcome, count in result.outcomes.items()}
    correct_count = round((result.accuracy or 0) * result.finished)
    return counts | {"correct": correct_count, "wrong": counts["answered"] - correct_count}


def _plot_confusion(result: Result) -> Figure:
    counts, predicted_labels = np.array(result.confusion), [*result.classes, NO_ANSWER_LABEL]
    if not counts[:, -1].any():
        counts, predicted_labels = counts[:, :-1], predicted_labels[:-1]
    percentages = np.rint(100 * counts / np.maximum(counts.sum(axis=1, keepdims=True), 1))
    trace = plots.HEATMAP | {"zmax": 100, "xgap": 1, "ygap": 1}
    trace |= {
        "z": percentages.astype(int).tolist(),
        "text": [[count or "" for count in row] for row in counts.tolist()],
        "texttemplate": "%{text}" if len(counts) <= MAX_CLASSES_WITH_COUNTS else "",
        "textfont": {"color": "--text", "size": 10},
        "hovertemplate": "%{y} classified as %{x}<br>%{z}% %{text}<extra></extra>",
    }
    ticks = {"showticklabels": len(counts) <= MAX_CLASSES_WITH_LABELS, "ticklabeloverflow": "allow"}
    layout = {
        "xaxis": make_category_axis(predicted_labels, 14, autotickangles=[0, -45, -90], **ticks),
        "yaxis": make_category_axis(result.classes, 14, autorange="reversed", **ticks),
    }
    title = result.model if result.complete else f"{result.model} (incomplete)"
    return Figure(title, [trace], layout, min(170 + 17 * len(counts), 720))
