import os
import signal
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

# A background job ignores SIGINT, and the commands that the tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

SHARED = Path(__file__).parents[2] / "shared"


@pytest.fixture(autouse=True)
def isolated_environment(tmp_path_factory, monkeypatch):
    """Hide the developer's keys, endpoints, collector and reply cache from every test."""
    for name in list(os.environ):
        if name.startswith("OTEL_") or name.endswith(("_API_KEY", "_BASE_URL")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HRRP_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))


def find_shared_file(name):
    path = SHARED / name
    if not path.exists():
        pytest.skip(f"{name} is third-party data; put it in ../shared to run this test")
    return path


@pytest.fixture
def real_file():
    """200 measured profiles, published by Zikun Xu (GitHub: Drellayan/Radar-HRRP-dl)."""
    return find_shared_file("data/Train_hrrp.mat")


@pytest.fixture
def edge_case_replies_file():
    return find_shared_file("replies.json")
