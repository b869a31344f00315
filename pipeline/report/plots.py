"""Helpers that construct Plotly figures. A colour such as `--accent` names a CSS variable."""

import html
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pipeline.summaries.escaping import format_single_line
from pipeline.summaries.formatting import describe_added_noise, format_interval, format_percent
from schemas.results import Result

type PlotlySpec = dict[str, Any]

PALETTE = (
    *("#4269d0", "#e8a013", "#ff725c", "#3ca951", "#a463f2"),
    *("#2fb3a6", "#ff8ab7", "#9c6b4e", "#97bbf5", "#9498a0"),
)
SYMBOLS = ("circle", "square", "diamond", "triangle-up", "x")
HEATMAP = {
    "type": "heatmap",
    "colorscale": [[0, "rgba(66,125,235,0.04)"], [1, "rgba(66,125,235,0.9)"]],
    "showscale": False,
    "zmin": 0,
}
HORIZONTAL_BAR = {"type": "bar", "orientation": "h"}
MAX_NAME_LENGTH = 32


@dataclass(frozen=True, slots=True)
class Figure:
    title: str
    data: Sequence[PlotlySpec]
    layout: PlotlySpec
    height: int


@dataclass(frozen=True, slots=True)
class Panel:
    """Figures of one type. `omitted_count` further figures exceeded the page's size limits."""

    title: str
    caption: str
    figures: Sequence[Figure]
    omitted_count: int = 0


def escape_label(text: str, max_length: int = 200) -> str:
    """Truncate `text` to `max_length`, and escape tags, links and TeX that Plotly interprets."""
    text = format_single_line(text)
    if len(text) > max_length:
        text = f"{text[: max_length // 2]}…{text[1 - max_length // 2 :]}"
    return html.escape(text, quote=False).replace("$", "&#36;")


def make_axis(title: str, **attributes: object) -> PlotlySpec:
    return {"title": {"text": escape_label(title)}, **attributes}


def make_category_axis(
    names: Sequence[str], max_length: int = MAX_NAME_LENGTH, **attributes: object
) -> PlotlySpec:
    """Return an axis with `names` at 0, 1, 2 and so on, since shortened names may be equal."""
    labels = [escape_label(name, max_length) for name in names]
    return {"tickvals": [*range(len(names))], "ticktext": labels, "showgrid": False, **attributes}


def make_series_style(name: str, series_index: int) -> PlotlySpec:
    cycle, colour_index = divmod(series_index, len(PALETTE))
    colour, symbol = PALETTE[colour_index], SYMBOLS[cycle % len(SYMBOLS)]
    return {
        "name": escape_label(name, MAX_NAME_LENGTH),
        "marker": {"color": colour, "symbol": symbol, "size": 8},
        "line": {"color": colour, "width": 2},
    }


def make_accuracy_trace(results: Sequence[Result], model_index: int) -> PlotlySpec:
    """Return a trace of `results` with 95% intervals. Incomplete results have open markers."""
    trace = make_series_style(results[0].model, model_index)
    symbol = trace["marker"]["symbol"]
    trace["marker"]["symbol"] = [symbol if r.complete else f"{symbol}-open" for r in results]
    scores = np.array([(r.accuracy, *(r.ci95 or (None, None))) for r in results], np.float64)
    accuracy, low, high = scores.T
    y, above, below = np.round([accuracy, high - accuracy, accuracy - low], 4).tolist()
    bar_style = {"color": trace["line"]["color"], "thickness": 1, "width": 0}
    return trace | {
        "y": y,
        "error_y": {"array": above, "arrayminus": below, **bar_style},
        "hovertext": [_format_hover_text(result) for result in results],
        "hoverinfo": "text",
    }


def make_accuracy_figure(
    title: str, traces: Sequence[PlotlySpec], x_axis: PlotlySpec, levels: dict[str, float]
) -> Figure:
    """Return an accuracy figure over `x_axis`, with a labelled dotted line for each of `levels`."""
    label_style = {
        "textposition": "middle",
        "yanchor": "top",
        "font": {"color": "--muted", "size": 11},
    }
    line = {"color": "--muted", "dash": "dot", "width": 1}
    shape = {"type": "line", "layer": "below", "line": line, "xref": "paper", "x0": 0, "x1": 1}
    shapes = [
        shape | {"y0": y, "y1": y, "label": {"text": escape_label(name, 48), **label_style}}
        for name, y in levels.items()
    ]
    y_axis = make_axis("Accuracy", tickformat=".0%", range=[0, 1.03])
    layout = {"xaxis": x_axis, "yaxis": y_axis, "shapes": shapes, "showlegend": True}
    return Figure(title, traces, layout, 340)


def _format_hover_text(result: Result) -> str:
    lines = [
        escape_label(result.model),
        f"{format_percent(result.accuracy)} {format_interval(result.ci95) if result.ci95 else ''}",
        f"Macro-F1 {format_percent(result.macro_f1)}",
        describe_added_noise(result),
        "" if result.complete else "Incomplete",
    ]
    return "<br>".join(filter(None, lines))
