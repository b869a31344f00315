"""The `InferenceEngine` that runs a local model in this process."""

import asyncio
import threading
from functools import partial
from typing import TYPE_CHECKING

import anyio.to_thread

from schemas.calls import Prompt, Reply
from schemas.errors import InputError, describe_missing_extra
from schemas.settings import GenerationSettings

if TYPE_CHECKING:
    from stages.call.local.generator import TextGenerator


def load_generator(name: str) -> TextGenerator:
    """Load the Hugging Face model or directory `name`. Blocks, and imports torch."""
    try:
        from stages.call.local.generator import TextGenerator
    except ImportError as error:
        raise InputError(f"local/{name} {describe_missing_extra('local')} ({error})") from error
    return TextGenerator(name)


class InProcessEngine:
    """Runs a transformers model in a worker thread."""

    def __init__(self, name: str) -> None:
        self.revision = ""
        self.max_concurrency = 1  # one call already uses every core
        self._name, self._lock = name, anyio.Lock()

    async def load_weights(self) -> None:
        async with self._lock:
            if not self.revision:
                load = partial(load_generator, self._name)
                self._generator = await anyio.to_thread.run_sync(load, abandon_on_cancel=True)
                self.revision = self._generator.revision

    async def generate_reply(
        self, prompt: Prompt, generation: GenerationSettings, repeat: int
    ) -> Reply:
        await self.load_weights()
        generate, stop_event = self._generator.generate_reply, threading.Event()
        async with self._lock:
            try:
                # anyio's threads are daemons, and torch aborts if one is running at exit.
                return await asyncio.to_thread(generate, prompt, generation, repeat, stop_event)
            finally:
                stop_event.set()
