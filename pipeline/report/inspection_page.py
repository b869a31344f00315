"""The page of `hrrp inspect`: each class's profiles, and the cues that the audit tests."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pipeline.inspection import ClassSample, Inspection
from pipeline.report.page import validate_page_path, write_page
from pipeline.report.plots import (
    HEATMAP,
    Figure,
    Panel,
    make_axis,
    make_category_axis,
    make_series_style,
)
from pipeline.report.shortcuts import ADVICE, get_advice
from pipeline.report.table_formats import Table
from pipeline.store.identity import make_output_name
from pipeline.summaries.formatting import format_percent
from stages.aggregate.audit import Audit
from stages.aggregate.cues import measure_cues
from stages.extract.cells import max_pool, normalise_peaks

MAX_POINTS = 512

_FINDINGS = {True: "SHORTCUT", False: "no shortcut"}
_BOX = {"type": "box", "orientation": "h", "boxpoints": "all", "pointpos": 0, "jitter": 0.6}
_AXIS_TITLES = {
    "noise_floor": "Noise relative to signal (dB)",
    "gain": "Signal power (dB)",
    "position": "Cells from the lowest-energy segment",
}


def make_audit_table(audit: Audit) -> Table:
    rows = [
        [
            *(ADVICE[cue.name].title, _FINDINGS[cue.is_shortcut]),
            *map(format_percent, (cue.accuracy, cue.accuracy_beyond_margin, cue.chance)),
            f"{cue.p_value:.3f}",
        ]
        for cue in audit.cues
    ]
    header = ["Cue", "Finding", "Accuracy alone", "Beyond margin", "Chance", "p"]
    return Table(header, rows, [True, True, False, False, False, False])


def write_inspection_page(
    inspection: Inspection, samples: Sequence[ClassSample], path: Path | None
) -> Path:
    """Write the page of `inspection` to `path` (default: under runs/inspect/); return the path."""
    name = make_output_name(inspection.data, inspection.fingerprint)
    validate_page_path(path := path or Path("runs", "inspect", f"{name}.html"))
    class_caption = (
        f"Up to {max(len(sample.amplitudes) for sample in samples)} random profiles per class, "
        "normalised to their peaks. Top: their mean and one example. Bottom: one row per profile."
    )
    cue_caption = "One point per sampled profile. A cue is a shortcut if it separates the classes."
    omitted_count = max(len(inspection.classes) - len(samples), 0)
    write_page(
        path,
        "inspection.html",
        ("figures.js",),
        inspection=inspection,
        audit_table=make_audit_table(inspection.audit),
        shortcuts=get_advice(inspection.shortcuts),
        class_panel=Panel("Profiles", class_caption, [*map(_plot_class, samples)], omitted_count),
        cue_panel=Panel("Cues", cue_caption, _plot_cues(inspection.audit, samples)),
    )
    return path


def _plot_class(sample: ClassSample) -> Figure:
    profiles = normalise_peaks(sample.amplitudes)
    rows, step = max_pool(np.vstack([profiles.mean(axis=0), profiles]), MAX_POINTS)
    mean, example = rows[:2].round(3).tolist()
    line = {"x0": 0, "dx": step, "mode": "lines", "hoverinfo": "x+y+name"}
    heatmap = HEATMAP | {"x0": 0, "dx": step, "yaxis": "y2", "zmax": 99, "hoverinfo": "x+z"}
    traces = [
        line | {"y": example, "name": "example", "line": {"color": "--faint", "width": 1}},
        line | {"y": mean, "name": "mean", "line": {"color": "--accent", "width": 1.5}},
        heatmap | {"z": np.rint(99 * rows[1:]).astype(int).tolist()},
    ]
    layout = {
        "showlegend": False,
        "xaxis": make_axis("Range cell", anchor="y2", showgrid=False),
        "yaxis": {"domain": [0.54, 1], "range": [0, 1.05]},
        "yaxis2": {"domain": [0, 0.5], "autorange": "reversed", "visible": False},
    }
    return Figure(f"{sample.name} ({sample.class_size:,})", traces, layout, 270)


def _plot_cues(audit: Audit, samples: Sequence[ClassSample]) -> list[Figure]:
    """Return a box plot by class for each of `audit.cues`. All-zero profiles are excluded."""
    amplitudes = np.vstack([sample.amplitudes for sample in samples])
    is_nonzero = amplitudes.any(axis=1)
    if not audit.cues or not is_nonzero.any():
        return []
    classes = np.repeat(np.arange(len(samples)), [len(s.amplitudes) for s in samples])[is_nonzero]
    measurements = measure_cues(amplitudes[is_nonzero], np.unique(classes, return_inverse=True)[1])
    y_axis = make_category_axis([sample.name for sample in samples], 16, autorange="reversed")
    figures = []
    for cue in audit.cues:
        values, traces = measurements[cue.name].values.round(2), []
        for index, sample in enumerate(samples):
            style = make_series_style(sample.name, index)
            style["marker"]["size"], style["line"]["width"] = 4, 1
            traces.append(style | _BOX | {"x": values[classes == index].tolist(), "y0": index})
        layout = {"showlegend": False, "xaxis": make_axis(_AXIS_TITLES[cue.name]), "yaxis": y_axis}
        title = f"{ADVICE[cue.name].title}: {_FINDINGS[cue.is_shortcut]}"
        figures.append(Figure(title, traces, layout, 130 + 24 * len(samples)))
    return figures
