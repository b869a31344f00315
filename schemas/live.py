"""The settings of a live stream, and its input messages."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import Field

from schemas.settings import FrozenModel

MAX_CELL_COUNT = 2**16
MAX_NAME_LENGTH = 200
MAX_SUPPORT_COUNT = 10_000

HOURLY_LIMIT_REACHED = "the ceiling of calls an hour is reached; raise --calls-per-hour for more"
"""Stored in `timings.json` and compared by `hrrp trace`, so the text must not change."""

FormatName = Literal["json", "float32", "complex64"]
type TrackName = str | int
type OutputLine = Mapping[str, Any]
"""Any of the types in `schemas.events`. An answer has the key `seq`; an event has `event`."""


class StreamSettings(FrozenModel):
    connect: bool = Field(False, description="Connect to a tcp:// or ws:// SOURCE; do not listen.")
    format: FormatName | None = Field(
        None, description="JSON lines, or raw binary vectors.  [default: json; ZeroMQ: float32]"
    )
    numbered: bool = Field(False, description="A uint32 track number precedes each binary vector.")
    cells: int | None = Field(
        None, ge=2, le=MAX_CELL_COUNT, description="Values per profile.  [default: as the supports]"
    )
    rate: float | None = Field(None, ge=0, description="Replayed profiles/s; 0 is unlimited.")
    flights: int = Field(6, ge=1, le=1000, description="Number of aircraft in `simulated`.")
    backlog: int = Field(4096, ge=1, le=2**20, description="Maximum queued network profiles.")
    max_wait: float = Field(
        1.0, gt=0, description="Seconds until a queued network profile is dropped for a newer one."
    )
    idle: float = Field(60.0, gt=0, description="Seconds without a profile until a track ends.")
    max_tracks: int = Field(
        4096, ge=1, le=2**20, description="Maximum live tracks; the least recently updated ends."
    )
    max_connections: int = Field(64, ge=1, le=10_000, description="Maximum clients per listener.")
    calls_per_hour: int = Field(120, ge=1, description="Maximum LLM calls in any hour.")
    ask_gap: float = Field(5.0, ge=0, description="Minimum seconds between calls for one track.")
    doubt_below: float = Field(
        0.8, ge=0, le=1, description="Track confidence below which the LLM is called again."
    )
    linger: float = Field(15.0, ge=0, description="Seconds to wait for the last verdicts.")
    ui: bool = Field(False, description="Serve the dashboard.")
    ui_address: str | None = Field(
        None, description="HOST:PORT of the dashboard.  [default: a free port on loopback]"
    )
    record: bool = Field(False, description="Also write profiles, prompts, replies and the cache.")


@dataclass(slots=True, eq=False)
class Profile:
    """A profile message. Its length is validated; its values are validated later, in batches."""

    track: TrackName
    data: bytes
    dtype: str
    arrival_time: float
    """The `perf_counter` value when its last byte was read."""
    seq: int | None = None
    """None if the stream assigns the sequence number."""
    t: float | str | None = None
    preceding_drop_count: int = 0
    """The number of profiles of its track that were dropped immediately before it."""
    on_reply: Callable[[OutputLine], None] | None = None
    """Set if the sender waits for the answer."""


@dataclass(frozen=True, slots=True)
class Enrolment:
    label: str
    example: Profile | TrackName


@dataclass(frozen=True, slots=True)
class InvalidMessage:
    reason: str
    track: TrackName | None = None


type Message = Profile | Enrolment | InvalidMessage
