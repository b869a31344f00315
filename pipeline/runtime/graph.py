"""The offline graph of `eval`, `sweep` and `classify`. Every queue applies back-pressure.

one pipeline per model                          shared by all models
ingest -> extract -> match -+-> prompt -> call -> parse -+-> aggregate -> store
                            +--- no LLM needed ----------+
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import batched
from time import perf_counter
from typing import NamedTuple

import anyio

from pipeline.runtime.executors import Executor, StepBatches
from pipeline.runtime.llm_steps import Question, parse_answer
from pipeline.runtime.messages import AnswerBatch, Timed
from pipeline.runtime.stage_graph import SendStream, StageGraph, send_item
from pipeline.runtime.steps import StepBatch, TrialConfig
from schemas.answers import Answer
from schemas.arrays import BoolArray
from schemas.calls import ParsedAnswer, Reply
from schemas.episodes import Block
from schemas.plan import Entrant
from stages.aggregate.running import RunningMetrics
from stages.call.backend import PreparedRequest
from stages.call.client import ModelClient
from stages.call.rate_limiting.permits import Permit

CACHE_LOOKUP_BATCH_SIZE = 64
MAX_QUEUED_REPLIES = 1024
MAX_QUEUED_ANSWER_BATCHES = 8

type Sink = Callable[[Sequence[AnswerBatch]], Awaitable[None]]


@dataclass(frozen=True, slots=True, eq=False)
class TrialJob:
    """The remaining work of one trial."""

    config: TrialConfig
    blocks: Iterator[Block]
    completed: BoolArray
    """Episodes x queries x repeats: True where the sink already has the answer."""
    client: ModelClient | None
    is_scored: bool
    """Whether this trial's answers count towards the running accuracy."""


@dataclass(frozen=True, slots=True, eq=False)
class ModelPipeline:
    """One model's `jobs` by trial id, with separate stages so a slow model blocks no other."""

    model: Entrant
    jobs: dict[int, TrialJob] = field(default_factory=dict)
    metrics: RunningMetrics = field(default_factory=RunningMetrics)


class _FinishedCall(NamedTuple):
    question: Question
    reply: Reply
    start_time: float
    arrival_time: float
    permit: Permit | None
    """None for a cache hit."""


def add_offline_stages(
    graph: StageGraph, executor: Executor, pipelines: Sequence[ModelPipeline], sink: Sink
) -> None:
    to_parse, calls = anyio.create_memory_object_stream[_FinishedCall](MAX_QUEUED_REPLIES)
    to_aggregate, answers = anyio.create_memory_object_stream[AnswerBatch](
        MAX_QUEUED_ANSWER_BATCHES
    )
    to_store, aggregated = anyio.create_memory_object_stream[AnswerBatch](MAX_QUEUED_ANSWER_BATCHES)
    with to_parse:
        for pipeline in pipelines:
            title, config = pipeline.model.title, next(iter(pipeline.jobs.values())).config
            draw_batch = partial(next, _iter_step_batches(pipeline), None)
            batches = graph.add_source("ingest", title, partial(executor.run_in_thread, draw_batch))
            batches = executor.add_steps(graph, title, config, batches)
            graph.register_stats("call", title, batches)
            outputs = to_parse.clone(), to_aggregate.clone()
            graph.start_task(partial(_route_queries, pipeline, batches, *outputs))
    by_trial = {trial_id: pipeline for pipeline in pipelines for trial_id in pipeline.jobs}
    graph.add_draining_stage("parse", calls, _parse_replies, to_aggregate)
    graph.add_draining_stage("aggregate", answers, partial(_update_metrics, by_trial), to_store)
    graph.add_draining_stage("store", aggregated, partial(_store_answers, sink))


def _iter_step_batches(pipeline: ModelPipeline) -> Iterator[StepBatch]:
    for trial_id, job in pipeline.jobs.items():
        while not (job.client and job.client.stop_reason) and (block := next(job.blocks, None)):
            yield StepBatch(trial_id, job.config, block)


async def _route_queries(
    pipeline: ModelPipeline,
    batches: StepBatches,
    to_parse: SendStream[_FinishedCall],
    to_aggregate: SendStream[AnswerBatch],
) -> None:
    with batches, to_parse, to_aggregate:
        async with asyncio.TaskGroup() as tasks:  # cheaper per call than anyio's cancel scopes
            async for timed in batches:
                job = pipeline.jobs[timed.item.trial]
                answers, questions = _split_pending_queries(job, timed)
                await to_aggregate.send(AnswerBatch(answers, perf_counter(), timed.item))
                if job.client:
                    await _start_calls(job.client, questions, tasks, to_parse)


def _split_pending_queries(
    job: TrialJob, timed: Timed[StepBatch]
) -> tuple[list[Answer], list[Question]]:
    """Split the pending queries of `timed` into final classifier answers and LLM questions."""
    answers, questions, queries = [], [], timed.item.queries
    is_pending = ~job.completed[[q.episode for q in queries], [q.position for q in queries]]
    for index, repeat in zip(*(axis.tolist() for axis in is_pending.nonzero()), strict=True):
        query = queries[index]
        if (prediction := query.prediction) and job.config.should_skip_llm(prediction):
            parsed = ParsedAnswer("answered", prediction.class_index, prediction.explanation)
            answers.append(Answer(query, repeat, parsed, None, timed.timings))
        else:
            prompt = timed.item.prompts[index]
            questions.append(Question(query, repeat, prompt, timed.timings, timed.ready_time))
    return answers, questions


async def _start_calls(
    client: ModelClient,
    questions: Sequence[Question],
    tasks: asyncio.TaskGroup,
    to_parse: SendStream[_FinishedCall],
) -> None:
    """Send cache hits of `questions` to `to_parse`; call `client` for each miss, with a permit."""

    async def send_question(question: Question, request: PreparedRequest, permit: Permit) -> None:
        start_time = perf_counter()
        reply = await client.send_request(request)
        await send_item(
            to_parse, _FinishedCall(question, reply, start_time, perf_counter(), permit)
        )

    for batch in batched(questions, CACHE_LOOKUP_BATCH_SIZE, strict=False):
        requests = client.prepare_requests((question.prompt, question.repeat) for question in batch)
        for question, request in zip(batch, requests, strict=True):
            if isinstance(request, Reply):
                now = perf_counter()
                await send_item(to_parse, _FinishedCall(question, request, now, now, None))
            elif not client.stop_reason:
                permit = await client.acquire_permit()
                tasks.create_task(send_question(question, request, permit))


async def _parse_replies(calls: Sequence[_FinishedCall]) -> list[AnswerBatch]:
    answers = [parse_answer(c.question, c.reply, c.start_time, c.arrival_time) for c in calls]
    return [AnswerBatch(answers, perf_counter(), permits=[c.permit for c in calls if c.permit])]


async def _update_metrics(
    pipelines_by_trial: Mapping[int, ModelPipeline], batches: list[AnswerBatch]
) -> list[AnswerBatch]:
    for batch in batches:
        for answer in batch.answers:
            pipeline = pipelines_by_trial[answer.query.trial]
            pipeline.metrics.add_answer(answer, pipeline.jobs[answer.query.trial].is_scored)
    return batches


async def _store_answers(sink: Sink, batches: list[AnswerBatch]) -> list[AnswerBatch]:
    await sink(batches)
    for batch in batches:
        for permit in batch.permits:
            permit.release()
    return batches
