"""Inference on frequency sweeps: the selection of a trace, and sweeps without headings."""

import re
from collections.abc import Mapping

import numpy as np

from schemas.errors import InputError
from schemas.reading import ReadOptions
from stages.ingest.files.axes import MIN_FREQUENCY_HZ, compute_step
from stages.ingest.files.content import Column, FrequencySweep
from stages.ingest.files.inference.components import (
    combine_pair,
    combine_unnamed_pair,
    find_component_pair,
    is_wrapped_phase,
)
from stages.ingest.files.inference.headings import Component, parse_heading
from stages.ingest.files.inference.value_checks import are_magnitudes_flat
from stages.ingest.files.lazy_matrix import Matrix
from stages.ingest.files.names import POLARISATIONS, format_names
from stages.ingest.files.schema import Inferred, ProfileSchema

_MIN_FREQUENCY_COUNT = 8
_MAX_LONG_WIDTH = 12
_SAMPLE_ROW_COUNT = 2**16


def make_sweep_schema(frequencies_hz: Column, sweeps: Column, trace: str) -> ProfileSchema:
    """Return the schema of `sweeps` x `frequencies_hz`, in order of increasing frequency."""
    order = np.argsort(frequencies_hz, kind="stable")
    source = f"trace {trace}" if trace else "the columns beside the frequencies"
    return ProfileSchema(
        values=sweeps[:, order].T,
        source=Inferred(source, "the frequency axis"),
        layout=Inferred("columns", "the frequency axis"),
        notes=(source,) if trace else (),
    ).with_frequency_axis(frequencies_hz[order], "the frequency axis")


def infer_schema_from_sweep(sweep: FrequencySweep, channel: str | None) -> ProfileSchema:
    """Return the schema of the trace `channel` in `sweep`, or else of its only measured trace."""
    names = select_traces(sweep.traces, channel)
    sweeps = np.array([sweep.traces[name] for name in names])
    return make_sweep_schema(sweep.frequencies_hz, sweeps, ", ".join(names))


def split_polarisation(trace: str) -> tuple[str, str]:
    """Split `trace`, such as `RCSHH`, into the remainder and the polarisation (`''` if absent)."""
    match = re.search("|".join(POLARISATIONS), trace)
    return (trace.replace(match[0], "", 1), match[0]) if match else (trace, "")


def select_traces(traces: Mapping[str, Column], channel: str | None) -> list[str]:
    """Return the key of `traces` that `channel` names, else the only trace's, per polarisation."""
    # Analysers and solvers fill unmeasured parameters with a constant.
    names = [n for n, t in traces.items() if np.isfinite(t).any() and (t != t.flat[0]).any()]
    names = names or list(traces)
    if channel == "*":
        return names
    if channel is not None and [*traces] != [""]:
        key = parse_heading(channel).trace
        pattern = re.compile(r"(?<!\d)" * key[:1].isdigit() + rf"{re.escape(key)}(?!\d)")
        names = [key] if key in traces else [n for n in traces if key and pattern.search(n)]
    elif len(names) == 2 and np.array_equal(traces[names[0]], traces[names[1]]):
        names.pop()  # S12 and S21 of a reciprocal network
    stems, polarisations = zip(*map(split_polarisation, names or [""]), strict=True)
    if len(names) != 1 and not (len(set(stems)) == 1 and all(polarisations)):
        raise InputError(
            f"the traces are {format_names(traces)}. Pass --channel with one of them, or "
            "--channel '*' if each is a sweep of the same quantity."
        )
    return names


def combine_components(names: list[str], columns: Column) -> dict[str, Column]:
    """Pair real and imaginary, or magnitude and phase, `columns`; empty unless all are paired."""
    if not names or parse_heading(names[0]).component is None:
        return {}
    headings = [parse_heading(name) for name in names]
    indices: dict[str, dict[Component | None, int]] = {}
    for index, heading in enumerate(headings):
        trace = f"{heading.trace}{heading.parameters or ''}"
        indices.setdefault(trace, {})[heading.component] = index
    pairs = {
        t: [found[c] for c in find_component_pair(found) or ()] for t, found in indices.items()
    }
    if not all(pairs.values()) or sum(map(len, indices.values())) != len(names):
        return {}
    forms = {tuple((headings[i].component, headings[i].unit) for i in p) for p in pairs.values()}
    if len(forms) > 1:
        return {}
    first, second = map(list, zip(*pairs.values(), strict=True))
    pair_headings = headings[first[0]], headings[second[0]]
    values = combine_pair(pair_headings, columns[:, first], columns[:, second], None)
    return dict(zip(pairs, values.T, strict=True))


def is_frequency_axis(column: Column) -> bool:
    """Return whether the values of `column` are evenly spaced radio frequencies in Hz."""
    if not column.real.min() >= MIN_FREQUENCY_HZ or column.imag.any():
        return False
    axis = np.unique(column.real)
    # Timestamps are as large, but span a far smaller fraction of their value.
    is_band = axis.size >= _MIN_FREQUENCY_COUNT and np.ptp(axis) > 1e-3 * axis[0]
    return bool(is_band and np.mean(np.isclose(np.diff(axis), axis[1] - axis[0], 0.1)) > 0.8)


def infer_unnamed_sweep(values: Matrix, options: ReadOptions) -> ProfileSchema | None:
    """Return the sweeps in the headerless matrix `values`, if column 0 is a frequency axis."""
    height, width = values.shape
    if height < _MIN_FREQUENCY_COUNT or width < 2 or options.layout == "rows":
        return None
    if width > _MAX_LONG_WIDTH and not np.asarray(values[:1, :1]).real[0, 0] >= MIN_FREQUENCY_HZ:
        return None
    leading = np.asarray(values[:, :3])
    axis, is_complex = leading[:, 0].real, leading.dtype.kind == "c"
    is_in_hz = is_frequency_axis(leading[:, 0])
    if is_in_hz and is_complex:
        return make_sweep_schema(axis, np.asarray(values[:, 1:]).T, "")
    if is_complex or options.domain == "range":
        return None
    if width == 3 and (is_in_hz or _is_sweep_in_unknown_unit(leading, options)):
        sweep = combine_unnamed_pair(leading[:, 1], leading[:, 2], options)
        schema = make_sweep_schema(axis, sweep[None], "")
        return schema.with_notes("columns: frequency, real, imaginary")
    if any(map(is_frequency_axis, leading.T)) or _has_axis_and_samples(values, options):
        raise InputError(
            "a column resembles frequencies, but no headings identify the components of the "
            "sweeps, which need their phase. Add a header such as 'frequency (Hz),real,imag', or "
            "pass --domain range if the values are range profiles."
        )
    return None


def _has_axis_and_samples(values: Matrix, options: ReadOptions) -> bool:
    """Return whether `values` has a positive axis, and a phase or only flat magnitudes."""
    if values.shape[1] > _MAX_LONG_WIDTH:
        return False
    columns = np.asarray(values[:_SAMPLE_ROW_COUNT, :]).T
    for index, axis in enumerate(map(np.unique, columns[:3])):
        if (
            axis.size >= _MIN_FREQUENCY_COUNT
            and axis[0] > 0
            and compute_step(axis) not in (None, 1)
        ):
            has_phase = not options.scale and any(map(is_wrapped_phase, columns[2:]))
            return has_phase or are_magnitudes_flat(np.delete(columns, index, 0), options.scale)
    return False


def _is_sweep_in_unknown_unit(table: Column, options: ReadOptions) -> bool:
    step = compute_step(table[:, 0])
    if step is None or table[:, 0].min() <= 0 or options.scale in ("db", "signed"):
        return False
    is_index = step == 1 and table[0, 0] == 1
    return not is_index and bool((table[:, 1:] < 0).any() or is_wrapped_phase(table[:, 2]))
