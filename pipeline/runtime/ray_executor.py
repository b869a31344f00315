"""Runs the numeric steps and local models on the nodes of a Ray cluster.

The driver reads the data, calls hosted providers and writes the store. Workers therefore need no
data, disk or key, and one rate limiter and one budget apply to the whole cluster.
"""

import asyncio
import logging
import socket
from dataclasses import replace
from functools import cached_property, partial
from importlib.resources import files
from typing import TYPE_CHECKING, Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
from yarl import URL

from pipeline.runtime.executors import LocalExecutor, StepBatches
from pipeline.runtime.stage_graph import StageGraph
from pipeline.runtime.steps import StepBatch, TrialConfig, run_steps
from schemas.calls import Prompt, Reply
from schemas.episodes import Block
from schemas.errors import InputError, ResumableError
from schemas.settings import GenerationSettings
from stages.call.backend import InferenceEngine
from stages.call.local.engine import load_generator
from stages.prompt.loading import BUILT_IN_ENCODINGS

if TYPE_CHECKING:
    from stages.call.local.generator import TextGenerator

CONNECT_TIMEOUT_S = 5.0
MAX_RETRIES = 10
"""The maximum number of retries of a task whose worker has terminated."""
BATCHES_PER_CPU = 2
"""One batch running and one being transferred."""


class RayExecutor(LocalExecutor):
    """The constructor blocks until connected to `address`, or reuses an existing Ray connection."""

    def __init__(self, address: str) -> None:
        super().__init__()
        self._owns_connection = not ray.is_initialized()
        if self._owns_connection:
            _connect_to_cluster(address)
        self._nodes = [n for n in ray.nodes() if n["Alive"] and n["Resources"].get("CPU")]
        self._remote_steps = ray.remote(max_retries=MAX_RETRIES)(_run_steps_remotely)
        if not self._nodes:
            self.close()
            raise InputError(f"--ray {address}: the cluster has no CPUs. Add a worker node.")

    def add_steps(
        self, graph: StageGraph, model: str, config: TrialConfig, batches: StepBatches
    ) -> StepBatches:
        cpu_count = int(sum(node["Resources"]["CPU"] for node in self._nodes))
        # An LLM is limited by its calls, so further batches would only wait in memory.
        worker_count = BATCHES_PER_CPU * (1 if config.uses_llm else cpu_count)
        return graph.add_stage("cluster", model, batches, self._submit_batch, worker_count)

    def get_inference_engine(self, name: str) -> InferenceEngine:
        return self._engines.setdefault(name, _RayEngine(name, self._nodes))

    def close(self) -> None:
        self._engines.clear()
        if self._owns_connection:
            ray.shutdown()

    async def _submit_batch(self, batch: StepBatch) -> StepBatch:
        if batch.config.settings.prompt not in BUILT_IN_ENCODINGS:  # only the driver has its code
            return await self.run_in_thread(partial(run_steps, batch))
        try:
            result: StepBatch = await self._remote_steps.remote(batch)
        except RayError as error:
            raise ResumableError(
                f"The cluster failed: {getattr(error, 'cause', error)}. Committed results are "
                "intact. Check that each node has hrrp-pipeline installed, and rerun the command."
            ) from error
        return replace(result, block=batch.block)


def _run_steps_remotely(batch: StepBatch) -> StepBatch:
    """Run the steps on `batch`; return only `queries` and `prompts`, to reduce data transfer."""
    empty_block = Block((), batch.block.amplitudes[:0], batch.block.profile_ids[:0])
    return replace(run_steps(batch), block=empty_block, centres=None, matches=None)


def _connect_to_cluster(address: str) -> None:
    try:
        if address != "auto":  # Ray itself retries an unreachable address for many minutes
            url = URL(address if "://" in address else f"//{address}")
            if url.explicit_port is None:
                raise ValueError("it has no port")
            socket.create_connection((url.host, url.explicit_port), CONNECT_TIMEOUT_S).close()
        packages = [str(files(name)) for name in ("schemas", "stages", "pipeline")]
        runtime_env = {"py_modules": packages, "excludes": ["__pycache__"]}
        ray.init(address, runtime_env=runtime_env, log_to_driver=False, logging_level=logging.ERROR)
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(
            f"--ray {address}: cannot connect to the cluster ({error}). "
            "Start one with `ray start --head`, and pass its HOST:PORT."
        ) from error


class _GeneratorActor:
    """One node's copy of a local model."""

    def __init__(self, name: str) -> None:
        self._name = name

    @cached_property
    def _generator(self) -> TextGenerator:
        return load_generator(self._name)

    def get_revision(self) -> str:
        return self._generator.revision

    def generate_reply(self, prompt: Prompt, generation: GenerationSettings, repeat: int) -> Reply:
        return self._generator.generate_reply(prompt, generation, repeat)


class _RayEngine:
    """An `InferenceEngine` with one actor per node. Each call goes to an idle actor."""

    def __init__(self, name: str, nodes: list[dict[str, Any]]) -> None:
        self.revision = ""
        self.max_concurrency = len(nodes)
        self._name, self._nodes = name, nodes
        self._idle_actors: asyncio.Queue[Any] = asyncio.Queue()

    async def load_weights(self) -> None:
        if self.revision:
            return
        actors = [self._start_actor(node) for node in self._nodes]
        try:
            revisions = set(await asyncio.gather(*(a.get_revision.remote() for a in actors)))
        except RayError as error:
            raise InputError(f"On a cluster node: {getattr(error, 'cause', error)}") from None
        if len(revisions) > 1:
            raise InputError(
                f"The nodes have different weights for {self._name}. Use one revision."
            )
        (self.revision,) = revisions
        for actor in actors:
            self._idle_actors.put_nowait(actor)

    async def generate_reply(
        self, prompt: Prompt, generation: GenerationSettings, repeat: int
    ) -> Reply:
        actor = await self._idle_actors.get()
        try:
            reply: Reply = await actor.generate_reply.remote(prompt, generation, repeat)
        except RayError as error:
            reply = Reply("failed", detail=f"A worker of the cluster failed: {error}")
        finally:
            self._idle_actors.put_nowait(actor)
        return reply

    def _start_actor(self, node: dict[str, Any]) -> Any:
        resources = node["Resources"]
        options: dict[str, Any] = {
            "num_cpus": 0,  # a reservation would starve the steps that build its prompts
            "num_gpus": 0.01 if resources.get("GPU") else 0,
            "runtime_env": {"env_vars": {"OMP_NUM_THREADS": str(int(resources["CPU"]))}},
            "scheduling_strategy": NodeAffinitySchedulingStrategy(node["NodeID"], soft=True),
            "max_restarts": MAX_RETRIES,
            "max_task_retries": MAX_RETRIES,
        }
        return ray.remote(_GeneratorActor).options(**options).remote(self._name)
