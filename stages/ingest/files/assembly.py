"""Application of schemas: their profiles are validated and concatenated into one `Dataset`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xxhash

from schemas.dataset import Dataset
from schemas.errors import InputError
from schemas.reading import Domain, ReadOptions
from stages.ingest.files.axes import compute_resolution_m
from stages.ingest.files.content import Column
from stages.ingest.files.errors import prefix_errors
from stages.ingest.files.fields import (
    FIELDS,
    TEXT_FIELDS,
    check_distinct_class_names,
    convert_to_strings,
)
from stages.ingest.files.limits import MAX_CELL_COUNT, MAX_PROFILE_COUNT
from stages.ingest.files.profile_matrix import ProfileMatrix
from stages.ingest.files.schema import Inferred, ProfileSchema
from stages.ingest.files.schema_entries import describe_schemas

_MAX_NOTE_COUNT = 8
_SCALE_DESCRIPTIONS = {
    "amplitude": "amplitudes",
    "power": "power, converted to amplitude",
    "db": "dB, converted to amplitude",
    "signed": "signed samples",
}
# Dropping one of these for a missing value would let near duplicates support their own query.
_NULLABLE_FIELDS = ("track", "azimuth_deg", "pitch_deg", "time_s")


def assemble_dataset(
    name: str, source_type: str, schemas: Sequence[ProfileSchema], options: ReadOptions
) -> Dataset:
    """Validate and concatenate `schemas`, whose layouts must be resolved."""
    _check_shapes(schemas)
    scale = _get_common_value(schemas, "scale", "amplitude")
    domain = _get_common_value(schemas, "domain", "range")
    real_schemas = [schema for schema in schemas if schema.values.dtype.kind != "c"]
    if domain == "frequency" and real_schemas and scale != "signed":
        raise InputError(
            f"{real_schemas[0].origin}: the IDFT needs the phase of a sweep, but the values are "
            "real. Export real and imaginary schemas, or pass --scale signed if they are raw "
            "samples, or --domain range if they are range profiles."
        )
    matrix = ProfileMatrix(schemas, scale, is_sweep=domain == "frequency")
    rows = matrix.load_rows()
    notes = list(dict.fromkeys(note for schema in schemas for note in schema.notes))[
        :_MAX_NOTE_COUNT
    ]
    fields = _concatenate_fields(schemas, matrix, notes)
    class_names = np.unique(fields.get("labels", ())).tolist()
    with prefix_errors(f"{name}: "):
        check_distinct_class_names(class_names)
    resolution = _resolve_resolution_m(schemas, options.bandwidth)
    resolution_m = resolution.value if resolution else None
    scale_description = (
        "complex" if len(real_schemas) < len(schemas) else _SCALE_DESCRIPTIONS[scale]
    )
    summary = [
        _describe_shape(schemas, matrix.shape, domain),
        scale_description,
        *([f"{resolution_m:.4g} m per cell"] if resolution_m else []),
        _format_count(len(class_names), "class", "es") if class_names else "no labels",
    ]
    if metadata_names := [key.partition("_")[0] for key in fields if key != "labels"]:
        notes.append(f"with {', '.join(metadata_names)}")
    if count := int(matrix.is_zero.sum()):
        notes.append(f"{_format_count(count, 'all-zero profile')} (no target; never a support)")
    digest = compute_fingerprint(matrix.content_hash, matrix.shape, domain, resolution_m, fields)
    return Dataset(
        name=name,
        rows=rows,
        fingerprint=digest,
        reading="; ".join([f"{source_type}: {', '.join(summary)}", *notes]),
        schema=describe_schemas(schemas, domain, scale_description, resolution, fields),
        label_candidates=() if class_names else schemas[0].label_candidates,
        domain=domain,
        resolution_m=resolution_m,
        **fields,
    )


def compute_fingerprint(
    content_hash: bytes,
    shape: tuple[int, ...],
    domain: Domain,
    resolution_m: float | None,
    fields: dict[str, Column],
) -> str:
    """Return the hash of a dataset. Stored runs are matched by it, so it must never change."""
    digest = xxhash.xxh3_128(content_hash + f"{shape} {domain} {resolution_m or 0:.6g}".encode())
    for key, column in fields.items():
        digest.update(key.encode())
        is_text = key in TEXT_FIELDS
        digest.update(ascii(column.tolist()).encode() if is_text else column.astype("<f8").data)
    return digest.hexdigest()


def _describe_shape(
    schemas: Sequence[ProfileSchema], shape: tuple[int, int], domain: Domain
) -> str:
    noun, unit = ("sweep", "frequencies") if domain == "frequency" else ("profile", "cells")
    layouts = sorted({s.layout.value for s in schemas if s.layout and len(s.profiles) > 1})
    description = f"{_format_count(shape[0], noun)} of {shape[1]} {unit}"
    return f"{description} in {' and '.join(layouts)}" if layouts else description


def _format_count(count: int, noun: str, plural_suffix: str = "s") -> str:
    return f"{count:,} {noun}{plural_suffix * (count != 1)}"


def _check_shapes(schemas: Sequence[ProfileSchema]) -> None:
    expected_cell_count = schemas[0].profiles.shape[1]
    for schema in schemas:
        profile_count, cell_count = schema.profiles.shape
        if profile_count == 0 or cell_count < 2:
            raise InputError(f"{schema.origin}: contains no profile of two or more cells.")
        if cell_count != expected_cell_count:
            raise InputError(
                f"{schema.origin}: profiles have {cell_count} cells, but those of "
                f"{schemas[0].origin} have {expected_cell_count}. They must be of equal length; "
                "none is padded."
            )
        if cell_count > MAX_CELL_COUNT or profile_count > MAX_PROFILE_COUNT:
            raise InputError(
                f"{schema.origin}: {profile_count:,} profiles x {cell_count:,} cells exceeds the "
                f"limit of {MAX_PROFILE_COUNT:,} x {MAX_CELL_COUNT:,}. Check --layout, or split it."
            )


def _get_common_value(schemas: Sequence[ProfileSchema], attribute: str, default: str) -> Any:
    expected, *values = (getattr(getattr(s, attribute), "value", default) for s in schemas)
    for schema, value in zip(schemas[1:], values, strict=True):
        if value != expected:
            raise InputError(
                f"{schema.origin}: the {attribute} is {value}, but that of {schemas[0].origin} is "
                f"{expected}. Read them separately, or pass --{attribute} if it is the same."
            )
    return expected


def _resolve_resolution_m(
    schemas: Sequence[ProfileSchema], bandwidth_hz: float | None
) -> Inferred[float] | None:
    if bandwidth_hz:
        return Inferred(compute_resolution_m(bandwidth_hz), "--bandwidth")
    known = [(schema.origin, schema.resolution_m) for schema in schemas if schema.resolution_m]
    for origin, resolution in known:
        if abs(resolution.value / known[0][1].value - 1) > 1e-3:
            raise InputError(
                f"{origin}: cells are {resolution.value:.4g} m, but those of {known[0][0]} are "
                f"{known[0][1].value:.4g} m. All profiles of a dataset must have one resolution."
            )
    return known[0][1] if known else None


def _concatenate_fields(
    schemas: Sequence[ProfileSchema], matrix: ProfileMatrix, notes: list[str]
) -> dict[str, Any]:
    """Return the usable per-profile fields of `schemas`; describe incomplete ones in `notes`."""
    fields = {}
    for key in FIELDS:
        if not any(key in schema.fields for schema in schemas):
            continue
        column = _concatenate_field(key, schemas)
        is_missing = column == "" if key in TEXT_FIELDS else ~np.isfinite(column)
        first_missing = matrix.format_location(int(is_missing.argmax()))
        if not is_missing.any():
            fields[key] = column
        elif key in _NULLABLE_FIELDS and not is_missing.all():
            fields[key] = column if key in TEXT_FIELDS else np.where(is_missing, np.nan, column)
            notes.append(f"{_format_count(int(is_missing.sum()), 'profile')} with no {key}")
        elif key != "labels":
            notes.append(f"{key} not used: {first_missing} has none")
        elif not is_missing.all():
            raise InputError(
                f"{first_missing} has no class, but other profiles have one. "
                "Label or remove it, or pass --labels none."
            )
    return fields


def _concatenate_field(key: str, schemas: Sequence[ProfileSchema]) -> Column:
    is_text = key in TEXT_FIELDS
    missing = np.array(["" if is_text else np.nan])
    columns = []
    for schema in schemas:
        column = schema.fields[key].value if key in schema.fields else missing
        count = schema.values.shape[schema.is_transposed]
        if column.size not in (1, count):  # for example, one time per range cell
            column = missing
        elif is_text and column.dtype.kind != "U":
            column = convert_to_strings(column)
        columns.append(column if column.size == count else column.repeat(count))
    return convert_to_strings(np.concatenate(columns)) if is_text else np.concatenate(columns)
