"""Estimates token counts without a tokeniser."""

import string

_SAMPLE_LENGTH = 128
_LETTERS_AND_SPACE = (string.ascii_letters + " ").encode()
_TOKENS_PER_LETTER = 0.22
_TOKENS_PER_SYMBOL = 0.85  # a token is one to three digits, or usually one punctuation mark
_CHAT_TEMPLATE_TOKENS = 64


def estimate_tokens(text: str) -> int:
    """Estimate the token count from the fraction of non-letters in a uniform sample of `text`."""
    if not text:
        return 0
    # An odd stride avoids aliasing with rows such as "1 2 3".
    sample = text[:: len(text) // _SAMPLE_LENGTH | 1].encode("ascii", "replace")
    fraction = len(sample.translate(None, _LETTERS_AND_SPACE)) / len(sample)
    tokens_per_character = fraction * _TOKENS_PER_SYMBOL + (1 - fraction) * _TOKENS_PER_LETTER
    return 1 + int(len(text) * tokens_per_character)


def compute_max_tokens(body: bytes) -> int:
    """Return an upper bound on the input token count of `body`: a token has at least one byte."""
    return len(body) + _CHAT_TEMPLATE_TOKENS
