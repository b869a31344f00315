import numpy as np

import pipeline
from tests.pipeline.streaming.helpers import (
    LABELS,
    SUPPORTS,
    get_answers,
    get_counts,
    get_events,
    make_message,
    make_noise,
    make_unknown_profile,
    run_stream,
)

EMPTY = np.zeros(128)


def make_messages(track, profiles):
    return [{"track": track, "profile": profile} for profile in profiles]


async def test_track_during_long_no_target_sequence_retains_label():
    target = [make_message("twin", index) for index in range(10)]

    events = await run_stream(target + make_messages("twin", map(make_noise, range(2000))))

    gap_answers = get_answers(events)[10:]
    assert {answer["track_label"] for answer in gap_answers} == {"twin"}
    assert sum(answer["outcome"] == "no_target" for answer in gap_answers) >= 0.97 * len(
        gap_answers
    )
    assert get_counts(events[-1]) == (2010, 0, 0)


async def test_all_zero_profile_is_no_target_and_adds_no_evidence():
    target = [make_message("long", index) for index in range(4)]

    events = await run_stream([*target[:2], *make_messages("long", [EMPTY]), *target[2:]])

    actual, expected = get_answers(events), get_answers(await run_stream(target))
    dropout = actual.pop(2)
    assert dropout["outcome"] == "no_target"
    assert (dropout["label"], dropout["confidence"]) == (None, None)
    assert dropout["track_confidence"] == actual[1]["track_confidence"]
    assert [answer["track_confidence"] for answer in actual] == [
        answer["track_confidence"] for answer in expected
    ]
    assert {answer["outcome"] for answer in actual} == {"answered"}
    assert (events[-1]["answered"], events[-1]["no_target"]) == (5, 1)


async def test_noise_only_track_has_no_label():
    events = await run_stream(make_messages("noise", map(make_noise, range(2000))))

    assert {answer["track_label"] for answer in get_answers(events)} == {None}


async def test_enrolment_uses_only_profiles_with_target():
    messages = [
        *make_messages("x", [make_unknown_profile(), EMPTY, make_noise()]),
        *make_messages("empty", [EMPTY]),
        {"enrol": "comb", "track": "x"},
        {"enrol": "other", "track": "empty"},
        {"enrol": "other", "profile": make_noise()},
        {"enrol": "other", "profile": EMPTY},
    ]

    events = await run_stream(messages)

    assert [(event["track"], event["added"]) for event in get_events(events, "enrolled")] == [
        ("x", 1)
    ]
    assert ["target" in event["reason"] for event in get_events(events, "rejected")] == [True] * 3


async def test_noise_on_different_grid_is_no_target():
    support = pipeline.load(SUPPORTS, LABELS, reading=pipeline.ReadOptions(bandwidth=5e8))
    noise = [make_noise(seed)[:96] for seed in range(200)]
    source = pipeline.load(noise, reading=pipeline.ReadOptions(bandwidth=1e9))

    events = [line async for line in pipeline.stream(source, support)]

    assert events[-1]["no_target"] >= 0.97 * len(noise)
