"""Opens the shared resources of a job: reply cache, executor, budget and model clients."""

import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import ExitStack, asynccontextmanager, closing, suppress
from dataclasses import dataclass
from importlib.util import find_spec

from anyio.to_thread import run_sync

from pipeline.runtime.executors import Executor, LocalExecutor
from pipeline.runtime.graph import ModelPipeline, Sink, add_offline_stages
from pipeline.runtime.listeners import StageListener
from pipeline.runtime.stage_graph import StageGraph, open_stage_graph
from pipeline.store.reply_cache import SqliteReplyCache, get_cache_directory
from pipeline.telemetry.otel.exporter import open_exporter
from schemas.errors import InputError, describe_missing_extra
from schemas.models import Model
from schemas.plan import CostOptions
from schemas.settings import GenerationSettings
from stages.call.adapters.endpoints import validate_models
from stages.call.client import ModelClient
from stages.call.cost.budget import Budget
from stages.call.cost.pricing import get_pricing
from stages.call.pool import ClientPool

RESERVED_FILE_COUNT = 128
"""File descriptors for the store, the log, the cache and the interpreter."""


@dataclass(frozen=True, slots=True)
class Resources:
    cache: SqliteReplyCache | None
    executor: Executor
    budget: Budget

    @asynccontextmanager
    async def open_clients(
        self, entries: Sequence[tuple[Model, GenerationSettings]]
    ) -> AsyncIterator[list[ModelClient | None]]:
        """Yield a ready client for each of `entries`, or None if its model is not an LLM."""
        async with ClientPool(self.cache, self.budget, self.executor.get_inference_engine) as pool:
            clients = [pool.create_client(*entry) if entry[0].is_llm else None for entry in entries]
            await pool.load_models()
            yield clients

    @asynccontextmanager
    async def open_offline_graph(
        self,
        pipelines: Sequence[ModelPipeline],
        sink: Sink,
        listeners: Sequence[StageListener],
        run_name: str | None = None,
    ) -> AsyncIterator[StageGraph]:
        """Start `pipelines` with OpenTelemetry export, and await their completion on exit."""
        async with (
            open_exporter(run_name) as exporter,
            open_stage_graph([*listeners, exporter.create_listener(pipelines)]) as graph,
        ):
            add_offline_stages(graph, self.executor, pipelines, sink)
            yield graph


@asynccontextmanager
async def open_resources(
    models: Sequence[Model],
    cost_options: CostOptions,
    ray_address: str | None = None,
    persist_spending: Callable[[float], Awaitable[None]] | None = None,
) -> AsyncIterator[Resources]:
    """Yield the resources for `models`. `persist_spending` persists the budget's total in USD."""
    with ExitStack() as stack:
        cache = None
        if cost_options.cache and any(model.is_llm for model in models):
            cache = stack.enter_context(SqliteReplyCache(get_cache_directory()))
        executor = await run_sync(_connect_to_ray, ray_address) if ray_address else LocalExecutor()
        stack.enter_context(closing(executor))
        yield Resources(cache, executor, Budget(cost_options.max_cost, persist=persist_spending))


def validate_callable_models(models: Sequence[Model], cost_options: CostOptions) -> None:
    """Raise InputError if `models` lack an API key, a price for `max_cost` or file descriptors."""
    validate_models(models)
    llms = [model for model in models if model.is_llm]
    for model in llms:
        if cost_options.max_cost is not None and not get_pricing(model).is_known:
            raise InputError(
                f"--max-cost needs the price of {model.name}, which is not known. Give it in US "
                "dollars per million tokens: --price INPUT,OUTPUT, or in a sweep file "
                "price = {input = ..., output = ...}."
            )
    if llms:
        _raise_open_file_limit(sum(model.concurrency or 0 for model in llms) + RESERVED_FILE_COUNT)


def _connect_to_ray(address: str) -> LocalExecutor:
    if find_spec("ray") is None:
        raise InputError(f"--ray {describe_missing_extra('ray')}")
    from pipeline.runtime.ray_executor import RayExecutor

    return RayExecutor(address)


def _raise_open_file_limit(min_count: int) -> None:
    """Maximise the soft RLIMIT_NOFILE (usually 1,024), because each call holds a socket.

    Raise InputError if the limit remains below `min_count`.
    """
    if sys.platform == "win32":
        return
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for target_limit in (min_count, 2**16 if hard == resource.RLIM_INFINITY else hard):
        if soft != resource.RLIM_INFINITY and target_limit > soft:
            with suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (target_limit, hard))
                soft = target_limit
    if soft != resource.RLIM_INFINITY and soft < min_count:
        raise InputError(
            f"--concurrency needs {min_count:,} open files, and this system allows {soft:,}. "
            "Lower it, or raise the hard limit (ulimit -Hn)."
        )
