"""The text formatting of results and settings, shared by the terminal and the reports."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby

from schemas.results import Comparison, Result, UsageSummary
from stages.ingest.episodes.conditions import CONTROLLED_SNR_DB

MIN_FORECAST_QUERY_COUNT = 60
"""With fewer paired queries, `episodes_to_settle` is too unreliable to show."""

_COLUMNS: dict[str, Callable[[Result], str]] = {
    "Accuracy": lambda r: format_percent(r.accuracy),
    "95% interval": lambda r: " to ".join(map(format_points, r.ci95 or ())),
    "Controlled": lambda r: format_percent(r.controlled_accuracy),
    "If answered": lambda r: (
        "" if r.answered_accuracy == r.accuracy else format_percent(r.answered_accuracy)
    ),
    "Macro-F1": lambda r: format_percent(r.macro_f1),
    "AUROC": lambda r: "" if r.auroc is None else f"{r.auroc:.3f}",
    "Queries": lambda r: f"{r.n:,}" if r.complete else f"{r.finished:,} of {r.n:,}",
    "Cost": lambda r: format_usd(r.cost_usd) if r.prompt else "",
    "Original cost": lambda r: format_usd(r.original_cost_usd) if r.cache_share else "",
    "Cached": lambda r: format_percent(r.cache_share or None, 0),
}


def format_percent(fraction: float | None, decimals: int = 1) -> str:
    return "" if fraction is None else f"{100 * fraction:.{decimals}f}%"


def format_points(fraction: float) -> str:
    """Return `fraction` in percentage points."""
    return f"{100 * fraction:.1f}"


def format_interval(bounds: tuple[float, float]) -> str:
    return f"[{format_points(bounds[0])}, {format_points(bounds[1])}]"


def format_usd(cost: float | None) -> str:
    if cost is None:
        return "unknown"
    return f"${cost:,.2f}" if cost >= 1 or not cost else f"${cost:.{4 if cost >= 1e-3 else 6}f}"


def format_setting_value(value: object) -> str:
    if isinstance(value, list | tuple):
        return "+".join(map(str, value)) or "none"
    if isinstance(value, bool):
        return str(value).lower()
    return "unset" if value is None else str(value)


def format_setting(result: Result, name: str) -> str:
    """Return `name` and its value in `result.settings`, and for `snr_db` also the SNR reached."""
    text = f"{name} {format_setting_value(result.settings[name])}"
    if name == "snr_db" and result.snr_reached_db is not None:
        return f"{text} (reached {result.snr_reached_db:z.1f})"
    return text


def get_requested_snr_db(result: Result) -> float | None:
    """Return the SNR in dB that `result.settings` requests; None if no noise is added."""
    default = CONTROLLED_SNR_DB if result.settings["protocol"] == "controlled" else None
    snr_db: float | None = result.settings["snr_db"]
    return default if snr_db is None else snr_db


def describe_added_noise(result: Result) -> str:
    """Format the SNR reached and noise fraction of `result`; "" if no noise was requested."""
    if (requested_db := get_requested_snr_db(result)) is None:
        return ""
    if result.snr_reached_db is None:
        return f"SNR reached: not recorded ({requested_db:g} dB requested)"
    return (
        f"SNR reached: {result.snr_reached_db:z.1f} dB (median; {requested_db:g} dB requested), "
        f"noise added to {format_percent(result.noise_added_fraction)} of profiles"
    )


def describe_usage(usage: UsageSummary) -> str:
    """Return the cost, tokens and latency in `usage` and, after cache hits, the original values."""
    paid = _format_usage(usage.cost_usd, usage.input_tokens, usage.output_tokens, usage.latency_ms)
    text = f"this run: {paid}; cache hits: {usage.cache_hit_count:,}"
    if not usage.cache_hit_count:
        return text
    tokens = usage.original_input_tokens, usage.original_output_tokens
    original = _format_usage(usage.original_cost_usd, *tokens, usage.original_latency_ms)
    return f"{text} ({format_percent(usage.cache_share, 0)}); originally: {original}"


def describe_served_models(usage: UsageSummary) -> str:
    return f"served by {', '.join(usage.served_models)}" if usage.served_models else ""


def _format_usage(
    cost: float | None, input_tokens: int | None, output_tokens: int | None, latency: float | None
) -> str:
    """Format `cost` (USD), the token counts and the median `latency` (ms)."""
    parts = [f"cost {format_usd(cost)}", "tokens unknown"]
    if input_tokens is not None and output_tokens is not None:
        parts[1] = f"{input_tokens:,} input and {output_tokens:,} output tokens"
    if latency is not None:
        parts.append(f"median latency {latency:,.0f} ms")
    return ", ".join(parts)


def sort_results(results: Iterable[Result]) -> list[Result]:
    """Sort `results` per configuration: complete ones by accuracy, then others in plan order."""

    def get_sort_key(result: Result) -> tuple[int, bool, bool, float]:
        accuracy = (result.accuracy or 0.0) if result.complete else 0.0
        return result.cell, bool(result.not_applicable), not result.complete, -accuracy

    return sorted(results, key=get_sort_key)


def find_varied_settings(results: Sequence[Result]) -> list[str]:
    """Return the names of the settings that differ between the `results` of one model."""
    first_by_model: dict[str, Result] = {}
    varied = {
        name
        for result in results
        for name, value in result.settings.items()
        if value != first_by_model.setdefault(result.model, result).settings[name]
    }
    return [name for name in results[0].settings if name in varied] if results else []


def make_configuration_titles(results: Sequence[Result]) -> dict[int, str]:
    """Return, by configuration index, a title with the data, the task and the varied settings."""
    varied = [name for name in find_varied_settings(results) if name not in ("ways", "shots")]
    titles = {}
    for index, (first, *_) in groupby(results, lambda result: result.cell):
        settings = first.settings
        parts = [first.data, f"{settings['ways']}-way {settings['shots']}-shot"]
        if settings["protocol"] != "plain" and "protocol" not in varied:
            parts.append(settings["protocol"])
        titles[index] = ", ".join(parts + [format_setting(first, name) for name in varied])
    return titles


def select_result_columns(results: Sequence[Result]) -> dict[str, Callable[[Result], str]]:
    """Return the formatter of each leaderboard column that is non-empty for any of `results`."""
    return {name: formatter for name, formatter in _COLUMNS.items() if any(map(formatter, results))}


def describe_significance(pair: Comparison) -> str:
    if pair.significant:
        return "significant"
    if pair.n < MIN_FORECAST_QUERY_COUNT:
        return "not significant: too few queries"
    if pair.episodes_to_settle:
        return f"not significant: about {pair.episodes_to_settle:,} episodes are needed"
    return "not significant: more episodes on this data would not help"


def format_remarks(result: Result) -> str:
    return "; ".join(_iter_remarks(result)).rstrip(".")


def _iter_remarks(result: Result) -> Iterator[str]:
    if result.not_applicable:
        yield f"not applicable, as {result.not_applicable}"
        return
    if result.prompt:
        preposition = "with" if result.scores_shown else "without"
        yield f"{result.prompt} prompt, {preposition} the matcher's scores"
    if served_models := describe_served_models(result):
        yield served_models
    if result.cache_hit_count:
        yield describe_usage(result)
    outcomes = result.outcomes.items()
    if counts := [f"{count:,} {name}" for name, count in outcomes if count and name != "answered"]:
        yield ", ".join(counts)
    if result.cascade:
        yield f"LLM called for {format_percent(result.call_share, 0)} of queries"
    if disagreement := result.overruled:
        yield (
            f"disagreed with the matcher {disagreement.count:,} times (LLM correct "
            f"{disagreement.model_right:,}, matcher correct {disagreement.matcher_right:,})"
        )
    if citations := result.citations:
        valid_percent = format_percent(citations.share_held, 0)
        yield f"{valid_percent} of {citations.cited:,} cited returns are valid"
    if not result.complete:
        yield "not ranked; INCOMPLETE" + (f": {result.problem}" if result.problem else "")
