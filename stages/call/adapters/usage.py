"""Reads token counts, costs and service tiers from a response's untrusted usage fields."""

from dataclasses import replace
from typing import Any

from schemas.calls import Usage
from stages.call.providers import JsonObject

PARSE_ERRORS = (ValueError, TypeError, LookupError, AttributeError, OverflowError)
_MAX_TOKEN_COUNT = 10**9
_MAX_COST_USD = 1e6


def get_count(fields: Any, name: str) -> int:
    """Return the token count `fields[name]`, or 0 if it is missing or invalid."""
    try:
        count = int(fields.get(name) or 0) if fields else 0
    except PARSE_ERRORS:
        return 0
    return count if 0 < count < _MAX_TOKEN_COUNT else 0


def merge_usage(fields: JsonObject, update: JsonObject) -> None:
    """Merge the later usage report `update` into `fields`. Null and zero overwrite no value."""
    for name, value in update.items():
        if isinstance(value, dict) and isinstance(fields.get(name), dict):
            merge_usage(fields[name], value)
        elif value or (value is not None and name not in fields):
            fields[name] = value


def add_unitemised_tokens(usage: Usage, total_tokens: int) -> Usage:
    """Add to `usage` the tokens found only in `total_tokens`, where some servers count thinking."""
    extra_tokens = total_tokens - usage.input_tokens - usage.output_tokens
    if extra_tokens <= 0 or not usage.input_tokens:
        return usage
    if extra_tokens == usage.cache_read_tokens != usage.thinking_tokens:
        return replace(usage, input_tokens=usage.input_tokens + extra_tokens)
    output_tokens = usage.output_tokens + extra_tokens
    thinking_tokens = max(usage.thinking_tokens, extra_tokens)
    return replace(usage, output_tokens=output_tokens, thinking_tokens=thinking_tokens)


def get_reported_cost(fields: JsonObject) -> float | None:
    """Return the cost in US dollars that the usage `fields` report, or None."""
    cost, details = fields.get("cost"), fields.get("cost_details")
    usd = _parse_amount(cost.get("total_cost") if isinstance(cost, dict) else cost)
    if usd is not None and fields.get("is_byok") and isinstance(details, dict):
        # With the user's own upstream key, OpenRouter's `cost` is only its fee.
        usd += _parse_amount(details.get("upstream_inference_cost")) or 0.0
    return usd


def _parse_amount(value: Any) -> float | None:
    if value is None or isinstance(value, bool):
        return None
    try:
        usd = float(value)
    except PARSE_ERRORS:
        return None
    return usd if 0 <= usd < _MAX_COST_USD else None


def get_service_tier(fields: JsonObject) -> str | None:
    """Return the service tier named in `fields`, of a request or a usage report, or None."""
    if fields.get("speed") == "fast":
        return "fast"
    tier = fields.get("service_tier") or fields.get("serviceTier") or fields.get("trafficType")
    return tier.lower().removeprefix("on_demand_") if isinstance(tier, str) else None
