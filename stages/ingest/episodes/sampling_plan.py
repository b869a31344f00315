"""The rows that may share an episode, and the validation of episode settings against the data."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from schemas.arrays import IndexArray, StringArray
from schemas.dataset import Dataset
from schemas.errors import InputError
from schemas.settings import EpisodeSettings
from stages.ingest.episodes.copies import EMPTY_SCAN, CopyDetector
from stages.ingest.episodes.gaps import Gap, make_aspect_gap, make_guard_gap, make_row_gap
from stages.ingest.episodes.pools import ClassPool
from stages.ingest.episodes.selection import NO_ROWS, format_names, select_rows
from stages.ingest.episodes.tracks import make_track_gap
from stages.ingest.episodes.zero_rows import drop_zero_rows


@dataclass(frozen=True, slots=True, eq=False)
class SamplingPlan:
    """The pools from which episodes are drawn, and the constraints on the draws."""

    groups: tuple[tuple[ClassPool, ...], ...]
    """One group per polarisation. An episode takes its classes from one group."""
    notes: tuple[str, ...]
    """The active constraints and the rows that they exclude, for display with results."""
    copy_detector: CopyDetector | None
    """None if no query can have a copy among its supports."""
    has_copies: bool
    """Whether the initial scan detected a copy."""


def make_sampling_plan(
    data: Dataset, settings: EpisodeSettings, support: Dataset | None
) -> SamplingPlan:
    """Return the plan for `settings`, or raise `InputError` if a class of `data` is infeasible."""
    source = data if support is None else support
    selected_rows = select_rows(data, settings.where)
    query_rows = drop_zero_rows(data, selected_rows)
    zero_count = len(selected_rows) - len(query_rows)
    supports = queries = _group_by_class(data, query_rows)
    if support is not None:
        support_rows = drop_zero_rows(support, np.arange(len(support)))
        zero_count += len(support) - len(support_rows)
        supports = _group_by_class(support, support_rows)
    _validate_classes(data, source, list(queries), list(supports), settings)

    detector = CopyDetector(data, source)
    copies = detector.scan_rows() if settings.shots else EMPTY_SCAN
    has_copies = bool(copies.queries.size)
    identity_gaps = (make_row_gap(data, 1),) if detector.is_same_set else ()
    track_gap = None
    if settings.shots and not settings.allow_same_track:
        track_gap = make_track_gap(data, source, copies, is_same_set=detector.is_same_set)
    is_disjoint = not (detector.is_same_set or has_copies)
    named_gaps, inactive_notes = _select_gaps(data, source, settings, is_disjoint=is_disjoint)
    gaps = (*named_gaps.values(), *identity_gaps, *filter(None, [track_gap]))
    pools = [
        ClassPool(label, rows, supports.get(label, NO_ROWS), settings.queries, settings.shots, gaps)
        for label, rows in queries.items()
    ]
    polarised = {} if settings.mix_polarisations else _split_by_polarisation(pools, data, source)
    feasible = (tuple(p for p in group if p.is_feasible) for group in polarised.values() or [pools])
    groups = tuple(group for group in feasible if len(group) >= settings.ways + settings.open_set)
    drawn_labels = {pool.label for group in groups for pool in group}
    if excluded := [pool for pool in pools if pool.label not in drawn_labels]:
        reason = _explain_infeasibility(excluded, identity_gaps, track_gap, named_gaps, settings)
        raise InputError(f"{data.name}: {reason}")

    notes = [*_describe_gaps(named_gaps), *inactive_notes] if settings.shots else []
    if track_gap:
        notes.append("Tracks are kept apart: a query's own track never supports it.")
    elif settings.allow_same_track and data.track is not None and settings.shots:
        notes.append("A query's own track may support it, which inflates the score.")
    if has_copies:
        notes.append("The data contains copies; no copy of a query supports it.")
    if zero_count:
        notes.append(f"All-zero profiles are never drawn: {zero_count:,} left out.")
    if len(polarised) > 1:
        notes.append("Each episode keeps to one polarisation.")
    elif settings.mix_polarisations and data.polarisation is not None:
        notes.append("An episode may mix polarisations.")
    is_drawn = np.zeros(len(data), dtype=np.bool_)
    is_drawn[np.concatenate([pool.queries for group in groups for pool in group])] = True
    if excluded_count := len(query_rows) - np.count_nonzero(is_drawn):
        notes.append(
            f"{excluded_count:,} of {len(query_rows):,} profiles are never drawn: their "
            "polarisation has too few for an episode. --mix-polarisations uses them."
        )
    if not settings.where and (unused := [label for label in supports if label not in queries]):
        names = format_names(unused)
        notes.append(f"Support classes with no queries are never candidates: {names}.")
    needs_detector = has_copies or not copies.is_exhaustive
    return SamplingPlan(groups, tuple(notes), detector if needs_detector else None, has_copies)


def _select_gaps(
    data: Dataset, source: Dataset, settings: EpisodeSettings, *, is_disjoint: bool
) -> tuple[dict[str, Gap], list[str]]:
    """Return the active gaps by name, and a note for each default gap that does not apply."""
    gaps, notes = {}, []
    for name, quantity, requested_gap, gap in (
        ("aspect", "angle", settings.aspect_gap, make_aspect_gap(data, source, settings)),
        ("guard", "time", settings.guard_gap, make_guard_gap(data, source, settings)),
    ):
        if gap and (requested_gap or (gap.has_variation and not is_disjoint)):
            gaps[name] = gap
        elif gap and is_disjoint:
            notes.append(f"No {name} gap: the supports are a separate set. --{name}-gap sets one.")
        elif gap:
            notes.append(f"No {name} gap: every profile has the same {quantity}.")
    return gaps, notes


def _group_by_class(dataset: Dataset, rows: IndexArray) -> dict[str, IndexArray]:
    if dataset.labels is None:
        raise InputError(
            f"{dataset.name} has no class labels, so episodes cannot be drawn from it. Specify "
            f"them with {dataset.format_labels_option()}, or use `hrrp classify` to label unknown "
            "profiles."
        )
    return _group_rows(rows, dataset.labels)


def _group_rows(rows: IndexArray, names: StringArray) -> dict[str, IndexArray]:
    """Group `rows` by their entry in `names`, in sorted order of name."""
    if not len(rows):
        return {}
    rows = rows[names[rows].argsort(kind="stable")]
    sorted_names = names[rows]
    starts = np.flatnonzero(sorted_names[1:] != sorted_names[:-1]) + 1
    return {str(names[group[0]]): group for group in np.split(rows, starts)}


def _validate_classes(
    data: Dataset,
    source: Dataset,
    query_labels: list[str],
    support_labels: list[str],
    settings: EpisodeSettings,
) -> None:
    if len(query_labels) < settings.ways + settings.open_set:
        open_set = ", and --open-set one more as the unknown target" if settings.open_set else ""
        raise InputError(
            f"{data.name}: --ways {settings.ways} needs {settings.ways} classes{open_set}, but"
            f"{' after --where' if settings.where else ''} there are only {len(query_labels)}: "
            f"{format_names(query_labels)}. Lower --ways or add classes."
        )
    if settings.shots and (missing := sorted(set(query_labels) - set(support_labels))):
        raise InputError(
            f"{source.name} has no supports for {format_names(missing)} of {data.name}; it has "
            f"{format_names(support_labels)}. Use the same class names in both, or select classes "
            "with --where class=A,B,C."
        )


def _split_by_polarisation(
    pools: list[ClassPool], data: Dataset, source: Dataset
) -> dict[str, list[ClassPool]]:
    """Split `pools` by sorted polarisation. `data` or `source` without that field is not split."""
    groups: dict[str, list[ClassPool]] = {}
    query_names, support_names = data.polarisation, source.polarisation
    for pool in pools:
        queries = {} if query_names is None else _group_rows(pool.queries, query_names)
        supports = {} if support_names is None else _group_rows(pool.supports, support_names)
        for name in queries or supports:
            matching = pool.supports if support_names is None else supports.get(name, NO_ROWS)
            part = replace(pool, queries=queries.get(name, pool.queries), supports=matching)
            groups.setdefault(name, []).append(part)
    return dict(sorted(groups.items()))


def _explain_infeasibility(
    pools: list[ClassPool],
    base_gaps: tuple[Gap, ...],
    track_gap: Gap | None,
    named_gaps: dict[str, Gap],
    settings: EpisodeSettings,
) -> str:
    """Describe the first constraint that excludes one of `pools` from every episode."""

    def find_infeasible_pool(*gaps: Gap) -> ClassPool | None:
        return next((pool for pool in pools if not replace(pool, gaps=gaps).is_feasible), None)

    if pool := find_infeasible_pool(*base_gaps):
        counts = f"{len(pool.queries)} profiles"
        if pool.supports is not pool.queries:
            counts += f" and {len(pool.supports)} in the support set"
        return (
            f"class {pool.label!r} has {counts}, too few for {pool.requirement} that all differ. "
            f"Lower these counts, or exclude the class with --where {f'class!={pool.label}'!r}."
        )
    if track_gap:
        base_gaps = (*base_gaps, track_gap)
        if pool := find_infeasible_pool(*base_gaps):
            query_tracks = track_gap.query_coordinates[pool.queries]
            tracks = np.union1d(query_tracks, track_gap.support_coordinates[pool.supports])
            return (
                f"class {pool.label!r} has {len(tracks)} track(s), too few for {pool.requirement} "
                "from different tracks; a query's own track would inflate the score. Add tracks, "
                "lower these counts, or give separate recordings different track ids. To score "
                "within a track, pass --allow-same-track."
            )
    if pool := find_infeasible_pool(*pools[0].gaps):
        violated = {
            name: gap
            for name, gap in named_gaps.items()
            if not replace(pool, gaps=(gap, *base_gaps)).is_feasible
        } or named_gaps
        flags = [f"--{name}-gap" for name in violated]
        is_default = not (settings.aspect_gap or settings.guard_gap)
        remark = ", the default that prevents near copies from inflating the score" * is_default
        return (
            f"class {pool.label!r} cannot provide {pool.requirement} that are "
            f"{' and '.join(map(str, violated.values()))} apart{remark}. Lower these counts, or "
            f"lower {' and '.join(flags)}; for no gap, pass {' 0 '.join(flags)} 0."
        )
    return (
        f"no single polarisation has {pools[0].requirement} for class {pools[0].label!r} and for "
        "enough other classes. Lower these counts, or pass --mix-polarisations."
    )


def _describe_gaps(gaps: dict[str, Gap]) -> Iterator[str]:
    for name, gap in gaps.items():
        suffix = ", where that is known" if gap.has_unknown_coordinates else ""
        yield f"{name.title()} gap: a query is at least {gap} from its class's supports{suffix}."
