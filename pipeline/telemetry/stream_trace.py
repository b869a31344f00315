"""The trace of a live stream, from the timings file in its output directory."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import orjson

from pipeline.store.format import STREAM_TIMINGS_FILE_NAME
from pipeline.telemetry.diagnosis import MIN_REPORTED_WAIT_FRACTION, Diagnosis
from schemas.errors import InputError
from schemas.live import HOURLY_LIMIT_REACHED
from schemas.traces import ATTEMPT_PHASES, Cause, Percentiles
from stages.call.cost.budget import COST_CAP_REASON

MAX_QUEUE_MS = 20.0  # a higher median wait means that the classifier is overloaded

_STAGE_REMEDIES = {
    "extract": "send shorter profiles, or distribute the tracks over several streams",
    "match": "lower --shots, or distribute the tracks over several streams",
    "aggregate": "distribute the tracks over several streams",
    "output": "redirect the output to a file, or omit the answers with --quiet",
}


def is_stream_directory(directory: Path) -> bool:
    return (directory / STREAM_TIMINGS_FILE_NAME).is_file()


def trace_stream(directory: Path) -> dict[str, Any]:
    """Return the contents of the timings file in `directory`, plus `cause` and `diagnosis`."""
    path = directory / STREAM_TIMINGS_FILE_NAME
    try:
        timings: dict[str, Any] = orjson.loads(path.read_bytes())
        classifier, *llms = [(m["model"], m["calls"], m["ms"]) for m in timings["models"]]
        cause, diagnosis = _diagnose_stream(timings["status"], classifier[2])
        for name, _, phases_ms in llms:
            if phases_ms:
                _, measurement = _find_largest_phase(phases_ms, ATTEMPT_PHASES)
                diagnosis += f" In the calls to {name}, {measurement}."
    except (OSError, ValueError, LookupError, TypeError, ZeroDivisionError) as error:
        raise InputError(f"{path} is corrupt ({error}). Run the stream again.") from None
    return timings | {"cause": cause, "diagnosis": diagnosis}


def _diagnose_stream(status: dict[str, Any], stages_ms: dict[str, Percentiles]) -> Diagnosis:
    if not stages_ms:
        return "none", "No profile has been classified yet, so there is no diagnosis."
    blocked_fraction = status["output_blocked_s"] / status["elapsed_s"]
    queue_ms = stages_ms["queue"]["p50"]
    if blocked_fraction > MIN_REPORTED_WAIT_FRACTION:
        return "stage", (
            f"The bottleneck was the reader of the output: it blocked the stream "
            f"{blocked_fraction:.0%} of the time, so {_STAGE_REMEDIES['output']}."
        )
    if status["dropped"] or queue_ms > MAX_QUEUE_MS:
        stage, measurement = _find_largest_phase(stages_ms, _STAGE_REMEDIES)
        return "stage", (
            f"The bottleneck was the {stage} stage: profiles waited {queue_ms:,.0f} ms and "
            f"{status['dropped']:,} were dropped. After the queue, {measurement}, so "
            f"{_STAGE_REMEDIES[stage]}."
        )
    if reason := status["llm"] and status["llm"]["paused"]:
        is_client_limit = reason in (HOURLY_LIMIT_REACHED, COST_CAP_REASON)
        cause: Cause = "our_limit" if is_client_limit else "provider"
        return cause, f"The classifier has no backlog, but the LLM is paused: {reason}."
    return "none", "The stream has no bottleneck: profiles are classified as they arrive."


def _find_largest_phase(ms: dict[str, Percentiles], phases: Iterable[str]) -> tuple[str, str]:
    """Return the phase in `phases` with the largest median in `ms`, and a description of it."""
    phase = max(phases, key=lambda name: ms[name]["p50"])
    return phase, f"the largest phase is {phase}, with a median of {ms[phase]['p50']:,.1f} ms"
