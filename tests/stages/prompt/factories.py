"""Small synthetic blocks and their prompts."""

import numpy as np

from schemas.episodes import Block, Episode
from schemas.settings import Settings
from stages.extract.centres import find_centres
from stages.match.matcher import match_block
from stages.prompt.builder import PromptBuilder

CLASSES = ("kite", "owl", "swift")
SHAPES = (
    {0: 1.0, 8: 0.4, 16: 0.7, 24: 0.3, 32: 0.5},
    {0: 0.4, 6: 0.3, 12: 0.5, 30: 0.6, 44: 1.0},
    {0: 0.5, 7: 1.0, 14: 0.8, 20: 0.4},
)


def make_profile(shape, rng, cell_count):
    samples = rng.normal(0, 0.01, (cell_count, 2)) @ [1, 1j]
    cells = (np.array(list(shape)) + rng.integers(cell_count)) % cell_count
    np.add.at(samples, cells, list(shape.values()))
    return np.abs(samples)


def make_block(shots=1, episode_count=1, classes=CLASSES, cell_count=256):
    """Return `episode_count` episodes, each with its own `shots` supports and 1 query per class."""
    rng = np.random.default_rng(0)
    support_classes = tuple(np.repeat(range(3), shots).tolist())
    size = len(support_classes) + 3
    shapes = [SHAPES[class_index] for class_index in (*support_classes, 0, 1, 2)] * episode_count
    rows = [tuple(range(size * number, size * (number + 1))) for number in range(episode_count)]
    return Block(
        tuple(
            Episode(number, classes, episode_rows[:-3], support_classes, episode_rows[-3:], classes)
            for number, episode_rows in enumerate(rows)
        ),
        np.array([make_profile(shape, rng, cell_count) for shape in shapes]),
        np.arange(len(shapes)),
    )


def build_prompts(block=None, resolution_m=None, **options):
    settings = Settings(**options)
    block = block or make_block(settings.shots)
    builder = PromptBuilder(settings, resolution_m)
    matches = match_block(block) if builder.needs_matches else None
    return builder.build_prompts(block, find_centres(block.amplitudes, settings), matches)


def join_prompt(prompt):
    return f"{prompt.system}\n{prompt.shared}{prompt.query}"
