"""The backend registry, and the pool that creates model clients from it."""

from collections.abc import Callable
from typing import Self

import anyio

from schemas.models import Model
from schemas.settings import GenerationSettings
from stages.call.backend import BackendFactory, BackendResources, InferenceEngine
from stages.call.cache import ReplyCache
from stages.call.client import ModelClient
from stages.call.cost.budget import Budget
from stages.call.http.factory import HttpBackendFactory
from stages.call.local.backend import LocalBackendFactory
from stages.call.local.engine import InProcessEngine
from stages.call.providers import get_provider

BACKENDS: dict[str, Callable[[BackendResources], BackendFactory]] = {
    "http": HttpBackendFactory,
    "local": LocalBackendFactory,
}


class ClientPool:
    """Owns one factory per `Provider.backend`; the factories own all connections and weights."""

    def __init__(
        self,
        cache: ReplyCache | None,
        budget: Budget,
        get_engine: Callable[[str], InferenceEngine] = InProcessEngine,
    ) -> None:
        self._resources = BackendResources(cache, budget, get_engine)

    async def __aenter__(self) -> Self:
        self._factories = {name: create(self._resources) for name, create in BACKENDS.items()}
        return self

    async def __aexit__(self, *_: object) -> None:
        with anyio.CancelScope(shield=True):
            for factory in self._factories.values():
                await factory.aclose()

    def create_client(self, model: Model, generation: GenerationSettings) -> ModelClient:
        """Return a client for `model`. Raise InputError for an unsupported `generation` setting."""
        backend = self._factories[get_provider(model).backend].create_backend(model, generation)
        return ModelClient(backend, self._resources.cache)

    async def load_models(self) -> None:
        """Identify the served models and load local weights, or raise InputError."""
        for factory in self._factories.values():
            await factory.load_models()
