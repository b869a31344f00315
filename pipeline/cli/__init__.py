"""The `hrrp` command. A subcommand's module is imported only when it is run."""

import gc
import logging
import re
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

import click

from pipeline.cli.stdio import configure_streams, restart_in_utf8_mode
from pipeline.summaries.escaping import escape_control_characters
from schemas.errors import InputError, ResumableError

EXIT_BAD_INPUT, EXIT_INCOMPLETE, EXIT_INTERRUPTED = 2, 3, 130
_SURROGATE = re.compile("[\ud800-\udfff]")
"""Python's representation of a file name byte that is not valid UTF-8."""

COMMANDS = {
    "eval": ("evaluate", "Score models on few-shot episodes."),
    "sweep": ("sweep", "Score a grid of data sets, models and settings from a TOML file."),
    "classify": ("classify", "Classify new profiles and explain each prediction."),
    "stream": ("stream", "Classify a live stream of profiles and tracks."),
    "report": ("report", "Write a run's HTML report and export its tables."),
    "trace": ("trace", "Show the latency of each stage and call phase."),
    "rescore": ("rescore", "Parse a run's stored replies again, without LLM calls."),
    "inspect": ("inspect", "Show how data is read, plot it and audit it for shortcuts."),
    "extract": ("extract", "List each profile's scattering centres."),
    "convert": ("convert", "Convert data of any supported format to .npz."),
    "simulate": ("simulate", "Write profiles of simulated aircraft."),
}


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = import_module(f"{__name__}.{COMMANDS[cmd_name][0]}")
        command: click.Command = module.run_command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])

    def invoke(self, ctx: click.Context) -> None:
        with _exit_on_error():
            super().invoke(ctx)


@contextmanager
def _exit_on_error() -> Iterator[None]:
    try:
        yield
    except (InputError, ResumableError) as error:
        click.echo(f"Error: {escape_control_characters(str(error))}", err=True)
        sys.exit(EXIT_BAD_INPUT if isinstance(error, InputError) else EXIT_INCOMPLETE)
    except (UnicodeEncodeError, TypeError) as error:  # from SQLite and files; from orjson
        if "surrogates not allowed" not in str(error):
            raise
        names = [name for name in (*sys.argv[1:], str(Path.cwd())) if _SURROGATE.search(name)]
        name = escape_control_characters(names[0]) if names else "a file name or label in the data"
        click.echo(f"Error: {name} is not valid UTF-8 and cannot be stored. Rename it.", err=True)
        sys.exit(EXIT_BAD_INPUT)
    except KeyboardInterrupt:
        sys.exit(EXIT_INTERRUPTED)


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="hrrp-pipeline")
def hrrp() -> None:
    """Classify aircraft from radar range profiles, with one example per class and no training.

    Try `hrrp eval`, which needs no data and no API key.
    """


def main() -> None:
    restart_in_utf8_mode()
    configure_streams()
    _tune_interpreter()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    logging.basicConfig(format="%(message)s")
    with _exit_on_error():  # --help and --version print before `invoke`
        hrrp(prog_name="hrrp", max_content_width=100)


def _tune_interpreter() -> None:
    """Tune memory management. The settings are process-wide, so the Python API omits this call."""
    # Calls in flight keep thousands of young objects alive. At the default threshold,
    # repeated collections take a seventh of a run's CPU time.
    gc.set_threshold(50_000)
    # Freeing a block this large raises glibc's mmap threshold, so the memory of numpy's temporary
    # arrays is reused between batches instead of being unmapped and page-faulted again.
    bytes(2**24)
