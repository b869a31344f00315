import os

import pytest

from schemas.settings import GenerationSettings
from stages.call.cost.budget import Budget
from stages.call.http import circuit_breaker
from stages.call.pool import ClientPool
from stages.call.providers import PROVIDERS
from tests.mocks.provider import MockProvider
from tests.mocks.samples import KEY, PRICE


@pytest.fixture(autouse=True)
def dummy_environment(monkeypatch):
    """Set a dummy key for every provider, remove URL and proxy variables, and shorten backoff."""
    for name in list(os.environ):
        if name.upper().endswith(("_PROXY", "_BASE_URL")):
            monkeypatch.delenv(name)
    for provider in PROVIDERS.values():
        for name in provider.key_variables:
            monkeypatch.setenv(name, KEY)
    monkeypatch.setattr(circuit_breaker, "INITIAL_BACKOFF_S", 0.002)


@pytest.fixture
async def mock():
    async with MockProvider(key=KEY) as provider:
        yield provider


@pytest.fixture
async def make_client(mock):
    """A factory of clients for `mock`. Its `fields` are generation settings or model fields."""
    async with ClientPool(None, Budget(None)) as pool:

        def create_client(provider="openai", model_id="mock", pool=pool, **fields):
            names = fields.keys() & GenerationSettings.model_fields.keys()
            generation = GenerationSettings(**{name: fields.pop(name) for name in names})
            model = mock.make_model(f"{provider}/{model_id}").model_copy(
                update={"price": PRICE} | fields
            )
            return pool.create_client(model, generation)

        yield create_client
