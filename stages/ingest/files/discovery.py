"""Expansion of a path or glob into data files, in a platform-independent order."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from schemas.errors import InputError
from stages.ingest.files.formats import SUPPORTED_FORMATS, TABLE_FORMATS, get_format
from stages.ingest.files.names import make_natural_sort_key
from stages.ingest.files.sidecars import Sidecar, find_sidecars

_DOCUMENT = re.compile(
    r"(read_?me|notes?|licen[cs]e|changelog|todo)([\W_].*)?\.(txt|[ct]sv|xlsx?)$"
    r"|(events|calls)\.jsonl$",  # the logs beside a stream's recording
    re.IGNORECASE,
)
_HIDDEN_PREFIXES = (".", "~$", "__MACOSX")


def find_data_files(source: str) -> tuple[dict[Path, Sequence[Sidecar]], int]:
    """Return the data files of `source` with their sidecars, and the number of skipped files."""
    pattern = os.path.expanduser(source)  # noqa: PTH111
    if Path(pattern).is_file():
        return {Path(pattern): find_sidecars([Path(pattern)]).get(Path(pattern), [])}, 0
    roots = [pattern] if Path(pattern).is_dir() else glob.glob(pattern, recursive=True)  # noqa: PTH207
    if not source or not roots:
        raise InputError(f"{source!r}: no such file or directory. Check the path.")
    visited: set[Path] = set()
    names = {os.path.normpath(name) for root in roots for name in _iter_files(root, visited)}
    paths = list(map(Path, sorted(names, key=make_natural_sort_key)))
    paths = [path for path in paths if get_format(path) and not _DOCUMENT.match(path.name)]
    sidecars = find_sidecars(paths)
    sidecar_paths = {sidecar.path for found in sidecars.values() for sidecar in found}
    paths = [path for path in paths if path not in sidecar_paths] if sidecars else paths
    non_text = [path for path in paths if get_format(path) != "text"]
    # Text files are data only if they far outnumber the others, and those could be index tables.
    are_tables = all(get_format(path) in (*TABLE_FORMATS, "recording") for path in non_text)
    paths = paths if are_tables and len(paths) > 4 * len(non_text) else non_text
    if not paths:
        raise InputError(f"{source}: no data files. The formats are {SUPPORTED_FORMATS}.")
    skipped_count = len(names) - len(names & set(map(str, sidecar_paths))) - len(paths)
    return {path: sidecars.get(path, ()) for path in paths}, skipped_count


def _iter_files(root: str, visited: set[Path]) -> Iterator[str]:
    if not Path(root).is_dir():
        if not Path(root).name.startswith(_HIDDEN_PREFIXES):
            yield root
        return
    for directory, children, files in os.walk(root, onerror=_raise_input_error, followlinks=True):
        resolved = Path(directory).resolve()
        if resolved in visited:  # a symlink cycle, or a glob that also matched the parent
            children.clear()
            continue
        visited.add(resolved)
        children[:] = sorted(name for name in children if not name.startswith(_HIDDEN_PREFIXES))
        yield from (f"{directory}/{n}" for n in files if not n.startswith(_HIDDEN_PREFIXES))


def _raise_input_error(error: OSError) -> None:
    raise InputError(f"{error.filename}: {error.strerror}.")
