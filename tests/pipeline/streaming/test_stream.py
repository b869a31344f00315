import asyncio
import gc
import json

import numpy as np
import pytest

import pipeline
from pipeline import InputError, ReadOptions, Settings, StreamSettings
from pipeline.streaming import journal
from pipeline.streaming.processor import StreamProcessor
from pipeline.streaming.timings import LatencyHistogram
from pipeline.streaming.tracks import Track
from tests.pipeline.helpers import run_hrrp, run_hrrp_json
from tests.pipeline.streaming.helpers import (
    LABELS,
    SUPPORTS,
    get_answers,
    get_counts,
    get_events,
    get_profile,
    make_message,
    make_unknown_profile,
    read_files,
    run_stream,
    start_stream,
)

CLASSES = ("short", "long", "twin")


async def test_stream_answers_equal_classify_in_input_order():
    messages = [make_message(CLASSES[index % 3], index) for index in range(900)]

    events = await run_stream(messages)

    expected = await pipeline.classify_async(
        [message["profile"] for message in messages[:30]], SUPPORTS, LABELS
    )
    answers = get_answers(events)
    assert [(answer["track"], answer["seq"]) for answer in answers] == [
        (CLASSES[index % 3], index // 3) for index in range(900)
    ]
    assert [answer["label"] for answer in answers[:30]] == [
        prediction.label for prediction in expected
    ]
    assert [answer["track_label"] for answer in answers[-3:]] == list(CLASSES)
    assert all(("seq" in line) != ("event" in line) for line in events)
    assert get_counts(events[-1]) == (900, 0, 0)


async def test_answer_echoes_track_seq_and_time():
    (answer,) = get_answers(
        await run_stream([make_message("long", track=7, seq=41, t=1.5, extra="ignored")])
    )

    assert (answer["track"], answer["seq"], answer["t"]) == (7, 41, 1.5)


async def test_track_label_after_class_change_is_updated():
    messages = [
        make_message("short" if index < 100 else "twin", index, track="a") for index in range(250)
    ]

    answers = get_answers(await run_stream(messages))

    assert (answers[99]["track_label"], answers[-1]["track_label"]) == ("short", "twin")


@pytest.mark.parametrize("open_set", [False, True])
async def test_unknown_target_has_no_track_label_and_no_label_with_open_set(open_set):
    messages = [{"track": "x", "profile": make_unknown_profile(index)} for index in range(30)]

    last = get_answers(await run_stream(messages, settings=Settings(open_set=open_set)))[-1]

    assert last["track_label"] is None
    assert (last["label"] is None) == open_set


async def test_invalid_messages_are_counted_and_emit_rate_limited_events():
    invalid = [
        {"track": "long", "profile": [-1.0] * 128},
        "text",
        make_message("long", seq="first"),
    ]

    events = await run_stream([make_message("long"), *invalid * 400, make_message("long")])

    assert [answer["seq"] for answer in get_answers(events)] == [0, 1]
    assert get_counts(events[-1]) == (2, 0, 1200)
    assert 3 <= len(get_events(events, "rejected")) < 300


async def test_mixed_real_and_complex_profiles_have_equal_confidence():
    complex_message = {
        "track": "twin",
        "profile": get_profile("twin") * np.exp(1j * np.arange(128)),
    }

    first, second = get_answers(await run_stream([make_message("twin"), complex_message]))

    assert first["confidence"] == pytest.approx(second["confidence"], abs=1e-3)


async def test_frequency_domain_messages_are_transformed_to_range():
    messages = [{"track": name, "profile": np.fft.fft(get_profile(name))} for name in CLASSES]

    answers = get_answers(await run_stream(messages, reading=ReadOptions(domain="frequency")))

    assert tuple(answer["label"] for answer in answers) == CLASSES


async def test_profiles_on_different_grid_are_resampled():
    support = pipeline.load(SUPPORTS, LABELS, reading=ReadOptions(bandwidth=5e8))

    async def generate_upsampled_messages():
        for name in CLASSES:
            yield {"track": name, "profile": get_profile(name).repeat(2)}

    options, reading = StreamSettings(cells=256), ReadOptions(bandwidth=1e9)
    events = [
        event
        async for event in pipeline.stream(
            generate_upsampled_messages(), support, options=options, reading=reading
        )
    ]

    assert tuple(answer["label"] for answer in get_answers(events)) == CLASSES


async def test_data_file_replay_has_one_track_per_class(data):
    events = await run_stream(data)

    assert {
        event["track"]: event["track_label"] for event in get_events(events, "track_ended")
    } == {name: name for name in CLASSES}


async def test_replay_does_not_exceed_rate(data):
    events = await run_stream(data, options=StreamSettings(rate=200))

    assert events[-1]["elapsed_s"] >= 34 / 200
    assert get_counts(events[-1]) == (36, 0, 0)


async def test_idle_track_ends_and_restarts_at_seq_0(clock):
    async with start_stream(idle=100) as live:
        live.send_messages(make_message("long"))
        await live.wait_for_answers(1)
        clock.offset_s += 101
        ended = await live.wait_for_event("track_ended")
        live.send_messages(make_message("long"))
        answers = await live.wait_for_answers(2)

    assert (ended["reason"], ended["answered"]) == ("idle", 1)
    assert [answer["seq"] for answer in answers] == [0, 0]


async def test_evicted_tracks_lose_no_profile_and_are_garbage_collected():
    async with start_stream(max_tracks=10) as live:
        live.send_messages(*(make_message("long", track=index) for index in range(500)))
        await live.wait_for_answers(500)
        gc.collect()
        track_count = sum(type(item) is Track for item in gc.get_objects())

    assert track_count == 10
    assert len(get_events(live.events, "track_ended")) == 500


async def block_output(live, profile_count):
    """Pause the reader of `live`, send `profile_count` profiles, and wait for back-pressure."""

    def is_blocked():
        queues = live.stream.status()["queues"]
        return queues["output"] >= 1024 and queues["backlog"] >= 256

    live.reader_enabled.clear()
    live.send_messages(*[make_message("long")] * profile_count)
    await live.poll_until(is_blocked)


async def test_paused_reader_applies_back_pressure_and_expires_no_track(clock, monkeypatch):
    async def expire_tracks_and_notify(processor):
        await expire_idle_tracks(processor)
        expiry_checked.set()

    expire_idle_tracks, expiry_checked = StreamProcessor.expire_idle_tracks, asyncio.Event()
    monkeypatch.setattr(StreamProcessor, "expire_idle_tracks", expire_tracks_and_notify)
    async with start_stream(idle=100) as live:
        await block_output(live, 6000)
        clock.offset_s += 101
        expiry_checked.clear()
        await expiry_checked.wait()
        received = live.stream.status()["received"]
        live.reader_enabled.set()
        answers = await live.wait_for_answers(6000)

    assert received < 6000
    assert [answer["seq"] for answer in answers] == list(range(6000))


async def test_enrolment_applies_in_message_order_and_is_saved():
    unknown_messages = [
        {"track": "x", "profile": make_unknown_profile(index)} for index in range(10)
    ]
    messages = [*unknown_messages[:5], {"enrol": "comb", "track": "x"}, *unknown_messages[5:]]

    events = await run_stream(messages, save_support="more.npz")

    assert [answer["label"] == "comb" for answer in get_answers(events)] == [False] * 5 + [True] * 5
    assert get_answers(events)[-1]["track_label"] == "comb"
    assert get_events(events, "enrolled")[0]["saved"] == "more.npz"
    (prediction,) = await pipeline.classify_async([make_unknown_profile(99)], "more.npz")
    assert prediction.label == "comb"


async def test_enrol_method_adds_class_from_one_profile_during_iteration():
    async def generate_profiles():
        yield make_message("long")
        await enrolled.wait()
        yield {"track": "x", "profile": make_unknown_profile(1)}

    enrolled, labels = asyncio.Event(), []
    live = pipeline.stream(generate_profiles(), SUPPORTS, LABELS)
    async for line in live:
        if "seq" in line:
            labels.append(line["label"])
        if len(labels) == 1 and not enrolled.is_set():
            with pytest.raises(InputError, match="no live track"):
                await live.enrol("comb", track="nobody")
            await live.enrol("comb", profile=make_unknown_profile(0))
            enrolled.set()

    assert labels == ["long", "comb"]


@pytest.mark.parametrize("label", ["Long", "none of these"])
async def test_enrolment_with_ambiguous_label_is_rejected(label):
    events = await run_stream([{"enrol": label, "profile": make_unknown_profile()}])

    assert "cannot enrol" in get_events(events, "rejected")[0]["reason"]


async def test_save_support_to_existing_file_requires_overwrite(data):
    with pytest.raises(InputError, match="--overwrite"):
        await run_stream([], save_support=data)


async def test_unsaved_enrolment_emits_write_failed_and_is_applied(data):
    messages = [
        {"enrol": "comb", "profile": make_unknown_profile()},
        {"track": "x", "profile": make_unknown_profile(1)},
    ]

    events = await run_stream(messages, save_support=data / "below a file.npz")

    assert get_events(events, "write_failed")
    assert get_events(events, "enrolled")[0]["saved"] is None
    assert get_answers(events)[0]["label"] == "comb"


async def test_source_exception_propagates_to_caller():
    async def generate_message_then_raise():
        yield make_message("long")
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        await run_stream(generate_message_then_raise())


async def test_aclose_releases_listener_port():
    live = pipeline.stream("http://127.0.0.1:0", SUPPORTS, LABELS)
    port = int((await anext(live))["source"].rpartition(":")[2])

    await live.aclose()

    with pytest.raises(ConnectionRefusedError):
        await asyncio.open_connection("127.0.0.1", port)


async def test_output_directory_contains_timings_and_log_but_no_profiles():
    await run_stream([make_message("long", index) for index in range(50)] + ["bad"], out="live")

    written = read_files("live")
    assert set(written) - {"run.lock"} == {"timings.json", "events.jsonl"}
    (matcher,) = json.loads(written["timings.json"])["models"]
    assert sum(count for _, count in matcher["histograms"]["total"]) == 50
    for trace in matcher["recent"]:
        total = trace["ms"].pop("total")
        assert sum(trace["ms"].values()) == pytest.approx(total)
    logged = [json.loads(line)["event"] for line in written["events.jsonl"].splitlines()]
    assert logged == ["started", "rejected", "track_ended", "summary"]


async def test_trace_of_running_stream_reports_slow_reader(clock, monkeypatch):
    async def flush_files_and_notify(instance, timings):
        await flush_files(instance, timings)
        if timings["status"]["output_blocked_s"] >= 1000:
            flushed.set()

    flush_files, flushed = journal.Journal.flush_files, asyncio.Event()
    monkeypatch.setattr(journal.Journal, "flush_files", flush_files_and_notify)
    async with start_stream(out="live", idle=10_000) as live:
        await block_output(live, 3000)
        clock.offset_s += 1000
        live.reader_enabled.set()
        await flushed.wait()
        assert run_hrrp_json("trace", "live")["models"][0]["calls"]

    assert "reader of the output" in run_hrrp("trace", "live").stdout
    assert run_hrrp_json("trace", "live")["models"][0]["ms"]["total"]["p99"] > 0


async def test_recording_replays_with_same_answers():
    messages = [make_message(CLASSES[index % 3], index) for index in range(30)]
    first = get_answers(await run_stream(messages, out="live", options=StreamSettings(record=True)))

    second = get_answers(await run_stream("live/profiles.jsonl"))

    assert [(answer["seq"], answer["label"]) for answer in second] == [
        (answer["seq"], answer["label"]) for answer in first
    ]


async def test_event_log_rotation_retains_backup_count_files(monkeypatch):
    monkeypatch.setattr(journal, "MAX_LOG_BYTES", 500)
    monkeypatch.setattr(journal, "LOG_BACKUP_COUNT", 2)
    for _ in range(5):
        await run_stream([make_message("long")], out="live")

    assert sum(name.startswith("events.jsonl") for name in read_files("live")) == 3


async def test_unwritable_log_emits_write_failed_and_stream_continues(tmp_path):
    (tmp_path / "live/events.jsonl").mkdir(parents=True)

    events = await run_stream([make_message("long")], out="live")

    assert len(get_events(events, "write_failed")) == 1
    assert get_counts(events[-1]) == (1, 0, 0)


def test_histogram_percentiles_are_within_one_percent():
    values = np.random.default_rng(0).lognormal(2, 2, 50_000)
    histogram = LatencyHistogram()
    histogram.add_values(values)

    expected = np.percentile(values, [50, 95, 99])
    assert list(histogram.compute_percentiles().values()) == pytest.approx(expected, rel=0.012)
