"""The message format of GNU Radio's ZeroMQ stream sinks.

With "Pass Tags" on, a header precedes the vectors: a magic number, the first vector's offset, the
tag count, and for each tag its vector's offset and three values in GNU Radio's PMT encoding.
"""

import struct
from codecs import BOM_UTF8
from collections.abc import Sequence
from contextlib import suppress
from io import BytesIO

from schemas.live import MAX_NAME_LENGTH, Message, Profile, TrackName
from stages.ingest.live.decoding import MessageFormat

_TRACK_TAG = "track"
_MAX_BINARY_TOPIC_BYTES = 16
_MAGIC = b"\xf0\x5f\x01"
_SYMBOL, _UNIFORM_VECTOR = 0x02, 0x0A
_INTEGER_FORMATS = {0x03: ">i", 0x0B: ">Q", 0x0D: ">q"}
_SCALAR_BYTES = {0x00: 0, 0x01: 0, 0x04: 8, 0x05: 16, 0x06: 0}  # true, false, real, complex, nil
_PAIRS = (0x07, 0x09)  # a dictionary is a list of pairs
_SEQUENCES = (0x08, 0x0C)
_ITEM_BYTES = (1, 1, 2, 2, 4, 4, 8, 8, 4, 8, 8, 16)


class GnuRadioDecoder:
    """Decodes multipart messages. A vector's track is the latest `track` tag, else the topic."""

    def __init__(self, message_format: MessageFormat) -> None:
        self._format = message_format
        self._tagged_track: TrackName | None = None

    def decode_frames(self, frames: Sequence[bytes]) -> list[Message]:
        topic = ""
        if len(frames) > 1 and self._is_topic(frames[0]):
            topic = frames[0].decode(errors="backslashreplace")[:MAX_NAME_LENGTH]
            frames = frames[1:]
        decoder = self._format.create_decoder(topic or "zmq")
        messages: list[Message] = []
        track_by_index: dict[int, TrackName] = {}
        for frame in frames:
            body, tags = self._split_header(frame)
            track_by_index |= {len(messages) + index: track for index, track in tags.items()}
            messages += decoder.decode_frame(body)
        if track_by_index or self._tagged_track is not None:
            for index, message in enumerate(messages):
                self._tagged_track = track_by_index.get(index, self._tagged_track)
                if self._tagged_track is not None and isinstance(message, Profile):
                    message.track = self._tagged_track
        return messages

    def _is_topic(self, frame: bytes) -> bool:
        """Return whether the first `frame` is text or a short binary key rather than data."""
        if self._format.name == "json":
            return not frame.removeprefix(BOM_UTF8).lstrip().startswith((b"{", b"["))
        if len(frame) % self._format.record_bytes == 0:
            return len(frame) <= MAX_NAME_LENGTH and _is_text(frame)
        return len(frame) <= _MAX_BINARY_TOPIC_BYTES or _is_text(frame.strip().rstrip(b"\0"))

    def _split_header(self, frame: bytes) -> tuple[bytes, dict[int, TrackName]]:
        """Split `frame` into vectors and track tags. Samples may start with `_MAGIC` by chance."""
        if frame.startswith(_MAGIC) and self._format.name != "json":
            with suppress(struct.error, LookupError):
                length, tags = _read_header(BytesIO(frame))
                if (len(frame) - length) % self._format.record_bytes == 0 and length <= len(frame):
                    return frame[length:], tags
        return frame, {}


def _is_text(frame: bytes) -> bool:
    return frame.decode(errors="surrogateescape").isprintable()


def _read_header(data: BytesIO) -> tuple[int, dict[int, TrackName]]:
    """Read a header from `data`; return its size in bytes and its track tags by vector index."""
    data.seek(len(_MAGIC))
    first_offset, tag_count = _read_integer(data, "<Q"), _read_integer(data, "<Q")
    tags = {}
    for _ in range(tag_count):
        index = _read_integer(data, "<Q") - first_offset
        key, value, _sender = _read_value(data), _read_value(data), _read_value(data)
        if key == _TRACK_TAG and value is not None:
            tags[index] = value
    return data.tell(), tags


def _read_value(data: BytesIO) -> TrackName | None:
    """Consume one PMT value from `data`; return a symbol or an integer, else None."""
    value: TrackName | None = None
    pending_count, read_count = 1, 0
    while pending_count:
        type_code = _read_integer(data, "B")
        pending_count, read_count = pending_count - 1, read_count + 1
        if type_code == _SYMBOL:
            value = data.read(_read_integer(data, ">H"))[:MAX_NAME_LENGTH].decode(errors="replace")
        elif type_code in _INTEGER_FORMATS:
            value = _read_integer(data, _INTEGER_FORMATS[type_code])
        elif type_code in _PAIRS:
            pending_count += 2
        elif type_code in _SEQUENCES:
            pending_count += _read_integer(data, ">I")
        elif type_code == _UNIFORM_VECTOR:
            size = _ITEM_BYTES[_read_integer(data, "B") & 0x7F] * _read_integer(data, ">I")
            data.seek(_read_integer(data, "B") + size, 1)
        else:
            data.seek(_SCALAR_BYTES[type_code], 1)
    return value if read_count == 1 else None


def _read_integer(data: BytesIO, struct_format: str) -> int:
    return int(struct.unpack(struct_format, data.read(struct.calcsize(struct_format)))[0])
