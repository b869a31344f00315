"""Simulated aircraft on the paper's grid of aspects, or in flight."""

from dataclasses import replace

import numpy as np

from schemas.arrays import IndexArray
from schemas.dataset import Dataset
from schemas.errors import InputError
from stages.ingest.randomness import RowGenerator
from stages.ingest.simulator.airframes import AIRFRAMES, POLARISATIONS
from stages.ingest.simulator.radar import CELL_COUNT, RESOLUTION_M, Sweeps
from stages.views import compute_digest

AZIMUTHS_DEG = np.arange(1201) / 20
PITCHES_DEG = np.arange(-15.0, 16.0, 3.0)
_ASPECT_COUNT = len(AZIMUTHS_DEG) * len(PITCHES_DEG)
MAX_PER_CLASS = _ASPECT_COUNT * len(POLARISATIONS)
DEFAULT_SNR_DB = 15.0
FLIGHT_INTERVAL_S = 0.1

_MAX_FLIGHT_PROFILES = 10_000_000
_JITTER_M = 1.5
_GAIN_SPREAD_DB = 1.0
_SNR_SPREAD_DB = 1.5
_MODEL_VERSION = 1  # in the fingerprint: increment it when equal arguments give different sweeps


def simulate_aspect_grid(
    per_class: int | None = None, seed: int = 0, snr_db: float = DEFAULT_SNR_DB
) -> Dataset:
    """Return frequency sweeps of every aircraft: the full grid, or `per_class` grid points.

    `snr_db` is signal power over noise power across the whole window; it varies per profile.
    """
    count = MAX_PER_CLASS if per_class is None else per_class
    if not 1 <= count <= MAX_PER_CLASS:
        raise InputError(f"--per-class is {count}; it must be from 1 to {MAX_PER_CLASS:,}.")
    if not -60 <= snr_db <= 100:
        raise InputError(f"--snr-db is {snr_db:g}; it must be from -60 to 100.")
    name = f"grid {count} {seed}"
    polarisation, aspect = _sample_grid_points(count, RowGenerator(f"{name} aspects"))
    azimuth, pitch = np.divmod(aspect, len(PITCHES_DEG))
    offset, gain, snr = RowGenerator(f"{name} levels").draw_uniform(np.arange(len(aspect)), 3).T
    sweeps = Sweeps(
        airframe=np.repeat(np.arange(len(AIRFRAMES)), count),
        polarisation=polarisation,
        azimuth_deg=AZIMUTHS_DEG[azimuth],
        pitch_deg=PITCHES_DEG[pitch],
        offset_m=_JITTER_M * offset,
        gain_db=_GAIN_SPREAD_DB * gain,
        snr_db=snr_db + _SNR_SPREAD_DB * snr,
        generator=RowGenerator(name),
    )
    return _make_dataset(sweeps, "simulated aircraft", seed, snr_db)


def simulate_flights(flight_count: int, profile_count: int, seed: int) -> Dataset:
    """Return `flight_count` tracks of `profile_count` HH sweeps each, interleaved by time."""
    row_count = flight_count * profile_count
    if min(flight_count, profile_count) < 1 or row_count > _MAX_FLIGHT_PROFILES:
        raise InputError(
            f"Cannot simulate {flight_count} flights of {profile_count} profiles. Both counts must "
            f"be at least 1, and their product at most {_MAX_FLIGHT_PROFILES:,}."
        )
    name = f"flights {flight_count} {seed}"
    step, flight = np.divmod(np.arange(row_count), flight_count)
    time_s = (step + flight / flight_count) * FLIGHT_INTERVAL_S

    # Azimuth, pitch, range, gain and SNR are sinusoids with independent periods of 60 to 180 s.
    paths = RowGenerator(f"{name} paths").draw_uniform(np.arange(flight_count), 10)
    phase, period = np.hsplit(paths, 2)
    turns = phase[flight] + time_s[:, None] / (120 + 60 * period[flight])
    azimuth, pitch, offset, gain, snr = np.sin(2 * np.pi * turns).T
    sort_keys = RowGenerator(f"{name} types").draw_uniform(np.arange(len(AIRFRAMES)), 1).ravel()
    sweeps = Sweeps(
        airframe=sort_keys.argsort()[flight % len(AIRFRAMES)],
        polarisation=np.zeros_like(flight),
        azimuth_deg=30 + 28 * azimuth,
        pitch_deg=10 * pitch,
        offset_m=10 * offset,
        gain_db=_GAIN_SPREAD_DB * gain,
        snr_db=DEFAULT_SNR_DB + _SNR_SPREAD_DB * snr,
        generator=RowGenerator(name),
    )
    tracks = np.array([f"flight-{number + 1}" for number in range(flight_count)])
    dataset = _make_dataset(sweeps, "simulated flights", seed, DEFAULT_SNR_DB)
    return replace(dataset, time_s=time_s, track=tracks[flight])


def _sample_grid_points(count: int, generator: RowGenerator) -> tuple[IndexArray, IndexArray]:
    """Return the polarisation and aspect of `count` distinct grid points per aircraft.

    The points are divided equally among the polarisations, and stratified by aspect within each.
    """
    stratum, polarisation = np.divmod(np.arange(count), len(POLARISATIONS))
    stratum_count = np.bincount(polarisation)[polarisation]
    first, last = np.array([stratum, stratum + 1]) * _ASPECT_COUNT // stratum_count
    fractions = (generator.draw_uniform(np.arange(len(AIRFRAMES)), count) + 1) / 2
    aspect = first + (fractions * (last - first)).astype(np.intp)
    return np.tile(polarisation, len(AIRFRAMES)), aspect.ravel()


def _make_dataset(sweeps: Sweeps, name: str, seed: int, snr_db: float) -> Dataset:
    count = sweeps.shape[0]
    return Dataset(
        name=name,
        rows=sweeps,
        fingerprint=compute_digest(_MODEL_VERSION, sweeps.generator.name, count, float(snr_db)),
        reading=f"{count:,} simulated sweeps of {CELL_COUNT} frequencies, 9.5 to 10.5 GHz, "
        f"of invented aircraft (SNR about {snr_db:g} dB, seed {seed})",
        domain="frequency",
        resolution_m=RESOLUTION_M,
        labels=np.array([airframe.name for airframe in AIRFRAMES])[sweeps.airframe],
        azimuth_deg=sweeps.azimuth_deg,
        pitch_deg=sweeps.pitch_deg,
        polarisation=np.array(POLARISATIONS)[sweeps.polarisation],
    )
