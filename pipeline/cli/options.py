"""Shared command options. Most are generated from the fields of the settings models."""

from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from types import NoneType
from typing import Any, Literal, Union, get_args, get_origin

import click
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from schemas.models import CallSettings
from schemas.plan import Entrant
from schemas.reading import ReadOptions
from schemas.settings import (
    EpisodeSettings,
    ExtractionSettings,
    GenerationSettings,
    PromptSettings,
    RoutingSettings,
)
from schemas.validation import validate_model
from stages.match.registry import CLASSIFIERS

type CommandFunction = Callable[..., None]
type Decorator = Callable[[CommandFunction], CommandFunction]

as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
dry_run = click.option(
    "--dry-run", is_flag=True, help="Print a prompt and a cost estimate; make no calls."
)
base_url = click.option("--base-url", metavar="URL", help="API base URL, as in the vendor's SDK.")
output_directory = click.option(
    "--out",
    "run_directory",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="Run directory.  [default: under runs/, named from the data and settings]",
)
ray = click.option("--ray", metavar="ADDRESS", help="Distribute the work over this Ray cluster.")
support_read = click.option(
    "--support-read",
    multiple=True,
    metavar="KEY=VALUE",
    help="A read option for the supports, such as scale=db. Replaces all shared read options.",
)
where = click.option(
    "--where", multiple=True, help=EpisodeSettings.model_fields["where"].description
)
run_directory = click.argument("run", type=click.Path(path_type=Path))

MODEL_HELP = f"{', '.join(CLASSIFIERS)} or PROVIDER/MODEL."

_SECTIONS: dict[str, type[BaseModel]] = {
    "Episodes": EpisodeSettings,
    "Scattering centres": ExtractionSettings,
    "Prompt": PromptSettings,
    "Generation": GenerationSettings,
    "LLM routing": RoutingSettings,
    "Calls": CallSettings,
    "Reading files": ReadOptions,
}


class SectionedCommand(click.Command):
    """A command whose help groups the options by settings model."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        titles = {name: title for title, model in _SECTIONS.items() for name in model.model_fields}
        rows: dict[str, list[tuple[str, str]]] = {title: [] for title in ("Options", *_SECTIONS)}
        for option in self.get_params(ctx):
            if isinstance(option, click.Option) and (row := option.get_help_record(ctx)):
                rows[titles.get(option.name or "", "Options")].append(row)
        for title in filter(rows.get, rows):
            with formatter.section(title):
                formatter.write_dl(rows[title], col_max=24)


def add_field_options(*models: type[BaseModel], skip: Collection[str] = ()) -> Decorator:
    """Return a decorator that adds an option per field of `models`, with default None or ()."""
    fields = {name: field for model in models for name, field in model.model_fields.items()}

    def add_options(command: CommandFunction) -> CommandFunction:
        for name, field in reversed(fields.items()):
            if name not in skip:
                command = _make_option(name, field)(command)
        return command

    return add_options


def make_file_option(flag: str, help_text: str) -> Decorator:
    path_type = click.Path(path_type=Path, dir_okay=False)
    return click.option(flag, type=path_type, metavar="FILE", help=help_text)


def drop_unset_options(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None and value != ()}


def parse_model_options(names: Sequence[str], values: Mapping[str, Any]) -> list[Entrant]:
    """Return an `Entrant` for each of `names`, with `base_url` and call settings from `values`."""
    shared = {k: v for k, v in values.items() if k == "base_url" or k in CallSettings.model_fields}
    return [validate_model(Entrant, {"name": name, **shared}) for name in names]


def _make_option(name: str, field: FieldInfo) -> Decorator:
    flag = "--" + name.replace("_", "-")
    value_type: Any = field.annotation
    if get_origin(value_type) is Union:
        value_type = next(member for member in get_args(value_type) if member is not NoneType)
    if value_type is bool:
        switch = f"{flag}/--no-{flag[2:]}" if field.default else flag
        return click.option(switch, name, is_flag=True, default=None, help=field.description)
    help_text = f"{field.description}"
    if is_multiple := get_origin(value_type) is tuple:
        value_type, help_text = get_args(value_type)[0], f"{help_text} May be repeated."
    elif field.default is not None:
        help_text += f"  [default: {field.default}]"
    if get_origin(value_type) is Literal:
        value_type = click.Choice(get_args(value_type), case_sensitive=False)
    elif value_type not in (int, float):
        value_type = str
    return click.option(flag, name, type=value_type, multiple=is_multiple, help=help_text)
