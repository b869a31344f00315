"""The Python API for streams: an async iterator that converts input messages to output lines."""

import asyncio
import os
from collections.abc import AsyncGenerator, AsyncIterable, Callable
from pathlib import Path
from time import perf_counter
from typing import Any, cast

import anyio
from anyio.to_thread import run_sync
from numpy.typing import ArrayLike

from pipeline.api import Data, Location, load, make_entrant
from pipeline.arguments import validate_arguments
from pipeline.planning.datasets import load_dataset
from pipeline.streaming.graph import LiveGraph
from pipeline.streaming.plan import StreamPlan, resolve_source
from schemas.dataset import Dataset
from schemas.errors import InputError
from schemas.live import Enrolment, InvalidMessage, OutputLine, StreamSettings, TrackName
from schemas.models import MATCHER
from schemas.plan import Entrant
from schemas.reading import ReadOptions
from schemas.settings import Settings
from stages.ingest.live.messages import parse_message


class LiveStream:
    """A single-use async iterator. Each item is a dict with the fields of a `hrrp stream` line."""

    def __init__(self, create_graph: Callable[[], LiveGraph]) -> None:
        self._graph: LiveGraph | None = None
        self._lines = self._generate_lines(create_graph)

    def __aiter__(self) -> AsyncGenerator[dict[str, Any]]:
        return self._lines

    async def __anext__(self) -> dict[str, Any]:
        return await anext(self._lines)

    async def aclose(self) -> None:
        """Cancel the stream, and close the source and the dashboard's port."""
        await self._lines.aclose()

    def stop(self) -> None:
        """Stop reading. The profiles already received are answered, and the summary follows."""
        self._get_graph().request_stop()

    def status(self) -> dict[str, Any]:
        """Return the current statistics and queue depths."""
        return self._get_graph().get_status()

    @validate_arguments
    async def enrol(
        self, label: str, *, track: TrackName | None = None, profile: ArrayLike | None = None
    ) -> dict[str, Any]:
        """Add `profile`, or the newest profiles of `track`, as supports of the class `label`."""
        processor = self._get_graph().processor
        fields = {"enrol": label, "track": track, "profile": profile}
        message = parse_message(fields, processor.classifier.grid.source_cell_count, perf_counter())
        if isinstance(message, InvalidMessage):
            raise InputError(f"Cannot enrol {label!r}: {message.reason}.")
        assert isinstance(message, Enrolment)
        return dict(await processor.enrol_examples(message))

    def _get_graph(self) -> LiveGraph:
        if self._graph is None:
            raise InputError("The stream has not started. Iterate it first, with `async for`.")
        return self._graph

    async def _generate_lines(
        self, create_graph: Callable[[], LiveGraph]
    ) -> AsyncGenerator[dict[str, Any]]:
        """Run the graph from `create_graph` in a task, so that no cancel scope spans a `yield`."""
        graph = self._graph = await run_sync(create_graph)
        send_stream, receive_stream = anyio.create_memory_object_stream[list[OutputLine]]()
        scope = anyio.CancelScope()

        async def run_graph() -> None:
            with send_stream, scope:
                await graph.run_stream(send_stream.send)

        task = asyncio.create_task(run_graph())
        try:
            async for lines in receive_stream:
                for line in cast("list[dict[str, Any]]", lines):
                    yield line
        finally:
            scope.cancel()
            with receive_stream, anyio.CancelScope(shield=True):
                await task


@validate_arguments
def stream(
    source: AsyncIterable[object] | Dataset | Location,
    support: Data,
    labels: ArrayLike | None = None,
    *,
    model: str | Entrant = MATCHER,
    settings: Settings | None = None,
    options: StreamSettings | None = None,
    reading: ReadOptions | None = None,
    max_cost: float | None = None,
    out: Location | None = None,
    save_support: Location | None = None,
    overwrite: bool = False,
) -> LiveStream:
    """Classify profiles as they arrive.

    `source` yields dicts such as `{"track": "a", "profile": array}`, or is any SOURCE of
    `hrrp stream`; `reading` has its read options. `labels` are the classes of an array `support`.
    """
    origin = os.fspath(source) if isinstance(source, os.PathLike) else source
    if not isinstance(origin, str | Dataset | AsyncIterable):
        raise InputError("`source` must be an async iterator, a path, a URL or a Dataset.")
    settings, reading = settings or Settings(), reading or ReadOptions()
    options = options or StreamSettings()

    def create_graph() -> LiveGraph:
        plan = StreamPlan(
            source=resolve_source(origin, options, reading, settings.seed, load_dataset),
            support=load(support, labels),
            support_read_options=ReadOptions(),
            model=make_entrant(model),
            settings=settings,
            read_options=reading,
            max_cost=max_cost,
            output_directory=None if out is None else Path(out),
            save_support=None if save_support is None else Path(save_support),
            overwrite=overwrite,
        )
        return LiveGraph(plan)

    return LiveStream(create_graph)
