"""The output events of a live stream, as typed dicts that serialise without conversion."""

from typing import Any, Literal, NotRequired, TypedDict

from schemas.calls import Outcome
from schemas.live import TrackName

type CallReason = Literal["new", "changed", "doubt"]
type TrackEndReason = Literal["idle", "max_tracks", "end"]


class ProfileAnswer(TypedDict):
    track: TrackName
    seq: int
    outcome: Outcome
    label: str | None
    confidence: float | None
    track_label: str | None
    track_confidence: float
    t: NotRequired[float | str]
    latency_ms: NotRequired[float]


class _Event(TypedDict):
    not_shown: NotRequired[int]
    """The number of rate-limited events that were suppressed before this one."""


class StartedEvent(_Event):
    event: Literal["started"]
    source: str
    dashboard: str | None
    out: str | None
    classes: tuple[str, ...]
    supports: int
    cells: int
    model: str


class ConnectionEvent(_Event):
    event: Literal["connected", "disconnected"]
    address: str
    reason: NotRequired[str]


class ErrorEvent(_Event):
    event: Literal["refused", "rejected", "write_failed"]
    track: NotRequired[TrackName | None]
    reason: str


class DroppedEvent(_Event):
    event: Literal["dropped"]
    total: int
    tracks: list[dict[str, TrackName]]


class EnrolledEvent(_Event):
    event: Literal["enrolled"]
    label: str
    track: TrackName | None
    added: int
    supports: int
    saved: str | None


class VerdictEvent(_Event):
    event: Literal["verdict"]
    track: TrackName
    at_seq: int
    track_label: str | None
    label: str | None
    outcome: Outcome
    explanation: str
    problem: str | None
    cited: tuple[int, ...]
    invented: tuple[int, ...]
    asked_because: CallReason
    model: str
    cost_usd: float | None
    latency_ms: float


class LlmPausedEvent(_Event):
    event: Literal["llm_paused"]
    reason: str
    retry_in_s: float | None


class TrackEndedEvent(_Event):
    event: Literal["track_ended"]
    track: TrackName
    track_label: str | None
    track_confidence: float
    answered: int
    dropped: int
    reason: TrackEndReason


class StreamStatistics(TypedDict):
    """`received` is `answered` + `dropped` + `rejected`; `no_target` is part of `answered`."""

    received: int
    answered: int
    no_target: int
    rejected: int
    enrolled: int
    dropped: int
    tracks: int
    elapsed_s: float
    latency_ms: dict[str, float] | None
    llm: dict[str, Any] | None


class SummaryEvent(StreamStatistics):
    event: Literal["summary"]
    errors: list[str]


type StreamEvent = (
    StartedEvent
    | ConnectionEvent
    | ErrorEvent
    | DroppedEvent
    | EnrolledEvent
    | VerdictEvent
    | LlmPausedEvent
    | TrackEndedEvent
)
"""The events that listeners receive. The summary goes only to the output and the journal."""
