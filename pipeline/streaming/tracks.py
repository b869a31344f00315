"""The state and the lifetime of live tracks."""

from collections import OrderedDict, deque
from dataclasses import dataclass, field

from schemas.events import TrackEndedEvent, TrackEndReason
from schemas.live import Profile, TrackName

_MAX_EVIDENCE_PROFILES = 3
_CONFIRMATION_WINDOW = 3


@dataclass(slots=True, weakref_slot=True, eq=False)
class Track:
    name: TrackName
    last_seen_time: float = 0.0
    seq: int = -1
    answered_count: int = 0
    dropped_count: int = 0
    label: str | None = None
    """None if the class is unknown."""
    confidence: float = 0.0
    evidence: deque[Profile] = field(default_factory=lambda: deque(maxlen=_MAX_EVIDENCE_PROFILES))
    """The newest profiles that count as evidence, oldest first."""
    evidence_count: int = 0
    evidence_seq: int = -1
    """The sequence number of `evidence[-1]`."""
    consecutive_miss_count: int = 0
    end_reason: TrackEndReason | None = None

    def record_detection(self, has_target: bool, is_novel: bool) -> bool:
        """Record `has_target`, and return whether the profile counts as evidence.

        An isolated detection that matches no class is a probable false alarm. It does not count,
        but confirms a detection in the next `_CONFIRMATION_WINDOW` profiles.
        """
        is_isolated = self.consecutive_miss_count >= _CONFIRMATION_WINDOW
        self.consecutive_miss_count = 0 if has_target else self.consecutive_miss_count + 1
        return has_target and not (is_isolated and is_novel)

    def make_ended_event(self) -> TrackEndedEvent:
        assert self.end_reason is not None
        return TrackEndedEvent(
            event="track_ended",
            track=self.name,
            track_label=self.label,
            track_confidence=self.confidence,
            answered=self.answered_count,
            dropped=self.dropped_count,
            reason=self.end_reason,
        )


class TrackTable:
    """The live tracks in least-recently-seen order, so the first is always the next to end."""

    def __init__(self, max_count: int) -> None:
        self.created_count, self._max_count = 0, max_count
        self.ended_tracks: list[Track] = []
        self.live_tracks: OrderedDict[TrackName, Track] = OrderedDict()

    def get_or_create_track(self, name: TrackName, now: float) -> Track:
        """Return the track `name`, seen at `now`. At capacity, evict the least recent track."""
        if track := self.live_tracks.get(name):
            self.live_tracks.move_to_end(name)
        else:
            if len(self.live_tracks) >= self._max_count:
                self._end_oldest_track("max_tracks")
            track = self.live_tracks[name] = Track(name)
            self.created_count += 1
        track.last_seen_time = now
        return track

    def end_tracks(self, reason: TrackEndReason, last_seen_before: float) -> None:
        tracks = self.live_tracks.values()
        while tracks and next(iter(tracks)).last_seen_time < last_seen_before:
            self._end_oldest_track(reason)

    def _end_oldest_track(self, reason: TrackEndReason) -> None:
        _, track = self.live_tracks.popitem(last=False)
        track.end_reason = reason
        self.ended_tracks.append(track)
