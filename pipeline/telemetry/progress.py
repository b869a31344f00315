"""Each model's progress, for the terminal and the monitor."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from pipeline.runtime.graph import ModelPipeline
from pipeline.runtime.listeners import FinishedStage
from stages.aggregate.running import RunningMetrics
from stages.call.client import ModelClient

type ProgressCallback = Callable[[Sequence[ModelProgress]], None]
"""Called once at the start, with objects that are then updated in place."""


@dataclass(slots=True)
class ModelProgress:
    """Counts of answers: a query with three repeats counts three times."""

    name: str
    planned_count: int
    resumed_count: int
    """Answers that earlier invocations stored."""
    clients: Sequence[ModelClient]
    metrics: RunningMetrics = field(default_factory=RunningMetrics)
    stored_count: int = 0
    """Answers that this invocation has stored."""

    @property
    def done_count(self) -> int:
        return self.resumed_count + self.stored_count

    @property
    def stop_reason(self) -> str | None:
        return next((client.stop_reason for client in self.clients if client.stop_reason), None)

    @property
    def is_running(self) -> bool:
        is_stopped = bool(self.clients) and all(client.stop_reason for client in self.clients)
        return self.done_count < self.planned_count and not is_stopped

    @property
    def in_flight_count(self) -> int:
        return self.clients[0].in_flight_count if self.clients else 0


class ProgressTracker:
    """A `StageListener` that counts stored answers. `planned_count` overrides the jobs' sizes."""

    def __init__(
        self,
        pipelines: Sequence[ModelPipeline],
        on_start: ProgressCallback | None,
        planned_count: int | None = None,
    ) -> None:
        self.models: list[ModelProgress] = []
        self._progress_by_trial: dict[int, ModelProgress] = {}
        for pipeline in pipelines:
            jobs = pipeline.jobs.values()
            progress = ModelProgress(
                pipeline.model.title,
                planned_count or sum(job.completed.size for job in jobs),
                resumed_count=sum(int(job.completed.sum()) for job in jobs),
                clients=[job.client for job in jobs if job.client],
                metrics=pipeline.metrics,
            )
            self.models.append(progress)
            self._progress_by_trial |= dict.fromkeys(pipeline.jobs, progress)
        if on_start:
            on_start(self.models)

    def on_stage_finished(self, event: FinishedStage) -> None:
        for batch in event.answer_batches if event.stage == "store" else ():
            for answer in batch.answers:
                self._progress_by_trial[answer.query.trial].stored_count += 1
