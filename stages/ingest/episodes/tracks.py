"""The gap that excludes a query's own track from its supports."""

import numpy as np

from schemas.arrays import BoolArray, Float64Array, IndexArray
from schemas.dataset import Dataset
from stages.ingest.episodes.copies import CopyScan, make_grid_views, normalise_rows
from stages.ingest.episodes.gaps import Gap
from stages.ingest.episodes.selection import sample_indices_evenly

_TRACK_WEIGHT = 1e9  # a cluster of supports fills one track before it enters another
_MAX_COMPARED_TRACKS = 16
_MAX_COMPARED_PROFILES = 128
_MAX_TIME_GAP_S = 600.0
_MAX_DISTANCE_RATIO = 3.0


def make_track_gap(
    data: Dataset, support: Dataset, copies: CopyScan, *, is_same_set: bool
) -> Gap | None:
    """Return the gap between tracks, or None if no query shares its track with a support.

    A track is identified by its class and its id. Between two sets, equal ids denote one track
    unless copies, times or profiles show otherwise, and a copy joins the tracks that contain it.
    """
    if data.track is None and support.track is None:
        return None
    if is_same_set:
        query_codes = support_codes = _encode_tracks(data)
        if query_codes.max() + 1 == len(data):
            return None
    else:
        query_codes, support_codes = _link_tracks(data, support, copies)
        if not np.isin(query_codes, support_codes).any():
            return None
    coordinates = query_codes.astype(np.float64), support_codes.astype(np.float64)
    return Gap(1, "tracks", *coordinates, weight=_TRACK_WEIGHT)


def _encode_tracks(*datasets: Dataset) -> IndexArray:
    """Return a code per row of the concatenated `datasets`, unique for a row without a track."""
    labels = np.concatenate([np.asarray(data.labels, dtype=np.str_) for data in datasets])
    tracks = np.concatenate(
        [np.full(len(data), "") if data.track is None else data.track for data in datasets]
    ).astype(np.str_)
    keys = np.unique(labels, return_inverse=True)[1] * len(tracks)
    keys += np.unique(tracks, return_inverse=True)[1]
    keys = np.where(tracks == "", -1 - np.arange(len(tracks)), keys)
    return np.unique(keys, return_inverse=True)[1]


def _link_tracks(
    data: Dataset, support: Dataset, copies: CopyScan
) -> tuple[IndexArray, IndexArray]:
    """Return row codes for `data` and `support` that are equal within one physical track."""
    assert data.labels is not None
    assert support.labels is not None
    codes = _encode_tracks(data, support)
    query_codes, support_codes = codes[: len(data)], codes[len(data) :]
    is_same_class = data.labels[copies.queries] == support.labels[copies.supports]
    queries, supports = copies.queries[is_same_class], copies.supports[is_same_class]
    if queries.size:
        has_shared_ids = bool((query_codes[queries] == support_codes[supports]).any())
    else:
        shared = sample_indices_evenly(
            np.intersect1d(query_codes, support_codes), _MAX_COMPARED_TRACKS
        )
        has_shared_ids = any(
            _is_one_track(data, query_codes == code, support, support_codes == code)
            for code in shared
        )
    if not has_shared_ids:
        support_codes = support_codes + len(codes)
    if not queries.size:
        return query_codes, support_codes

    from scipy.sparse import coo_array, csgraph  # slow to import

    edges = query_codes[queries], support_codes[supports]
    graph = coo_array((np.ones(len(queries)), edges), shape=(2 * len(codes), 2 * len(codes)))
    components: IndexArray = csgraph.connected_components(graph, directed=False)[1].astype(np.intp)
    return components[query_codes], components[support_codes]


def _is_one_track(data: Dataset, queries: BoolArray, support: Dataset, supports: BoolArray) -> bool:
    """Return whether masks `queries` and `supports` (same id, no copies) select one recording."""
    if data.time_s is not None and support.time_s is not None:
        first, second = data.time_s[queries], support.time_s[supports]
        time_gap_s = max(first.min() - second.max(), second.min() - first.max())
        # One track has one profile at each time, unless its clock is coarser than its frame rate.
        has_unique_times = all(1 < len(np.unique(times)) == len(times) for times in (first, second))
        is_simultaneous = has_unique_times and np.isin(first, second).mean() > 0.5
        has_channels = data.polarisation is not None or support.polarisation is not None
        return not (time_gap_s > _MAX_TIME_GAP_S or (is_simultaneous and not has_channels))
    first, second = _read_unit_profiles(data, queries), _read_unit_profiles(support, supports)
    spacings = [_measure_spacing(profiles) for profiles in (first, second) if len(profiles) > 1]
    if not spacings or first.shape[1] != second.shape[1]:
        return True
    return bool(_compute_distances(first, second).min() <= _MAX_DISTANCE_RATIO * max(spacings))


def _read_unit_profiles(dataset: Dataset, mask: BoolArray) -> Float64Array:
    sample = sample_indices_evenly(np.flatnonzero(mask), _MAX_COMPARED_PROFILES)
    return normalise_rows(make_grid_views(dataset)[-1].read_rows(sample).amplitudes)


def _measure_spacing(profiles: Float64Array) -> float:
    """Return the median distance from a row of `profiles` to its nearest neighbour."""
    distances = _compute_distances(profiles, profiles)
    np.fill_diagonal(distances, np.inf)
    return float(np.median(distances.min(axis=1)))


def _compute_distances(first: Float64Array, second: Float64Array) -> Float64Array:
    distances: Float64Array = np.sqrt(np.maximum(2 - 2 * first @ second.T, 0))
    return distances
