"""Rendering of a self-contained HTML page that works offline and runs only its own scripts."""

from base64 import b64encode
from hashlib import sha256
from importlib.resources import files
from pathlib import Path

import jinja2
import orjson
from markupsafe import Markup
from plotly.offline import get_plotlyjs

from pipeline.summaries import formatting
from pipeline.summaries.escaping import escape_control_characters
from schemas.errors import InputError
from stages.ingest.files.native_writer import open_atomic

SIGNATURE = '<meta name="generator" content="hrrp-pipeline">'
_SIGNATURE_SEARCH_BYTES = 200


def validate_page_path(path: Path) -> None:
    """Raise `InputError` if `path` exists and is not a page that `write_page` wrote."""
    try:
        with path.open("rb") as file:
            is_signed = SIGNATURE.encode() in file.read(_SIGNATURE_SEARCH_BYTES)
    except FileNotFoundError:
        return
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Name another file with --out.") from None
    if not is_signed:
        raise InputError(f"{path} exists, and hrrp did not write it. Name another file with --out.")


def write_page(path: Path, template: str, script_names: tuple[str, ...], **context: object) -> None:
    """Render `template` with `context` to `path`, with the style sheet and scripts inlined."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: escape_control_characters(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= _FILTERS
    sources = get_plotlyjs(), "".join(map(_read_static_file, script_names))
    digests = (b64encode(sha256(source.encode()).digest()).decode() for source in sources)
    html = environment.get_template(template).render(
        signature=Markup(SIGNATURE),
        style=Markup(_read_static_file("style.css")),
        plotly=Markup(sources[0]),
        script=Markup(sources[1]),
        script_hashes=" ".join(f"'sha256-{digest}'" for digest in digests),
        **context,
    )
    with open_atomic(path) as file:
        file.write(html.encode())


def to_embedded_json(document: object) -> Markup:
    """Return JSON with `<` escaped, so that it cannot close its script element."""
    text = orjson.dumps(document, option=orjson.OPT_SERIALIZE_NUMPY).decode()
    return Markup(text.replace("<", "\\u003c"))


def _read_static_file(name: str) -> str:
    return files(__package__).joinpath("static", name).read_text(encoding="utf-8")


_FILTERS = {
    "format_percent": formatting.format_percent,
    "format_points": formatting.format_points,
    "format_interval": formatting.format_interval,
    "format_remarks": formatting.format_remarks,
    "describe_significance": formatting.describe_significance,
    "format_thousands": "{:,}".format,
    "get_file_name": lambda source: Path(source).name or source,
    "to_embedded_json": to_embedded_json,
}
