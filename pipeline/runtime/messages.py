"""The messages that pass between the stages of a graph. Times are `perf_counter` readings."""

from collections.abc import Sequence
from dataclasses import dataclass

from pipeline.runtime.steps import StepBatch
from schemas.answers import Answer, StageTimings
from stages.call.rate_limiting.permits import Permit


@dataclass(frozen=True, slots=True)
class Timed[T]:
    item: T
    timings: StageTimings
    ready_time: float
    """When the previous stage finished with `item`."""


@dataclass(frozen=True, slots=True)
class AnswerBatch:
    answers: Sequence[Answer]
    ready_time: float
    step_batch: StepBatch | None = None
    """Reaches the sink no later than any answer to its queries."""
    permits: Sequence[Permit] = ()
    """Released after the commit, so that a crash loses at most the calls in flight."""


def compute_stage_timing(
    ready_time: float, start_time: float, end_time: float
) -> tuple[float, float]:
    """Return `start_time - ready_time` and `end_time - start_time` in ms, rounded to 3 decimals."""
    return round((start_time - ready_time) * 1e6) / 1e3, round((end_time - start_time) * 1e6) / 1e3
