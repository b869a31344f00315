"""The results of a run or a classification. `--json` prints these fields under these names."""

from dataclasses import dataclass
from typing import Any

from schemas.calls import Outcome


@dataclass(frozen=True, slots=True)
class Disagreement:
    """The queries for which the LLM and the matcher predicted different classes."""

    share: float
    count: int
    model_right: int
    matcher_right: int


@dataclass(frozen=True, slots=True)
class Citations:
    cited: int
    invented: int
    share_held: float


@dataclass(frozen=True, slots=True)
class CascadePoint:
    threshold: float
    call_share: float
    accuracy: float
    cost_usd: float | None
    """The run's cost, scaled to `call_share`."""
    original_cost_usd: float | None
    """The result's `original_cost_usd`, scaled likewise."""


@dataclass(frozen=True, slots=True, kw_only=True)
class UsageSummary:
    """Cost, tokens and latency of a set of LLM calls.

    The plain fields cover only the calls that were sent. The `original_*` fields also count each
    cache hit as the call that produced it, and are None if unknown.
    """

    cost_usd: float | None
    input_tokens: int
    output_tokens: int
    latency_ms: float | None
    """The median time at the provider, without cache hits."""
    cache_share: float | None
    cache_hit_count: int
    original_cost_usd: float | None
    original_input_tokens: int | None
    original_output_tokens: int | None
    original_latency_ms: float | None
    """The median over the replies whose latency is known."""
    served_models: tuple[str, ...]
    """The distinct model names that the server reported in its replies, sorted."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Result(UsageSummary):
    """The scores of one trial. A value that cannot be computed is None."""

    model: str
    n: int
    """The planned query count, which equals the sum of `outcomes`."""
    finished: int
    """Queries that neither failed nor were skipped. Every score is computed from these."""
    accuracy: float | None
    macro_f1: float | None
    ci95: tuple[float, float] | None
    complete: bool
    outcomes: dict[Outcome, int]
    answered_accuracy: float | None
    """The accuracy over the queries for which a class was chosen, as in the paper."""
    controlled_accuracy: float | None
    """The accuracy under the controlled protocol, if the audit found a shortcut."""
    tied_with_best: bool | None
    """None if the result is incomplete, and so not ranked, or has no other to be compared with."""
    chance: float
    calibration_error: float | None
    auroc: float | None
    prompt: str | None
    scores_shown: bool | None
    overruled: Disagreement | None
    citations: Citations | None
    call_share: float
    cascade: tuple[CascadePoint, ...]
    not_applicable: str | None
    problem: str | None
    """The reason why the result is incomplete, if one was recorded."""
    data: str
    settings: dict[str, Any]
    snr_reached_db: float | None
    """The median SNR of the profiles after noise was added; None if none was requested."""
    noise_added_fraction: float | None
    """The fraction of profiles to which noise was added: those above the requested SNR."""
    shortcuts: tuple[str, ...]
    notes: tuple[str, ...]
    classes: tuple[str, ...]
    confusion: list[list[int]]
    """True class x chosen class, in the order of `classes`; a last column counts no answer."""
    trial: int
    cell: int
    """The configuration index. Results with the same index share data, settings and episodes."""


@dataclass(frozen=True, slots=True)
class Difference:
    better: str
    worse: str
    difference: float
    """The accuracy of `better` minus that of `worse`; never negative."""
    ci95: tuple[float, float]
    """A simultaneous 95% interval over all pairs."""
    p_value: float
    """Corrected for the number of pairs."""
    n: int
    significant: bool
    episodes_to_settle: int | None
    """The total episode count needed for significance; None if no count is enough."""


@dataclass(frozen=True, slots=True)
class Comparison(Difference):
    """A paired difference within one configuration of a run."""

    cell: int
    complete: bool
    """False if either result is incomplete."""


@dataclass(frozen=True, slots=True)
class Summary:
    run: str
    """The run directory."""
    results: tuple[Result, ...]
    comparisons: tuple[Comparison, ...]

    @property
    def complete(self) -> bool:
        return all(result.complete for result in self.results)


@dataclass(frozen=True, slots=True)
class Prediction:
    label: str | None
    """None when no class was chosen; with the outcome `answered`, that is "none of these"."""
    outcome: Outcome
    explanation: str
    confidence: float | None = None
    """The classifier's probability of `label`; None if it has none, or if an LLM answered."""
    cited: tuple[int, ...] = ()
    invented: tuple[int, ...] = ()


@dataclass(frozen=True, slots=True)
class Centre:
    position: int
    """The range cell, counted from 0."""
    amplitude: float
    """A fraction of the profile's largest amplitude."""
    range_m: float | None
    """None when the bandwidth is not known."""


@dataclass(frozen=True, slots=True)
class ProfileCentres:
    label: str | None
    centres: tuple[Centre, ...]
    """Strongest first."""
