"""The dashboard's routes. The page polls, so a slow viewer cannot delay the stream."""

from base64 import b64encode
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from pathlib import Path
from time import time
from typing import Any

import anyio
import numpy as np
import orjson
from aiohttp import web
from anyio.to_thread import run_sync

from pipeline.streaming.library import SupportLibrary
from pipeline.streaming.processor import StreamProcessor
from pipeline.streaming.track_classifier import ClassifiedBatch
from pipeline.streaming.tracks import Track
from schemas.arrays import Float64Array
from schemas.events import StreamEvent
from schemas.live import OutputLine, TrackName
from schemas.settings import ExtractionSettings
from stages.extract.cells import max_pool
from stages.extract.centres import find_centres
from stages.ingest.live.decoding import MessageFormat
from stages.ingest.live.http import make_post_route
from stages.ingest.live.http_server import make_json_response
from stages.ingest.live.source import MessageSink

_MAX_PANELS, _MAX_ROWS, _MAX_VERDICTS, _MAX_EVENTS = 24, 200, 3, 30
_MIN_ROW_INTERVAL_S = 0.05
_PANEL_EVICTION_AGE_S = 3.0
_WATERFALL_BIN_COUNT, _WATERFALL_RANGE_DB = 1024, 35
_LINE_POINT_COUNT = 2048
_STATIC_DIRECTORY = Path(__file__).with_name("static")

type DocumentGetter = Callable[[], dict[str, Any]]


@dataclass(slots=True)
class _Panel:
    id: int
    track: Track
    update_time: float = 0.0
    rows: deque[OutputLine] = field(default_factory=lambda: deque(maxlen=_MAX_ROWS))
    verdicts: deque[OutputLine] = field(default_factory=lambda: deque(maxlen=_MAX_VERDICTS))

    def to_dict(self, after_serial: int) -> dict[str, Any]:
        track = self.track
        return {
            "id": self.id,
            "track": str(track.name),
            "track_json": orjson.dumps(track.name).decode(),  # JavaScript rounds above 2**53
            "has_target": bool(track.evidence),
            "label": track.label,
            "confidence": track.confidence,
            "answered": track.answered_count,
            "dropped": track.dropped_count,
            "ended": track.end_reason,
            "verdicts": list(self.verdicts),
            "rows": [row for row in self.rows if row["n"] > after_serial],
        }


class Dashboard:
    def __init__(
        self, processor: StreamProcessor, extraction: ExtractionSettings, get_status: DocumentGetter
    ) -> None:
        self._processor, self._extraction, self._get_status = processor, extraction, get_status
        self._panels: dict[TrackName, _Panel] = {}
        self._recent_events: deque[OutputLine] = deque(maxlen=_MAX_EVENTS)
        self._row_serial, self._panel_ids = 0, count(1)
        self._limiter = anyio.CapacityLimiter(1)
        processor.batch_listeners.append(self._record_batch)
        processor.events.listeners.append(self._record_event)

    def make_routes(self, sink: MessageSink) -> list[web.AbstractRouteDef]:
        async def get_index(_: web.Request) -> web.FileResponse:
            return web.FileResponse(_STATIC_DIRECTORY / "index.html")

        json_format = MessageFormat("json", self._processor.classifier.grid.source_cell_count)
        return [
            web.get("/", get_index),
            web.get("/api/view", self._get_view),
            make_post_route("/api/enrol", sink, json_format),
            web.static("/", _STATIC_DIRECTORY),
        ]

    def _record_batch(self, batch: ClassifiedBatch) -> None:
        now, panels = time(), self._panels
        if len(panels) >= _MAX_PANELS and any(track.name not in panels for track in batch.tracks):
            oldest_panel = min(panels.values(), key=lambda panel: panel.update_time)
            if now - oldest_panel.update_time > _PANEL_EVICTION_AGE_S:
                del panels[oldest_panel.track.name]
        for track, row in {track: row for row, track in enumerate(batch.tracks)}.items():
            panel = panels.get(track.name)
            is_name_reused = panel is not None and panel.track is not track
            if is_name_reused or (panel is None and len(panels) < _MAX_PANELS):
                panel = panels[track.name] = _Panel(next(self._panel_ids), track)
            if panel and now - panel.update_time >= _MIN_ROW_INTERVAL_S:
                panel.update_time, self._row_serial = now, self._row_serial + 1
                answer, shades = batch.answers[row], _encode_waterfall_row(batch.amplitudes[row])
                panel.rows.append({**answer, "n": self._row_serial, "time": now, "shades": shades})

    def _record_event(self, event: StreamEvent) -> None:
        entry = {**event, "time": time()}
        if event["event"] == "enrolled" and event["track"] is not None:
            entry["track"] = str(event["track"])
        if event["event"] == "verdict" and (panel := self._panels.get(event["track"])):
            panel.verdicts.appendleft(entry)
        if event["event"] != "track_ended":
            self._recent_events.appendleft(entry)

    async def _get_view(self, request: web.Request) -> web.Response:
        """Return the rows after the serial number `since`, and the detail of the panel `panel`."""
        serial, panel_id = _get_integer(request, "since"), _get_integer(request, "panel")
        classifier, traces = self._processor.classifier, self._processor.timings.recent_traces
        library, panels = classifier.library, {panel.id: panel for panel in self._panels.values()}
        view = {
            "serial": self._row_serial,
            "status": self._get_status(),
            "classes": library.classes,
            "supports": len(library),
            "cells": library.amplitudes.shape[1],
            "resolution_m": classifier.grid.support.resolution_m,
            "recent_ms": max((trace["ms"]["total"] for trace in traces), default=0),
            "notices": list(self._recent_events),
            "panels": [panel.to_dict(serial) for _, panel in sorted(panels.items())],
        }
        if (panel := panels.get(panel_id)) and panel.track.evidence:
            query = classifier.compute_newest_amplitudes(panel.track)
            build = partial(_build_overlay, library, query, self._extraction)
            view["detail"] = {"panel": panel_id, **await run_sync(build, limiter=self._limiter)}
        return make_json_response(view)


def make_json_route(path: str, get_document: DocumentGetter) -> web.RouteDef:
    async def handle_request(_: web.Request) -> web.Response:
        return make_json_response(get_document())

    return web.get(path, handle_request)


def _get_integer(request: web.Request, parameter: str) -> int:
    text = request.query.get(parameter, "")
    return int(text) if text.isdecimal() and len(text) < 20 else 0


def _build_overlay(
    library: SupportLibrary, query: Float64Array, extraction: ExtractionSettings
) -> dict[str, Any]:
    """Return `query` and the best support of its most probable class, with their centres."""
    (matches,) = library.score_profiles(query[None]).matches
    class_index = int(matches.probabilities[0].argmax())
    class_rows = np.flatnonzero(library.class_indices == class_index)
    best_row = class_rows[matches.scores[0, class_rows].argmax()]
    shift, similarity = int(matches.shifts[0, best_row]), float(matches.scores[0, best_row])
    pair = np.stack([query, np.roll(library.amplitudes[best_row], shift)])
    centres = find_centres(pair, extraction)
    overlay: dict[str, Any] = {}
    for row, name in enumerate(("profile", "support")):
        line, _ = max_pool(pair[row] / pair[row].max(), _LINE_POINT_COUNT)
        points = zip(centres.positions[row].tolist(), centres.amplitudes[row].tolist(), strict=True)
        valid_points = list(points)[: centres.counts[row]]
        overlay[name] = {"line": line.round(3).tolist(), "centres": valid_points}
    label = library.classes[class_index]
    return overlay | {"label": label, "similarity": similarity, "shift": shift}


def _encode_waterfall_row(amplitudes: Float64Array) -> str:
    """Return `amplitudes` as base64 bytes: 255 at the peak, 0 at `_WATERFALL_RANGE_DB` below it."""
    ratios = max_pool(amplitudes, _WATERFALL_BIN_COUNT)[0] / (amplitudes.max() or 1)
    levels = 1 + 20 * np.log10(np.maximum(ratios, 1e-6)) / _WATERFALL_RANGE_DB
    return b64encode((255 * levels.clip(0, 1)).astype(np.uint8).tobytes()).decode()
