"""The cost, token and latency totals of LLM calls."""

from array import array
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from statistics import median

from pipeline.store.reader import CallUsage, RunReader
from schemas.calls import UNFINISHED, add_costs
from schemas.results import UsageSummary


@dataclass(slots=True)
class _Subtotal:
    cost_usd: float | None = 0.0
    input_tokens: int = 0
    output_tokens: int = 0
    latencies_ms: array[float] = field(default_factory=lambda: array("d"))

    def add_call(self, call: CallUsage, cost_usd: float | None, latency_ms: float | None) -> None:
        self.cost_usd = add_costs(self.cost_usd, cost_usd)
        self.input_tokens += call.input_tokens
        self.output_tokens += call.output_tokens
        if latency_ms is not None:
            self.latencies_ms.append(latency_ms)


class UsageTotals:
    """Totals of the calls sent by a run, and of the original calls of its cache hits."""

    def __init__(self) -> None:
        self.last_failure: str | None = None
        self._sent, self._cached = _Subtotal(), _Subtotal()
        self._cache_hit_count = 0
        self._has_unknown_tokens = False
        self._served_models: set[str] = set()

    def add_call(self, call: CallUsage) -> None:
        """Add `call`. A failed call adds its cost and tokens, but no latency."""
        if is_finished := call.finish not in UNFINISHED:
            self._has_unknown_tokens |= not call.input_tokens
            if call.served_model:
                self._served_models.add(call.served_model)
        if call.cached:
            self._cache_hit_count += 1
            self._cached.add_call(call, call.original_cost_usd, call.original_latency_ms)
        elif is_finished:
            self._sent.add_call(call, call.cost_usd, call.latency_ms)
        else:
            self._sent.add_call(call, call.cost_usd, None)
            self.last_failure = call.detail

    def summarise_usage(self) -> UsageSummary:
        sent, cached, is_known = self._sent, self._cached, not self._has_unknown_tokens
        reply_count = self._cache_hit_count + len(sent.latencies_ms)
        all_latencies_ms = sent.latencies_ms + cached.latencies_ms
        return UsageSummary(
            cost_usd=sent.cost_usd,
            input_tokens=sent.input_tokens,
            output_tokens=sent.output_tokens,
            latency_ms=median(sent.latencies_ms) if sent.latencies_ms else None,
            cache_share=self._cache_hit_count / reply_count if reply_count else None,
            cache_hit_count=self._cache_hit_count,
            original_cost_usd=add_costs(sent.cost_usd, cached.cost_usd),
            original_input_tokens=sent.input_tokens + cached.input_tokens if is_known else None,
            original_output_tokens=sent.output_tokens + cached.output_tokens if is_known else None,
            original_latency_ms=median(all_latencies_ms) if all_latencies_ms else None,
            served_models=tuple(sorted(self._served_models)),
        )


def summarise_calls(calls: Iterable[CallUsage]) -> UsageSummary:
    totals = UsageTotals()
    for call in calls:
        totals.add_call(call)
    return totals.summarise_usage()


def read_usage_totals(run: RunReader) -> defaultdict[int, UsageTotals]:
    """Return the totals of all calls stored in `run`, by trial id."""
    totals: defaultdict[int, UsageTotals] = defaultdict(UsageTotals)
    for trial_id, call in run.iter_calls():
        totals[trial_id].add_call(call)
    return totals
