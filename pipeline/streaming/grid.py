"""Conversion of received profiles to amplitudes on a range grid shared with the supports."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from schemas.arrays import BoolArray, Float64Array, SampleArray
from schemas.dataset import SPEED_OF_LIGHT, Dataset
from schemas.errors import InputError
from schemas.live import MAX_CELL_COUNT, Profile
from schemas.reading import ReadOptions
from stages.extract.detection import detect_targets
from stages.extract.regrid import resample_to_common_grid
from stages.extract.spectrum import convert_to_range_domain
from stages.ingest.live.source import StreamSource
from stages.ingest.live.values import read_values


class RangeGrid:
    """Converts each batch to a `Dataset`, so that the batch is processed exactly like a file."""

    def __init__(self, source: StreamSource, options: ReadOptions, support: Dataset) -> None:
        if isinstance(source.origin, Dataset):
            options = ReadOptions()  # they were applied when the data set was loaded
            cell_count, resolution_m = source.origin.cell_count, source.origin.resolution_m
        else:
            padding = options.zero_pad if options.domain == "frequency" else 1
            cell_count = source.settings.cells or support.cell_count // padding
            resolution_m = options.bandwidth and SPEED_OF_LIGHT / (2 * options.bandwidth)
        self.source_cell_count, self._options, self._original_support = cell_count, options, support
        rows = np.empty((0, cell_count))
        self._template = Dataset(
            name="the source",
            rows=rows,
            fingerprint="",
            reading="",
            domain=options.domain or "range",
            resolution_m=resolution_m,
        )
        _, self.support = resample_to_common_grid(self._make_range_dataset(rows), support)
        if cell_count > MAX_CELL_COUNT:
            raise InputError(
                f"The profiles have {cell_count:,} cells; a stream accepts {MAX_CELL_COUNT:,}. "
                "Crop them to the target, or use `hrrp classify`."
            )

    def compute_amplitudes(
        self, profiles: Sequence[Profile]
    ) -> tuple[Float64Array, BoolArray, dict[int, str]]:
        """Return the amplitudes and `has_target` mask of `profiles`, and the errors by row index.

        Detection runs on the source's grid, because resampling changes the noise.
        """
        rows_by_dtype = defaultdict(list)
        for row, profile in enumerate(profiles):
            rows_by_dtype[profile.dtype].append(row)
        amplitudes = np.empty((len(profiles), self.support.cell_count))
        has_target = np.empty(len(profiles), np.bool_)
        errors: dict[int, str] = {}
        for rows in rows_by_dtype.values():
            values, group_errors = read_values([profiles[row] for row in rows], self._options)
            received, indices = self._make_range_dataset(values), np.arange(len(rows))
            magnitudes = received.amplitudes(indices)
            has_target[rows] = detect_targets(magnitudes)
            received = replace(received, rows=magnitudes)
            resampled, _ = resample_to_common_grid(received, self._original_support)
            amplitudes[rows] = resampled.amplitudes(indices)
            errors |= {rows[index]: reason for index, reason in group_errors.items()}
        return amplitudes, has_target, errors

    def make_dataset(self, profiles: Sequence[Profile], label: str) -> Dataset:
        """Return valid `profiles` as range profiles on the source's grid, with their phase."""
        values = np.vstack([read_values([profile], self._options)[0] for profile in profiles])
        return replace(self._make_range_dataset(values), labels=np.full(len(values), label))

    def _make_range_dataset(self, values: SampleArray) -> Dataset:
        return convert_to_range_domain(replace(self._template, rows=values), self._options)
