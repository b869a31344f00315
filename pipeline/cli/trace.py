"""`hrrp trace`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from pipeline.cli import options
from pipeline.cli.console import print_json, print_stdout, print_table
from pipeline.store.reader import open_run
from pipeline.summaries.escaping import format_single_line
from pipeline.summaries.formatting import format_percent, format_usd
from pipeline.telemetry.query_trace import trace_query
from pipeline.telemetry.run_trace import trace_run
from pipeline.telemetry.stream_trace import is_stream_directory, trace_stream
from schemas.errors import InputError
from schemas.traces import PHASES, AnswerTrace, Percentiles, QueryTrace, RunTrace, Span

BAR_WIDTH = 40


@click.command("trace")
@options.run_directory
@click.option("--query", metavar="ID", help="Show one query's waterfall, prompt and reply.")
@options.as_json
def run_command(run: Path, query: str | None, as_json: bool) -> None:
    """Show the call latencies and the bottleneck of RUN, which may still be running."""
    if is_stream_directory(run):
        if query is not None:
            raise InputError(
                f"{run} is a stream's output directory, which has no query ids. --json lists its "
                "recent traces, and `hrrp stream --record` saves the prompts in calls.jsonl."
            )
        (print_json if as_json else _print_stream)(trace_stream(run))
        return
    with open_run(run) as reader:
        if query is None:
            (print_json if as_json else _print_run)(trace_run(reader))
        else:
            (print_json if as_json else _print_query)(trace_query(reader, query))


def _print_run(trace: RunTrace) -> None:
    for model in trace.models:
        counts = f"{model.attempts:,} attempts, {model.throttled:,} throttled"
        heading = f"{model.calls:,} calls ({counts}), {model.cache_hits:,} from the cache"
        _print_phases(f"{model.model}: {heading}", model.ms)
    if trace.slowest:
        print_stdout("Slowest calls without queue time, in ms; --query ID shows one\n")
        rows = [
            [call.query_id, call.model, str(call.attempts), *map(_format_ms, call.ms.values())]
            for call in trace.slowest
        ]
        print_table(["Query", "Model", "Attempts", *PHASES], rows, text_column_count=2)
        print_stdout()
    if busiest := sorted(trace.stages, key=lambda load: -load.busy)[:5]:
        rows = [[load.stage, load.lane or "all", format_percent(load.busy)] for load in busiest]
        print_table(["Stage", "Model", "Busy"], rows, text_column_count=2)
        print_stdout()
    print_stdout(trace.diagnosis)


def _print_stream(timings: Mapping[str, Any]) -> None:
    for model in timings["models"]:
        _print_phases(f"{model['model']}: {model['calls']:,} answers", model["ms"])
    print_stdout(format_single_line(timings["diagnosis"]))


def _print_phases(heading: str, phases_ms: Mapping[str, Percentiles]) -> None:
    print_stdout(format_single_line(heading) + "\n")
    if rows := [[phase, *map(_format_ms, ms.values())] for phase, ms in phases_ms.items()]:
        print_table(["Phase (ms)", "p50", "p95", "p99"], rows)
        print_stdout()


def _print_query(trace: QueryTrace) -> None:
    for answer in trace.answers:
        labels = f"predicted {answer.label or 'no class'}, true class {trace.truth or 'unknown'}"
        heading = f"Query {trace.query_id}, {trace.model}: {answer.outcome}, {labels}"
        print_stdout(format_single_line(heading) + "\n")
        print_table(["Step", "", "ms"], _format_waterfall(answer.spans), text_column_count=2)
        _print_call(answer)


def _format_waterfall(spans: Sequence[Span]) -> list[list[str]]:
    total_ms = spans[-1].start_ms + spans[-1].ms
    scale = BAR_WIDTH / total_ms
    bars = {s: "·" * int(s.start_ms * scale) + ("█" * round(s.ms * scale) or "▏") for s in spans}
    rows = [[span.name, bar, _format_ms(span.ms)] for span, bar in bars.items() if span.ms > 0]
    return [*rows, ["total", "", _format_ms(total_ms)]]


def _print_call(answer: AnswerTrace) -> None:
    print_stdout("\nThe reply came from the cache." if answer.cached else "")
    if answer.served_model:
        print_stdout(format_single_line(f"Served model: {answer.served_model}"))
    for number, attempt in enumerate(answer.attempts, 1):
        usage, first_token_ms = attempt["usage"], attempt["first_token_ms"]
        details = [
            attempt["status"] and f"status {attempt['status']}",
            attempt["request_id"] and f"request {attempt['request_id']}",
            first_token_ms and f"first token after {_format_ms(first_token_ms)} ms",
            usage and f"{usage['input_tokens']:,} tokens in, {usage['output_tokens']:,} out",
            f"cost {format_usd(attempt['cost_usd'])}",
            attempt["error"],
        ]
        print_stdout(format_single_line(f"Attempt {number}: {', '.join(filter(None, details))}"))
    sections = {
        "System": answer.system,
        "Prompt": answer.prompt,
        "Thinking": answer.thinking,
        "Reply": answer.reply or answer.detail,
        "Cited, but not in the data": ", ".join(map(str, answer.invented)),
    }
    for title, text in sections.items():
        if text:
            print_stdout(f"\n--- {title}\n{text}")


def _format_ms(value: float) -> str:
    return f"{value:,.1f}"
