"""Queries a self-hosted server or a gateway for the weights that it serves under a model name."""

import json
from functools import partial

import aiohttp
from aiohttp import ClientSession

from stages.call.adapters.base import ApiAdapter
from stages.call.adapters.redaction import REDACTED, compile_credential_pattern
from stages.call.adapters.usage import PARSE_ERRORS
from stages.call.providers import JsonObject

REQUEST_TIMEOUT_S = 5.0
MAX_RESPONSE_BYTES = 16 * 2**20
_INCONCLUSIVE_STATUSES = (401, 403, 408, 429, 500, 502, 503, 504)
# Allow lists: `created`, `permission`, `status` and `n_ctx` change while the weights do not.
_ENTRY_FIELDS = ("id", "root", "parent", "digest", "revision", "quantization")
_META_FIELDS = ("n_params", "size", "n_vocab", "n_embd", "n_ctx_train")


async def fetch_model_description(session: ClientSession, adapter: ApiAdapter) -> str | None:
    """Return the fields that identify the served weights, as one line without secrets.

    Return "" if the server reports nothing beyond the requested name or has no model list, and
    None if it is unavailable.
    """
    try:
        fields = await _fetch_fields(session, adapter)
    except aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError:
        return None
    except PARSE_ERRORS:
        return ""
    description = ", ".join(
        f"{name}={json.dumps(value)}"
        for name, value in fields.items()
        if value and not (name in ("id", "root") and value == adapter.model.model_id)
    )
    for secret in adapter.endpoint.secrets:
        description = description.replace(secret, REDACTED)
    for credential in adapter.endpoint.url_credentials:
        description = compile_credential_pattern(credential).sub(REDACTED, description)
    return description


async def _fetch_fields(session: ClientSession, adapter: ApiAdapter) -> JsonObject:
    if adapter.MODEL_LIST_PATH is None:
        return {}
    model_id, base_path = adapter.model.model_id, adapter.endpoint.url.raw_path.rstrip("/")
    root_path, fetch_path = base_path.removesuffix("/v1"), partial(_fetch_json, session, adapter)
    entries = (await fetch_path(base_path + adapter.MODEL_LIST_PATH)).get("data") or []
    # A server with one model, such as llama.cpp, serves it under any requested name.
    entry = entries[0] if len(entries) == 1 else _find_entry(entries, "id", model_id)
    fields = {name: entry.get(name) for name in _ENTRY_FIELDS}
    fields |= {name: (entry.get("meta") or {}).get(name) for name in _META_FIELDS}
    owners = (adapter.endpoint.provider.model_owner, entry.get("owned_by"))
    if "library" in owners:  # Ollama
        tags = (await fetch_path(f"{root_path}/api/tags")).get("models") or []
        digest = _find_entry(tags, "name", model_id).get("digest")
        # Ollama's `created` is the modification time of the model.
        return {"digest": digest} if digest else fields | {"created": entry.get("created")}
    if len(entries) == 1 and "llamacpp" in owners:
        fields["model_path"] = (await fetch_path(f"{root_path}/props")).get("model_path")
    return fields


def _find_entry(entries: list[JsonObject], field_name: str, model_id: str) -> JsonObject:
    names = model_id.casefold(), f"{model_id.casefold()}:latest"
    return next((item for item in entries if str(item.get(field_name)).casefold() in names), {})


async def _fetch_json(session: ClientSession, adapter: ApiAdapter, path: str) -> JsonObject:
    """Return the JSON object at `path`, or {} if there is none. Raise on an inconclusive status."""
    async with session.get(
        adapter.endpoint.url.with_path(path, encoded=True, keep_query=True),
        headers=adapter.make_headers(),
        proxy=adapter.endpoint.proxy,
        timeout=aiohttp.ClientTimeout(min(REQUEST_TIMEOUT_S, adapter.model.timeout)),
        allow_redirects=False,  # a redirect would send the key to another host
    ) as response:
        if response.status in _INCONCLUSIVE_STATUSES:
            response.raise_for_status()
        body, content = bytearray(), response.content
        while response.status == 200 and len(body) < MAX_RESPONSE_BYTES and not content.at_eof():
            body += await content.readany()
    try:
        document = json.loads(body)
    except ValueError, RecursionError:
        return {}
    return document if isinstance(document, dict) else {}
