"""CPU time of scattering-centre extraction, compared with a loop of `scipy.signal.find_peaks`.

python -m benchmarks.extraction [MEASURED_DATA]
"""

import argparse
import time
import timeit
from collections.abc import Callable

import numpy as np
from scipy.signal import find_peaks

from schemas.arrays import Float64Array, IndexArray
from schemas.dataset import Dataset
from schemas.reading import ReadOptions
from schemas.settings import EpisodeSettings, ExtractionSettings
from stages.extract.centres import find_centres
from stages.extract.spectrum import convert_to_range_domain
from stages.ingest.episodes.conditions import apply_conditions
from stages.ingest.files import read_dataset
from stages.ingest.simulator import simulate_aspect_grid

TARGET_SPEEDUP = 5.0
PROFILE_COUNT = 2400
SETTINGS = ExtractionSettings()


def find_scipy_centres(profile: Float64Array) -> IndexArray:
    scaled = profile / profile.max()
    peaks, _ = find_peaks(scaled, prominence=SETTINGS.prominence, distance=SETTINGS.distance)
    return peaks[np.argsort(-scaled[peaks], kind="stable")[: SETTINGS.centres]]


def count_mismatches(amplitudes: Float64Array) -> int:
    """Count rows of `amplitudes` whose centres differ from SciPy's on the middle of 3 periods."""
    cell_count = amplitudes.shape[1]
    actual = find_centres(amplitudes, SETTINGS)
    mismatch_count = 0
    for profile, positions, count in zip(amplitudes, actual.positions, actual.counts, strict=True):
        tiled = np.tile(profile / profile.max(), 3)
        peaks, _ = find_peaks(tiled, prominence=SETTINGS.prominence, distance=SETTINGS.distance)
        peaks = peaks[peaks // cell_count == 1] - cell_count
        expected = peaks[np.argsort(-profile[peaks], kind="stable")[: SETTINGS.centres]]
        mismatch_count += positions[:count].tolist() != expected.tolist()
    return mismatch_count


def measure_cpu_us(function: Callable[[], object]) -> float:
    """Return the minimum CPU time of seven calls of `function`, in microseconds."""
    return 1e6 * min(timeit.repeat(function, timer=time.process_time, repeat=7, number=1))


def report_speed(name: str, amplitudes: Float64Array, block_size: int = PROFILE_COUNT) -> None:
    row_count, cell_count = amplitudes.shape
    blocks = np.split(amplitudes, range(block_size, row_count, block_size))
    hrrp_us = measure_cpu_us(lambda: [find_centres(rows, SETTINGS) for rows in blocks]) / row_count
    scipy_us = measure_cpu_us(lambda: list(map(find_scipy_centres, amplitudes))) / row_count
    target = f"{TARGET_SPEEDUP:g}x" if block_size == PROFILE_COUNT else "-"
    print(
        f"{name:<34}{cell_count:>6}{hrrp_us:>9.1f}{scipy_us:>10.1f}"
        f"{scipy_us / hrrp_us:>7.1f}x{target:>8}{count_mismatches(amplitudes):>8}"
    )


def load_profiles(dataset: Dataset) -> tuple[Float64Array, Float64Array]:
    """Return `PROFILE_COUNT` profiles of `dataset` under the plain and the controlled protocol."""
    dataset = convert_to_range_domain(dataset, ReadOptions())
    rows = np.arange(PROFILE_COUNT) % len(dataset)
    controlled = apply_conditions(dataset, EpisodeSettings(protocol="controlled"))
    return dataset.amplitudes(rows), controlled.amplitudes(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measured", nargs="?", help="a file of measured profiles")
    measured_path = parser.parse_args().measured

    print(f"{'CPU microseconds per profile':<34} cells     hrrp     SciPy   ratio  target  differ")
    if measured_path:
        plain, controlled = load_profiles(read_dataset(measured_path, ReadOptions()))
        report_speed("measured", plain)
        report_speed("measured, controlled", controlled)
    plain, controlled = load_profiles(simulate_aspect_grid(200))
    report_speed("simulated, middle of the window", plain[:, 364:620].copy())
    report_speed("simulated", plain)
    report_speed("simulated, controlled", controlled)
    report_speed("simulated, ten windows joined", controlled.reshape(-1, 10 * controlled.shape[1]))
    for block_size in (64, 6, 1):
        report_speed(f"simulated, blocks of {block_size}", plain[::4].copy(), block_size)


if __name__ == "__main__":
    main()
