"""Metrics that are updated as answers arrive. The final scores are computed from the store."""

from dataclasses import dataclass

from schemas.answers import Answer
from schemas.calls import UNFINISHED, add_costs


@dataclass(slots=True)
class RunningMetrics:
    """Totals over one model's answers in this invocation."""

    scored_count: int = 0
    correct_count: int = 0
    throttled_count: int = 0
    cost_usd: float | None = 0.0
    """None if the price of any call is unknown."""

    @property
    def accuracy(self) -> float | None:
        return self.correct_count / self.scored_count if self.scored_count else None

    def add_answer(self, answer: Answer, is_scored: bool) -> None:
        """Count `answer.call`, and score `answer` if `is_scored` and its outcome is finished."""
        query, parsed = answer.query, answer.parsed
        if answer.call:
            self.cost_usd = add_costs(self.cost_usd, answer.call.reply.cost_usd)
            self.throttled_count += answer.call.reply.throttled_count
        if is_scored and parsed.outcome not in UNFINISHED:
            self.scored_count += 1
            is_correct = query.get_label(parsed.class_index) == query.true_label
            self.correct_count += parsed.outcome == "answered" and is_correct
