"""The policy that selects the next track for an LLM call."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from math import inf
from weakref import WeakKeyDictionary

from pipeline.streaming.tracks import Track
from schemas.events import CallReason
from schemas.live import StreamSettings

HOUR_S = 3600.0
_INITIAL_DOUBT_BACKOFF = 4  # in units of `ask_gap`
_MAX_BACKOFF_EXPONENT = 6


@dataclass(slots=True)
class _LastCall:
    """A track's latest call, with the track's `label` and `evidence_count` at the call's start."""

    label: str | None
    evidence_count: int
    doubt_count: int
    end_time: float = inf
    retry_reason: CallReason | None = None


@dataclass(frozen=True, slots=True)
class ScheduledCall:
    track: Track
    reason: CallReason
    due_time: float


class TrackCallQueue:
    """Queues tracks instead of profiles, so that each call uses its track's newest profile."""

    def __init__(self, settings: StreamSettings, rpm: float | None) -> None:
        self._settings, self._min_interval_s = settings, 60 / rpm if rpm else 0.0
        self._last_calls: WeakKeyDictionary[Track, _LastCall] = WeakKeyDictionary()
        self._enqueue_times: dict[Track, float] = {}
        self._call_times: deque[float] = deque()
        self.is_closing = False

    def __len__(self) -> int:
        return len(self._enqueue_times)

    def enqueue_tracks(self, tracks: Iterable[Track], now: float) -> None:
        """Enqueue each of `tracks` that requires a call at `now`."""
        for track in tracks:
            if track not in self._enqueue_times and self._get_reason(track, now):
                self._enqueue_times[track] = now

    def remove_ended_tracks(self) -> None:
        for track in [track for track in self._enqueue_times if track.end_reason]:
            del self._enqueue_times[track]

    def count_remaining_calls(self, now: float) -> int:
        """Return how many more calls `calls_per_hour` allows at `now`."""
        while self._call_times and self._call_times[0] <= now - HOUR_S:
            self._call_times.popleft()
        return self._settings.calls_per_hour - len(self._call_times)

    def pop_due_call(self, now: float) -> ScheduledCall | None:
        """Return a call due at `now`. "doubt" has lowest priority and half of `calls_per_hour`."""
        remaining_count, call_times = self.count_remaining_calls(now), self._call_times
        if remaining_count < 1 or (call_times and now < call_times[-1] + self._min_interval_s):
            return None
        is_doubt_allowed = 2 * remaining_count > self._settings.calls_per_hour
        doubt_call = None
        for track, enqueue_time in list(self._enqueue_times.items()):
            reason = self._get_reason(track, now)
            if reason is None or (reason == "doubt" and not is_doubt_allowed):
                del self._enqueue_times[track]
            elif now >= (due_time := max(self._get_earliest_time(track), enqueue_time)):
                if reason != "doubt":
                    return self._start_call(ScheduledCall(track, reason, due_time), now)
                doubt_call = doubt_call or ScheduledCall(track, reason, due_time)
        return doubt_call and self._start_call(doubt_call, now)

    def finish_call(self, call: ScheduledCall, now: float, is_done: bool, is_sent: bool) -> None:
        """Schedule a retry of `call` unless `is_done`; refund its hourly quota unless `is_sent`."""
        last_call = self._last_calls[call.track]
        last_call.end_time, last_call.retry_reason = now, None if is_done else call.reason
        if not is_sent and self._call_times:
            self._call_times.pop()
        self.enqueue_tracks([call.track], now)

    def _start_call(self, call: ScheduledCall, now: float) -> ScheduledCall:
        track, last_call = call.track, self._last_calls.get(call.track)
        del self._enqueue_times[track]
        doubt_count = last_call.doubt_count + 1 if last_call and call.reason == "doubt" else 0
        self._last_calls[track] = _LastCall(track.label, track.evidence_count, doubt_count)
        self._call_times.append(now)
        return call

    def _get_reason(self, track: Track, now: float) -> CallReason | None:
        if track.end_reason or not track.evidence_count:
            return None
        if (last_call := self._last_calls.get(track)) is None:
            return "new"
        if last_call.retry_reason:
            return None if self.is_closing else last_call.retry_reason
        if last_call.label != track.label:
            return "changed"
        backoff = _INITIAL_DOUBT_BACKOFF * 2 ** min(last_call.doubt_count, _MAX_BACKOFF_EXPONENT)
        is_due = now >= last_call.end_time + backoff * self._settings.ask_gap
        has_new_evidence = track.evidence_count > last_call.evidence_count
        is_uncertain = track.confidence < self._settings.doubt_below
        return "doubt" if is_due and has_new_evidence and is_uncertain else None

    def _get_earliest_time(self, track: Track) -> float:
        gap_s = 0.0 if self.is_closing else self._settings.ask_gap
        return last_call.end_time + gap_s if (last_call := self._last_calls.get(track)) else -inf
