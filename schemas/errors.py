"""Errors that reach the user as one message, without a traceback."""


class InputError(ValueError):
    """Invalid data, settings or usage. The message names the source, the cause and the remedy."""


class ResumableError(OSError):
    """A run had to stop. Committed results are intact, and rerunning the command resumes it."""


class StorageError(ResumableError):
    """Results could not be written."""


def describe_missing_extra(extra: str) -> str:
    """Return the cause and the remedy for a feature whose optional dependency `extra` is absent."""
    return (
        f"needs the extra `{extra}`. In a checkout, run `uv sync --inexact --extra {extra}`; "
        f"elsewhere, reinstall hrrp-pipeline with `[{extra}]`."
    )
