"""Terminal output of a run's results and of a dry run's estimate."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from pipeline.cli.console import print_json, print_stdout, print_table
from pipeline.planning.estimates import REPLY_TOKENS, Estimate
from pipeline.summaries import formatting
from pipeline.summaries.formatting import format_interval, format_usd
from schemas.results import Comparison, Result, Summary


def print_summary(summary: Summary, as_json: bool, suggest_report: bool = True) -> None:
    if as_json:
        print_json(summary)
        return
    titles = formatting.make_configuration_titles(summary.results)
    for index, group in groupby(summary.results, lambda result: result.cell):
        results = formatting.sort_results(group)
        print_stdout(f"\n{titles[index]}\n")
        _print_leaderboard([result for result in results if not result.not_applicable])
        pairs = [pair for pair in summary.comparisons if pair.cell == index]
        print_stdout("\n".join(["", *_iter_comparisons(results, pairs), *_iter_notes(results)]))
    suggestion = f" Next: hrrp report {summary.run}" if suggest_report else ""
    print_stdout(f"\nStored in {summary.run}.{suggestion}")
    if not summary.complete:
        print_stdout("INCOMPLETE: remove the cause, then repeat the command to resume.")


def print_estimate(estimate: Estimate, as_json: bool) -> None:
    if as_json:
        print_json(estimate)
    elif estimate.prompt is None:
        print_stdout("No model is an LLM, so there are 0 calls. Add --model PROVIDER/MODEL.")
    else:
        print_stdout(estimate.prompt + "\n")
        rows = [
            [m.model, f"{m.calls:,}", f"{m.input_tokens:,}", f"{m.output_tokens:,}", cost]
            for m in estimate.models
            for cost in [format_usd(m.cost_usd)]
        ]
        print_table(["Model", "Calls", "Input tokens", "Output tokens", "Cost"], rows)
        print_stdout(
            f"\n{estimate.calls:,} calls in total. Tokens and cost are estimates, for replies of "
            f"{REPLY_TOKENS} tokens with no thinking and no cache hits."
        )


def _print_leaderboard(results: Sequence[Result]) -> None:
    columns = formatting.select_result_columns(results)
    rows = [
        [result.model + " *" * bool(result.tied_with_best), *(f(result) for f in columns.values())]
        for result in results
    ]
    if rows:
        print_table(["Model", *columns], rows)


def _iter_comparisons(results: Sequence[Result], pairs: Sequence[Comparison]) -> Iterator[str]:
    """Yield a line for each comparison in `pairs` that involves the best model in `results`."""
    best_model = next((result.model for result in results if result.tied_with_best), None)
    if best_model is None:
        return
    title = "The best" if all(r.complete for r in results) else "The best complete result"
    yield f"* {title}, or not significantly different from it. Paired differences:"
    for pair in pairs:
        if best_model in (pair.better, pair.worse):
            yield (
                f"  {pair.better} - {pair.worse}: {100 * pair.difference:+.1f} points, "
                f"95% CI {format_interval(pair.ci95)}, {formatting.describe_significance(pair)}"
                + ("" if pair.complete else f"; INCOMPLETE, on {pair.n:,} queries")
            )


def _iter_notes(results: Sequence[Result]) -> Iterator[str]:
    for result in results:
        if remarks := formatting.format_remarks(result):
            yield f"{result.model}: {remarks}."
    yield " ".join(
        [f"Chance is {formatting.format_percent(results[0].chance)}.", *results[0].notes]
    )
    if added_noise := formatting.describe_added_noise(results[0]):
        yield f"{added_noise}."
    if shortcuts := ", ".join(results[0].shortcuts).replace("_", " "):
        yield (
            f"SHORTCUT in this data: {shortcuts}. Accuracy can be high without the target's shape. "
            "See `hrrp inspect`; --protocol controlled equalises noise, position and gain."
        )
