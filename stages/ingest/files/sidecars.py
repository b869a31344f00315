"""Sidecar files, which contain the labels or metadata of a data file in the same directory."""

import math
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from schemas.errors import InputError
from schemas.reading import ReadOptions
from stages.ingest.files.content import FileContent, ParsedTable, Variables, VariableSet
from stages.ingest.files.errors import NoProfilesError
from stages.ingest.files.formats import get_format, read_content, translate_read_errors
from stages.ingest.files.inference.metadata_tables import (
    infer_table_variables,
    parse_labels,
    select_label_name,
)
from stages.ingest.files.names import format_names, get_role
from stages.ingest.files.readers.text import read_text

_METADATA_KINDS = ("metadata", "meta", "annotations")
_TABLE_KINDS = ("labels", "label", "y", *_METADATA_KINDS)  # the other kinds must be npy files
_KINDS = (*_TABLE_KINDS, "azimuth", "pitch", "polarisation", "time", "track", "frequency")
_SUFFIXES = (".npy", ".txt", ".csv", ".tsv", ".xlsx", ".xls", ".ods")
_DATA_WORD = re.compile(r"(?<![^\W_])(profiles|hrrps?|data|x)(?![^\W_])")
_KIND_WORD = re.compile(rf"(?<![^\W_])({'|'.join(_KINDS)})(?![^\W_])", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Sidecar:
    path: Path
    kind: str
    is_required: bool
    """Whether its name pairs it with the data file. If not, it is used only if its length fits."""


def find_sidecars(paths: Sequence[Path]) -> dict[Path, list[Sidecar]]:
    """Match sidecars to `paths` by name: `set_labels.npy` to `set.npy`, `y.csv` to `X.csv`.

    A sidecar that has only its kind as a name also belongs to the only data file of a directory.
    """
    sidecars: defaultdict[Path, list[Sidecar]] = defaultdict(list)
    directories: defaultdict[str, list[Path]] = defaultdict(list)
    for path in paths:
        directories[str(path).removesuffix(path.name)].append(path)
    for directory, members in directories.items():
        names: list[str] = []
        with suppress(OSError):  # a readable file may be in a directory that cannot be listed
            names = os.listdir(directory or ".")  # noqa: PTH208
        for kind, by_stem in _index_candidates(Path(directory), names).items():
            data_names = [n for n in names if not _KIND_WORD.search(n) and get_format(Path(n))]
            for path in members:
                stem = path.stem.lower()
                stems = {f"{stem}_{kind}", f"{stem}.{kind}", _DATA_WORD.sub(kind, stem, count=1)}
                found = [by_stem[name] for name in sorted(stems - {stem}) if name in by_stem]
                is_only_file = data_names == [path.name] and kind in _TABLE_KINDS
                if found or (is_only_file and kind in by_stem):
                    sidecars[path].append(Sidecar((found or [by_stem[kind]])[0], kind, bool(found)))
    return dict(sidecars)


def _index_candidates(directory: Path, names: list[str]) -> dict[str, dict[str, Path]]:
    """Return the paths of the `names` that may be sidecars, by kind and lower-case stem."""
    candidates: defaultdict[str, dict[str, Path]] = defaultdict(dict)
    for name in sorted(name for name in names if name.lower().endswith(_SUFFIXES)):
        stem, _, suffix = name.lower().rpartition(".")
        for kind in _KIND_WORD.findall(stem):
            if suffix == "npy" or (kind in _TABLE_KINDS and stem not in candidates[kind]):
                candidates[kind][stem] = directory / name
    return candidates


def read_sidecars(
    content: FileContent, sidecars: Sequence[Sidecar], options: ReadOptions
) -> tuple[Variables, ReadOptions]:
    """Return the variables in `sidecars` and in a --labels file, and options that select them."""
    variables: Variables = {}
    if not sidecars and options.labels is None:
        return variables, options
    name, _, heading = (options.labels or "").rpartition(":")
    if not (name and Path(name).is_file()):
        name, heading = options.labels or "", ""
    if name and Path(name).is_file():
        variables = _read_sidecar(Path(name), "labels", heading or None, options)
        option = f"--labels {name}:HEADING"
        if (label_name := select_label_name(variables, heading or None, option)) is None:
            raise InputError(f"{name} has no column {heading or 'of classes'}. Pass {option}.")
        sidecars = [sidecar for sidecar in sidecars if sidecar.kind not in _TABLE_KINDS]
        options = options.model_copy(update={"labels": label_name})
    for sidecar in sidecars if sidecars and (sizes := _get_matrix_sizes(content)) else ():
        with suppress(NoProfilesError if sidecar.is_required else InputError):
            found = _read_sidecar(sidecar.path, sidecar.kind, options.labels, options)
            if sidecar.is_required or all(sizes & {*values.shape} for values in found.values()):
                variables |= found
    return variables, options


def _get_matrix_sizes(content: FileContent) -> set[int]:
    """Return the dimensions of the matrices in `content`; an empty set if `content` has labels."""
    shapes: list[tuple[int, ...]] = []
    if isinstance(content, dict):
        return set().union(*map(_get_matrix_sizes, content.values()))
    if isinstance(content, ParsedTable) and not content.text_columns:
        shapes = [content.numbers.shape]
    elif isinstance(content, VariableSet) and "labels" not in map(get_role, content.variables):
        shapes = [values.shape for values in content.variables.values()]
    return {size for shape in shapes if math.prod(shape) > max(shape, default=1) for size in shape}


def _read_sidecar(path: Path, kind: str, heading: str | None, options: ReadOptions) -> Variables:
    """Return the columns of `path` as `file/heading`. A column with no heading is named `kind`."""
    with translate_read_errors(path):
        if get_format(path) in (None, "CSV", "TSV", "text"):
            lines = read_text(path, options.encoding).strip().splitlines()
            if lines and (column := _parse_single_column(lines, path, kind)) is not None:
                return {f"{path.name}/{name}": values for name, values in column.items()}
        content = read_content(path, ReadOptions(labels=heading, encoding=options.encoding))
        if isinstance(content, dict) and len(content) == 1:
            (content,) = content.values()
        match content:
            case ParsedTable():
                variables = infer_table_variables(content, kind, heading)
            case VariableSet(variables=variables) if len(variables) == 1:
                variables = {kind: next(iter(variables.values()))}
            case VariableSet(variables=variables):
                pass
            case _:
                names = format_names(content if isinstance(content, dict) else ())
                raise InputError(f"labels must be in one table, but the sheets are {names}.")
    return {f"{path.name}/{name}": values for name, values in variables.items()}


def _parse_single_column(lines: list[str], path: Path, kind: str) -> Variables | None:
    """Return one entry per line, or None if `lines` are a table. A label may contain spaces."""
    is_csv, first = get_format(path) in ("CSV", "TSV"), lines[0].strip('"')
    words = re.split(r'[\s,;|"]+', first)
    if len(lines) == 1 and len(set(words)) < len(words):  # a row vector, as MATLAB writes it
        return {kind: parse_labels(np.array(words))}
    role_count = sum(get_role(word) is not None for word in words)
    if (is_csv and re.search(r"[,;|\t]", first)) or (role_count > 1 and not get_role(first)):
        return None
    if get_role(first) and lines[0] not in lines[1:]:
        kind, lines = first, lines[1:]
    elif kind in _METADATA_KINDS:
        return {}
    column = np.array(lines)
    return {kind: parse_labels(np.strings.strip(column, '"')) if is_csv else column}
