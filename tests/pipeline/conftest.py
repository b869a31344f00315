import shutil

import numpy as np
import pytest

from tests.mocks.provider import MockProvider
from tests.pipeline.helpers import make_aircraft


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def data(tmp_path):
    profiles, labels = make_aircraft()
    np.savez(tmp_path / "aircraft.npz", profiles=profiles, labels=labels)
    return tmp_path / "aircraft.npz"


@pytest.fixture
def mock():
    with MockProvider() as provider:
        yield provider


@pytest.fixture
def llm(mock):
    """The command options that select the mock provider."""
    return "--model", "openai/mock", "--base-url", mock.get_base_url()


@pytest.fixture
async def browser():
    playwright = pytest.importorskip("playwright.async_api", reason="needs Playwright")
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium on the PATH")
    async with playwright.async_playwright() as driver:
        yield await driver.chromium.launch(executable_path=chromium)
