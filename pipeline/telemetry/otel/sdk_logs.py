"""Capture of the SDK's log messages, whose arguments may contain the collector's key."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from enum import Enum

_captured_messages: ContextVar[list[str] | None] = ContextVar("captured_messages", default=None)


@contextmanager
def capture_sdk_logs() -> Iterator[list[str]]:
    """Collect the redacted SDK warnings of this thread. A host program's logs are unaffected."""
    for name in list(logging.root.manager.loggerDict):
        if name.startswith("opentelemetry."):
            filters = logging.getLogger(name).filters
            if _capture_record not in filters:
                filters.insert(0, _capture_record)
    with _captured_messages.set(messages := list[str]()):
        yield messages


def _capture_record(record: logging.LogRecord) -> bool:
    messages = _captured_messages.get()
    if messages is not None and record.levelno >= logging.WARNING:
        values = map(_redact_value, record.args or ())
        messages.append(re.sub(r"%[.\d]*[a-z]", lambda _: next(values, ""), str(record.msg)))
    return messages is None


def _redact_value(value: object) -> str:
    if isinstance(value, Exception):
        return type(value).__name__
    if isinstance(value, int | float):
        return f"{value:.3g}"
    return value.name if isinstance(value, Enum) else "..."
