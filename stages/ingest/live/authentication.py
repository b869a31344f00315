"""Access control for listeners. Each check returns the reason for a refusal, or None."""

import hmac
import os
import re
from base64 import b64decode
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import urlsplit

import orjson

from schemas.errors import InputError
from stages.ingest.live.address import Address, is_loopback

TOKEN_VARIABLE = "HRRP_STREAM_TOKEN"
AUTH_TIMEOUT_S = 10.0
INVALID_TOKEN = "the token is missing or wrong"
TOO_MANY_CLIENTS = "the maximum of {} clients is reached (--max-connections)"
PROTOCOL_PREFIX_BYTES = 8
# Any data that a web page can make a browser send to a TCP port starts as HTTP or TLS.
_HTTP_OR_TLS = re.compile(rb"(GET|HEAD|POST|PUT|PATCH|DELETE|OPTIONS|CONNECT) |\x16\x03[\x01-\x03]")


class Authenticator:
    def __init__(self, address: Address) -> None:
        """Raise `InputError` if `address` is not loopback and `HRRP_STREAM_TOKEN` is not set."""
        self._token = os.fsencode(os.environ.get(TOKEN_VARIABLE, "").strip())
        self.is_token_required = bool(self._token)
        if not self._token and not is_loopback(address.host):
            raise InputError(
                f"{address} is reachable from other machines, so it requires a token. "
                f"Set {TOKEN_VARIABLE} to a long random string, or listen on 127.0.0.1."
            )

    def check_handshake(self, line: bytes) -> str | None:
        """Check `line`, the first line of a TCP client, which must be `{"token": "..."}`."""
        with suppress(ValueError, TypeError, KeyError, AttributeError):
            return self._check_token(orjson.loads(line)["token"].encode())
        return INVALID_TOKEN

    def check_request(self, headers: Mapping[str, str]) -> str | None:
        """Check the host, the origin and the token in the `headers` of an HTTP request."""
        host = headers.get("Host", "").lower()
        if not self._token and not is_loopback(_parse_hostname(host)):  # DNS rebinding
            return "the Host header is not a loopback address"
        origin = headers.get("Origin")
        is_cross_site = headers.get("Sec-Fetch-Site") in ("cross-site", "same-site")
        if (is_cross_site and headers.get("Sec-Fetch-Dest") != "document") or (
            origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}")
        ):
            return "cross-origin requests are not allowed"
        return self._check_token(_parse_credential(headers.get("Authorization", "")))

    def _check_token(self, token: bytes) -> str | None:
        return None if not self._token or hmac.compare_digest(token, self._token) else INVALID_TOKEN


def check_protocol(first_bytes: bytes) -> str | None:
    if _HTTP_OR_TLS.match(first_bytes):
        return "this port accepts raw TCP, not HTTP or TLS; for HTTP, use an http:// source"
    return None


def _parse_hostname(authority: str) -> str:
    with suppress(ValueError):
        return urlsplit(f"//{authority}").hostname or ""
    return ""


def _parse_credential(authorization: str) -> bytes:
    """Return the bearer token or the basic authentication password in `authorization`."""
    scheme, _, value = authorization.partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            return b64decode(value).partition(b":")[2]
    return value.strip().encode(errors="surrogateescape") if scheme.lower() == "bearer" else b""
