"""Figures of a run's call latencies and queue depths."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from pipeline.report import plots
from pipeline.report.plots import Figure, Panel, make_axis
from pipeline.store.trace_queries import MonitorSample
from schemas.traces import ModelTrace, RunTrace
from stages.extract.cells import max_pool

MAX_POINTS = 150
MAX_MODELS = 100
IN_FLIGHT = "calls in flight"

_PERCENTILE_COLOURS = {
    "p99": "rgba(66,125,235,0.2)",
    "p95": "rgba(66,125,235,0.45)",
    "p50": "--accent",
}


def make_latency_panel(trace: RunTrace) -> Panel:
    caption = (
        "Each call waits in the queue and for the rate limit, connects, waits for the first byte, "
        "reads the body, and backs off after a failure. Cache hits are excluded."
    )
    return Panel("Latency by phase", caption, [_plot_phases(m) for m in trace.models if m.calls])


def make_queue_panel(samples: Sequence[MonitorSample], llm_names: Sequence[str]) -> Panel:
    """Plot each model's queue depths over time, from the `samples` of one invocation."""
    depths: dict[str | None, dict[str, list[float]]]
    depths = defaultdict(lambda: defaultdict(lambda: [0.0] * len(samples)))
    for index, sample in enumerate(samples):
        for model, stage, _, depth, _ in sample["stages"]:
            if stage != "ingest":  # the first stage has no input queue
                depths[model][stage][index] = depth
        for model in sample["lanes"].keys() & llm_names:
            depths[model][IN_FLIGHT][index] = sample["lanes"][model]["in_flight"]
    shared_depths = depths.pop(None, {})
    times = [sample["elapsed_s"] for sample in samples]
    models = sorted(depths, key=lambda model: model not in llm_names) if times[1:] else []
    caption = (
        "The input queue of each stage, in the run's longest invocation. Queues are full before a "
        "slow stage and empty after it. All models share the stages from parse onwards."
    )
    names = list(dict.fromkeys(name for model in models for name in depths[model] | shared_depths))
    figures = [
        _plot_depths(str(m), times, depths[m] | shared_depths, names) for m in models[:MAX_MODELS]
    ]
    return Panel("Queue depths", caption, figures, len(models) - len(figures))


def _plot_phases(model: ModelTrace) -> Figure:
    traces = [
        plots.HORIZONTAL_BAR
        | {"name": percentile, "x": [ms[percentile] for ms in model.ms.values()]}
        | {"marker": {"color": colour}, "hovertemplate": "%{x:,.1f} ms"}
        for percentile, colour in _PERCENTILE_COLOURS.items()
    ]
    layout = {
        "barmode": "overlay",
        "bargap": 0.35,
        "hovermode": "y unified",
        "legend": {"traceorder": "reversed"},
        "xaxis": make_axis("Milliseconds", rangemode="tozero"),
        "yaxis": plots.make_category_axis(list(model.ms), autorange="reversed"),
    }
    return Figure(model.model, traces, layout, 290)


def _plot_depths(
    model: str, times: Sequence[float], depths: dict[str, list[float]], names: list[str]
) -> Figure:
    """Plot `depths` by stage. A stage's index in `names` selects its colour for all models."""
    rows, _ = max_pool(np.array([times, *depths.values()]), MAX_POINTS)
    line = {"x": rows[0].round(2).tolist(), "mode": "lines"}
    traces = [
        plots.make_series_style(name, names.index(name))
        | {**line, "y": row.astype(int).tolist(), "yaxis": "y2" if name == IN_FLIGHT else "y"}
        for name, row in zip(depths, rows[1:], strict=True)
    ]
    queue_domain = [0, 0.6 if IN_FLIGHT in depths else 1]
    layout = {
        "showlegend": True,
        "hovermode": "x unified",
        "xaxis": make_axis("Seconds", rangemode="tozero"),
        "yaxis": make_axis("Queued", rangemode="tozero", domain=queue_domain),
        "yaxis2": make_axis("In flight", rangemode="tozero", domain=[0.7, 1]),
    }
    return Figure(model, traces, layout, 290)
