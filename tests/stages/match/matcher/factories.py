"""Small synthetic targets with speckle, independent of the project's simulator."""

import numpy as np

from schemas.episodes import Block, Episode

LAYOUTS = (
    {-0.10: 1.0, -0.07: 0.5, 0.02: 0.7, 0.10: 0.4},
    {-0.05: 0.4, -0.02: 0.8, 0.00: 1.0, 0.05: 0.9},
    {-0.14: 0.5, 0.06: 0.6, 0.09: 1.0, 0.14: 0.8},
    {-0.25: 0.9, -0.21: 0.6, -0.12: 0.7, 0.0: 0.8, 0.08: 0.5, 0.17: 0.9, 0.25: 0.7},
)


def make_profiles(classes, *, cell_count=256, noise=0.03, seed=0):
    """Return one profile per entry of `classes`, with random return strengths."""
    rng = np.random.default_rng(seed)
    echoes = noise * (rng.normal(size=(len(classes), cell_count, 2)) @ [1, 1j])
    for echo, class_index in zip(echoes, classes, strict=True):
        for position, strength in LAYOUTS[class_index].items():
            echo[round(cell_count * (0.5 + position))] += strength * rng.lognormal(0, 0.25)
    return np.abs(echoes)


def make_episode(supports, support_classes, queries):
    names = tuple("ABCD"[: max(support_classes) + 1])
    return Episode(
        0, names, tuple(supports), tuple(support_classes), tuple(queries), (None,) * len(queries)
    )


def make_block(amplitudes, *episodes):
    return Block(episodes, amplitudes, np.arange(len(amplitudes)))
