"""Sanitisation of decoded JSON strings for storage."""


def replace_lone_surrogates(text: str) -> str:
    """Return `text` with surrogate pairs joined and each lone surrogate replaced by U+FFFD.

    JSON can escape half of a pair, which UTF-8, and so SQLite and the log, cannot encode.
    """
    if text.isascii():
        return text
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
