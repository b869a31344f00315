"""The diagnosis of runs and streams, on constructed timings."""

import json

import numpy as np
import pytest

from pipeline.store.format import STREAM_TIMINGS_FILE_NAME
from pipeline.telemetry.diagnosis import diagnose_calls
from pipeline.telemetry.stream_trace import trace_stream
from schemas.plan import Entrant
from schemas.traces import ATTEMPT_PHASES

STREAM_STAGES = ("extract", "match", "aggregate", "output")


def diagnose_phases(phase_ms, throttled_count=0, delayed_by=None, **model_options):
    """Diagnose 100 calls that each have the durations in `phase_ms`."""
    model = Entrant(name="openai/m", **model_options)
    columns = ("queue", *ATTEMPT_PHASES, "attempts", "throttled")
    calls = np.zeros(100, [(name, float) for name in columns])
    for phase in phase_ms.keys() - {"store"}:
        calls[phase] = phase_ms[phase]
    calls["throttled"][:throttled_count] = 1
    calls["attempts"] = 1 + calls["throttled"]
    last_sample = {
        "held_by_cap": delayed_by == "cap",
        "lanes": {model.title: {"held_by_headers": delayed_by == "headers"}},
    }
    return diagnose_calls(model, calls, phase_ms.get("store", 0), last_sample)


@pytest.mark.parametrize("throttled_count", [0, 3, 50])
@pytest.mark.parametrize("largest_phase", [*ATTEMPT_PHASES, "store"])
def test_run_diagnosis_names_largest_phase(largest_phase, throttled_count):
    phase_ms = dict.fromkeys([*ATTEMPT_PHASES, "store"], 243) | {largest_phase: 392}

    _, diagnosis = diagnose_phases(phase_ms, throttled_count)

    assert f"largest phase of a call is {largest_phase}, at 392 of 1,607 ms" in diagnosis


@pytest.mark.parametrize("concurrency", [None, 8])
@pytest.mark.parametrize(
    ("first_byte_ms", "limit_ms", "expected_prefix"),
    [(392, 243, "the provider:"), (95, 230, "the provider's rate limit:")],
)
def test_diagnosis_reports_few_429s_only_if_limit_is_largest_phase(
    first_byte_ms, limit_ms, expected_prefix, concurrency
):
    phase_ms = {"queue": 5000, "first_byte": first_byte_ms, "limit": limit_ms}

    cause, diagnosis = diagnose_phases(phase_ms, throttled_count=3, concurrency=concurrency)

    assert cause == "provider"
    assert diagnosis.startswith(expected_prefix)


@pytest.mark.parametrize(
    ("options", "expected_cause", "expected_text"),
    [
        ({"rpm": 500}, "our_limit", "--rpm 500"),
        ({"rpm": 500, "throttled_count": 1}, "our_limit", "--rpm 500"),
        ({"rpm": 500, "throttled_count": 30}, "provider", "30 429s"),
        ({"delayed_by": "headers"}, "provider", "headers"),
        ({"delayed_by": "cap", "throttled_count": 1}, "our_limit", "--max-cost"),
        ({}, "our_limit", "set --concurrency"),
    ],
)
def test_limiter_wait_is_attributed_to_binding_limit(options, expected_cause, expected_text):
    cause, diagnosis = diagnose_phases({"limit": 230, "first_byte": 95}, **options)

    assert cause == expected_cause
    assert expected_text in diagnosis


@pytest.mark.parametrize(("concurrency", "expected_cause"), [(2, "our_limit"), (None, "provider")])
def test_diagnosis_reports_queue_only_with_fixed_concurrency(concurrency, expected_cause):
    cause, _ = diagnose_phases({"queue": 900, "first_byte": 100}, concurrency=concurrency)

    assert cause == expected_cause


def diagnose_stream(directory, dropped_count, largest_stage="match", largest_phase="first_byte"):
    def make_model_timings(name, phases, largest):
        ms = {phase: {"p50": 9 if phase == largest else 5} for phase in ("queue", *phases)}
        return {"model": name, "calls": 10, "ms": ms}

    timings = {
        "status": {"output_blocked_s": 0, "elapsed_s": 9, "dropped": dropped_count, "llm": None},
        "models": [
            make_model_timings("matcher", STREAM_STAGES, largest_stage),
            make_model_timings("openai/m", ATTEMPT_PHASES, largest_phase),
        ],
    }
    (directory / STREAM_TIMINGS_FILE_NAME).write_text(json.dumps(timings))
    trace = trace_stream(directory)
    return trace["cause"], trace["diagnosis"]


@pytest.mark.parametrize("stage", STREAM_STAGES)
def test_overloaded_stream_diagnosis_names_largest_stage(tmp_path, stage):
    cause, diagnosis = diagnose_stream(tmp_path, dropped_count=7, largest_stage=stage)

    assert cause == "stage"
    assert diagnosis.startswith(f"The bottleneck was the {stage} stage")


@pytest.mark.parametrize("phase", ATTEMPT_PHASES)
def test_stream_diagnosis_names_largest_llm_phase(tmp_path, phase):
    cause, diagnosis = diagnose_stream(tmp_path, dropped_count=0, largest_phase=phase)

    assert cause == "none"
    assert f"openai/m, the largest phase is {phase}," in diagnosis
