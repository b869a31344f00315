"""Accuracy against each setting that a sweep varies: ablations, and SNR and aspect curves."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from pipeline.report import plots
from pipeline.report.plots import Panel, PlotlySpec
from pipeline.summaries import formatting
from pipeline.summaries.formatting import format_setting_value
from schemas.results import Result

MAX_FIGURES_PER_SETTING = 24
MIN_SNR_MARGIN_DB = 1.0

_AXIS_TITLES = {
    "shots": "Supports per class",
    "ways": "Classes per episode",
    "snr_db": "SNR requested (dB); the SNR reached was not recorded",
    "aspect_gap": "Minimum aspect gap (degrees)",
    "guard_gap": "Minimum guard gap",
    "centres": "Scattering centres",
    "decimals": "Decimal places",
    "omit": "Omitted prompt part",
}
_CATEGORICAL_SETTINGS = ("seed", "snr_db")
"""The requested SNR is categorical because the data may not have reached it."""


def make_curve_panel(
    name: str, results: Sequence[Result], model_indices: Mapping[str, int]
) -> Panel:
    """Plot accuracy against the setting `name`, once per combination of the other settings."""
    other_names = [other for other in formatting.find_varied_settings(results) if other != name]
    groups = defaultdict(list)
    for result in results:
        values = [f"{n} {format_setting_value(result.settings[n])}" for n in other_names]
        groups[", ".join([result.data, *values])].append(result)
    caption = "Bars are 95% intervals, and hollow points are incomplete."
    if uses_snr := name == "snr_db" and all(r.snr_reached_db is not None for r in results):
        caption += " Noise can only lower the SNR, so each point is at the median SNR reached."
    figures = []
    for key, group in list(groups.items())[:MAX_FIGURES_PER_SETTING]:
        # If the SNR reached varies within the group, only the hover texts state it.
        titles = {
            ", ".join([r.data, *(formatting.format_setting(r, n) for n in other_names)])
            for r in group
        }
        title = titles.pop() if len(titles) == 1 else key
        if uses_snr:
            traces, x_axis = _plot_snr(group, model_indices)
        else:
            traces, x_axis = _plot_setting(name, group, model_indices)
        chances = {result.chance for result in group}
        levels = {"chance": chances.pop()} if len(chances) == 1 else {}
        figures.append(plots.make_accuracy_figure(title, traces, x_axis, levels))
    return Panel(f"Accuracy by {name}", caption, figures, len(groups) - len(figures))


def _plot_setting(
    name: str, results: Sequence[Result], model_indices: Mapping[str, int]
) -> tuple[list[PlotlySpec], PlotlySpec]:
    """Return the traces and x axis: lines if setting `name` is numeric, else grouped markers."""
    values = {format_setting_value(r.settings[name]): r.settings[name] for r in results}
    is_numeric = name not in _CATEGORICAL_SETTINGS and all(
        value is None or type(value) in (int, float) for value in values.values()
    )
    ticks = _compute_ticks(values) if is_numeric else {text: x for x, text in enumerate(values)}

    def get_x_coordinate(result: Result) -> float:
        return ticks[format_setting_value(result.settings[name])]

    groups, traces = _group_by_model(sorted(results, key=get_x_coordinate), model_indices), []
    for rank, (model_index, points) in enumerate(groups):
        offset = 0 if is_numeric else 0.6 * ((rank + 0.5) / len(groups) - 0.5)
        trace = plots.make_accuracy_trace(points, model_index)
        mode = "lines+markers" if is_numeric else "markers"
        traces.append(
            trace | {"x": [get_x_coordinate(result) + offset for result in points], "mode": mode}
        )
    attributes = plots.make_category_axis(list(ticks), tickvals=list(ticks.values()))
    return traces, plots.make_axis(_AXIS_TITLES.get(name, name), **attributes)


def _plot_snr(
    results: Sequence[Result], model_indices: Mapping[str, int]
) -> tuple[list[PlotlySpec], PlotlySpec]:
    """Return the traces and an x axis of `snr_reached_db`, which requested SNRs may share."""
    results = sorted(results, key=lambda r: (r.snr_reached_db, formatting.get_requested_snr_db(r)))
    traces = [
        plots.make_accuracy_trace(points, model_index)
        | {"x": [result.snr_reached_db for result in points], "mode": "lines+markers"}
        for model_index, points in _group_by_model(results, model_indices)
    ]
    low, high = results[0].snr_reached_db or 0.0, results[-1].snr_reached_db or 0.0
    margin = max(0.05 * (high - low), MIN_SNR_MARGIN_DB)
    return traces, plots.make_axis("SNR reached (dB)", range=[low - margin, high + margin])


def _group_by_model(
    results: Sequence[Result], model_indices: Mapping[str, int]
) -> list[tuple[int, list[Result]]]:
    """Return the `results` that have an `accuracy`, grouped and ordered by `model_indices`."""
    groups = defaultdict(list)
    for result in results:
        if result.accuracy is not None:
            groups[model_indices[result.model]].append(result)
    return sorted(groups.items())


def _compute_ticks(values: Mapping[str, Any]) -> dict[str, float]:
    """Return the x of each label in `values`: its value, or one step past the maximum for None."""
    ticks = {text: value for text, value in values.items() if value is not None}
    if len(ticks) < len(values):
        low, high = min(ticks.values(), default=0), max(ticks.values(), default=0)
        ticks[format_setting_value(None)] = high + ((high - low) / max(len(ticks) - 1, 1) or 1)
    return ticks
