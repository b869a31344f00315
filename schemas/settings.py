"""User settings. Command options and sweep keys are both generated from these fields."""

from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator

from schemas.errors import InputError
from schemas.validation import translate_validation_errors

_MAX_TOKENS = 2**31 - 1

OneOrMany = BeforeValidator(lambda value: (value,) if isinstance(value, str) else value)


class FrozenModel(BaseModel):
    """The base class of validated input: immutable, and an unknown field is an error."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    def __init__(self, /, *arguments: object, **values: object) -> None:
        """Raise InputError for invalid `values`. `model_validate` raises ValidationError."""
        name = type(self).__name__
        if arguments:
            raise InputError(f"{name} takes only keyword arguments, as in {name}(KEY=VALUE).")
        with translate_validation_errors(type(self), values, name):
            super().__init__(**values)

    # Without this mark, pydantic would call `__init__` from `model_validate` and for nested models.
    __init__.__pydantic_base_init__ = True  # type: ignore[attr-defined]

    @field_validator("*")
    @classmethod
    def _check_integer_range(cls, value: object) -> object:
        """Reject an integer `value` over 64 bits: it overflows SQLite, numpy and JSON encoding."""
        if isinstance(value, int) and not -(2**63) <= value < 2**63:
            raise ValueError("it is outside the 64-bit integer range; use a smaller value")
        return value


class EpisodeSettings(FrozenModel):
    ways: int = Field(3, ge=2, le=1000, description="Classes in an episode.")
    shots: int = Field(1, ge=0, le=10_000, description="Supports per class.")
    queries: int = Field(1, ge=1, le=10_000, description="Queries per class.")
    seed: int = Field(0, ge=0, lt=2**63, description="Seed of the episodes and of added noise.")
    protocol: Literal["plain", "controlled"] = Field(
        "plain", description="controlled removes noise level, position and gain as cues."
    )
    snr_db: float | None = Field(
        None, ge=-60, le=100, description="Add noise until each profile is at this SNR."
    )
    aspect_gap: float | None = Field(
        None,
        ge=0,
        le=180,
        description="Minimum degrees between a query and its class's supports. "
        "On by default where angles are known; 0 disables it.",
    )
    guard_gap: float | None = Field(
        None,
        ge=0,
        description="Minimum seconds (rows, where times are unknown) between a query and its "
        "class's supports. On by default where times are known; 0 disables it.",
    )
    mix_polarisations: bool = Field(False, description="Let one episode mix polarisations.")
    allow_same_track: bool = Field(
        False, description="Allow supports from the query's track; this inflates the score."
    )
    where: Annotated[tuple[str, ...], OneOrMany] = Field(
        (), description="Select profiles: class=A,B  pol=HH  azimuth=0..30  pitch<=3."
    )
    open_set: bool = Field(False, description="Allow the answer 'none of these'.")


SAMPLING_ONLY = frozenset(EpisodeSettings.model_fields) - {"shots", "seed", "where", "open_set"}
"""The settings that do not apply when the supports are fixed."""


class ExtractionSettings(FrozenModel):
    threshold: float = Field(0.0, ge=0, le=1, description="Minimum centre amplitude (peak: 1).")
    prominence: float = Field(0.15, ge=0, le=1, description="Minimum prominence of a centre.")
    distance: int = Field(5, ge=1, le=1_000_000, description="Minimum cells between centres.")
    centres: int = Field(10, ge=1, le=1000, description="Number of strongest centres to keep.")


PromptPart = Literal["system", "background", "candidates", "steps", "format"]


class PromptSettings(FrozenModel):
    prompt: str = Field(
        "evidence", description="The encoding of profiles: evidence, paper, or module:Class."
    )
    omit: Annotated[tuple[PromptPart, ...], OneOrMany] = Field(
        (), description="Omit this part of the prompt."
    )
    decimals: int = Field(3, ge=0, le=12, description="Decimal places in the paper's prompt.")
    scores: bool = Field(True, description="Show the matcher's scores in the evidence prompt.")
    neutral_names: bool = Field(False, description="Hide the classes' names from the model.")


class GenerationSettings(FrozenModel):
    """A setting that is None is omitted from the request; `max_tokens` takes a default."""

    temperature: float | None = Field(None, ge=0, le=2, description="Sampling temperature.")
    max_tokens: int | None = Field(
        None, ge=1, le=_MAX_TOKENS, description="Maximum output tokens, including thinking."
    )
    reasoning: str | None = Field(
        None,
        coerce_numbers_to_str=True,
        description="Thinking: off, an effort such as low or high, or a token budget.",
    )
    structured: bool = Field(False, description="Constrain the reply to a JSON schema.")

    @field_validator("reasoning")
    @classmethod
    def _check_token_budget(cls, value: str | None) -> str | None:
        if value and value.isdecimal() and float(value) > _MAX_TOKENS:
            raise ValueError(f"a token budget is at most {_MAX_TOKENS:,}")
        return value


class RoutingSettings(FrozenModel):
    repeats: int = Field(1, ge=1, le=99, description="Calls per query, with a majority vote.")
    cascade: bool = Field(False, description="Call the LLM only below --cascade-threshold.")
    cascade_threshold: float = Field(
        0.8, ge=0, le=1, description="The matcher's minimum confidence for skipping the LLM."
    )


class Settings(
    RoutingSettings, GenerationSettings, PromptSettings, ExtractionSettings, EpisodeSettings
):
    """One configuration: every setting that affects answers, except the data and the model."""
