"""The majority vote over the repeats of one query."""

from collections.abc import Sequence
from statistics import mode, multimode

from schemas.calls import Outcome


def combine_repeats(
    outcomes: Sequence[Outcome], class_indices: Sequence[int | None], repeat_count: int
) -> tuple[Outcome, int | None]:
    """Return the voted (outcome, class index): unfinished if any repeat is, unparsed on ties."""
    if "failed" in outcomes:
        return "failed", None
    if "skipped" in outcomes or len(outcomes) < repeat_count:
        return "skipped", None
    if "answered" not in outcomes:
        return mode(outcomes), None
    modes = multimode(index for index in class_indices if index is not None)
    return ("answered", modes[0]) if len(modes) == 1 else ("unparsed", None)
