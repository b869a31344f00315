import json

import numpy as np
import pytest

from tests.stages.ingest.files.samples import (
    ECHOES,
    LABELS,
    PROFILES,
    assert_dataset_equal,
    get_error_message,
    read_source,
)

TRACKS = ["a"] * 6 + [7] * 6


def save_lines(path, records):
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(f"{json.dumps(record)}\n" for record in records))
    return path


def make_recording(profiles=PROFILES):
    """Return `profiles` as recording lines of version 0.1.0, which have no `outcome`."""
    return [
        {"track": track, "seq": seq, "label": label, "confidence": 0.9, "track_label": label}
        | {"track_confidence": 0.9, "t": seq / 4, "latency_ms": 1.5, "profile": profile}
        for seq, (track, label, profile) in enumerate(
            zip(TRACKS, LABELS.tolist(), profiles.tolist(), strict=False)
        )
    ]


def test_recorded_prediction_is_not_read_as_label(tmp_path):
    dataset = read_source(save_lines(tmp_path / "profiles.jsonl", make_recording()))

    assert_dataset_equal(dataset, labels=None)
    assert dataset.track.tolist() == list(map(str, TRACKS))
    np.testing.assert_array_equal(dataset.time_s, np.arange(12) / 4)
    assert "--labels label" in dataset.reading


@pytest.mark.parametrize(
    ("key", "expected"), [("label", LABELS), ("track_label", LABELS), ("track", TRACKS)]
)
def test_labels_option_selects_recorded_key(tmp_path, key, expected):
    path = save_lines(tmp_path / "profiles.jsonl", make_recording())

    assert_dataset_equal(read_source(path, labels=key), labels=expected)


def test_output_directories_are_classes(tmp_path):
    for name, profiles in {"An26": PROFILES[:4], "F15": PROFILES[4:8]}.items():
        save_lines(tmp_path / name / "profiles.jsonl", make_recording(profiles))
        save_lines(tmp_path / name / "events.jsonl", [{"event": "started"}])
        save_lines(tmp_path / name / "calls.jsonl", [{"event": "verdict"}])

    assert_dataset_equal(read_source(tmp_path), PROFILES[:8], LABELS[:8])


@pytest.mark.parametrize(
    "encode_profile",
    [
        lambda row: {"re": row.real.tolist(), "im": row.imag.tolist()},
        lambda row: np.column_stack([row.real, row.imag]).tolist(),
    ],
)
def test_message_label_without_predictions_is_read_as_class(tmp_path, encode_profile):
    pairs = zip(LABELS.tolist(), ECHOES, strict=True)
    records = [{"label": label, "profile": encode_profile(row)} for label, row in pairs]

    assert_dataset_equal(read_source(save_lines(tmp_path / "a.ndjson", records)), ECHOES)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ('{"track": "a", "profile": [1, 2', "line 13 is not JSON"),
        ("[1, 2]", "line 13 is not an object"),
        ('{"track": "a"}', 'line 13 has no "profile"'),
        ('{"profile": [1, null]}', "line 13 .* not numbers"),
        ('{"profile": [1, 2, 3]}', "profile 13 has 3 cells"),
    ],
)
def test_invalid_line_error_reports_line_and_cause(tmp_path, line, expected):
    path = save_lines(tmp_path / "a.jsonl", make_recording())
    path.write_text(path.read_text() + line)

    with pytest.raises(ValueError, match=expected):
        read_source(path)


def test_event_log_without_profiles_error_suggests_record_option(tmp_path):
    path = save_lines(tmp_path / "events.jsonl", [{"event": "started"}])

    assert "--record" in get_error_message(path)
