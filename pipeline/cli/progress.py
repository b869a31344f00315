"""Progress on stderr: a live table on a terminal, or periodic plain lines otherwise."""

import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from time import monotonic
from typing import TYPE_CHECKING

from pipeline.cli.console import print_stderr
from pipeline.summaries.escaping import format_single_line
from pipeline.summaries.formatting import format_percent, format_usd
from pipeline.telemetry.progress import ModelProgress, ProgressCallback

if TYPE_CHECKING:
    from rich.table import Table

REDRAW_INTERVAL_S = 0.25
LOG_INTERVAL_S = 5.0

_MAX_BAR_WIDTH = 12
_HEADER = "Done", "Calls", "Rate", "429s", "Accuracy", "Cost", "ETA"
_LOG_UNITS = "", " in flight", "", " throttled", " correct", " spent"


@contextmanager
def display_progress(is_scored: bool = True) -> Iterator[ProgressCallback]:
    """Show progress from a background thread. Accuracy is shown only if `is_scored`."""
    display = _ProgressDisplay(is_scored)
    thread = threading.Thread(
        target=display.draw_table if sys.stderr.isatty() else display.log_lines
    )
    thread.start()
    try:
        yield display.set_models
    finally:
        display.stop_event.set()
        thread.join()


class _ProgressDisplay:
    def __init__(self, is_scored: bool) -> None:
        self.stop_event = threading.Event()
        self._is_scored = is_scored
        self._models: Sequence[ModelProgress] = ()
        self._start_time = monotonic()
        self._durations_s: dict[str, float] = {}
        self._reported_stops: set[str] = set()

    def set_models(self, models: Sequence[ModelProgress]) -> None:
        self._models, self._start_time = models, monotonic()

    def log_lines(self) -> None:
        while not self.stop_event.wait(max(LOG_INTERVAL_S, (monotonic() - self._start_time) / 50)):
            for message in self._iter_stop_messages():
                print_stderr(message)
            for model in [model for model in self._models if model.name not in self._durations_s]:
                *values, eta = self._format_row(model)
                text = ", ".join(v + unit for v, unit in zip(values, _LOG_UNITS, strict=True) if v)
                print_stderr(format_single_line(f"{model.name}: {text}; ETA: {eta or 'unknown'}"))

    def draw_table(self) -> None:
        while not self._models:
            if self.stop_event.wait(REDRAW_INTERVAL_S):
                return
        from rich.console import Console
        from rich.live import Live

        console = Console(stderr=True)
        with Live(console=console, auto_refresh=False, transient=True) as live:
            while not self.stop_event.is_set():
                for message in self._iter_stop_messages():
                    console.out(message, highlight=False)
                live.update(self._build_table(*console.size), refresh=True)
                self.stop_event.wait(REDRAW_INTERVAL_S * max(len(self._models) / 10, 1))

    def _iter_stop_messages(self) -> Iterator[str]:
        for model in self._models:
            if model.name not in self._reported_stops and (reason := model.stop_reason):
                self._reported_stops.add(model.name)
                yield format_single_line(f"{model.name} has stopped: {reason}")

    def _build_table(self, width: int, height: int) -> Table:
        """Build the table, omitting finished models to fit `height` and bars to fit `width`."""
        from rich.progress_bar import ProgressBar
        from rich.table import Column, Table
        from rich.text import Text

        rows = [(model, self._format_row(model)) for model in self._models]
        columns = [Column(title, justify="right", no_wrap=True) for title in _HEADER]
        table = Table(Column("Model", no_wrap=True), "", *columns, box=None, padding=(0, 1, 0, 0))
        if len(rows) > height - 2:
            rows = sorted(rows, key=lambda row: not row[0].is_running)[: max(height - 3, 1)]
            table.caption = f"and {len(self._models) - len(rows)} more"
        column_texts = zip(_HEADER, *(values for _, values in rows), strict=True)
        free_width = width - sum(max(map(len, texts)) + 1 for texts in column_texts) - 3
        bar_width = min(free_width - max(len(model.name) for model, _ in rows), _MAX_BAR_WIDTH)
        for model, values in rows:
            name = format_single_line(model.name)
            if len(name) > free_width:  # a vendor's model names differ at the end
                name = "…" + name[-max(free_width - 1, 1) :]
            bar = ProgressBar(model.planned_count or 1, model.done_count, bar_width)
            table.add_row(Text(name), bar if bar_width > 3 else "", *values)
        return table

    def _format_row(self, model: ModelProgress) -> tuple[str, ...]:
        """Return a string per `_HEADER` column, and record the duration of `model` if finished."""
        elapsed_s = monotonic() - self._start_time
        if not model.is_running:
            elapsed_s = self._durations_s.setdefault(model.name, elapsed_s)
        rate = (model.done_count - model.resumed_count) / elapsed_s
        eta = "stopped" if model.stop_reason else "done"
        if model.is_running:
            remaining_count = model.planned_count - model.done_count
            eta = str(timedelta(seconds=round(remaining_count / rate))) if rate else ""
        is_llm = bool(model.clients)
        return (
            f"{model.done_count:,}/{model.planned_count:,}",
            f"{model.in_flight_count:,}" * is_llm,
            f"{rate:,.{0 if rate >= 10 else 1}f}/s",
            f"{model.metrics.throttled_count:,}" * is_llm,
            format_percent(model.metrics.accuracy) * self._is_scored,
            format_usd(model.metrics.cost_usd) * is_llm,
            eta,
        )
