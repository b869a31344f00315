"""Inference of the profiles among the variables of a MAT, HDF5 or NumPy file."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import lru_cache

import numpy as np

from schemas.errors import InputError
from schemas.reading import Layout, ReadOptions, Scale
from stages.ingest.files.axes import compute_step
from stages.ingest.files.content import Column, Variables, VariableSet
from stages.ingest.files.errors import NoProfilesError
from stages.ingest.files.fields import check_distinct_class_names
from stages.ingest.files.inference.edge_columns import infer_edge_columns
from stages.ingest.files.inference.layout import infer_stated_layout
from stages.ingest.files.inference.metadata_variables import infer_metadata
from stages.ingest.files.lazy_matrix import Matrix, iter_row_blocks
from stages.ingest.files.names import (
    format_names,
    get_role,
    is_generic_name,
    match_names,
    parse_component,
    parse_polarisation,
    parse_scale,
    select_names,
    split_words,
)
from stages.ingest.files.schema import Inferred, ProfileSchema

_MIN_VALUE_COUNT = 4
_NATIVE_LAYOUT: Inferred[Layout] = Inferred("rows", "the native format")


def infer_variable_schemas(
    content: VariableSet, sidecar: Variables, options: ReadOptions, origin: str
) -> list[ProfileSchema]:
    """Return a schema per selected variable of `content`. An npz member `profiles` is native."""
    variables = content.variables
    if len(variables) > 1:
        variables = _combine_complex_variables(variables, options.variable)
    names, notes = _select_variables(variables, content.profiles_name or options.variable, options)
    notes += content.notes
    evidence = "--variable" if options.variable else "the only array that resembles profiles"
    schemas = {}
    for name, others in _iter_related_variables(variables, names):
        is_native = content.is_npz and name == "profiles"
        values, channel_notes = _reduce_to_matrix(variables[name], options.channel)
        source = ", ".join([f"variable {name!r}", *channel_notes[:1]])
        scale, fields = _infer_name_properties(name)
        schema = ProfileSchema(
            values=values,
            source=Inferred(source, "its name" if name == "profiles" else evidence),
            layout=infer_stated_layout(values, options) or (_NATIVE_LAYOUT if is_native else None),
            scale=scale,
            fields=fields,
            notes=(*channel_notes, *[f"variable {name!r}"] * (len(names) == 1), *notes),
            is_native=is_native and "domain" in others,
            origin=origin,
        )
        schema = infer_metadata(schema, others | sidecar, options, name)
        needs_labels = "labels" not in schema.fields and (options.labels or not is_native)
        if needs_labels or options.data_columns:
            schema = infer_edge_columns(schema, options)
        schemas[name] = schema
    return infer_name_labels(schemas) if len(names) > 1 else list(schemas.values())


@lru_cache  # the files of a directory repeat their variable names
def _infer_name_properties(
    name: str,
) -> tuple[Inferred[Scale] | None, Mapping[str, Inferred[Column]]]:
    """Return the scale and the fields that the variable `name` states, as `power_HH` does."""
    scale, evidence = parse_scale(name), f"the name {name!r}"
    fields = {}
    if polarisation := parse_polarisation(name):
        fields["polarisation"] = Inferred(np.array([polarisation]), evidence)
    return scale and Inferred(scale, evidence), fields


def _iter_related_variables(
    variables: Variables, names: list[str]
) -> Iterator[tuple[str, Variables]]:
    """Yield each of `names` with the `variables` in its scope; `b/x` excludes `a/labels`."""
    selected, leaves = set(names), {name.rpartition("/")[2] for name in names}
    groups: dict[str, Variables] = {}
    profile_groups = set()
    for name, values in variables.items():
        parent, _, leaf = name.rpartition("/")
        if parent and leaf in leaves:
            profile_groups.add(parent)
        elif name not in selected:
            groups.setdefault(parent, {})[name] = values
    # A member of a variable is an HDF5 attribute, which describes only that variable.
    scopes = [key for key in groups if key not in profile_groups and key not in variables]
    shared = {name: values for key in scopes for name, values in groups[key].items()}
    for name in names:
        yield name, shared | groups.get(name.rpartition("/")[0], {}) | groups.get(name, {})


def _reduce_to_matrix(values: Matrix, channel: str | None) -> tuple[Matrix, list[str]]:
    """Return `values` as a matrix, and notes. If 3-D, select `channel` on the shortest axis."""
    if values.ndim == 2:
        return values, []
    if (array := np.atleast_2d(np.asarray(values).squeeze())).ndim == 2:
        return array, []
    shape = " x ".join(map(str, array.shape))
    if array.ndim > 3:
        raise InputError(f"the array is {shape}. Save the profiles as a matrix, profiles x cells.")
    channels = np.moveaxis(array, 2 - int(np.argmin(array.shape[::-1])), 0)
    if channel == "iq" and len(channels) == 2:
        return channels[0] + 1j * channels[1], ["two channels as I and Q"]
    valid = {str(n): values for n, values in enumerate(channels, 1) if not _is_all_nan(values)}
    if channel is None and len(valid) == 1:
        channel, values = valid.popitem()
        return values, [f"channel {channel}", "other channels are all NaN"]
    if channel not in valid:
        raise InputError(
            f"the array is {shape}, with data in channels {format_names(valid)}. Pass --channel "
            "with one of them, or --channel iq if two channels are the real and imaginary parts."
        )
    return valid[channel], [f"channel {channel}"]


def _select_variables(
    variables: Variables, pattern: str | None, options: ReadOptions
) -> tuple[list[str], list[str]]:
    """Return the names of the `variables` that contain profiles, and notes on the selection."""
    names = [name for name, values in variables.items() if values.dtype.kind in "iufc"]
    if pattern is not None:
        names = select_names(names, pattern, "numeric variable")
        names = [name for name in names if not get_role(name)] or names
    elif "profiles" in names:
        names = ["profiles"]
    else:
        names = _find_candidates(variables, [name for name in names if name != options.labels])
    nan_names = [name for name in names if len(names) > 1 and _is_all_nan(variables[name])]
    names = [name for name in names if name not in nan_names] or names[:1]
    if len(names) > 1 and pattern is None:
        raise InputError(
            f"the profiles could be any of {format_names(names)}. Pass --variable with one of "
            "them, or with several (A,B or a pattern with *) if each is a class or a polarisation."
        )
    return names, [f"all NaN, so skipped: {format_names(nan_names)}"] if nan_names else []


def _find_candidates(variables: Variables, numeric_names: list[str]) -> list[str]:
    names = [name for name in numeric_names if _can_hold_profiles(name, variables[name])]
    if not names:
        raise NoProfilesError(
            f"no variable resembles profiles (found: {format_names(variables)}). Pass --variable."
        )
    if len(names) == 1:
        return names
    max_size = max(variables[name].size for name in names)
    return [name for name in names if not _is_auxiliary(variables[name], max_size)] or names


def _can_hold_profiles(name: str, values: Matrix) -> bool:
    if values.size < _MIN_VALUE_COUNT:
        return False
    if split_words(name) not in (("y",), ("target",)) or values.dtype.kind not in "fc":
        return not get_role(name)
    # A `y` or `target` with fractional values is data, not labels.
    sample = np.asarray(values[:64, :] if values.ndim == 2 else values)
    return bool((np.abs(sample - np.round(sample.real)) > 0).any())


def _is_auxiliary(values: Matrix, max_size: int) -> bool:
    """Return whether `values` is an axis, or has a small size relative to `max_size`."""
    if values.size == max(values.shape):
        return values.size * 2 <= max_size or compute_step(np.asarray(values)) is not None
    return min(values.shape) <= 4 and values.size * 16 <= max_size


def _is_all_nan(values: Matrix) -> bool:
    if isinstance(values, np.ndarray):
        return bool(np.isnan(values).all())
    return all(np.isnan(np.asarray(values[b, :])).all() for b in iter_row_blocks(*values.shape))


def _combine_complex_variables(variables: Variables, pattern: str | None) -> Variables:
    """Replace each real and imaginary pair of `variables` matching `pattern` with one array."""
    names = {
        (name.rpartition("/")[0], *key): name
        for name, values in variables.items()
        if values.dtype.kind in "iuf" and (key := parse_component(name))
    }
    combined = dict(variables)
    for (parent, trace, component), real in names.items():
        imaginary = names.get((parent, trace, "imaginary")) if component == "real" else None
        if not imaginary or variables[real].shape != variables[imaginary].shape:
            continue
        name = f"{real}+{imaginary.rpartition('/')[2]}"
        parts = combined.pop(real), combined.pop(imaginary)
        if match_names([name], pattern or "*"):
            combined[name] = np.asarray(parts[0]) + 1j * np.asarray(parts[1])
    return combined


def infer_name_labels(schemas: Mapping[str, ProfileSchema]) -> list[ProfileSchema]:
    """Label unlabelled `schemas` with their keys, unless the keys are polarisations or splits."""
    levels = list(zip(*(re.split(r"[/()]+", name) for name in schemas), strict=False))
    classes = next((level for level in levels if len(set(level)) > 1), levels[0])
    are_classes = not all(parse_polarisation(name) or is_generic_name(name) for name in classes)
    if are_classes:
        check_distinct_class_names(list(dict.fromkeys(classes)))
    note, results = format_names(schemas), []
    for (name, schema), label in zip(schemas.items(), classes, strict=True):
        named = replace(schema, origin=f"{schema.origin}, {name!r}", notes=(note, *schema.notes))
        needs_label = are_classes and "labels" not in schema.fields
        results.append(
            named.with_labels(np.array([label]), "those names") if needs_label else named
        )
    return results
