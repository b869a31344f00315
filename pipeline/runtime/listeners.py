"""The interface through which logs, progress and OpenTelemetry observe a stage graph."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from pipeline.runtime.messages import AnswerBatch


@dataclass(frozen=True, slots=True)
class FinishedStage:
    """One unit of a stage's work. Times are `perf_counter` readings."""

    stage: str
    start_time: float
    end_time: float
    answer_batches: Sequence[AnswerBatch] = ()
    """The output of "parse", "aggregate" and "store"; empty for the earlier stages."""


class StageListener(Protocol):
    def on_stage_finished(self, event: FinishedStage) -> None:
        """Handle `event`. This method runs on the event loop, so it must not block."""
