"""Synthetic targets unlike the simulator's. None of the matcher's constants was fitted to them."""

from collections.abc import Iterator

import numpy as np
from numpy.random import Generator

from schemas.arrays import Float64Array
from schemas.dataset import Dataset

CLASS_COUNT, CLASS_SIZE = 10, 40


def _draw_noise(rng: Generator, level: float, cell_count: int) -> Float64Array:
    return level * (rng.normal(size=(CLASS_SIZE, cell_count, 2)) @ np.array([1, 1j]))


def _draw_amplitudes(rng: Generator, count: int, jitter: float) -> Float64Array:
    return rng.uniform(0.35, 1, count) * rng.uniform(1 - jitter, 1 + jitter, (CLASS_SIZE, count))


def draw_triangles(rng: Generator) -> Float64Array:
    """Draw a class of five triangular returns in 200 cells, with Laplace noise."""
    shapes = np.maximum(1 - np.abs(np.arange(200) - rng.uniform(50, 150, (5, 1))) / 3, 0)
    return np.abs(_draw_amplitudes(rng, 5, 0.4) @ shapes + rng.laplace(0, 0.07, (CLASS_SIZE, 200)))


def draw_impulses(rng: Generator) -> Float64Array:
    """Draw a class of six single-cell returns at random positions in 3,000 cells of noise."""
    echoes = _draw_noise(rng, 0.09, 3000)
    echoes[:, rng.choice(3000, 6, replace=False)] += _draw_amplitudes(rng, 6, 0.3)
    return np.abs(echoes)


def draw_periodic_returns(rng: Generator) -> Float64Array:
    """Draw a class of seven returns 50 cells apart, the inner ones offset by up to 3 cells."""
    cells = np.arange(150, 451, 50) + np.pad(rng.integers(-3, 4, 5), 1)
    echoes = _draw_noise(rng, 0.04, 600)
    echoes[:, cells] += rng.uniform(0.7, 1.3, (CLASS_SIZE, 7))
    return np.abs(echoes)


def draw_plateaus(rng: Generator) -> Float64Array:
    """Draw a class of eight steps of fully developed speckle that fill 80 of 96 cells."""
    steps = np.pad(rng.lognormal(0, 0.6, 8).repeat(10), 8)
    return np.abs(steps * _draw_noise(rng, 1, 96) + _draw_noise(rng, 0.1, 96))


def draw_turntable(rng: Generator) -> Float64Array:
    """Draw a class of 12 scatterers rotated by up to 25 degrees, oversampled to 384 cells."""
    along, across = rng.uniform(-1, 1, (2, 12, 1)) * np.array([30, 18])[:, None, None]
    angles = np.radians(rng.uniform(0, 25, CLASS_SIZE))
    ranges = along * np.cos(angles) + across * np.sin(angles)
    waves = np.exp(-2j * np.pi * ranges[..., None] * (17 + np.arange(192) / 192))
    sweeps = np.tensordot(rng.rayleigh(size=12), waves, 1) + _draw_noise(rng, 1.5, 192)
    return np.abs(np.fft.ifft(sweeps * np.blackman(192), 384))


def iter_out_of_distribution_datasets() -> Iterator[Dataset]:
    """Yield one dataset per kind of target, with a random circular shift of each profile."""
    for draw_class in (
        draw_triangles,
        draw_impulses,
        draw_periodic_returns,
        draw_plateaus,
        draw_turntable,
    ):
        name, rng = draw_class.__name__.removeprefix("draw_"), np.random.default_rng(0)
        rows = np.vstack([draw_class(rng) for _ in range(CLASS_COUNT)])
        rows = np.array([np.roll(row, rng.integers(-10, 11)) for row in rows])
        labels = np.arange(CLASS_COUNT).repeat(CLASS_SIZE).astype(str)
        yield Dataset(name=name, rows=rows, fingerprint=name, reading="", labels=labels)
