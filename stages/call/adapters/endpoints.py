"""Resolves and validates a model's base URL, API key and proxy."""

import base64
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import quote

from yarl import URL

from schemas.errors import InputError
from schemas.models import Model
from stages.call.adapters.redaction import find_url_credentials
from stages.call.providers import Provider, get_provider, has_endpoint
from stages.ingest.live.address import is_loopback

# The spending cap and response parsing depend on these fields, so `extra_body` may not set them.
_RESERVED_FIELDS = frozenset(
    {"model", "messages", "contents", "stream", "n", "candidateCount"}
    | {"max_tokens", "max_completion_tokens", "maxOutputTokens"}
)
_MIN_URL_TOKEN_LENGTH = 16


@dataclass(frozen=True, slots=True, repr=False)  # a repr would expose the secrets
class Endpoint:
    provider: Provider
    is_vendor: bool
    url: URL  # the base URL without user and password
    key: str
    basic_auth: str  # the URL's user and password in Base64, or empty
    proxy: URL | None
    secrets: tuple[str, ...]  # longest first
    url_credentials: tuple[str, ...]  # from `find_url_credentials`, longest first


def resolve_endpoint(model: Model) -> Endpoint:
    provider, url, key = get_provider(model), _resolve_base_url(model), _read_api_key(model)
    proxy = _resolve_proxy(url)
    secrets, url_credentials = {key, quote(key, safe="")}, []
    for source_url in (url, proxy) if proxy else (url,):
        secrets.update(_find_url_secrets(source_url))
        url_credentials += find_url_credentials(source_url)
    return Endpoint(
        provider,
        is_vendor=_is_vendor(provider, url),
        url=url.with_user(None).with_fragment(None),
        key=key,
        basic_auth=_encode_basic_auth(url),
        proxy=proxy,
        secrets=tuple(sorted(secrets - {""}, key=len, reverse=True)),
        url_credentials=tuple(sorted(url_credentials, key=len, reverse=True)),
    )


def validate_models(models: Sequence[Model], require_keys: bool = True) -> None:
    """Raise InputError, before any request, if one of `models` is unknown or misconfigured."""
    from stages.match.registry import CLASSIFIERS  # imports numpy

    for model in (model for model in models if model.name not in CLASSIFIERS):
        provider = get_provider(model)
        if not model.model_id.strip() or not model.name.isprintable():
            raise InputError(f"{model.name!r} has no valid model id. Use {model.provider}/MODEL.")
        if has_endpoint(model):
            _validate_extra_body(model)
            endpoint = resolve_endpoint(model)
            if require_keys and endpoint.is_vendor and not endpoint.key:
                variables = " or ".join(provider.key_variables)
                raise InputError(f"{model.name} requires an API key. Set {variables}.")


def get_untrusted_host(model: Model) -> str | None:
    """Return the host of `model.base_url`, or None if it is loopback or the vendor's."""
    if model.base_url is None or not has_endpoint(model):
        return None
    url = _resolve_base_url(model)
    return None if _is_trusted(get_provider(model), url) else url.raw_host


def get_public_url(model: Model) -> str | None:
    """Return `model`'s base URL without credentials or query, so it is safe to store or print."""
    if not has_endpoint(model):
        return None
    url = _resolve_base_url(model).with_user(None).with_query(None).with_fragment(None)
    return str(url).rstrip("/")


def get_price_list(model: Model) -> str | None:
    """Return `model`'s genai-prices provider id; None for a third party with its own prices."""
    if not has_endpoint(model):
        return None
    provider, url = get_provider(model), _resolve_base_url(model)
    price_list = provider.price_list_by_host.get(url.host or "", provider.price_list)
    return price_list if _is_trusted(provider, url) else None


def _resolve_base_url(model: Model) -> URL:
    provider = get_provider(model)
    if model.base_url is not None:
        return _parse_http_url(model.base_url, f"The base URL of {model.name}")
    if provider.url_variable and (text := os.environ.get(provider.url_variable, "").strip()):
        return _parse_http_url(text, provider.url_variable)
    return URL(provider.base_url)


def _parse_http_url(text: str, source: str) -> URL:
    text = text.strip()
    with suppress(ValueError):
        url = URL(text)
        (url.raw_host or "").encode("idna")
        if url.scheme in ("http", "https") and url.host and text.isprintable() and " " not in text:
            return url
    # The message omits `text`, which may contain a password.
    raise InputError(f"{source} is not an HTTP URL. Use the form http://127.0.0.1:8000/v1.")


def _read_api_key(model: Model) -> str:
    for variable in get_provider(model).key_variables:
        if key := os.environ.get(variable, "").strip():
            if key.isascii() and key.isprintable():
                return key
            raise InputError(f"{variable} contains a control or non-ASCII character. Set it again.")
    return ""


def _is_vendor(provider: Provider, url: URL) -> bool:
    hosts = (URL(provider.base_url).host, *provider.regional_hosts)
    return not provider.is_self_hosted and url.scheme == "https" and url.host in hosts


def _is_trusted(provider: Provider, url: URL) -> bool:
    return is_loopback(url.host or "") or _is_vendor(provider, url)


def _resolve_proxy(url: URL) -> URL | None:
    from urllib.request import getproxies, proxy_bypass

    proxies = {} if is_loopback(url.host or "") else getproxies()
    scheme = url.scheme if url.scheme in proxies else "all"
    if scheme not in proxies or proxy_bypass(f"{url.raw_host}:{url.port}"):
        return None
    text = proxies[scheme]
    return _parse_http_url(text if "://" in text else f"http://{text}", f"{scheme.upper()}_PROXY")


def _encode_basic_auth(url: URL) -> str:
    credentials = f"{url.user or ''}:{url.password or ''}"
    return base64.b64encode(credentials.encode()).decode() if url.user or url.password else ""


def _find_url_secrets(url: URL) -> list[str]:
    tokens = [value for value in url.query.values() if len(value) >= _MIN_URL_TOKEN_LENGTH]
    password = url.password or url.user or ""
    return [_encode_basic_auth(url), password, url.raw_password or "", *tokens]


def _validate_extra_body(model: Model) -> None:
    config = model.extra_body.get("generationConfig")
    fields = {*model.extra_body, *(config if isinstance(config, dict) else ())}
    if reserved_fields := fields & _RESERVED_FIELDS:
        raise InputError(
            f"The extra_body of {model.name} sets the reserved field {min(reserved_fields)!r}. "
            "Remove it, and use the settings max_tokens, repeats and sse instead."
        )
