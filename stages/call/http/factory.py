"""Creates HTTP backends, and owns their connections, accounts and served-model trackers."""

import asyncio
from functools import partial

import aiohttp

from schemas.models import Model
from schemas.settings import GenerationSettings
from stages.call.adapters.registry import ADAPTERS
from stages.call.backend import BackendResources
from stages.call.http.backend import Account, HttpBackend
from stages.call.http.model_list import fetch_model_description
from stages.call.http.transport import Transport, open_session
from stages.call.providers import get_provider
from stages.call.rate_limiting.limiter import RateLimiter
from stages.call.served_model import ServedModelTracker


class HttpBackendFactory:
    def __init__(self, resources: BackendResources) -> None:
        self._cache, self._budget = resources.cache, resources.budget
        self._accounts: dict[tuple[str, ...], Account] = {}
        self._trackers: dict[str, ServedModelTracker] = {}
        self._session = open_session()
        self._model_list_session = aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar())

    def create_backend(self, model: Model, generation: GenerationSettings) -> HttpBackend:
        adapter = ADAPTERS[get_provider(model).api](model, generation)
        endpoint, key = adapter.endpoint, f"{adapter.make_url(is_streamed=False)}\n{model.model_id}"
        if key not in self._trackers:
            fetch = partial(fetch_model_description, self._model_list_session, adapter)
            tracker = ServedModelTracker(key, self._cache, None if endpoint.is_vendor else fetch)
            self._trackers[key] = tracker
        if (account_key := (key, endpoint.key, endpoint.basic_auth)) not in self._accounts:
            limiter = RateLimiter(model.concurrency, model.rpm, model.tpm)
            self._accounts[account_key] = Account(limiter, self._trackers[key])
        transport = Transport(self._session, adapter)
        return HttpBackend(adapter, transport, self._accounts[account_key], self._budget)

    async def load_models(self) -> None:
        await asyncio.gather(*(tracker.load_model() for tracker in self._trackers.values()))

    async def aclose(self) -> None:
        for account in self._accounts.values():
            account.limiter.close()
        await self._session.close()
        await self._model_list_session.close()
