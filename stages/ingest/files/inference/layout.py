"""Inference of whether profiles are rows or columns, if no label, header or option specifies it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from schemas.arrays import Float64Array
from schemas.errors import InputError
from schemas.reading import Layout, ReadOptions
from stages.ingest.files.lazy_matrix import Matrix
from stages.ingest.files.schema import Inferred, ProfileSchema

# Plausible profile lengths, in range cells.
_MIN_LENGTH, _TYPICAL_LENGTH, _MAX_LENGTH = 16, 64, 16_384
_SAMPLE_SIZE = 2048
_SAMPLE_SCHEMA_COUNT = 8
_ROW_VECTOR: Inferred[Layout] = Inferred("rows", "the shape, a vector")
_COLUMN_VECTOR: Inferred[Layout] = Inferred("columns", "the shape, a vector")


def infer_stated_layout(values: Matrix, options: ReadOptions) -> Inferred[Layout] | None:
    """Return the single-profile layout if `values` is a vector, or else `options.layout`."""
    if 1 in values.shape:
        return _ROW_VECTOR if len(values) == 1 else _COLUMN_VECTOR
    return Inferred(options.layout, "--layout") if options.layout else None


def infer_layouts(schemas: Sequence[ProfileSchema]) -> list[ProfileSchema]:
    """Return `schemas`, each with a layout. All profiles must have the same cell count."""
    if not (unresolved := [schema for schema in schemas if schema.layout is None]):
        return list(schemas)
    known_lengths = {schema.profiles.shape[1] for schema in schemas if schema.layout}
    lengths = known_lengths or set.intersection(*(set(s.values.shape) for s in unresolved))
    layouts: dict[ProfileSchema, Inferred[Layout]] = {}
    if len(lengths) == 1 and (known_lengths or _is_cell_count(min(lengths), unresolved)):
        for schema in unresolved:
            height, width = schema.values.shape
            if height != width and lengths & {height, width}:
                layout: Layout = "rows" if width in lengths else "columns"
                layouts[schema] = Inferred(layout, "the length that the matrices share")
    if unresolved := [schema for schema in unresolved if schema not in layouts]:
        is_uniform = len({layout.value for layout in layouts.values()}) == 1
        default = next(iter(layouts.values())) if is_uniform else _infer_layout(unresolved)
        layouts |= dict.fromkeys(unresolved, default)
    return [replace(s, layout=layouts[s]) if s in layouts else s for s in schemas]


def _is_cell_count(length: int, schemas: Sequence[ProfileSchema]) -> bool:
    """Return whether `length`, a dimension common to `schemas`, is the cell count.

    For example, 20 is not the cell count of the shapes 20 x 256 and 20 x 200.
    """
    if len(schemas) == 1:
        return False
    if any(max(schema.values.shape) == length for schema in schemas):
        return True
    layout = _infer_layout_from_values(schemas[0])
    expected = "rows" if schemas[0].values.shape[1] == length else "columns"
    return layout == expected if layout else length >= _TYPICAL_LENGTH


def _infer_layout(schemas: Sequence[ProfileSchema]) -> Inferred[Layout]:
    height, width = schemas[0].values.shape
    shape = f"the shape, {height} x {width}"
    if width < _MIN_LENGTH <= height:
        return Inferred("columns", shape)
    if height < min(_MIN_LENGTH, width) or height > _MAX_LENGTH >= width:
        return Inferred("rows", shape)
    votes = set(map(_infer_layout_from_values, schemas[:_SAMPLE_SCHEMA_COUNT])) - {None}
    if height != width and len(votes) == 1 and (layout := votes.pop()):
        return Inferred(layout, f"the returns, which stand out along the {layout}")
    raise InputError(
        f"{schemas[0].origin}: the matrix is {'square, ' * (height == width)}{height} x {width}, "
        "and its layout is ambiguous. Pass --layout rows if each row is a profile, or "
        "--layout columns if each column is."
    )


def _infer_layout_from_values(schema: ProfileSchema) -> Layout | None:
    """Infer the layout from `schema.values`: a profile has a few peaks; one cell varies little."""
    is_sweep = schema.domain and schema.domain.value == "frequency"
    if min(schema.values.shape) < _MIN_LENGTH or is_sweep:
        return None
    sample = np.asarray(schema.values[:_SAMPLE_SIZE, :_SAMPLE_SIZE])
    if schema.scale and schema.scale.value == "db":
        sample = 10 ** (sample / 20)
    sample = np.abs(sample).astype(np.float64)
    # After a threshold, the rare false alarms of one cell are more peaked than a profile.
    unpadded = sample[sample.any(axis=1)][:, sample.any(axis=0)]
    if np.count_nonzero(unpadded == sample.min()) > unpadded.size / 2:
        return None
    spread, skew, smoothness = _compute_row_statistics(sample) - _compute_row_statistics(sample.T)
    for sign in (1, -1):
        is_peaked = sign * spread > 0.4 or (sign * skew > 1 and sign * spread > 0)
        # Varying gain also makes the values of one cell peaked, but less smooth than a profile.
        peaks = sample.max(axis=int(sign > 0))
        has_equal_gain = np.ptp(peaks) < 1e-6 * peaks.max()
        if is_peaked and (has_equal_gain or sign * smoothness > -0.1 or sign * skew > 3.5):
            return "rows" if sign > 0 else "columns"
    return None


def _compute_row_statistics(rows: Float64Array) -> Float64Array:
    """Return the median log coefficient of variation, skewness and lag-1 correlation of `rows`."""
    mean, deviation = rows.mean(axis=1), rows.std(axis=1)
    if not (is_varying := deviation > 0).any():
        return np.array([-np.inf, 0, 0])
    scores = (rows[is_varying] - mean[is_varying, None]) / deviation[is_varying, None]
    statistics = (
        np.log(deviation[is_varying] / mean[is_varying]),
        (scores**2 * scores).mean(axis=1),
        (scores[:, 1:] * scores[:, :-1]).mean(axis=1),
    )
    return np.array([np.median(statistic) for statistic in statistics])
