"""Finds the credentials in a URL, and removes them from text."""

import re

from yarl import URL

REDACTED = "[redacted]"

_PUBLIC_PARAMETER = re.compile(
    r"(?:api[-_]?)?v(?:ersion)?|alt|beta|format|model|deployment|region|stream", re.IGNORECASE
)
_URL = re.compile(r"://[^\s\"']++")
_USER_INFO = re.compile(r"(?<=://)[^/\s]+(?=@)")
_QUERY_PARAMETER = re.compile(r"(?<=[?&])(?:([^=&]*+)=)?[^&]++")
_MIN_SUBSTRING_LENGTH = 6


def find_url_credentials(url: URL) -> list[str]:
    """Return the password of `url` and the value of each query parameter not known to be public."""
    values = [
        value or name for name, value in url.query.items() if not _PUBLIC_PARAMETER.fullmatch(name)
    ]
    return [value for value in (url.password or url.user, *values) if value]


def compile_credential_pattern(credential: str) -> re.Pattern[str]:
    """Return a pattern for `credential`, raw or percent-encoded in any way.

    A short credential matches only as a whole word, to leave words that contain it intact.
    """
    pattern = "".join(map(_make_character_pattern, credential))
    if len(credential) < _MIN_SUBSTRING_LENGTH:
        pattern = rf"(?:(?<![^\W_])|(?<=%[0-9A-Fa-f]{{2}})){pattern}(?![^\W_])"
    return re.compile(pattern)


def redact_urls(text: str, placeholder: str = "***") -> str:
    """Replace the credentials of every URL in `text`, such as a command line or a sweep file."""

    def redact_parameter(match: re.Match[str]) -> str:
        if match[1] is None:
            return placeholder
        return match[0] if _PUBLIC_PARAMETER.fullmatch(match[1]) else f"{match[1]}={placeholder}"

    text = _USER_INFO.sub(placeholder, text)
    return _URL.sub(lambda url: _QUERY_PARAMETER.sub(redact_parameter, url[0]), text)


def _make_character_pattern(character: str) -> str:
    if character in " +":  # a query string decodes "+" as a space
        return r"(?:[ +]|%(?:25)?2[0Bb])"
    escaped = "".join(f"%(?:25)?{byte:02x}" for byte in character.encode(errors="replace"))
    json_escape = r"\\?" if character == "/" else ""
    return f"(?:(?i:{escaped})|{json_escape}{re.escape(character)})"
