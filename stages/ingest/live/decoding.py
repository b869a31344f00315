"""Decoders from bytes to messages. Each decoder holds the state of one connection."""

import re
from codecs import BOM_UTF8
from dataclasses import dataclass
from time import perf_counter
from typing import Protocol

import numpy as np
import orjson
from pydantic_core import from_json

from schemas.live import FormatName, InvalidMessage, Message, Profile, TrackName
from stages.ingest.live.messages import parse_message

MAX_MESSAGE_BYTES = 4 * 2**20
MAX_PROFILES_PER_MESSAGE = 2**14
TOO_LARGE = InvalidMessage(
    f"the message exceeds the limit of {MAX_MESSAGE_BYTES // 2**20} MiB "
    f"or {MAX_PROFILES_PER_MESSAGE:,} profiles"
)
_DTYPES = {"float32": "<f4", "complex64": "<c8"}
_TRACK_BYTES = 4
# Matches a string, or infinity or NaN as written by C's printf, MATLAB's sprintf or Python's str.
_NON_FINITE_TOKEN = re.compile(rb'"(?:[^"\\]|\\.)*+"?|\b[Ii]nf\b|-?\bnan\b')
_JSON_SPELLINGS = {b"inf": b"Infinity", b"Inf": b"Infinity", b"nan": b"NaN", b"-nan": b"NaN"}


class MessageDecoder(Protocol):
    def decode_chunk(self, chunk: bytes) -> list[Message]:
        """Decode `chunk`, the next part of a byte stream, which may be split at any offset."""

    def decode_remainder(self) -> list[Message]:
        """Decode the buffered bytes at the end of the byte stream."""

    def decode_frame(self, frame: bytes) -> list[Message]:
        """Decode `frame`: a complete POST body, WebSocket message or ZeroMQ frame."""


@dataclass(frozen=True, slots=True)
class MessageFormat:
    name: FormatName
    cell_count: int
    is_numbered: bool = False

    def create_decoder(self, default_track: TrackName) -> MessageDecoder:
        """Create a decoder that assigns unnumbered binary vectors to `default_track`."""
        if self.name == "json":
            return JsonDecoder(self.cell_count)
        return VectorDecoder(self, default_track)

    @property
    def record_bytes(self) -> int:
        item_bytes = np.dtype(_DTYPES[self.name]).itemsize
        return self.cell_count * item_bytes + self.is_numbered * _TRACK_BYTES


class JsonDecoder:
    """Decodes JSON lines. A line or a frame may also hold an array of messages."""

    def __init__(self, cell_count: int) -> None:
        self._cell_count = cell_count
        self._partial_line: bytearray | None = bytearray()
        """None while an oversized line is being skipped."""

    def decode_chunk(self, chunk: bytes) -> list[Message]:
        arrival_time = perf_counter()
        head, *tail = chunk.split(b"\n")
        messages = self._extend_line(head)
        if tail:
            lines = [bytes(self._partial_line or b""), *tail[:-1]]
            self._partial_line = bytearray()
            messages += self._decode_lines(lines, arrival_time) + self._extend_line(tail[-1])
        return messages

    def decode_remainder(self) -> list[Message]:
        return self.decode_chunk(b"\n")

    def decode_frame(self, frame: bytes) -> list[Message]:
        if len(frame) > MAX_MESSAGE_BYTES:
            return [TOO_LARGE]
        arrival_time = perf_counter()
        try:
            return self._decode_document(parse_json(frame), arrival_time)
        except ValueError:
            lines = frame.rstrip().split(b"\n", MAX_PROFILES_PER_MESSAGE)
        if len(lines) > MAX_PROFILES_PER_MESSAGE:
            return [TOO_LARGE]
        return self._decode_lines(lines, arrival_time)

    def _decode_document(self, document: object, arrival_time: float) -> list[Message]:
        if not (isinstance(document, list) and document and isinstance(document[0], dict)):
            return [parse_message(document, self._cell_count, arrival_time)]
        if len(document) > MAX_PROFILES_PER_MESSAGE:
            return [TOO_LARGE]
        return [parse_message(fields, self._cell_count, arrival_time) for fields in document]

    def _extend_line(self, fragment: bytes) -> list[Message]:
        if self._partial_line is not None:
            self._partial_line += fragment
            if len(self._partial_line) > MAX_MESSAGE_BYTES:
                self._partial_line = None
                return [TOO_LARGE]
        return []

    def _decode_lines(self, lines: list[bytes], arrival_time: float) -> list[Message]:
        messages: list[Message] = []
        for line in lines:
            if line and not line.isspace():
                try:
                    messages += self._decode_document(parse_json(line), arrival_time)
                except ValueError as error:
                    messages.append(InvalidMessage(_describe_syntax_error(line, error)))
        return messages


def parse_json(text: bytes) -> object:
    """Parse JSON `text`, allowing infinity and NaN. Raise `ValueError` if `text` is invalid."""
    text = text.removeprefix(BOM_UTF8)
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        if b"inf" in text or b"nan" in text or text.count(b"Inf") > text.count(b"Infinity"):
            text = _NON_FINITE_TOKEN.sub(lambda m: _JSON_SPELLINGS.get(m[0], m[0]), text)
        return from_json(text, allow_inf_nan=True, cache_strings=False)


def _describe_syntax_error(line: bytes, error: ValueError) -> str:
    hint = ""
    if b"\0" in line:
        hint = "; it has NUL bytes: send UTF-8 text, or set --format for binary vectors"
    elif b"}{" in line or line.strip() in (b"{", b"["):
        hint = "; write each message on one line, and end it with a newline"
    return f"not JSON: {str(error).replace('line 1 ', '')}{hint}"


class VectorDecoder:
    """Decodes fixed-size little-endian records, so an invalid record cannot misalign the rest."""

    def __init__(self, message_format: MessageFormat, default_track: TrackName) -> None:
        self._format, self._default_track = message_format, default_track
        self._record_bytes, self._remainder = message_format.record_bytes, b""

    def decode_chunk(self, chunk: bytes) -> list[Message]:
        data = self._remainder + chunk
        end = len(data) - len(data) % self._record_bytes
        self._remainder = data[end:]
        return self._decode_records(data, end)

    def decode_remainder(self) -> list[Message]:
        remainder, self._remainder = self._remainder, b""
        return self.decode_frame(remainder)

    def decode_frame(self, frame: bytes) -> list[Message]:
        if len(frame) > min(MAX_MESSAGE_BYTES, MAX_PROFILES_PER_MESSAGE * self._record_bytes):
            return [TOO_LARGE]
        if len(frame) % self._record_bytes:
            reason = (
                f"{len(frame):,} bytes are not a whole number of {self._format.name} vectors of "
                f"{self._format.cell_count:,} values; check --format, --cells and --numbered"
            )
            return [InvalidMessage(reason)]
        return self._decode_records(frame, len(frame))

    def _decode_records(self, data: bytes, end: int) -> list[Message]:
        arrival_time, size, dtype = perf_counter(), self._record_bytes, _DTYPES[self._format.name]
        starts = range(0, end, size)
        if self._format.is_numbered:
            words = np.frombuffer(data, "<u4", end // _TRACK_BYTES)
            tracks, offset = words[:: size // _TRACK_BYTES].tolist(), _TRACK_BYTES
        else:
            tracks, offset = [self._default_track] * len(starts), 0
        return [
            Profile(track, data[start + offset : start + size], dtype, arrival_time)
            for track, start in zip(tracks, starts, strict=True)
        ]
