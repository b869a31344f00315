"""Decoding of the output of Python, numpy, MATLAB and ZeroMQ senders."""

import json
import struct

import numpy as np
import pytest

from stages.ingest.live.decoding import JsonDecoder, MessageFormat
from stages.ingest.live.gnuradio import GnuRadioDecoder
from stages.ingest.live.replay import read_file
from tests.stages.ingest.live.test_decoding import TAGGED, get_values

VECTORS = [np.arange(index, index + 8, dtype="<f4").tobytes() for index in range(3)]


@pytest.fixture(params=["decode_chunk", "decode_frame"])
def decode_line(request):
    """Return a function that decodes a line as a byte stream, or as a message frame."""
    return lambda text: getattr(JsonDecoder(3), request.param)(text.encode() + b"\n")


@pytest.mark.parametrize("token", ["-Infinity", "-Inf", "-inf", "-1e999"])
def test_json_decoder_parses_negative_infinity_and_preserves_strings(decode_line, token):
    (profile,) = decode_line(f'{{"track": "a \\" inf nan", "profile": [{token}, 2, 3]}}')

    assert (profile.track, get_values(profile)) == ('a " inf nan', [-np.inf, 2, 3])


@pytest.mark.parametrize("token", ["NaN", "nan", "-nan"])
def test_json_decoder_nan_outside_profile_is_ignored(decode_line, token):
    (profile,) = decode_line(f'{{"track": 1, "profile": [1, 2, 3], "t": {token}, "x": {token}}}')

    assert (get_values(profile), profile.t) == ([1, 2, 3], None)


def test_json_decoder_converts_integral_floats_to_integers(decode_line):
    (profile,) = decode_line('{"track": 7.0, "seq": 1.0E+6, "profile": [1, 2, 3]}')

    assert (repr(profile.track), repr(profile.seq)) == ("7", "1000000")


@pytest.mark.parametrize("matrix", [[[1, 2, 3]], [[1], [2], [3]]])
def test_json_decoder_row_or_column_matrix_returns_one_profile(decode_line, matrix):
    (profile,) = decode_line(json.dumps({"track": 1, "profile": matrix}))

    assert get_values(profile) == [1, 2, 3]


def test_json_decoder_single_line_array_returns_one_message_per_element(decode_line):
    messages = decode_line(json.dumps([{"track": name, "profile": [1, 2, 3]} for name in "ab"]))

    assert [message.track for message in messages] == ["a", "b"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"track": 1.5, "profile": [1, 2, 3]}', '"track"'),
        ('{"track": 1e17, "profile": [1, 2, 3]}', '"track"'),
        ('{"track": 1, "seq": NaN, "profile": [1, 2, 3]}', '"seq"'),
        ('{"track": 1, "profile": [null, 2, 3]}', "ConvertInfAndNaN"),
        ('{"track": 1, "profile": "[1. 2. 3.]"}', "tolist()"),
        ('{"track": 1, "profile": [[1, 2, 3], [4, 5, 6]]}', "shape (2, 3)"),
        ('{"track": 1}{"track": 2}', "newline"),
        ('{\0"\0', "UTF-8"),
    ],
)
def test_json_decoder_invalid_message_reports_cause(decode_line, text, cause):
    (message,) = decode_line(text)

    assert cause in message.reason


@pytest.mark.parametrize(("indent", "separator"), [(2, None), (None, None), (None, "\n")])
async def test_read_file_accepts_json_array(tmp_path, indent, separator):
    objects = [{"track": index, "profile": [-np.inf, 2, 3]} for index in range(300)]
    lines = [json.dumps([fields]) for fields in objects]
    path = tmp_path / "messages.json"
    path.write_text(separator.join(lines) if separator else json.dumps(objects, indent=indent))

    tracks = [
        message.track
        async for batch in read_file(str(path), MessageFormat("json", 3))
        for message in batch
    ]

    assert tracks == list(range(300))


@pytest.mark.parametrize(
    ("prefix", "track"),
    [
        ([], "zmq"),
        ([b""], "zmq"),
        ([b"north"], "north"),
        ([b"north", b""], "north"),
        ([b"n" * len(VECTORS[0])], "n" * len(VECTORS[0])),
        ([b"\x81"], "\\x81"),
    ],
)
def test_gnuradio_decoder_decodes_every_frame_after_topic(prefix, track):
    profiles = GnuRadioDecoder(MessageFormat("float32", 8)).decode_frames([*prefix, *VECTORS])

    assert [(message.track, message.data) for message in profiles] == [
        (track, vector) for vector in VECTORS
    ]


@pytest.mark.parametrize("index", [0, 1, 2])
def test_gnuradio_decoder_rejects_only_truncated_frame(index):
    frames = [*VECTORS[:index], VECTORS[index][:-4], *VECTORS[index + 1 :]]

    messages = GnuRadioDecoder(MessageFormat("float32", 8)).decode_frames(frames)

    assert [hasattr(message, "reason") for message in messages] == [
        other == index for other in range(3)
    ]


def test_gnuradio_decoder_decodes_every_json_frame():
    frames = [json.dumps({"track": name, "profile": [1, 2]}).encode() for name in "abc"]
    decoder = GnuRadioDecoder(MessageFormat("json", 2))

    messages = decoder.decode_frames(frames) + decoder.decode_frames([b"topic", *frames])

    assert [message.track for message in messages] == list("abcabc")


@pytest.mark.parametrize("frames", [[TAGGED], [TAGGED[:-64], TAGGED[-64:-32], TAGGED[-32:]]])
def test_gnuradio_decoder_applies_tags_across_frames(frames):
    profiles = GnuRadioDecoder(MessageFormat("complex64", 2)).decode_frames(
        [struct.pack("<4f", 1, 2, 3, 4), *frames]
    )

    assert [message.track for message in profiles] == ["zmq", "zmq", "north", "north", 7]
