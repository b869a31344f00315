"""A custom encoding: the gaps between scattering centres, which are invariant to range shifts.

Usage: hrrp eval --prompt examples/custom_encoding.py:Gaps --model PROVIDER/MODEL --dry-run
"""

from collections.abc import Sequence

import numpy as np

from schemas.episodes import Block, Centres, Matches
from stages.prompt.encoding import Encoding, EpisodeText


class Gaps(Encoding):
    legend = "Each profile is given as the gaps, in cells, between its peaks from near to far."

    def encode(
        self, block: Block, centres: Centres, matches: Sequence[Matches] | None
    ) -> list[EpisodeText]:
        rows = [
            f"gaps {np.diff(np.sort(positions[:count])).tolist()}"
            for positions, count in zip(centres.positions, centres.counts, strict=True)
        ]
        return [EpisodeText.from_rows(episode, rows) for episode in block.episodes]
