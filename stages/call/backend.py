"""The interface of LLM backends. Register an implementation's factory in `pool.BACKENDS`."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from schemas.calls import Prompt, Reply
from schemas.models import Model
from schemas.settings import GenerationSettings
from stages.call.cache import ReplyCache
from stages.call.cost.budget import Budget
from stages.call.cost.pricing import ModelPricing
from stages.call.rate_limiting.limiter import RateLimiter
from stages.call.served_model import ServedModelTracker

type CancelCallback = Callable[[Reply], None]
"""Receives a cancelled call's attempts. The interrupted one is billed at its maximum cost."""


class PreparedRequest(NamedTuple):
    prompt: Prompt
    repeat: int
    body: bytes
    key: bytes
    """A digest of the address, `repeat` and `body`. The cache key adds the served model."""


class InferenceEngine(Protocol):
    """Runs `local/MODEL`, in this process or on the workers of a cluster."""

    revision: str  # identifies the weights in cache keys; set by `load_weights`
    max_concurrency: int

    async def load_weights(self) -> None:
        """Load the model's weights and set `revision`, or raise InputError. Idempotent."""

    async def generate_reply(
        self, prompt: Prompt, generation: GenerationSettings, repeat: int
    ) -> Reply:
        """Return the reply to `prompt`. On an inference error, its `finish` is `failed`."""


class BackendResources(NamedTuple):
    cache: ReplyCache | None
    budget: Budget
    get_engine: Callable[[str], InferenceEngine]


class LlmBackend(Protocol):
    """Executes requests for one model with one set of generation settings."""

    limiter: RateLimiter
    pricing: ModelPricing
    tracker: ServedModelTracker
    stop_reason: str | None

    @property
    def address(self) -> str:
        """The destination of requests, as a part of their cache keys."""

    @property
    def identity(self) -> dict[str, str | None]:
        """The weights revision or base URL of the model, as a part of a result's identity."""

    def encode_request(self, prompt: Prompt) -> bytes: ...

    def validate_cached_reply(self, reply: Reply, prompt: Prompt) -> Reply | None:
        """Return `reply`, possibly corrected, or None if the request must be sent again."""

    async def send_request(self, request: PreparedRequest, on_cancel: CancelCallback) -> Reply:
        """Send `request`. Return a provider or network error in the `Reply`; do not raise it."""

    def stop_requests(self, reason: str) -> None:
        """Skip all requests that are not yet sent. The first `reason` is kept."""


class BackendFactory(Protocol):
    """Creates the backends of one kind, and owns the resources that they share."""

    def create_backend(self, model: Model, generation: GenerationSettings) -> LlmBackend: ...
    async def load_models(self) -> None: ...
    async def aclose(self) -> None: ...
