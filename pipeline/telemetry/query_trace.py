"""The trace of one query: its timings, attempts, prompt and reply."""

import re
from collections.abc import Sequence
from itertools import accumulate

from pipeline.store.reader import RunReader
from pipeline.store.trace_queries import read_traced_answers
from schemas.answers import StageTimings
from schemas.errors import InputError
from schemas.traces import ATTEMPT_PHASES, AnswerTrace, QueryTrace, Span

_STAGES_AFTER_CALL = ("parse", "store")


def trace_query(run: RunReader, query_id: str) -> QueryTrace:
    parts = re.fullmatch(r"(\d{1,9})-(\d{1,9})-(\d{1,9})", query_id.strip())
    trial_id, number, position = map(int, parts.groups()) if parts else (0, 0, 0)
    if not (stored_answers := read_traced_answers(run, trial_id, number, position)):
        raise InputError(
            f"{run.run_directory} has no query {query_id!r}. An id has the form 1-0-2 (trial, "
            "episode, position); the log, the report and `hrrp trace` list the ids."
        )
    trial = next(trial for trial in run.read_trials() if trial.id == trial_id)
    episode = run.read_episodes(trial.task_id, range(number, number + 1))[number]
    labels: dict[int | None, str] = dict(enumerate(episode.classes))
    answers = []
    for class_index, timings, queue_ms, details in stored_answers:
        attempts_ms = [[a[f"{phase}_ms"] for phase in ATTEMPT_PHASES] for a in details["attempts"]]
        spans = build_waterfall(timings, queue_ms, attempts_ms)
        answers.append(AnswerTrace(label=labels.get(class_index), spans=spans, **details))
    return QueryTrace(query_id, trial.model, episode.truths[position], tuple(answers))


def build_waterfall(
    timings: StageTimings, queue_ms: float | None, attempts_ms: Sequence[Sequence[float]]
) -> tuple[Span, ...]:
    """Return `timings` and `attempts_ms` as contiguous spans. `queue_ms` is None without a call."""
    before_call: list[tuple[str, float]] = []
    after_call: list[tuple[str, float]] = []
    for stage, (wait_ms, work_ms) in timings.items():
        steps = after_call if stage in _STAGES_AFTER_CALL else before_call
        steps += (f"wait for {stage}", wait_ms), (stage, work_ms)
    call = [] if queue_ms is None else [("queue", queue_ms)]
    for number, phases_ms in enumerate(attempts_ms, 1):
        call += zip((f"attempt {number}: {p}" for p in ATTEMPT_PHASES), phases_ms, strict=True)
    names, durations = zip(*before_call, *call, *after_call, strict=True)
    return tuple(map(Span, names, accumulate(durations, initial=0.0), durations, strict=False))
