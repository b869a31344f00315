"""The `LlmBackend` for `local/` models, and its factory."""

from dataclasses import replace

import orjson

from schemas.calls import Prompt, Reply
from schemas.models import Model
from schemas.settings import GenerationSettings
from stages.call.backend import BackendResources, CancelCallback, InferenceEngine, PreparedRequest
from stages.call.cost.budget import COST_CAP_REASON, Budget
from stages.call.cost.pricing import get_pricing
from stages.call.cost.tokens import compute_max_tokens
from stages.call.rate_limiting.limiter import RateLimiter
from stages.call.served_model import ServedModelTracker

_DEFAULT_OUTPUT_CAP = 512


class LocalBackend:
    def __init__(
        self,
        model: Model,
        generation: GenerationSettings,
        engine: InferenceEngine,
        limiter: RateLimiter,
        budget: Budget,
    ) -> None:
        self.limiter, self.pricing = limiter, get_pricing(model)
        self.tracker = ServedModelTracker(model.name, None, None)
        self.stop_reason: str | None = None
        self._engine, self._generation, self._budget = engine, generation, budget
        self._settings = generation.model_dump(include=set(GenerationSettings.model_fields))

    @property
    def address(self) -> str:
        if not self._engine.revision:
            raise RuntimeError("Await ClientPool.load_models() before calling a local model.")
        return f"local:{self._engine.revision}"

    @property
    def identity(self) -> dict[str, str | None]:
        return {"weights": self._engine.revision}

    def encode_request(self, prompt: Prompt) -> bytes:
        return orjson.dumps((prompt, self._settings))

    def validate_cached_reply(self, reply: Reply, prompt: Prompt) -> Reply | None:
        return reply  # constrained decoding always gives an answer

    def stop_requests(self, reason: str) -> None:
        self.stop_reason = self.stop_reason or reason

    async def send_request(self, request: PreparedRequest, on_cancel: CancelCallback) -> Reply:
        prompt, repeat, body, _ = request
        output_cap = self._generation.max_tokens or _DEFAULT_OUTPUT_CAP
        max_usd = self.pricing.compute_max_cost(compute_max_tokens(body), output_cap) or 0.0
        if not await self._budget.reserve_cost(max_usd):
            self.stop_requests(COST_CAP_REASON)
            return Reply("skipped", detail=COST_CAP_REASON)
        cost_usd = 0.0
        try:
            reply = await self._engine.generate_reply(prompt, self._generation, repeat)
            cost_usd = (reply.usage and self.pricing.compute_cost(reply.usage)) or 0.0
        finally:
            self._budget.settle_reservation(max_usd, cost_usd)
        return replace(reply, cost_usd=cost_usd)


class LocalBackendFactory:
    """Shares one engine and one limiter among the backends of each model."""

    def __init__(self, resources: BackendResources) -> None:
        self._resources = resources
        self._engines: dict[str, tuple[InferenceEngine, RateLimiter]] = {}

    def create_backend(self, model: Model, generation: GenerationSettings) -> LocalBackend:
        if model.model_id not in self._engines:
            engine = self._resources.get_engine(model.model_id)
            self._engines[model.model_id] = engine, RateLimiter(engine.max_concurrency, None, None)
        engine, limiter = self._engines[model.model_id]
        return LocalBackend(model, generation, engine, limiter, self._resources.budget)

    async def load_models(self) -> None:
        for engine, _ in self._engines.values():
            await engine.load_weights()

    async def aclose(self) -> None:
        """Do nothing: the executor owns the engines."""
