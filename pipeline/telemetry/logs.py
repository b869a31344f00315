"""Structured logs, with one JSON object per line."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any, BinaryIO

import orjson
import structlog
from structlog.typing import FilteringBoundLogger

from pipeline.runtime.graph import ModelPipeline
from pipeline.runtime.listeners import FinishedStage
from pipeline.store.directory import translate_storage_errors
from pipeline.store.format import LOG_FILE_NAME
from schemas.answers import Answer, format_query_id


def create_json_logger(write: Callable[[bytes], object]) -> FilteringBoundLogger:
    """Return a logger that passes lines to `write` and ignores the host's logging configuration."""
    processors: list[Any] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(key="time"),
        structlog.processors.JSONRenderer(orjson.dumps, option=orjson.OPT_APPEND_NEWLINE),
    ]
    make_logger: Callable[..., FilteringBoundLogger] = structlog.make_filtering_bound_logger("info")
    return make_logger(SimpleNamespace(info=write, warning=write, error=write), processors, {})


class RunLog:
    """A `StageListener` that logs each stored answer and each failed attempt."""

    def __init__(self, directory: Path, file: BinaryIO, pipelines: Sequence[ModelPipeline]) -> None:
        self._directory, self._file, self._log = directory, file, create_json_logger(file.write)
        self._titles = {trial_id: p.model.title for p in pipelines for trial_id in p.jobs}
        self._log.info("run_started", models=[pipeline.model.title for pipeline in pipelines])

    def on_stage_finished(self, event: FinishedStage) -> None:
        if event.stage == "store":
            with translate_storage_errors(self._directory):
                for batch in event.answer_batches:
                    for answer in batch.answers:
                        self._log_answer(answer)
                self._file.flush()

    def log_run_end(self, stop_reasons: Mapping[int, str]) -> None:
        """Log why each trial in `stop_reasons` stopped early, and then the end of the run."""
        with translate_storage_errors(self._directory):
            for trial_id, reason in stop_reasons.items():
                self._log.error("model_stopped", model=self._titles[trial_id], reason=reason)
            self._log.info("run_ended")
            self._file.flush()

    def _log_answer(self, answer: Answer) -> None:
        query, model = answer.query, self._titles[answer.query.trial]
        query_id = format_query_id(query.trial, query.episode, query.position)
        for attempt in answer.call.reply.attempts if answer.call else ():
            if attempt.error:
                self._log.warning(
                    "attempt_failed",
                    query_id=query_id,
                    model=model,
                    status=attempt.status,
                    error=attempt.error,
                    request_id=attempt.request_id,
                )
        self._log.info(
            "query",
            query_id=query_id,
            model=model,
            repeat=answer.repeat,
            outcome=answer.parsed.outcome,
            label=query.get_label(answer.parsed.class_index),
            truth=query.true_label,
        )


@contextmanager
def open_run_log(run_directory: Path, pipelines: Sequence[ModelPipeline]) -> Iterator[RunLog]:
    with translate_storage_errors(run_directory):
        file = (run_directory / LOG_FILE_NAME).open("ab", buffering=2**18)
    try:
        yield RunLog(run_directory, file, pipelines)
    finally:
        with suppress(OSError):  # the write that failed has already raised
            file.close()
