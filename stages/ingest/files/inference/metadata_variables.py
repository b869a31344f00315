"""Inference on the variables that describe a profile matrix: labels, angles, axes and units."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from schemas.errors import InputError
from schemas.reading import Domain, Layout, ReadOptions
from stages.ingest.files.axes import compute_resolution_m, compute_step
from stages.ingest.files.content import Column, Variables
from stages.ingest.files.fields import (
    METADATA_ROLES,
    check_distinct_class_names,
    convert_to_strings,
    decode_one_hot,
    infer_fields,
    parse_metadata,
)
from stages.ingest.files.inference.label_columns import is_integral
from stages.ingest.files.inference.metadata_tables import select_label_name
from stages.ingest.files.inference.value_checks import are_magnitudes_flat
from stages.ingest.files.names import (
    EXTERNAL_LABEL_OPTIONS,
    get_role,
    get_unit_factor,
    parse_scale,
    split_words,
)
from stages.ingest.files.schema import Inferred, ProfileSchema

type VariablesByRole = defaultdict[str | None, dict[str, Column]]


def infer_metadata(
    schema: ProfileSchema, others: Variables, options: ReadOptions, name: str = ""
) -> ProfileSchema:
    """Return `schema`, of the variable `name`, with the metadata inferred from `others`."""
    if not others:
        return schema
    by_role: VariablesByRole = defaultdict(dict)
    for other, values in others.items():
        # An array that is still on disk is read only if it has an entry per profile or cell.
        is_readable = isinstance(values, np.ndarray) or {*values.shape} & {*schema.values.shape}
        if is_readable and (get_role(other) or values.dtype.kind in "USO"):
            by_role[get_role(other)][other] = np.asarray(values).squeeze()
    if source := _find_label_variable(schema, name, others, by_role, options.labels):
        lookup_tables = [
            values
            for other, values in (by_role["class_names"] or by_role["labels"]).items()
            if other != source and values.dtype.kind in "USO" and values.size != others[source].size
        ]
        schema = infer_labels(schema, np.asarray(others[source]), repr(source), *lookup_tables[:1])
    else:
        candidates = tuple(key for key in others if _can_hold_labels(schema, key, others))
        schema = replace(schema, label_candidates=schema.label_candidates + candidates)
    schema = _infer_axes(schema, by_role, options)
    return _infer_settings(_infer_fields(schema, name, by_role), by_role)


def infer_labels(
    schema: ProfileSchema, labels: Column, source: str, lookup_table: Column | None = None
) -> ProfileSchema:
    """Add `labels` to `schema`: names, one-hot rows, or 0- or 1-based `lookup_table` indices."""
    labels = np.atleast_1d(labels.squeeze())
    names = [] if lookup_table is None else convert_to_strings(lookup_table.reshape(-1)).tolist()
    is_numeric = labels.dtype.kind in "biuf"
    if is_numeric and labels.ndim == 1 and labels.size > 1 and _find_layouts(schema, 1):
        labels = labels[None]
    if is_numeric and labels.ndim == 2:
        is_row_wise = (labels.sum(axis=1) == 1).mean() >= (labels.sum(axis=0) == 1).mean()
        one_hot = labels if is_row_wise else labels.T
        labels = decode_one_hot(one_hot, names if len(names) == one_hot.shape[1] else ())
    elif names and labels.dtype.kind in "iuf":
        check_distinct_class_names(names)
        bases = [base for base in (0, 1) if np.isin(labels - base, np.arange(len(names))).all()]
        if len(bases) == 1:  # without the first and last class both fit, so the numbers are kept
            labels = np.array(names)[labels.astype(np.intp) - bases[0]]
    if labels.ndim != 1 or (labels.size != 1 and not _find_layouts(schema, labels.size)):
        height, width = schema.values.shape
        raise InputError(
            f"there are {labels.size} labels in {source}, but the profiles are {height} x {width}"
            f"{f' and read as {schema.layout.value}' if schema.layout else ''}. "
            "Give one label per profile, or check --labels and --layout."
            + " If the first is a heading, rename it 'label'."
            * (labels.size - 1 in (height, width))
        )
    return _infer_layout_from_count(schema, labels.size, source).with_labels(labels, source)


def _select_similar_variables(name: str, candidates: dict[str, Column]) -> dict[str, Column]:
    """Return the `candidates` most similar to `name`, such as `y_train` for `x_train`."""
    parent, words = name.rpartition("/")[0], set(split_words(name))
    scores = {
        other: (
            other.startswith(f"{name}/"),
            other.rpartition("/")[0] == parent,
            len(words.intersection(split_words(other))),
        )
        for other in candidates
    }
    max_score = max(scores.values(), default=None)
    return {other: values for other, values in candidates.items() if scores[other] == max_score}


def _find_label_variable(
    schema: ProfileSchema,
    name: str,
    others: Variables,
    by_role: VariablesByRole,
    option: str | None,
) -> str | None:
    if option in EXTERNAL_LABEL_OPTIONS:
        return None
    if option is not None:
        path = option.strip("/").replace(".", "/")
        paths = (option, path, f"{name.rpartition('/')[0]}/{path}")
        return next((key for key in paths if key in others), select_label_name(others, option))
    candidates = {
        other: values
        for other, values in (by_role["labels"] or by_role[None] | by_role["class_names"]).items()
        if any(_find_layouts(schema, size) for size in values.shape)
    }
    return select_label_name(_select_similar_variables(name, candidates or by_role["labels"]), None)


def _can_hold_labels(schema: ProfileSchema, name: str, others: Variables) -> bool:
    """Return whether `others[name]` has one integer or integer row per profile of `schema`."""
    values = others[name]
    if get_role(name) or not isinstance(values, np.ndarray) or values.dtype.kind not in "biuf":
        return False
    has_count = any(size > 1 and _find_layouts(schema, size) for size in values.shape)
    return has_count and is_integral(values.astype(np.float64))


def _infer_axes(
    schema: ProfileSchema, by_role: VariablesByRole, options: ReadOptions
) -> ProfileSchema:
    for name, axis in by_role["range"].items():
        if not (_is_cell_axis(schema, axis) and compute_step(axis)):
            continue
        # A per-profile target range varies little relative to its magnitude, and is not an axis.
        if axis.size == max(schema.values.shape) or abs(axis[0]) <= np.ptp(axis) or schema.layout:
            schema = _infer_layout_from_axis(schema, axis, name)
            schema = schema.with_range_axis(axis * get_unit_factor(name), repr(name))
    for name, axis in by_role["frequency"].items():
        if schema.domain or options.domain == "range" or not _is_cell_axis(schema, axis):
            continue
        sweeps = _infer_layout_from_axis(schema, axis, name)
        scale = options.scale or (schema.scale.value if schema.scale else None)
        if schema.values.dtype.kind == "c":
            schema = sweeps.with_frequency_axis(axis * get_unit_factor(name), repr(name))
        elif compute_step(axis) and are_magnitudes_flat(np.asarray(sweeps.profiles[:8, :]), scale):
            raise InputError(
                f"the values are real, with one per frequency in {name!r}, and the IDFT needs the "
                "phase of a sweep. Save complex values, or pass --domain range if the values are "
                "range profiles."
            )
    return schema


def _infer_fields(
    schema: ProfileSchema, profiles_name: str, by_role: VariablesByRole
) -> ProfileSchema:
    columns = {}
    for role in METADATA_ROLES:
        for name, values in _select_similar_variables(profiles_name, by_role[role]).items():
            column, size = np.atleast_1d(values), values.size
            is_time_string = role == "time_s" and size == 1 and column.dtype.kind in "US"
            if column.ndim > 1 or (is_time_string and not _is_valid_time(name, column)):
                schema = schema.with_notes(f"ignored: {name!r}")
                continue
            columns[name] = column
            # A time may be per range cell, so its length does not determine the layout.
            if role != "time_s" and size != 1:
                if not _find_layouts(schema, size):
                    raise InputError(
                        f"{name!r} has {size} entries, not 1 per profile. Fix or rename it."
                    )
                schema = _infer_layout_from_count(schema, size, repr(name))
    return schema.with_fields(infer_fields(columns))


def _is_valid_time(name: str, values: Column) -> bool:
    try:
        return bool(parse_metadata({name: values}))
    except InputError:
        return False


def _infer_settings(schema: ProfileSchema, by_role: VariablesByRole) -> ProfileSchema:
    for role in ("bandwidth", "resolution", "domain", "units"):
        for name, values in by_role[role].items():
            factor, evidence = get_unit_factor(name), repr(name)
            match role, values.item() if values.size == 1 else None:
                case "units", str(text) if scale := parse_scale(text):
                    schema = replace(schema, scale=Inferred(scale, evidence))
                case "domain", str(text) if text.casefold() in ("frequency", "range"):
                    domain: Domain = "range" if text.casefold() == "range" else "frequency"
                    schema = replace(schema, domain=Inferred(domain, evidence))
                case "resolution", (int() | float()) as value if 0 < value < np.inf:
                    schema = replace(schema, resolution_m=Inferred(value * factor, evidence))
                case "bandwidth", (int() | float()) as value if 1e5 <= value * factor < np.inf:
                    resolution_m = Inferred(compute_resolution_m(value * factor), evidence)
                    schema = replace(schema, resolution_m=schema.resolution_m or resolution_m)
    return schema


def _find_layouts(schema: ProfileSchema, profile_count: int) -> list[Layout]:
    """Return the possible layouts in which `schema` has `profile_count` profiles."""
    height, width = schema.values.shape
    counts: dict[Layout, int] = {"rows": height, "columns": width}
    layouts = [schema.layout.value] if schema.layout else list(counts)
    return [layout for layout in layouts if counts[layout] == profile_count]


def _infer_layout_from_count(schema: ProfileSchema, count: int, source: str) -> ProfileSchema:
    if schema.layout or len(layouts := _find_layouts(schema, count)) != 1:
        return schema
    return replace(schema, layout=Inferred(layouts[0], f"the length of {source}"))


def _is_cell_axis(schema: ProfileSchema, axis: Column) -> bool:
    lengths = schema.profiles.shape[1:] if schema.layout else schema.values.shape
    return axis.ndim == 1 and axis.dtype.kind in "iuf" and axis.size in lengths


def _infer_layout_from_axis(schema: ProfileSchema, axis: Column, name: str) -> ProfileSchema:
    return _infer_layout_from_count(schema, schema.values.size // axis.size, repr(name))
