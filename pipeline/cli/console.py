"""Terminal output shared by all commands. Results go to stdout, and diagnostics to stderr."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, Literal

import click
import orjson

from pipeline.planning.dataset_pair import load_dataset_pair
from pipeline.planning.datasets import load_dataset
from pipeline.summaries.escaping import escape_control_characters, format_single_line
from schemas.dataset import Dataset
from schemas.reading import ReadOptions
from schemas.validation import validate_known_fields

PIPED_OUTPUT_WIDTH = 200


def print_stderr(message: str) -> None:
    click.echo(escape_control_characters(message), err=True)


def print_stdout(text: str = "") -> None:
    click.echo(escape_control_characters(text))


def print_json(document: object) -> None:
    click.echo(orjson.dumps(document))


def print_table(
    header: Sequence[str], rows: Iterable[Sequence[str]], text_column_count: int = 1
) -> None:
    """Print `header` and `rows`; left-align `text_column_count` columns, right-align the rest."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for index, title in enumerate(header):
        justify: Literal["left", "right"] = "left" if index < text_column_count else "right"
        table.add_column(Text(title), justify=justify, overflow="fold")
    for row in rows:
        table.add_row(*(Text(format_single_line(value)) for value in row))
    Console(width=None if sys.stdout.isatty() else PIPED_OUTPUT_WIDTH).print(table)


@contextmanager
def open_progress_bar(description: str) -> Iterator[Callable[[int, int], None]]:
    """Yield a progress callback. The bar appears only on a TTY, if `done_count < total_count`."""
    with ExitStack() as stack:
        bar = None

        def update_bar(done_count: int, total_count: int) -> None:
            nonlocal bar
            if bar is None and done_count < total_count and sys.stderr.isatty():
                from rich.console import Console
                from rich.progress import Progress

                bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
                stack.enter_context(bar).add_task(description)
            if bar:
                bar.update(bar.task_ids[0], completed=done_count, total=total_count)

        yield update_bar


def load_dataset_with_progress(source: str, options: ReadOptions) -> Dataset:
    return _print_read_summary(_load_dataset_with_progress_bar(source, options))


def load_dataset_from_options(source: str, values: Mapping[str, Any]) -> Dataset:
    """Load `source` with the read options among the command's option `values`."""
    return load_dataset_with_progress(source, validate_known_fields(ReadOptions, values))


def load_pair_with_progress(
    source: str, support: str, values: Mapping[str, Any], *, is_labelled: bool
) -> tuple[Dataset, Dataset]:
    pair = load_dataset_pair(
        source, support, values, is_labelled=is_labelled, load=_load_dataset_with_progress_bar
    )
    return _print_read_summary(pair[0]), _print_read_summary(pair[1])


def _load_dataset_with_progress_bar(source: str, options: ReadOptions) -> Dataset:
    with open_progress_bar("Reading") as progress:
        return load_dataset(source, options, progress)


def _print_read_summary(dataset: Dataset) -> Dataset:
    print_stderr(f"{dataset.name}: {dataset.reading}")
    return dataset
