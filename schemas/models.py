"""A model, with its endpoint, limits and price."""

from pydantic import Field, JsonValue, model_validator

from schemas.settings import FrozenModel

MATCHER = "matcher"
_MAX_PRICE = 10**9


class Price(FrozenModel):
    """US dollars per million tokens. The cache prices default to `input`."""

    input: float = Field(ge=0, le=_MAX_PRICE)
    output: float = Field(ge=0, le=_MAX_PRICE)
    cache_read: float | None = Field(None, ge=0, le=_MAX_PRICE)
    cache_write: float | None = Field(None, ge=0, le=_MAX_PRICE)

    @model_validator(mode="before")
    @classmethod
    def _parse_price_list(cls, value: object) -> object:
        parts = value.split(",") if isinstance(value, str) else value
        if isinstance(parts, list | tuple):
            if not 2 <= len(parts) <= len(cls.model_fields):
                raise ValueError("expected two prices as INPUT,OUTPUT, such as 0.15,0.60")
            return dict(zip(cls.model_fields, parts, strict=False))
        return value


class CallSettings(FrozenModel):
    """Settings of LLM calls that do not affect answers, and so may change on resuming."""

    concurrency: int | None = Field(
        None, ge=1, le=100_000, description="Calls in flight per model.  [default: adaptive]"
    )
    rpm: float | None = Field(None, gt=0, description="Maximum requests per minute and model.")
    tpm: float | None = Field(None, gt=0, description="Maximum tokens per minute and model.")
    price: Price | None = Field(None, description="USD per million tokens, as INPUT,OUTPUT.")
    timeout: float = Field(300.0, gt=0, description="Timeout of one attempt, in seconds.")
    retries: int = Field(5, ge=0, le=100, description="Retries after a transient error.")
    sse: bool = Field(False, description="Stream replies, which also times the first token.")


class Model(CallSettings):
    name: str = Field(min_length=1)
    """The name of a registered classifier, or `provider/model`."""
    base_url: str | None = None
    """The base URL as in the vendor's SDK; None for the vendor's default."""
    extra_body: dict[str, JsonValue] = Field(default_factory=dict)
    """Vendor-specific fields that are merged into each request."""

    @property
    def is_llm(self) -> bool:
        return "/" in self.name

    @property
    def provider(self) -> str:
        return self.name.partition("/")[0]

    @property
    def model_id(self) -> str:
        return self.name.partition("/")[2]
