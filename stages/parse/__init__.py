"""Parsing of model replies. An ambiguous reply has no class."""

from stages.parse.parser import parse_reply

__all__ = ["parse_reply"]
