"""The prompt, call and parse steps, which the offline and live graphs share."""

from dataclasses import dataclass
from time import perf_counter, time

from pipeline.runtime.messages import compute_stage_timing
from pipeline.runtime.steps import StepBatch, TrialConfig, get_steps
from schemas.answers import Answer, Call, Query, StageTimings
from schemas.calls import Prompt, Reply
from schemas.episodes import Block
from stages.parse import parse_reply


@dataclass(frozen=True, slots=True)
class Question:
    """One repeat of a query that waits for an LLM call."""

    query: Query
    repeat: int
    prompt: Prompt
    timings: StageTimings
    ready_time: float
    """The `perf_counter` time at which this question started waiting for a permit."""


def build_question(config: TrialConfig, block: Block, ready_time: float) -> Question:
    """Run and time the steps of `config` on a `block` with one query. This function blocks."""
    batch, timings = StepBatch(0, config, block), {}
    for stage, step in get_steps(config).items():
        start_time = perf_counter()
        batch = step(batch)
        timings[stage] = compute_stage_timing(start_time, start_time, perf_counter())
    return Question(batch.queries[0], 0, batch.prompts[0], timings, ready_time)


def parse_answer(
    question: Question, reply: Reply, start_time: float, arrival_time: float
) -> Answer:
    """Parse the `reply` to a call that ran from `start_time` to `arrival_time` (perf_counter)."""
    parse_time = perf_counter()
    queue_ms = (start_time - question.ready_time) * 1e3
    call = Call(question.prompt, reply, time() - (parse_time - start_time), queue_ms)
    parsed = parse_reply(reply, question.prompt)
    timing = compute_stage_timing(arrival_time, parse_time, perf_counter())
    return Answer(
        question.query, question.repeat, parsed, call, question.timings | {"parse": timing}
    )
