"""The paper's encoding: each profile as a list of its scattering centres."""

from collections.abc import Sequence

import numpy as np

from schemas.episodes import Block, Centres, Matches
from stages.prompt.encoding import Encoding, EpisodeText


class PaperEncoding(Encoding):
    legend = (
        "Each profile is given as a list of its dominant scattering centres, strongest first. "
        "A centre is a peak of the profile, left by a part that reflects strongly, such as the "
        "nose, an engine inlet, a wing root or the tail. Its 'position index' is the range cell "
        "in which it lies, and its 'amplitude' is its strength as a share of the profile's "
        "strongest echo. The number of centres, their spacing, their relative strengths and the "
        "span that they cover reflect the size and structure of the target."
    )

    def encode(
        self, block: Block, centres: Centres, matches: Sequence[Matches] | None
    ) -> list[EpisodeText]:
        centre_format = f"{{'position index': %d, 'amplitude': %.{self.settings.decimals}f}}"
        counts = centres.counts.tolist()
        templates = {count: f"[{', '.join([centre_format] * count)}]" for count in set(counts)}
        pairs = np.stack([centres.positions, centres.amplitudes], axis=2)
        rows = [
            templates[count] % tuple(values[: 2 * count])
            for count, values in zip(counts, pairs.reshape(len(counts), -1).tolist(), strict=True)
        ]
        return [EpisodeText.from_rows(episode, rows) for episode in block.episodes]
