"""A stream's phase timings in bounded memory: histograms, and the most recent traces."""

from collections import defaultdict, deque
from time import time
from typing import Any

import numpy as np

from pipeline.streaming.track_classifier import ClassifiedBatch
from schemas.answers import Call, StageTimings
from schemas.arrays import Float64Array
from schemas.events import VerdictEvent
from schemas.traces import ATTEMPT_PHASES

_MAX_RECENT_TRACES = 100
_BATCH_PHASES = ("extract", "match", "aggregate", "output")
_MIN_MS, _BUCKET_RATIO, _BUCKET_COUNT = 0.001, 1.02, 1150  # 1 microsecond to 2 hours, within 1%
_EDGES_MS = _MIN_MS * _BUCKET_RATIO ** np.arange(_BUCKET_COUNT - 1)
_MIDPOINTS_MS = np.append(0.0, _EDGES_MS * _BUCKET_RATIO**0.5)


class LatencyHistogram:
    def __init__(self) -> None:
        self._counts = np.zeros(_BUCKET_COUNT, np.int64)

    def add_value(self, value_ms: float, count: int = 1) -> None:
        self._counts[_EDGES_MS.searchsorted(value_ms)] += count

    def add_values(self, values_ms: Float64Array) -> None:
        np.add.at(self._counts, _EDGES_MS.searchsorted(values_ms), 1)

    def compute_percentiles(self) -> dict[str, float]:
        cumulative = self._counts.cumsum()
        indices = cumulative.searchsorted(cumulative[-1] * np.array([0.5, 0.95, 0.99]))
        values = _MIDPOINTS_MS[indices]
        return dict(zip(("p50", "p95", "p99"), values.round(3).tolist(), strict=True))

    def get_buckets(self) -> list[tuple[float, int]]:
        """Return the midpoint in milliseconds and the count of each non-empty bucket."""
        indices = np.flatnonzero(self._counts)
        midpoints = _MIDPOINTS_MS[indices].round(4).tolist()
        return list(zip(midpoints, self._counts[indices].tolist(), strict=True))


class PhaseTimings:
    """The timings of one model. The phases of a trace sum to its total."""

    def __init__(self, model: str) -> None:
        self._model, self._call_count = model, 0
        self.histograms: defaultdict[str, LatencyHistogram] = defaultdict(LatencyHistogram)
        self.recent_traces: deque[dict[str, Any]] = deque(maxlen=_MAX_RECENT_TRACES)

    def add_batch(self, batch: ClassifiedBatch, totals_ms: Float64Array, end_time: float) -> None:
        """Add every profile of `batch` to `histograms`, and trace the maximum of `totals_ms`."""
        durations_ms = np.diff([*batch.stage_times, end_time]) * 1e3
        phases_ms = dict(zip(_BATCH_PHASES, durations_ms.tolist(), strict=True))
        queue_ms = totals_ms - (end_time - batch.stage_times[0]) * 1e3
        self._call_count += len(totals_ms)
        self.histograms["queue"].add_values(queue_ms)
        for phase, duration_ms in phases_ms.items():
            self.histograms[phase].add_value(duration_ms, len(totals_ms))
        self.histograms["total"].add_values(totals_ms)
        answer = batch.answers[slowest := int(totals_ms.argmax())]
        ms = {"queue": float(queue_ms[slowest]), **phases_ms, "total": float(totals_ms[slowest])}
        self._add_trace(answer["track"], answer["seq"], ms, batch=len(totals_ms))

    def add_call(self, verdict: VerdictEvent, call: Call, timings: StageTimings) -> None:
        reply = call.reply
        ms = {"queue": call.queue_ms, **dict(zip(ATTEMPT_PHASES, reply.phases_ms, strict=True))}
        ms["total"] = sum(ms.values())
        if reply.attempts:  # a cache hit has no latency to measure
            self._call_count += 1
            for phase, duration_ms in ms.items():
                self.histograms[phase].add_value(duration_ms)
        details = {"laps": timings, "attempts": reply.attempts, "outcome": verdict["outcome"]}
        self._add_trace(verdict["track"], verdict["at_seq"], ms, **details, cached=reply.cached)

    def to_dict(self) -> dict[str, Any]:
        histograms = self.histograms.items()
        return {
            "model": self._model,
            "calls": self._call_count,
            "ms": {phase: histogram.compute_percentiles() for phase, histogram in histograms},
            "histograms": {phase: histogram.get_buckets() for phase, histogram in histograms},
            "recent": list(self.recent_traces),
        }

    def _add_trace(self, track: object, seq: int, ms: dict[str, float], **fields: object) -> None:
        self.recent_traces.append({"ended": time(), "track": track, "seq": seq, "ms": ms, **fields})
