import asyncio
import json
import os

import pytest

from pipeline import Entrant, StreamSettings
from pipeline.streaming import llm_scheduler
from pipeline.streaming.call_queue import HOUR_S, TrackCallQueue
from pipeline.streaming.tracks import Track
from tests.mocks import faults
from tests.mocks.provider import Delays
from tests.pipeline.streaming.helpers import (
    get_answers,
    get_counts,
    get_events,
    make_message,
    read_files,
    run_stream,
    start_stream,
)


@pytest.fixture
def model(mock):
    return Entrant(name="openai/mock", base_url=mock.get_base_url(), retries=0, price=(1, 1))


def make_track(name="a", confidence=1.0):
    return Track(name, evidence_count=1, label="long", confidence=confidence)


def simulate_call(queue, tracks, now):
    """Add evidence to `tracks`, complete the next due call, and return its reason or None."""
    for track in tracks:
        track.evidence_count += 1
    queue.enqueue_tracks(tracks, now)
    if call := queue.pop_due_call(now):
        queue.finish_call(call, now, is_done=True, is_sent=True)
    return call and call.reason


def test_call_queue_confident_track_is_called_when_new_and_after_change_and_gap():
    queue, track = TrackCallQueue(StreamSettings(ask_gap=5), None), make_track()

    reasons = [simulate_call(queue, [track], 0), simulate_call(queue, [track], 1)]
    track.label = None
    reasons += [
        simulate_call(queue, [track], 2),
        simulate_call(queue, [], 5),
        simulate_call(queue, [track], 1000),
    ]

    assert reasons == ["new", None, None, "changed", None]


def test_call_queue_uncertain_track_is_called_with_exponential_backoff():
    queue, track = TrackCallQueue(StreamSettings(ask_gap=5), None), make_track(confidence=0.5)

    assert [now for now in range(200) if simulate_call(queue, [track], now)] == [0, 20, 60, 140]


def test_call_queue_never_exceeds_hourly_limit():
    queue, tracks = (
        TrackCallQueue(StreamSettings(), None),
        [make_track(index) for index in range(400)],
    )

    times = [now for now in range(0, 9000, 10) if simulate_call(queue, tracks, now)]

    assert len(times) > 240
    assert min(late - early for early, late in zip(times, times[120:], strict=False)) == HOUR_S


def test_call_queue_reserves_half_of_hourly_limit_for_new_tracks():
    queue, track = (
        TrackCallQueue(StreamSettings(calls_per_hour=10, ask_gap=0), None),
        make_track(confidence=0.5),
    )

    assert sum(bool(simulate_call(queue, [track], now)) for now in range(100)) == 5
    assert simulate_call(queue, [track, make_track("b")], 100) == "new"


async def test_verdict_for_unparsed_reply_has_explanation_and_no_error(model, mock):
    mock.answer = "Who knows?"

    (verdict,) = get_events(await run_stream([make_message("long", 0)], model=model), "verdict")

    assert (verdict["outcome"], verdict["label"], verdict["problem"]) == ("unparsed", None, None)
    assert verdict["explanation"] == "Who knows?"


async def test_verdict_is_emitted_after_end_of_input(model, mock):
    mock.delays = Delays(first_byte=0.2)
    mock.answer = "Predicted Target Class: twin\nRationale: Two close pairs."

    events = await run_stream([make_message("long", index) for index in range(20)], model=model)

    (verdict,) = get_events(events, "verdict")
    assert (verdict["track"], verdict["label"], verdict["asked_because"]) == ("long", "twin", "new")
    assert "Two close pairs" in verdict["explanation"]
    assert "seq" not in verdict
    assert get_answers(events)[-1]["track_label"] == "long"
    assert events[-1]["llm"]["cost_usd"] > 0


async def test_queued_call_uses_newest_profile_of_track(model, mock):
    mock.enqueue_steps(faults.Drop(after_s=1))
    async with start_stream(model=model.model_copy(update={"concurrency": 1})) as live:
        live.send_messages(make_message("long"))
        await live.poll_until(lambda: mock.requests)
        live.send_messages(*(make_message("twin", index) for index in range(5)))
        await live.wait_for_event("verdict", 2)

    assert get_events(live.events, "verdict")[1]["at_seq"] == 4


async def test_unresponsive_provider_delays_no_answer_and_is_skipped_after_linger(model, mock):
    async def generate_profiles():
        yield make_message("long")
        await request_received.wait()
        for index in range(100):
            yield make_message("long", index)

    def hang_after_request(_):
        loop.call_soon_threadsafe(request_received.set)
        return faults.HANG

    loop, request_received = asyncio.get_running_loop(), asyncio.Event()
    mock.answer = hang_after_request

    events = await run_stream(generate_profiles(), model=model, options=StreamSettings(linger=0.05))

    assert get_counts(events[-1]) == (101, 0, 0)
    assert [event["outcome"] for event in get_events(events, "verdict")] == ["skipped"]


async def test_scheduler_after_outage_retries_with_exponential_backoff(model, mock, monkeypatch):
    monkeypatch.setattr(llm_scheduler, "MIN_BACKOFF_S", 0.01)
    mock.enqueue_steps(faults.NO_QUOTA, faults.NO_QUOTA)
    async with start_stream(model=model, ask_gap=0) as live:
        live.send_messages(make_message("long"))
        verdict = await live.wait_for_event("verdict", 3)

    assert [event["retry_in_s"] for event in get_events(live.events, "llm_paused")] == [0.01, 0.02]
    assert verdict["outcome"] == "answered"


async def test_hourly_limit_caps_requests_and_emits_llm_paused(model, mock):
    messages = [make_message("long", track=index) for index in range(20)]

    events = await run_stream(messages, model=model, options=StreamSettings(calls_per_hour=3))

    assert len(mock.requests) == 3
    assert "--calls-per-hour" in get_events(events, "llm_paused")[0]["reason"]


async def test_cost_cap_stops_calls_but_not_answers(model, mock):
    async with start_stream(model=model, max_cost=1e-9) as live:
        live.send_messages(make_message("long"))
        paused = await live.wait_for_event("llm_paused")
        live.send_messages(make_message("twin"))
        await live.wait_for_answers(2)

    assert "--max-cost" in paused["reason"]
    assert not mock.requests


@pytest.mark.parametrize("record", [False, True])
async def test_journal_writes_prompts_replies_and_cache_only_with_record(model, record):
    await run_stream(
        [make_message("long")], model=model, out="live", options=StreamSettings(record=record)
    )

    written = b"".join(read_files("live").values()).decode()
    assert ("Candidate classes" in written) == ("listed first" in written) == record
    assert bool(read_files(os.environ["HRRP_CACHE_DIR"])) == record
    _, llm = json.loads(read_files("live")["timings.json"])["models"]
    assert set(llm["ms"]) == {"queue", "limit", "connect", "first_byte", "body", "backoff", "total"}


@pytest.mark.parametrize(("max_cost", "call_count"), [(None, 2), (5.0, 1)])
async def test_cancelled_calls_are_billed_at_worst_case_cost(model, mock, max_cost, call_count):
    mock.answer = faults.HANG
    async with start_stream(model=model, max_cost=max_cost, linger=0) as live:
        live.send_messages(*(make_message("long", track=index) for index in range(call_count)))
        await live.poll_until(lambda: len(mock.requests) == call_count)

    verdicts, summary = get_events(live.events, "verdict"), live.events[-1]["llm"]
    assert [verdict["outcome"] for verdict in verdicts] == ["skipped"] * call_count
    assert all(verdict["cost_usd"] > 0 for verdict in verdicts)
    expected_usd = pytest.approx(sum(verdict["cost_usd"] for verdict in verdicts))
    assert (summary["cost_usd"], summary["cancelled_cost_usd"]) == (expected_usd, expected_usd)
    assert (summary["cancelled"], summary["in_flight"]) == (call_count, 0)


async def test_scheduler_skips_profiles_without_target(model, mock):
    empty = [0.0] * 128
    messages = [{"track": "empty", "profile": empty}, make_message("long")]

    events = await run_stream([*messages, {"track": "long", "profile": empty}], model=model)

    assert [(verdict["track"], verdict["at_seq"]) for verdict in get_events(events, "verdict")] == [
        ("long", 0)
    ]
    assert len(mock.requests) == 1
