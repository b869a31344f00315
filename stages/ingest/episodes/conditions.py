"""Test conditions: added noise, and the controlled protocol's random shift and gain."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from schemas.arrays import IndexArray, SampleArray
from schemas.dataset import Dataset
from schemas.settings import EpisodeSettings
from stages.extract.noise import estimate_noise_floor
from stages.ingest.episodes.selection import sample_indices_evenly
from stages.ingest.randomness import RowGenerator
from stages.views import apply_transform

CONTROLLED_SNR_DB = 3.0
MAX_SHIFT_CELLS = 20
MAX_GAIN_DB = 20.0
MAX_MEASURED_PROFILES = 2048
MAX_MEASURED_VALUES = 2**19
MIN_SNR_DB = -30.0  # reported for a profile with no measurable signal


@dataclass(frozen=True, slots=True)
class AddedNoise:
    """The measured effect of `--snr-db` or `--protocol controlled` on a data set."""

    snr_reached_db: float
    """The median over profiles; below the requested SNR if most profiles were already noisier."""
    noise_added_fraction: float
    """The fraction of profiles that received noise."""


def apply_conditions(dataset: Dataset, settings: EpisodeSettings) -> Dataset:
    """Return a lazy view of `dataset` (range profiles) under the protocol and SNR of `settings`.

    A profile's noise, shift and gain depend only on `settings.seed`, `dataset` and the row index.
    """
    snr_db = _get_requested_snr_db(settings)
    if snr_db is None:
        return dataset
    stream, cell_count = f"{dataset.fingerprint} {settings.seed}", dataset.cell_count
    # `step` enters the fingerprint, which seeds the noise; `reading` states what was measured.
    step = f"noise added down to an SNR of {snr_db:g} dB (seed {settings.seed})"
    reading = f"{dataset.reading}; {_describe_added_noise(dataset, snr_db)} (seed {settings.seed})"
    add_noise = partial(_add_noise, snr_db, RowGenerator(f"noise {stream}"))
    dataset = apply_transform(dataset, add_noise, cell_count=cell_count, step=step)
    dataset = replace(dataset, reading=reading)
    if settings.protocol != "controlled":
        return dataset
    step = f"shifted by up to {MAX_SHIFT_CELLS} cells and scaled by up to {MAX_GAIN_DB:g} dB"
    shift_and_scale = partial(_apply_shift_and_gain, RowGenerator(f"shift and gain {stream}"))
    return apply_transform(dataset, shift_and_scale, cell_count=cell_count, step=step)


def measure_added_noise(dataset: Dataset, settings: EpisodeSettings) -> AddedNoise | None:
    """Measure the effect of `apply_conditions(dataset, settings)` on evenly spaced rows.

    `dataset` is the input of `apply_conditions`, not its result. Return None if `settings`
    request no added noise.
    """
    snr_db = _get_requested_snr_db(settings)
    return None if snr_db is None else _measure_added_noise(dataset, snr_db)


def _describe_added_noise(dataset: Dataset, snr_db: float) -> str:
    added = _measure_added_noise(dataset, snr_db)
    if added.noise_added_fraction == 1:
        return f"noise added down to an SNR of {snr_db:g} dB"
    reason = f"are already noisier than requested: median SNR {added.snr_reached_db:.1f} dB"
    if added.noise_added_fraction == 0:
        return f"no noise added, as the profiles {reason}"
    fraction = added.noise_added_fraction
    return f"noise added to {fraction:.1%} of the profiles, as the others {reason}"


def _measure_added_noise(dataset: Dataset, snr_db: float) -> AddedNoise:
    max_count = min(MAX_MEASURED_PROFILES, MAX_MEASURED_VALUES // dataset.cell_count + 1)
    amplitudes = dataset.amplitudes(sample_indices_evenly(np.arange(len(dataset)), max_count))
    floor = estimate_noise_floor(amplitudes)
    signal, noise = floor.compute_signal_power(amplitudes), floor.upper_bound
    is_changed = signal / 10 ** (snr_db / 10) > noise
    ratios = np.divide(signal, noise, out=np.zeros(len(signal)), where=~is_changed & (noise > 0))
    original_snrs_db = 10 * np.log10(np.maximum(ratios, 10 ** (MIN_SNR_DB / 10)))
    snrs_db = np.where(is_changed, snr_db, np.minimum(original_snrs_db, snr_db))
    return AddedNoise(float(np.median(snrs_db)), float(is_changed.mean()))


def _get_requested_snr_db(settings: EpisodeSettings) -> float | None:
    if settings.snr_db is None and settings.protocol == "controlled":
        return CONTROLLED_SNR_DB
    return settings.snr_db


def _add_noise(
    snr_db: float, generator: RowGenerator, rows: SampleArray, indices: IndexArray
) -> SampleArray:
    """Lower the SNR of `rows` to `snr_db`. Noisier rows and zero padding are unchanged."""
    amplitudes = np.abs(rows).astype(np.float64)
    floor = estimate_noise_floor(amplitudes)
    signal_power = floor.compute_signal_power(amplitudes)
    added_power = np.maximum(signal_power / 10 ** (snr_db / 10) - floor.upper_bound, 0)
    noise = np.sqrt(added_power)[:, None] * generator.draw_noise(indices, rows.shape[1])
    noise[floor.padding] = 0
    noisy: SampleArray = rows + noise
    return noisy


def _apply_shift_and_gain(
    generator: RowGenerator, rows: SampleArray, indices: IndexArray
) -> SampleArray:
    shift, gain = np.hsplit(generator.draw_uniform(indices, 2), 2)
    shift_cells = np.floor(shift * (MAX_SHIFT_CELLS + 0.5) + 0.5).astype(np.intp)
    cell_count = rows.shape[1]
    shifted = np.take_along_axis(rows, (np.arange(cell_count) - shift_cells) % cell_count, axis=1)
    scaled: SampleArray = shifted * 10 ** (gain * MAX_GAIN_DB / 20)
    return scaled
