import json
import struct
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from schemas.live import Enrolment, InvalidMessage, Profile
from schemas.reading import ReadOptions
from stages.ingest.live.decoding import MAX_MESSAGE_BYTES, TOO_LARGE, JsonDecoder, MessageFormat
from stages.ingest.live.gnuradio import GnuRadioDecoder
from stages.ingest.live.messages import parse_message
from stages.ingest.live.values import read_values

VALID_LINE = b'{"track": "a", "profile": [1, 2.5, 3]}'

# Sent by GNU Radio 3.10.12's PUSH sink: the vectors [1, 2] to [7, 8] as complex64, with tags that
# hold a tuple, a dictionary, vectors and a long, and `track` tags on the second and the fourth.
TAGGED = bytes.fromhex(
    "f05f0100000000000000000800000000000000000000000000000002000772785f74696d650c000000020b0000"
    "000000000005043fe0000000000000020003737263010000000000000002000164090702000162050000000000"
    "0000003ff0000000000000090702000161043ff80000000000000602000373726301000000000000000200057472"
    "61636b0200056e6f7274680200037372630200000000000000020001760a080000000201003f8000003f80000002"
    "0003737263020000000000000002000177080000000200000200037372630200000000000000020001630a0b0000"
    "0002010000000000000000003ff00000000000000000000000000000400000000000000002000373726303000000"
    "000000000200036269670d00000100000000000200037372630300000000000000020005747261636b0300000007"
    "0200037372630000803f000000000000004000000000000040400000000000008040000000000000a04000000000"
    "0000c040000000000000e040000000000000004100000000"
)


def get_values(profile):
    return np.frombuffer(profile.data, profile.dtype).tolist()


def decode_chunked_data(decoder, data, offsets):
    edges = [0, *sorted(offsets), len(data)]
    chunks = [data[start:stop] for start, stop in pairwise(edges)]
    return [
        message for chunk in chunks for message in decoder.decode_chunk(chunk)
    ] + decoder.decode_remainder()


@given(st.lists(st.integers(0, 130), max_size=8))
def test_json_decoder_is_independent_of_chunk_boundaries(offsets):
    data = b"\xef\xbb\xbf" + VALID_LINE + b"\r\n\n  \nnonsense\n" + VALID_LINE

    first, invalid, last = decode_chunked_data(JsonDecoder(3), data, offsets)

    assert get_values(first) == get_values(last) == [1, 2.5, 3]
    assert "not JSON" in invalid.reason


@given(st.lists(st.integers(0, 26), max_size=8))
def test_vector_decoder_is_independent_of_chunk_boundaries(offsets):
    data = struct.pack("<I2fI2f", 7, 1, 2, 9, 3, 4) + b"xx"

    *profiles, remainder = decode_chunked_data(
        MessageFormat("float32", 2, is_numbered=True).create_decoder("unused"), data, offsets
    )

    assert [(item.track, get_values(item)) for item in profiles] == [(7, [1, 2]), (9, [3, 4])]
    assert "2 bytes are not a whole number" in remainder.reason


def test_json_decoder_rejects_oversized_line_once_and_recovers():
    decoder = JsonDecoder(3)
    chunk = b"1" * (MAX_MESSAGE_BYTES // 4)
    rejections = [message for _ in range(12) for message in decoder.decode_chunk(chunk)]

    (next_message,) = decoder.decode_chunk(b"1\n" + VALID_LINE + b"\n")

    assert rejections == [TOO_LARGE]
    assert isinstance(next_message, Profile)


@pytest.mark.parametrize(
    ("body", "count"),
    [
        (VALID_LINE, 1),
        (json.dumps(json.loads(VALID_LINE), indent=2).encode(), 1),
        (VALID_LINE + b"\n" + VALID_LINE + b"\n", 2),
        (b"[%s, %s]" % (VALID_LINE, VALID_LINE), 2),
    ],
)
def test_decode_frame_accepts_object_array_or_lines(body, count):
    assert [type(message) for message in JsonDecoder(3).decode_frame(body)] == [Profile] * count


@pytest.mark.parametrize("body", [b"x\n" * 20_000, b"[" + b"{}," * 20_000 + b"{}]"])
def test_decode_frame_with_too_many_messages_returns_one_rejection(body):
    assert JsonDecoder(3).decode_frame(body) == [TOO_LARGE]


@pytest.mark.parametrize(
    "profile", [[[1, 2], [3, 4]], {"re": [1, 3], "im": [2, 4]}, np.array([1 + 2j, 3 + 4j])]
)
def test_parse_message_accepts_complex_pairs_parts_or_array(profile):
    assert get_values(parse_message({"track": 1, "profile": profile}, 2, 0.0)) == [1 + 2j, 3 + 4j]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"track": None}, '"track"'),
        ({"track": "x" * 201}, '"track"'),
        ({"track": True}, '"track"'),
        ({"profile": None}, "missing"),
        ({"profile": [1, 2]}, "2 values, not 3"),
        ({"profile": [1, "2", 3]}, "numbers"),
        ({"profile": [1, None, 3]}, "numbers"),
        ({"profile": [True, False, True]}, "numbers"),
        ({"profile": [[1, 2], [3], [4, 5]]}, "numbers"),
        ({"seq": -1}, '"seq"'),
        ({"t": []}, '"t"'),
        ({"enrol": "a\x1b[2J"}, "class name"),
        ({"enrol": "B", "track": None, "profile": None}, "requires a"),
    ],
)
def test_parse_message_invalid_field_reports_cause(change, reason):
    assert reason in parse_message(json.loads(VALID_LINE) | change, 3, 0.0).reason


SCALARS = st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=3)
JSON_VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.just("re"), inner)
)


@given(st.dictionaries(st.sampled_from(["track", "profile", "seq", "t", "enrol"]), JSON_VALUES))
def test_parse_message_arbitrary_input_does_not_raise(fields):
    assert isinstance(parse_message(fields, 2, 0.0), Profile | Enrolment | InvalidMessage)


def read_rows(rows, **options):
    profiles = [Profile("a", np.array(row, float).tobytes(), "d", 0.0) for row in rows]
    return read_values(profiles, ReadOptions(**options))


def test_read_values_reports_errors_by_row():
    values, errors = read_rows([[1, 2], [0, 0], [np.nan, 1], [-1, 2], [1e308, 5e307]])

    assert sorted(errors) == [2, 3]
    assert "--scale" in errors[3]
    assert values[[0, 4]].tolist() == [[0.5, 1], [1, 0.5]]


@pytest.mark.parametrize(("value", "scale"), [(0, "amplitude"), (0, "power"), (-np.inf, "db")])
def test_read_values_returns_zeros_for_empty_frame(value, scale):
    values, errors = read_rows([[value, value]], scale=scale)

    assert not errors
    assert values.tolist() == [[0, 0]]


@pytest.mark.parametrize(
    ("value", "cause"), [(np.nan, "is NaN"), (np.inf, "is infinite"), (30_000, "overflows")]
)
def test_read_values_reports_index_and_cause_of_non_finite_amplitude(value, cause):
    _, errors = read_rows([[-np.inf, 3, value]], scale="db")

    assert f"index 2 {cause}" in errors[0]


def test_read_values_converts_decibels_to_amplitudes():
    values, errors = read_rows([[-40, -20]], scale="db")

    assert not errors
    assert values[0] == pytest.approx([0.1, 1])


def test_read_values_rejects_sweep_without_phase():
    assert "phase" in read_rows([[1, 2]], domain="frequency")[1][0]


def test_gnuradio_decoder_skips_other_tags_and_retains_track_tag():
    decoder = GnuRadioDecoder(MessageFormat("complex64", 2))

    profiles = decoder.decode_frames([b"topic", TAGGED]) + decoder.decode_frames([TAGGED[-16:]])

    assert [message.track for message in profiles] == ["topic", "north", "north", 7, 7]
    assert [get_values(message) for message in profiles[:4]] == [[1, 2], [3, 4], [5, 6], [7, 8]]


def test_gnuradio_decoder_preserves_samples_starting_with_magic_number():
    body = b"\xf0\x5f\x01\x3f" + struct.pack("<7f", *range(1, 8))

    assert len(GnuRadioDecoder(MessageFormat("float32", 4)).decode_frames([body])) == 2


@given(st.binary(max_size=80), st.integers(3, len(TAGGED)))
def test_gnuradio_decoder_corrupt_header_does_not_raise(noise, length):
    GnuRadioDecoder(MessageFormat("complex64", 2)).decode_frames([TAGGED[:length] + noise])
