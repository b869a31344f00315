import asyncio
import sys
import threading

import pytest

from schemas.calls import Prompt, Reply
from schemas.errors import InputError
from schemas.settings import GenerationSettings
from stages.call.local import engine as engine_module
from stages.call.local.engine import InProcessEngine

PROMPT = Prompt("", "", "Which?", ("a", "b"))


class BlockingGenerator:
    """A fake `TextGenerator` that blocks until its stop event is set."""

    revision = "abc"

    def __init__(self):
        self.started, self.interrupted = threading.Event(), threading.Event()

    def generate_reply(self, prompt, generation, repeat, stop):
        self.started.set()
        if stop.wait(60):
            self.interrupted.set()
        return Reply("skipped")


async def test_load_weights_without_extra_reports_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.delitem(sys.modules, "stages.call.local.generator", raising=False)

    with pytest.raises(InputError, match="--extra local"):
        await InProcessEngine("some/model").load_weights()


async def test_load_weights_called_concurrently_loads_once(monkeypatch):
    loaded = []
    monkeypatch.setattr(
        engine_module, "load_generator", lambda name: loaded.append(name) or BlockingGenerator()
    )
    model = InProcessEngine("some/model")

    await asyncio.gather(model.load_weights(), model.load_weights())

    assert (loaded, model.revision) == (["some/model"], "abc")


async def test_cancelled_call_stops_generation(monkeypatch):
    engine = BlockingGenerator()
    monkeypatch.setattr(engine_module, "load_generator", lambda name: engine)
    call = asyncio.create_task(InProcessEngine("m").generate_reply(PROMPT, GenerationSettings(), 0))
    await asyncio.to_thread(engine.started.wait, 60)

    call.cancel()

    with pytest.raises(asyncio.CancelledError):
        await call
    assert await asyncio.to_thread(engine.interrupted.wait, 60)
