"""The entry points that read content, infer its schemas and apply them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from schemas.dataset import Dataset
from schemas.errors import InputError
from schemas.reading import ReadOptions, SharedReadOptions
from stages.ingest.files.assembly import assemble_dataset
from stages.ingest.files.content import Column, ParsedTable, VariableSet
from stages.ingest.files.discovery import find_data_files
from stages.ingest.files.errors import NoProfilesError, check_equal_lengths
from stages.ingest.files.fields import infer_fields
from stages.ingest.files.formats import get_format, read_content, translate_read_errors
from stages.ingest.files.inference.metadata_variables import infer_labels
from stages.ingest.files.inference.shared_options import find_unused_options, get_reader_options
from stages.ingest.files.inference.source import infer_file_schemas, infer_source_schemas
from stages.ingest.files.native_writer import FileProgressCallback
from stages.ingest.files.schema import Inferred, ProfileSchema
from stages.ingest.files.sidecars import Sidecar, read_sidecars


@np.errstate(all="ignore")  # validation reports NaN and overflow with their row
def read_dataset(
    source: str, options: ReadOptions, progress: FileProgressCallback | None = None
) -> Dataset:
    """Read `source`: a file, a directory tree or a glob. `progress(done, total)` counts files."""
    try:
        files, skipped_count = find_data_files(source)
    except OSError as error:
        raise InputError(f"{source}: {error.strerror}.") from error
    format_counts = Counter(map(get_format, files))
    schemas: list[ProfileSchema] = []
    paths: list[Path] = []
    unused_names = set(ReadOptions.model_fields)
    for done_count, (path, sidecars) in enumerate(files.items(), 1):
        try:
            file_schemas, names = _read_file_schemas(path, sidecars, options)
        except NoProfilesError:
            if format_counts[get_format(path)] * 2 > len(files):
                raise
            skipped_count += 1  # an index or a log among data files of another format
        else:
            schemas += file_schemas
            paths += [path] * len(file_schemas)
            unused_names &= names
        if progress:
            progress(done_count, len(files))
    if not schemas:
        raise InputError(f"{source}: no file contains profiles. Check the path.")
    unused = tuple(sorted(unused_names))
    schemas = infer_source_schemas(schemas, paths, options.model_copy(update=dict.fromkeys(unused)))
    if skipped_count:
        schemas[0] = schemas[0].with_notes(f"{skipped_count} other file(s) skipped")
    source_type = " and ".join(
        f"{count:,} {name} files" if count > 1 else f"{name} file"
        for name, count in Counter(map(get_format, dict.fromkeys(paths))).items()
    )
    dataset = assemble_dataset(source, source_type, schemas, options)
    note = f"; read without --{', --'.join(unused).replace('_', '-')}" if unused else ""
    return replace(dataset, reading=dataset.reading + note, unused_options=unused)


def _read_file_schemas(
    path: Path, sidecars: Sequence[Sidecar], options: ReadOptions
) -> tuple[list[ProfileSchema], set[str]]:
    """Return the schemas of `path`, and the names of the shared options that it does not use."""
    with translate_read_errors(path):
        if type(options) is SharedReadOptions:  # isinstance is slow on a pydantic model
            content = read_content(path, get_reader_options(options))
            unused_names = find_unused_options(content, options)
            options = options.model_copy(update=dict.fromkeys(unused_names))
        else:
            content, unused_names = read_content(path, options), set()
        sidecar, options = read_sidecars(content, sidecars, options)
        return infer_file_schemas(content, sidecar, options, str(path)), unused_names


def load_array_dataset(
    profiles: ArrayLike,
    labels: ArrayLike | None,
    options: ReadOptions,
    name: str,
    metadata: Mapping[str, ArrayLike] | None = None,
) -> Dataset:
    """Validate and copy `profiles`, which are rows unless `options.layout` is `columns`."""
    try:
        content = VariableSet({"profiles": _convert_to_numeric_array(profiles)}, is_npz=True)
    except ValueError as error:
        raise InputError(f"{name}: {error}") from error
    return load_content_dataset(content, options, name, labels, metadata)


@np.errstate(all="ignore")
def load_content_dataset(
    content: VariableSet | ParsedTable,
    options: ReadOptions,
    name: str,
    labels: ArrayLike | None = None,
    metadata: Mapping[str, ArrayLike] | None = None,
) -> Dataset:
    """Read `content` as if from a file. `labels` and `metadata` override the fields in it."""
    try:
        sidecar, file_options = read_sidecars(content, (), options)
        schemas = infer_file_schemas(content, sidecar, file_options, name)
        if labels is not None or metadata:
            schemas = [_add_given_fields(schemas, labels, metadata or {})]
    except ValueError as error:
        raise InputError(f"{name}: {error}") from error
    schemas = infer_source_schemas(schemas, (), options)
    if isinstance(content, ParsedTable):
        return assemble_dataset(name, "table", schemas, options)
    if len(content.variables) == 1:
        schemas = [replace(schemas[0], notes=())]
    return assemble_dataset(name, "array", schemas, options)


def _add_given_fields(
    schemas: Sequence[ProfileSchema], labels: ArrayLike | None, metadata: Mapping[str, ArrayLike]
) -> ProfileSchema:
    if len(schemas) > 1:
        raise InputError("labels and metadata go with one matrix, but `variable` selects several.")
    schema = replace(schemas[0], layout=schemas[0].layout or Inferred("rows", "the default"))
    count = len(schema.profiles)
    if labels is not None:
        if (column := _convert_to_column(labels)).size == 1 < count:
            raise InputError(f"there is 1 label for {count} profiles.")
        schema = infer_labels(schema, column, "the labels given")
    for key, values in metadata.items():
        if np.ndim(values) and np.shape(np.squeeze(values)) != (count,) * (count > 1):
            raise InputError(f"{key} has the shape {np.shape(values)}, not one entry per profile.")
    return schema.with_fields(
        infer_fields({k: _convert_to_column(v).ravel() for k, v in metadata.items()})
    )


def _convert_to_column(values: ArrayLike) -> Column:
    # With dtype object, a NaN among strings stays missing instead of becoming "nan".
    column = np.asarray(values)
    return np.asarray(values, dtype=object) if column.dtype.kind == "U" else column


def _convert_to_numeric_array(profiles: ArrayLike) -> np.ndarray:
    if isinstance(profiles, list | tuple):
        check_equal_lengths([np.size(profile) for profile in profiles], "row")
    values = np.asarray(profiles)
    if values.dtype.kind == "O":
        values = np.array(values.tolist())
    if values.dtype.kind not in "iufc":
        raise InputError("profiles must be numbers, as an array of profiles x cells.")
    return values
