"""The pure functions from the content of files and the read options to frozen schemas."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from schemas.reading import ReadOptions
from stages.ingest.files.content import (
    FileContent,
    FrequencySweep,
    ParsedTable,
    Variables,
    VariableSet,
)
from stages.ingest.files.inference.layout import infer_layouts
from stages.ingest.files.inference.metadata_variables import infer_metadata
from stages.ingest.files.inference.paths import infer_path_metadata
from stages.ingest.files.inference.sweeps import infer_schema_from_sweep
from stages.ingest.files.inference.tables import (
    infer_heading_labels,
    infer_heading_scale,
    infer_sheet_schemas,
    infer_table_profiles,
)
from stages.ingest.files.inference.value_checks import check_unstated_values
from stages.ingest.files.inference.variables import infer_variable_schemas
from stages.ingest.files.names import EXTERNAL_LABEL_OPTIONS
from stages.ingest.files.schema import Inferred, ProfileSchema


def infer_file_schemas(
    content: FileContent, sidecar: Variables, options: ReadOptions, origin: str
) -> list[ProfileSchema]:
    """Return one schema per profile matrix in `content`, which was read from `origin`."""
    match content:
        case VariableSet():
            return infer_variable_schemas(content, sidecar, options, origin)
        case ParsedTable():
            schemas = [infer_table_profiles(content, sidecar, options)]
        case FrequencySweep():
            schemas = [
                infer_metadata(infer_schema_from_sweep(content, options.channel), sidecar, options)
            ]
        case _:
            schemas = infer_sheet_schemas(content, sidecar, options)
    return [replace(schema, origin=origin + schema.origin) for schema in schemas]


def infer_source_schemas(
    schemas: Sequence[ProfileSchema], paths: Sequence[Path], options: ReadOptions
) -> list[ProfileSchema]:
    """Apply cross-file inference to `schemas`. `paths` has one entry per schema, or is empty."""
    if options.scale:
        schemas = [replace(s, scale=Inferred(options.scale, "--scale")) for s in schemas]
    if options.domain:
        schemas = [replace(s, domain=Inferred(options.domain, "--domain")) for s in schemas]
    schemas = infer_layouts([infer_heading_scale(schema) for schema in schemas])
    check_unstated_values(schemas)
    if options.labels in EXTERNAL_LABEL_OPTIONS:
        schemas = [
            replace(schema, fields={k: v for k, v in schema.fields.items() if k != "labels"})
            for schema in schemas
        ]
    else:
        schemas = list(map(infer_heading_labels, schemas))
    return infer_path_metadata(schemas, paths, options.labels) if paths else schemas
