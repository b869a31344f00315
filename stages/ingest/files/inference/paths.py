"""Inference of classes, angles and polarisations from file and directory names."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from schemas.errors import InputError
from stages.ingest.files.content import Column
from stages.ingest.files.fields import NUMERIC_FIELDS, resolve_theta
from stages.ingest.files.inference.label_columns import is_row_index
from stages.ingest.files.names import (
    PATH_LABEL_OPTIONS,
    POLARISATIONS,
    SPLITS,
    format_names,
    get_role,
    is_generic_name,
)
from stages.ingest.files.schema import Inferred, ProfileSchema

_KEY_VALUE = re.compile(r"(?<![^\W\d_])([A-Za-z]{2,})[_=]?(-?[0-9]+(?:\.[0-9]+)?)")
_POLARISATION = re.compile(r"(?<![^\W_])(HH|HV|VH|VV)(?![^\W_])", re.IGNORECASE)


def infer_path_metadata(
    schemas: Sequence[ProfileSchema], paths: Sequence[Path], labels_option: str | None
) -> list[ProfileSchema]:
    """Return `schemas` with their missing fields inferred from the corresponding `paths`."""
    parents = [str(path).removesuffix(path.name) for path in paths]
    segments = {parent: Path(parent).parts for parent in set(parents)}
    common_depth = len(os.path.commonprefix(list(segments.values())))  # noqa: RUF071
    directories = [segments[parent][common_depth:] for parent in parents]
    stems = [path.stem for path in paths]
    source, classes = _infer_path_classes(schemas, paths, directories, stems, labels_option)
    labels = {name: Inferred(np.array([name]), source) for name in set(classes)}
    has_several_classes, results = len(labels) > 1, []
    for index, schema in enumerate(schemas):
        fields = {**_parse_path_fields(stems[index], directories[index]), **schema.fields}
        notes = schema.notes
        if classes and (
            "labels" not in fields or (has_several_classes and _is_indexed(schema, source))
        ):
            fields["labels"] = labels[classes[index]]
            notes = (
                *(n.replace("labels from", "ignored:") for n in notes),
                f"labels from {source}",
            )
        results.append(replace(schema, fields=fields, notes=notes))
    return results


def _infer_path_classes(
    schemas: Sequence[ProfileSchema],
    paths: Sequence[Path],
    directories: Sequence[tuple[str, ...]],
    stems: Sequence[str],
    labels_option: str | None,
) -> tuple[str, list[str]]:
    """Return the component of `paths` that names classes, and each path's class; or `"", []`."""
    are_labelled = all("labels" in s.fields and not s.unnamed_label_position for s in schemas)
    if labels_option not in PATH_LABEL_OPTIONS and (labels_option is not None or are_labelled):
        return "", []
    source, classes = "directory names", _infer_directory_classes(directories)
    if labels_option == "folder":
        classes = classes or [path.absolute().parent.name for path in paths]
    elif labels_option == "filename":
        source, classes = "file names", [stem.partition("_")[0] for stem in stems]
    elif _should_use_stems(classes, stem_classes := _infer_stem_classes(stems, schemas), paths):
        source, classes = "file names", stem_classes
    return source, classes


def _is_indexed(schema: ProfileSchema, source: str) -> bool:
    """Return whether the labels of `schema` are an unnamed row index.

    Raise InputError if they are other unnamed integers, which conflict with the classes from
    `source`.
    """
    if (position := schema.unnamed_label_position) and not is_row_index(
        schema.fields["labels"].value
    ):
        raise InputError(
            f"{schema.origin}: the classes could be the integers in "
            f"{schema.fields['labels'].evidence} or the {source}. Pass --labels {position} or "
            f"--labels {'filename' if source == 'file names' else 'folder'}."
        )
    return bool(position)


def _parse_path_fields(stem: str, directory: tuple[str, ...]) -> dict[str, Inferred[Column]]:
    # The first word of the path is excluded: it is the class, which may be named `AZ101`.
    text = "_".join((*directory[1:], stem if directory else stem.partition("_")[2]))
    fields: dict[str, Column] = {}
    for word, number in _KEY_VALUE.findall(text):
        if (key := get_role(word)) == "track":
            fields[key] = np.array([number])
        elif key == "theta" or key in NUMERIC_FIELDS:
            fields[key] = np.array([float(number)])
    if match := _POLARISATION.search(f"{directory[0]}_{text}" if directory else text):
        fields["polarisation"] = np.array([match[1].upper()])
    return {key: Inferred(column, "the path") for key, column in resolve_theta(fields).items()}


def _infer_directory_classes(directories: Sequence[tuple[str, ...]]) -> list[str]:
    """Return the first segment of each of `directories` that is not a split or a polarisation."""
    classes = [
        next((s for s in path if s.casefold() not in SPLITS and s.upper() not in POLARISATIONS), "")
        for path in directories
    ]
    return classes if any(classes) else []


def _infer_stem_classes(stems: Sequence[str], schemas: Sequence[ProfileSchema]) -> list[str]:
    """Return the class in each of the file name `stems`; an empty list if they contain none."""
    if len(set(stems)) == 1:
        prefix, marker, _ = stems[0].partition("_hrrp_")
        has_class = marker and not is_generic_name(prefix)
        return [prefix.partition("_")[0]] * len(stems) if has_class else []
    names = [stem.split("_") for stem in stems]
    index, prefix = 0, names[0][0]
    if all(len(words) > 1 and words[0] == prefix for words in names):
        has_generic_prefix = is_generic_name(prefix) and not names[0][1].isdecimal()
        index = int(get_role(prefix) == "labels" or has_generic_prefix)  # class_1, hrrp_F15
    classes = [words[index] for words in names]
    are_numbers = all(words[-1].isdecimal() and len(words) == index + 1 for words in names)
    if are_numbers and any(min(schema.values.shape) <= 1 for schema in schemas):
        return []  # serial numbers of single profiles
    return [] if all(map(is_generic_name, set(classes))) else classes


def _should_use_stems(by_directory: list[str], by_stem: list[str], paths: Sequence[Path]) -> bool:
    """Return whether to prefer `by_stem` to `by_directory`; raise InputError if ambiguous."""
    if not by_directory:
        return True
    stem_classes, directory_classes = sorted(set(by_stem)), sorted(set(by_directory))
    if len(stem_classes) <= 1 or not all("_" in path.stem for path in paths):
        return False
    pair_count = len(set(zip(by_directory, by_stem, strict=True)))
    if pair_count == len(stem_classes) or all(map(str.isdecimal, by_stem)):
        return False
    if all("_hrrp_" in path.stem for path in paths) or all(map(is_generic_name, directory_classes)):
        return True
    raise InputError(
        f"{paths[0]} and others: the classes could be the directories "
        f"({format_names(directory_classes)}) or the file name prefixes "
        f"({format_names(stem_classes)}). Pass --labels folder or --labels filename."
    )
