"""The `hrrp extract` command."""

from collections.abc import Iterable
from itertools import count
from typing import Any

import click
import orjson

from pipeline.cli import options
from pipeline.cli.console import load_dataset_from_options, print_stdout
from pipeline.extraction import iter_profile_centres
from pipeline.planning.datasets import filter_dataset
from pipeline.summaries.escaping import format_single_line
from schemas.reading import ReadOptions
from schemas.results import Centre, ProfileCentres
from schemas.settings import ExtractionSettings
from schemas.validation import validate_known_fields


@click.command("extract", cls=options.SectionedCommand)
@click.argument("data")
@options.as_json
@options.where
@options.add_field_options(ExtractionSettings, ReadOptions)
def run_command(data: str, as_json: bool, where: tuple[str, ...], **values: Any) -> None:
    """List the scattering centres of each profile in DATA, strongest first."""
    values = options.drop_unset_options(values)
    settings = validate_known_fields(ExtractionSettings, values)
    blocks = iter_profile_centres(
        filter_dataset(load_dataset_from_options(data, values), where), settings
    )
    (_print_json_blocks if as_json else _print_text_blocks)(blocks)


def _print_json_blocks(blocks: Iterable[list[ProfileCentres]]) -> None:
    """Print `blocks` incrementally as one JSON document, which may not fit in memory."""
    prefix = b'{"profiles":['
    for block in blocks:
        click.echo(prefix + orjson.dumps(block)[1:-1], nl=False)
        prefix = b","
    click.echo(b"]}")


def _print_text_blocks(blocks: Iterable[list[ProfileCentres]]) -> None:
    rows = count()
    print_stdout("profile  class  centres, as cell:amplitude")
    for block in blocks:
        print_stdout("\n".join(_format_profile(next(rows), profile) for profile in block))


def _format_profile(row: int, profile: ProfileCentres) -> str:
    centres = "  ".join(map(_format_centre, profile.centres))
    return f"{row:>7}  {format_single_line(profile.label or '-'):<5}  {centres}"


def _format_centre(centre: Centre) -> str:
    range_text = "" if centre.range_m is None else f" ({centre.range_m:.2f} m)"
    return f"{centre.position}:{centre.amplitude:.3f}{range_text}"
