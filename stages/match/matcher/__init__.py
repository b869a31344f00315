"""The matcher: training-free few-shot classification. docs/matcher.md describes the method."""

from stages.match.matcher.explanation import explain_match
from stages.match.matcher.gallery import Gallery, match_block

__all__ = ["Gallery", "explain_match", "match_block"]
