"""Extraction of the dominant scattering centres: the paper's equations 2 and 3."""

import numpy as np

from schemas.arrays import Float64Array, IndexArray
from schemas.episodes import Centres
from schemas.settings import ExtractionSettings
from stages.extract import peaks
from stages.extract.cells import roll_rows

_BATCH_CELLS = 2**18  # amortises NumPy's call overhead; larger batches miss the CPU cache
_CANDIDATES_PER_CENTRE = 5  # the highest cells searched in the first pass


def find_centres(amplitudes: Float64Array, settings: ExtractionSettings) -> Centres:
    """Return the `settings.centres` strongest centres of each row of `amplitudes`.

    The centres are the `scipy.signal.find_peaks` peaks of the profile divided by its maximum
    amplitude, with circular range: a circular shift of the profile shifts its centres. Of two equal
    peaks one counts as higher. `amplitudes` must be finite and non-negative.
    """
    row_count, cell_count = amplitudes.shape
    positions = np.zeros((row_count, settings.centres), dtype=np.intp)
    heights = np.zeros((row_count, settings.centres))
    batch_size = max(1, _BATCH_CELLS // cell_count)
    for start in range(0, row_count, batch_size):
        rows = slice(start, start + batch_size)
        positions[rows], heights[rows] = _find_batch_centres(amplitudes[rows], settings)
    # Centres of equal height are ordered by cell.
    tied = np.flatnonzero(((heights[:, 1:] == heights[:, :-1]) & (heights[:, 1:] > 0)).any(axis=1))
    if tied.size:
        order = np.lexsort((positions[tied], -heights[tied]))
        positions[tied] = np.take_along_axis(positions[tied], order, axis=1)
    return Centres(positions, heights, np.count_nonzero(heights, axis=1))


def _find_batch_centres(
    amplitudes: Float64Array, settings: ExtractionSettings
) -> tuple[IndexArray, Float64Array]:
    """Return centre positions and heights in `amplitudes`, by linear search from each main peak.

    No search for another peak's base passes the main peak, and no two other centres compete across
    the main peak, so the linear search equals the circular search.
    """
    origins = amplitudes.argmax(axis=1)
    padded = _normalise_and_pad(amplitudes, origins)
    main_offsets = np.zeros_like(origins)  # of the main peak's middle, if that peak is flat
    if (tied := np.flatnonzero(padded[:, 2:-1].max(axis=1, initial=0) == 1)).size:
        origins[tied] = _choose_main_peaks(amplitudes[tied])
        padded[tied] = _normalise_and_pad(amplitudes[tied], origins[tied])
        main_offsets[tied] = np.maximum((padded[tied, 1:-1] < 1).argmax(axis=1) - 1, 0) // 2

    # No peak depends on a lower peak, so the highest cells are searched first. That skips most of
    # the noise, and only rows with too few centres among them need a second pass.
    floor = max(settings.threshold, settings.prominence)
    levels = np.maximum(_estimate_levels(padded, _CANDIDATES_PER_CENTRE * settings.centres), floor)
    offsets, heights = _find_centres_above(padded, levels, main_offsets, settings)
    if (incomplete := np.flatnonzero((heights[:, -1] == 0) & (levels > floor))).size:
        offsets[incomplete], heights[incomplete] = _find_centres_above(
            padded[incomplete], np.full(incomplete.size, floor), main_offsets[incomplete], settings
        )
    return (offsets + origins[:, None]) % amplitudes.shape[1] * (heights > 0), heights


def _choose_main_peaks(amplitudes: Float64Array) -> IndexArray:
    """Return, per row of `amplitudes`, the first cell of one tied maximum, shift-invariantly.

    A descending ramp prefers the maximum that precedes most of the echo, and an irregular term
    breaks the remaining ties.
    """
    lags = np.arange(amplitudes.shape[1])
    weights = 0.01 * np.sin(np.square(lags)) - lags
    scores = np.fft.irfft(np.fft.rfft(amplitudes) * np.fft.rfft(weights).conj(), len(lags))
    is_maximum = amplitudes == amplitudes.max(axis=1, keepdims=True)
    is_start = is_maximum & ~np.roll(is_maximum, 1, axis=1)
    return np.where(is_start, scores, -np.inf).argmax(axis=1)


def _normalise_and_pad(amplitudes: Float64Array, origins: IndexArray) -> Float64Array:
    """Roll `amplitudes` to the maxima at `origins`, scale those to 1, and add two sentinels."""
    rolled = roll_rows(amplitudes, origins)
    padded = np.empty((len(rolled), rolled.shape[1] + 2))
    padded[:, 0] = padded[:, -1] = np.inf
    np.divide(rolled, np.where(rolled[:, :1] > 0, rolled[:, :1], 1.0), out=padded[:, 1:-1])
    return padded


def _estimate_levels(padded: Float64Array, cell_count: int) -> Float64Array:
    """Estimate, per row of `padded`, the amplitude that about `cell_count` cells exceed."""
    sample = padded[:, 1:-1:3].astype(np.float32)
    rank = sample.shape[1] - cell_count // 3 - 1
    if rank < 0:
        return np.zeros(len(padded))
    sample.partition(rank, axis=1)
    return sample[:, rank].astype(np.float64)


def _find_centres_above(
    padded: Float64Array,
    levels: Float64Array,
    main_offsets: IndexArray,
    settings: ExtractionSettings,
) -> tuple[IndexArray, Float64Array]:
    """Return offsets and heights of the strongest centres in `padded` reaching `levels[row]`."""
    row_count, width = padded.shape
    values = padded.ravel()
    maxima = peaks.find_local_maxima(padded, levels)
    is_prominent = peaks.select_peaks_by_prominence(values, maxima, settings.prominence)
    heights, rows = values[maxima], maxima // width
    lags = maxima - rows * width - 1 - main_offsets[rows]
    is_far_from_main = np.minimum(lags, width - 2 - lags) >= settings.distance
    inner = np.flatnonzero((heights < np.inf) & is_far_from_main)
    # As in SciPy, a peak suppresses its lower neighbours even if it is not prominent itself.
    separated = (maxima + rows * settings.distance)[inner]
    is_spaced = peaks.select_peaks_by_distance(separated, heights[inner], settings.distance)
    kept = inner[is_prominent[inner] & is_spaced]
    rows = rows[kept]

    # The tables list each row's centres by position, with the main peak in column 0.
    counts = np.bincount(rows, minlength=row_count)
    shape = row_count, max(int(counts.max()), settings.centres) + 1
    row_starts = np.arange(row_count) * shape[1]
    indices = np.arange(len(rows)) + (row_starts + 1 - (counts.cumsum() - counts))[rows]
    offset_table, height_table = np.zeros(shape, dtype=np.intp), np.zeros(shape)
    offset_table.ravel()[indices] = maxima[kept] - rows * width - 1
    height_table.ravel()[indices] = heights[kept]
    depths = padded[:, 1] - padded.min(axis=1)
    offset_table[:, 0] = main_offsets
    height_table[:, 0] = (depths > 0) & (depths >= settings.prominence)
    order = np.argsort(-height_table, axis=1, kind="stable")[:, : settings.centres]
    order += row_starts[:, None]
    return offset_table.take(order), height_table.take(order)
