import time

import pytest

from pipeline.streaming import event_buffer, graph, processor
from stages.ingest.live.authentication import TOKEN_VARIABLE


@pytest.fixture(autouse=True)
def no_token(monkeypatch):
    monkeypatch.delenv(TOKEN_VARIABLE, raising=False)


class OffsetClock:
    """`perf_counter` plus an offset that a test can increase."""

    offset_s = 0.0

    def get_time(self):
        return time.perf_counter() + self.offset_s


@pytest.fixture
def clock(monkeypatch):
    """Return the clock that measures idle time, output back-pressure and elapsed time."""
    clock = OffsetClock()
    for module in (event_buffer, graph, processor):
        monkeypatch.setattr(module, "perf_counter", clock.get_time)
    return clock
