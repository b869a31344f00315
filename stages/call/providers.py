"""The provider table: one row per vendor with a supported API, one column per API difference."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from schemas.errors import InputError
from schemas.models import Model
from schemas.validation import suggest_name

type JsonObject = dict[str, Any]


@dataclass(frozen=True, slots=True)
class ThinkingFields:
    """The request fields for each kind of `--reasoning` value; None if it is unsupported."""

    off: JsonObject
    on: JsonObject
    effort: Callable[[str], JsonObject] | None = None
    budget: Callable[[int], JsonObject] | None = None


def _make_effort_fields(make_fields: Callable[[str], JsonObject]) -> ThinkingFields:
    return ThinkingFields(make_fields("none"), make_fields("medium"), make_fields)


def _make_gemini_fields(**config: object) -> JsonObject:
    return {"generationConfig": {"thinkingConfig": config}}


_DISABLED, _ENABLED = {"thinking": {"type": "disabled"}}, {"thinking": {"type": "enabled"}}
_ADAPTIVE = {"thinking": {"type": "adaptive"}}
_BY_EFFORT = _make_effort_fields(lambda effort: {"reasoning_effort": effort})
_BY_TEMPLATE = ThinkingFields(
    off={"chat_template_kwargs": {"enable_thinking": False}},
    on={"chat_template_kwargs": {"enable_thinking": True}},
    effort=_BY_EFFORT.effort,
)


@dataclass(frozen=True, slots=True, kw_only=True)
class Provider:
    base_url: str  # empty if the backend has no endpoint
    backend: str = "http"  # a key of `pool.BACKENDS`
    api: str = "openai"  # a key of `adapters.registry.ADAPTERS`
    thinking: ThinkingFields = _BY_EFFORT
    key_variables: tuple[str, ...] = ()  # environment variables, in order of precedence
    url_variable: str | None = None
    regional_hosts: tuple[str, ...] = ()
    new_field_hosts: tuple[str, ...] = ()
    """Hosts that get `max_completion_tokens` and `prompt_cache_key`. Changes their cache keys."""
    price_list: str | None = None  # the provider id in genai-prices
    price_list_by_host: dict[str, str] = field(default_factory=dict)  # overrides `price_list`
    model_id_prefix: str = ""  # optional in model ids, and absent from the price list
    is_self_hosted: bool = False
    model_owner: str | None = None  # the `owned_by` value that identifies this kind of server
    supports_json_schema: bool = True  # if false, only `json_object` is supported
    insufficient_quota_is_rate_limit: bool = False
    output_cap: int = 8192  # tokens
    otel_name: str | None = None  # `gen_ai.provider.name`, if it differs from the row's key
    otel_operation: str = "chat"


_OPENAI_REGIONS = ("ae", "au", "ca", "eu", "gb", "in", "jp", "kr", "sg", "us")
_make_self_hosted = partial(Provider, is_self_hosted=True, output_cap=4096, thinking=_BY_TEMPLATE)

PROVIDERS = {
    "openai": Provider(
        base_url="https://api.openai.com/v1",
        regional_hosts=tuple(f"{region}.api.openai.com" for region in _OPENAI_REGIONS),
        new_field_hosts=("api.openai.com", "eu.api.openai.com", "us.api.openai.com"),
        key_variables=("OPENAI_API_KEY",),
        url_variable="OPENAI_BASE_URL",
        price_list="openai",
    ),
    "anthropic": Provider(
        api="anthropic",
        base_url="https://api.anthropic.com",
        key_variables=("ANTHROPIC_API_KEY",),
        url_variable="ANTHROPIC_BASE_URL",
        price_list="anthropic",
        thinking=ThinkingFields(
            off=_DISABLED,
            on=_ADAPTIVE,
            effort=lambda effort: _ADAPTIVE | {"output_config": {"effort": effort}},
            budget=lambda tokens: {"thinking": {"type": "enabled", "budget_tokens": tokens}},
        ),
    ),
    "gemini": Provider(
        api="gemini",
        base_url="https://generativelanguage.googleapis.com",
        key_variables=("GOOGLE_API_KEY", "GEMINI_API_KEY"),
        url_variable="GOOGLE_GEMINI_BASE_URL",
        price_list="google",
        model_id_prefix="models/",
        otel_name="gcp.gemini",
        otel_operation="generate_content",
        thinking=ThinkingFields(
            off=_make_gemini_fields(thinkingBudget=0),
            on=_make_gemini_fields(thinkingBudget=-1),
            effort=lambda effort: _make_gemini_fields(thinkingLevel=effort.upper()),
            budget=lambda tokens: _make_gemini_fields(thinkingBudget=tokens),
        ),
    ),
    "deepseek": Provider(
        base_url="https://api.deepseek.com",
        key_variables=("DEEPSEEK_API_KEY",),
        price_list="deepseek",
        supports_json_schema=False,
        thinking=ThinkingFields(
            off=_DISABLED,
            on=_ENABLED,
            effort=lambda effort: _ENABLED | {"reasoning_effort": effort},
        ),
    ),
    "qwen": Provider(
        base_url="https://dashscope-intl.aliyuncs.com/compatible-mode/v1",
        regional_hosts=("dashscope.aliyuncs.com", "dashscope-us.aliyuncs.com"),
        key_variables=("DASHSCOPE_API_KEY",),
        insufficient_quota_is_rate_limit=True,
        supports_json_schema=False,
        thinking=ThinkingFields(
            off={"enable_thinking": False},
            on={"enable_thinking": True},
            budget=lambda tokens: {"enable_thinking": True, "thinking_budget": tokens},
        ),
    ),
    "glm": Provider(
        base_url="https://api.z.ai/api/paas/v4",
        regional_hosts=("open.bigmodel.cn",),
        key_variables=("ZAI_API_KEY",),
        url_variable="ZAI_BASE_URL",
        price_list="zai",
        price_list_by_host={"open.bigmodel.cn": "zhipuai"},
        supports_json_schema=False,
        thinking=ThinkingFields(off=_DISABLED, on=_ENABLED),
    ),
    "openrouter": Provider(
        base_url="https://openrouter.ai/api/v1",
        key_variables=("OPENROUTER_API_KEY",),
        price_list="openrouter",
        thinking=ThinkingFields(
            off={"reasoning": {"effort": "none"}},
            on={"reasoning": {"enabled": True}},
            effort=lambda effort: {"reasoning": {"effort": effort}},
            budget=lambda tokens: {"reasoning": {"max_tokens": tokens}},
        ),
    ),
    "ollama": _make_self_hosted(
        base_url="http://localhost:11434/v1",
        model_owner="library",
        thinking=_make_effort_fields(lambda effort: {"reasoning": {"effort": effort}}),
    ),
    "vllm": _make_self_hosted(base_url="http://localhost:8000/v1", key_variables=("VLLM_API_KEY",)),
    "llamacpp": _make_self_hosted(
        base_url="http://localhost:8080/v1",
        key_variables=("LLAMA_API_KEY",),
        model_owner="llamacpp",
    ),
    "local": Provider(base_url="", backend="local", is_self_hosted=True),
}
PROVIDERS["google"] = PROVIDERS["gemini"]


def get_provider(model: Model) -> Provider:
    """Return the row for `model.provider`, or raise InputError that lists the valid names."""
    if provider := PROVIDERS.get(model.provider):
        return provider
    from stages.match.registry import CLASSIFIERS  # imports numpy

    kind, names = ("provider", PROVIDERS) if "/" in model.name else ("model", CLASSIFIERS)
    raise InputError(
        f"Unknown {kind} {model.provider!r}. {suggest_name(model.provider, names)} A model is an "
        f"offline classifier, or PROVIDER/MODEL with one of {', '.join(PROVIDERS)}."
    )


def has_endpoint(model: Model) -> bool:
    """Return whether `model` is an LLM that is called at a URL."""
    return model.is_llm and bool(get_provider(model).base_url)
