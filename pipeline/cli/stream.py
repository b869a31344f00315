"""`hrrp stream`."""

import asyncio
import gc
import os
import signal
import sys
from pathlib import Path
from time import perf_counter
from typing import Any

import anyio
import click
from anyio.to_thread import run_sync

from pipeline.cli import EXIT_INCOMPLETE, EXIT_INTERRUPTED, options
from pipeline.cli.console import load_dataset_with_progress, print_stderr
from pipeline.planning.dataset_pair import parse_support_options
from pipeline.runtime.blocking import LOOP_OPTIONS
from pipeline.runtime.stage_graph import open_stage_graph
from pipeline.streaming.graph import LiveGraph
from pipeline.streaming.plan import StreamPlan, resolve_source
from schemas.dataset import Dataset
from schemas.errors import InputError, StorageError
from schemas.events import StreamEvent
from schemas.live import OutputLine, StreamSettings
from schemas.models import MATCHER, CallSettings
from schemas.plan import CostOptions
from schemas.reading import ReadOptions
from schemas.settings import SAMPLING_ONLY, RoutingSettings, Settings
from schemas.validation import validate_known_fields
from stages.ingest.live.http import encode_lines

_STDOUT_DESCRIPTOR = 1
_STDOUT_CHECK_INTERVAL_S = 5.0
_WRITE_BYTES = 2**15
_EXCLUDED_FIELDS = {"shots", "cache", *SAMPLING_ONLY, *RoutingSettings.model_fields}


@click.command("stream")
@click.argument("source")
@click.option("--support", required=True, metavar="DATA", help="Labelled examples of each class.")
@click.option("--model", multiple=True, metavar="SPEC", help="An LLM for verdicts on tracks.")
@click.option("--shots", type=int, help="Number of supports per class.  [default: all]")
@click.option("--out", type=Path, metavar="DIR", help="Directory for rotated logs and timings.")
@click.option("--save-support", type=Path, metavar="FILE.npz", help="Append enrolments to it.")
@click.option("--overwrite", is_flag=True, help="Let --save-support append to an existing file.")
@click.option("--quiet", is_flag=True, help="Print the events, but not the per-profile lines.")
@click.option("--json", is_flag=True, expose_value=False, hidden=True)
@options.base_url
@options.add_field_options(
    StreamSettings, Settings, CostOptions, CallSettings, ReadOptions, skip=_EXCLUDED_FIELDS
)
@options.support_read
def run_command(
    source: str, support: str, model: tuple[str, ...], overwrite: bool, quiet: bool, **values: Any
) -> None:
    """Classify profiles and tracks as they arrive, and print a JSON line for each.

    \b
    A message is {"track": "a", "profile": [...]}, or {"enrol": "NAME", "track": "a"}.
    SOURCE is one of:
      -                 stdin
      FILE              a replay of any data file, or of JSON lines (.jsonl)
      simulated[:N]     simulated flights, of N profiles each
      tcp://HOST:PORT   listens; connects with --connect
      ws://HOST:PORT    listens; connects with --connect
      http://HOST:PORT  listens for POSTs, and answers in the reply
      zmq://HOST:PORT   connects to GNU Radio's PUB sink (zmq+pull: PUSH, zmq+req: REP)

    To listen on an address other than loopback, set a token in HRRP_STREAM_TOKEN.
    """
    values = options.drop_unset_options(values)
    if len(model) > 1:
        raise InputError("stream accepts one --model. To compare several, use `hrrp eval`.")
    (entrant,) = options.parse_model_options(model or [MATCHER], values)
    settings = validate_known_fields(Settings, values)
    reading = validate_known_fields(ReadOptions, values)
    live_settings = validate_known_fields(StreamSettings, values)
    support_read_options = parse_support_options(support, values)
    plan = StreamPlan(
        source=resolve_source(
            source, live_settings, reading, settings.seed, load_dataset_with_progress
        ),
        support=_load_support(support, support_read_options, "support_read" in values),
        support_read_options=support_read_options,
        model=entrant,
        settings=settings,
        read_options=reading,
        max_cost=validate_known_fields(CostOptions, values).max_cost,
        output_directory=values.get("out"),
        save_support=values.get("save_support"),
        overwrite=overwrite,
    )
    console = _StreamConsole(LiveGraph(plan), quiet)
    gc.freeze()  # otherwise each full collection traverses the libraries and delays the answers
    sys.exit(anyio.run(console.run_stream, backend_options=LOOP_OPTIONS))


def _load_support(source: str, read_options: ReadOptions, has_own_options: bool) -> Dataset:
    try:
        return load_dataset_with_progress(source, read_options)
    except InputError as error:
        if has_own_options or read_options == ReadOptions():
            raise
        raise InputError(
            f"{error} The supports were read with SOURCE's options; to set theirs separately, use "
            "--support-read, as in --support-read domain=range."
        ) from error


class _StreamConsole:
    """Connects a stream to stdout and to signals."""

    def __init__(self, graph: LiveGraph, is_quiet: bool) -> None:
        self._graph, self._is_quiet, self._exit_status = graph, is_quiet, 0
        self._signal_event = asyncio.Event()
        self._write_start_time: float | None = None
        graph.events.listeners.append(_print_notification)

    async def run_stream(self) -> int:
        """Run the stream to its end, and return the exit status."""
        schedule = asyncio.get_running_loop().call_soon_threadsafe
        async with open_stage_graph() as self._tasks:
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, lambda received, _: schedule(self._handle_signal, received))
            self._tasks.start_task(self._abort_if_stdout_blocks)
            await self._graph.run_stream(self._print_lines)
            self._tasks.cancel()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_IGN)
        for error in (errors := self._graph.get_errors()):
            print_stderr(f"Error: {error}")
        return self._exit_status or (EXIT_INCOMPLETE if errors else 0)

    def _handle_signal(self, number: int) -> None:
        if number == signal.SIGINT:
            self._exit_status = EXIT_INTERRUPTED
            if self._signal_event.is_set():
                self._tasks.cancel()
        self._signal_event.set()
        self._graph.request_stop()

    async def _abort_if_stdout_blocks(self) -> None:
        await self._signal_event.wait()
        while True:
            await anyio.sleep(_STDOUT_CHECK_INTERVAL_S)
            start_time = self._write_start_time
            if start_time and perf_counter() - start_time > _STDOUT_CHECK_INTERVAL_S / 2:
                print_stderr("stdout is not being read, so the last lines were not written.")
                self._exit_status = self._exit_status or EXIT_INCOMPLETE
                self._tasks.cancel()

    async def _print_lines(self, lines: list[OutputLine]) -> None:
        lines = [line for line in lines if "event" in line] if self._is_quiet else lines
        try:
            if data := encode_lines(lines):
                await run_sync(self._write_stdout, memoryview(data), abandon_on_cancel=True)
        except BrokenPipeError:
            self._tasks.cancel()
        except OSError as error:
            raise StorageError(f"Cannot write to stdout: {error.strerror}.") from error

    def _write_stdout(self, data: memoryview) -> None:
        """Write `data` without `sys.stdout`, whose lock a blocked thread would hold at exit."""
        while data:
            self._write_start_time = perf_counter()
            data = data[os.write(_STDOUT_DESCRIPTOR, data[:_WRITE_BYTES]) :]
        self._write_start_time = None


def _print_notification(event: StreamEvent) -> None:
    if event["event"] == "write_failed":
        print_stderr(f"Warning: {event['reason']}")
    elif event["event"] == "started":
        print_stderr(f"Reading {event['source']}")
        if event["dashboard"]:
            print_stderr(f"Dashboard: {event['dashboard']}")
        if event["out"]:
            print_stderr(f"Output directory: {event['out']}")
