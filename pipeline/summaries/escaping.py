"""Escaping of untrusted text, such as labels and replies, for terminals and pages."""

import re

# C0 and C1 controls other than tab and newline, bidirectional overrides, and surrogates.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_control_characters(text: str) -> str:
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


def format_single_line(text: str) -> str:
    return escape_control_characters(" ".join(text.split()))
