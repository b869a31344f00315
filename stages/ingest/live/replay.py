"""The lossless sources, which accept back-pressure: stdin, files, data sets and iterators."""

import os
import re
from collections.abc import AsyncIterable, AsyncIterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import batched
from pathlib import Path
from time import perf_counter

import anyio
import numpy as np
from anyio.to_thread import run_sync

from schemas.arrays import IndexArray, SampleArray
from schemas.dataset import Dataset
from schemas.errors import InputError
from schemas.live import Message, Profile
from stages.ingest.live.decoding import MessageFormat, parse_json
from stages.ingest.live.messages import parse_message
from stages.ingest.live.source import READ_BYTES, SourceContext, StreamSource

STDIN = "-"
_VALUES_PER_BLOCK = 2**16
_MAX_LAG_S = 1.0
_MAX_DOCUMENT_BYTES = 2**27
_DOCUMENT_BATCH_SIZE = 256
_DOCUMENT_START = re.compile(rb"(\xef\xbb\xbf)?\s*(\[|\{\s*\n)")

type MessageBatches = AsyncIterator[Sequence[Message]]


@dataclass
class ReplaySource(StreamSource):
    rate: float
    """Messages per second; 0 is unlimited."""

    @property
    def is_live(self) -> bool:
        return self.origin == STDIN and not self.rate

    async def read_messages(self, context: SourceContext) -> None:
        origin, message_format = self.origin, context.message_format
        if isinstance(origin, Dataset):
            name, batches = origin.name, _read_dataset(origin)
        elif isinstance(origin, str):
            name, batches = origin, read_file(origin, message_format)
        else:
            name, batches = "an iterator", _read_iterator(origin, message_format.cell_count)
        context.on_ready(name)
        if self.rate:
            batches = _limit_rate(batches, self.rate)
        async for messages in batches:
            await context.sink.put_messages(messages)


async def _limit_rate(batches: MessageBatches, rate: float) -> MessageBatches:
    """Yield `batches` at `rate` messages per second, compensating a lag of up to `_MAX_LAG_S`."""
    due_time = perf_counter()
    async for messages in batches:
        while messages:
            await anyio.sleep(max(due_time - perf_counter(), 0))
            now = perf_counter()
            due_time = max(due_time, now - _MAX_LAG_S)
            due_count = 1 + int(max(now - due_time, 0) * rate)
            due_messages, messages = messages[:due_count], messages[due_count:]
            for message in due_messages:
                if isinstance(message, Profile):
                    message.arrival_time = now
            yield due_messages
            due_time += len(due_messages) / rate


async def read_file(name: str, message_format: MessageFormat) -> MessageBatches:
    """Yield the messages of the file, pipe or terminal `name`, which a worker thread reads."""
    decoder = message_format.create_decoder("stdin" if name == STDIN else Path(name).stem)
    try:
        if message_format.name == "json" and (objects := await run_sync(_load_document, name)):
            for batch in batched(objects, _DOCUMENT_BATCH_SIZE, strict=False):
                now = perf_counter()
                yield [parse_message(fields, message_format.cell_count, now) for fields in batch]
            return
        # Closing stdin itself would free descriptor 0 for the next socket.
        source = os.dup(0) if name == STDIN else name
        with await run_sync(open, source, "rb", 0, abandon_on_cancel=True) as file:
            descriptor = file.fileno()
            while chunk := await run_sync(os.read, descriptor, READ_BYTES, abandon_on_cancel=True):
                yield decoder.decode_chunk(chunk)
    except OSError as error:
        raise InputError(f"{name}: {error.strerror}. Check the path.") from error
    yield decoder.decode_remainder()


def _load_document(name: str) -> list[object]:
    """Return the objects of file `name` if it is one JSON array or one indented object, else []."""
    path = Path(name)
    if name == STDIN or not path.is_file() or path.stat().st_size > _MAX_DOCUMENT_BYTES:
        return []
    with path.open("rb") as file, suppress(ValueError):
        if _DOCUMENT_START.match(head := file.read(READ_BYTES)):
            document = parse_json(head + file.read())
            return document if isinstance(document, list) else [document]
    return []


async def _read_dataset(dataset: Dataset) -> MessageBatches:
    """Yield the profiles of `dataset`. The default track is the label, else the file's stem."""
    tracks, stem = dataset.labels, Path(dataset.name).stem
    if dataset.track is not None:
        tracks = np.where(dataset.track == "", stem if tracks is None else tracks, dataset.track)
    block_size = max(_VALUES_PER_BLOCK // dataset.cell_count, 1)
    for start in range(0, len(dataset), block_size):
        rows = np.arange(start, min(start + block_size, len(dataset)))
        block = await run_sync(_read_block, dataset, rows)
        names = [stem] * len(rows) if tracks is None else tracks[rows].tolist()
        times = [None] * len(rows) if dataset.time_s is None else dataset.time_s[rows].tolist()
        arrival_time, dtype = perf_counter(), block.dtype.char
        yield [
            Profile(name, values.tobytes(), dtype, arrival_time, t=t)
            for name, values, t in zip(names, block, times, strict=True)
        ]


def _read_block(dataset: Dataset, rows: IndexArray) -> SampleArray:
    """Return `rows` in double precision. Complex rows keep their phase, for enrolment."""
    block = dataset.rows[rows]
    return block.astype(np.complex128) if np.iscomplexobj(block) else np.abs(block).astype(float)


async def _read_iterator(objects: AsyncIterable[object], cell_count: int) -> MessageBatches:
    async for fields in objects:
        yield [parse_message(fields, cell_count, perf_counter())]
        await anyio.lowlevel.checkpoint()  # `objects` may never yield to the event loop
