"""Queries for the timings that `hrrp trace` and the report show."""

from typing import Any, NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray

from pipeline.store.reader import RunReader
from schemas.answers import StageTimings
from schemas.traces import PHASES

type MonitorSample = dict[str, Any]
type CallTimings = NDArray[np.void]
"""One record per call, with the fields of `_CALL_COLUMNS` as floats. NULL is NaN."""

_CALL_COLUMNS = {
    **{name: name for name in ("trial", "episode", "position", "started", "cached", "throttled")},
    **{phase: f"{phase}_ms" for phase in PHASES[:-1]},
    "total": " + ".join(f"{phase}_ms" for phase in PHASES[:-1]),
    "attempts": "json_array_length(attempts)",
    "first_token": "json_extract(attempts, '$[#-1].first_token_ms')",
}
_SELECT_ANSWERS = """
SELECT choice, laps, store_wait_ms, work_ms, queue_ms, outcome, explanation, cited, invented,
       cached, served_model, attempts, system, shared || query AS prompt, thinking, text AS reply,
       detail
FROM answers
LEFT JOIN commits ON commits.id = stored_by
LEFT JOIN calls ON calls.id = call
LEFT JOIN prompts ON prompts.id = calls.prompt
WHERE answers.trial = ? AND answers.episode = ? AND answers.position = ? ORDER BY repeat
"""


class TracedAnswer(NamedTuple):
    class_index: int | None
    timings: StageTimings
    queue_ms: float | None
    details: dict[str, Any]
    """The stored fields of `AnswerTrace`, without those that are NULL."""


def read_call_timings(run: RunReader) -> CallTimings:
    rows = run.db.execute(f"SELECT {', '.join(_CALL_COLUMNS.values())} FROM calls")
    return np.fromiter(rows, np.dtype([(name, np.float64) for name in _CALL_COLUMNS]))


def read_monitor_samples(run: RunReader) -> list[MonitorSample]:
    """Return the samples of the longest invocation of `run`; a resumed run has several."""
    rows = run.db.execute(
        "SELECT sample FROM samples WHERE launch = "
        "(SELECT launch FROM samples ORDER BY time - launch DESC LIMIT 1) ORDER BY time"
    )
    return [orjson.loads(text) for (text,) in rows]


def read_mean_store_ms(run: RunReader) -> float:
    """Return the mean time in ms that an LLM answer in `run` waited for its commit to finish."""
    (mean_ms,) = run.db.execute(
        "SELECT avg(store_wait_ms + work_ms) FROM answers JOIN commits ON stored_by = commits.id "
        "WHERE call IS NOT NULL"
    ).fetchone()
    return float(mean_ms or 0)


def read_traced_answers(
    run: RunReader, trial_id: int, episode: int, position: int
) -> list[TracedAnswer]:
    """Return the answers of `trial_id` to query `position` of `episode`, ordered by repeat."""
    cursor, answers = run.db.execute(_SELECT_ANSWERS, (trial_id, episode, position)), []
    names = [column[0] for column in cursor.description[5:]]
    for class_index, timings_json, wait_ms, work_ms, queue_ms, *values in cursor:
        details = {k: value for k, value in zip(names, values, strict=True) if value is not None}
        details |= {
            k: orjson.loads(details.get(k, "[]")) for k in ("cited", "invented", "attempts")
        }
        details["cached"] = bool(details.get("cached"))
        timings = orjson.loads(timings_json) | {"store": (wait_ms, work_ms or 0.0)}
        answers.append(TracedAnswer(class_index, timings, queue_ms, details))
    return answers
