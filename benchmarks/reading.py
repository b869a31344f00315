"""Benchmark of file read time, and of the peak memory for a large dataset.

python -m benchmarks.reading [mat] [csv] [large]

`large` writes 2.5 GB at a time to the temporary directory.
"""

import multiprocessing
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from rich.progress import Progress

from schemas.reading import ReadOptions
from stages.ingest.files import read_dataset

CELL_COUNT = 984
FILE_COUNT = 14_412
PROFILE_COUNT = 634_128
BLOCK_ROW_COUNT = 4096
RNG = np.random.default_rng(0)


def compare_times(
    name: str, function: Callable[[], object], baseline: Callable[[], object]
) -> None:
    """Time `function` and `baseline`; print the minimum of 3 runs, to exclude warm-up costs."""
    runs = [(measure_cpu_time(function), measure_cpu_time(baseline)) for _ in range(3)]
    seconds = np.min(runs, axis=0)
    print(f"{name}: {seconds[0]:.2f} s against {seconds[1]:.2f} s", end=" ")
    print(f"= {seconds[0] / seconds[1]:.2f} times (target: under 1.5)")


def measure_cpu_time(function: Callable[[], object]) -> float:
    start = time.process_time()
    function()
    return time.process_time() - start


def benchmark_mat(directory: Path) -> None:
    from scipy.io import loadmat, savemat

    for index in range(FILE_COUNT):
        name = f"T{index % 12}_hrrp_theta_75.0_phi_{index // 12 * 0.05:.2f}_D_353.08.mat"
        savemat(directory / name, {"CoHH": RNG.normal(size=(CELL_COUNT, 2)).view(complex)})

    def read_dataset_with_progress_bar() -> None:
        with Progress(transient=True) as bar:
            task = bar.add_task("Reading")
            read_dataset(
                str(directory),
                ReadOptions(),
                lambda done, total: bar.update(task, completed=done, total=total),
            )

    compare_times(
        f"{FILE_COUNT:,} MAT files, against a loadmat loop",
        read_dataset_with_progress_bar,
        lambda: [loadmat(str(path)) for path in directory.iterdir()],
    )


def benchmark_csv(directory: Path) -> None:
    import pandas as pd

    path = directory / "profiles.csv"
    for row_count, cell_count in ((5400, CELL_COUNT), (43_500, 256)):
        frame = pd.DataFrame(RNG.rayleigh(size=(row_count, cell_count))).add_prefix("c")
        frame.insert(0, "label", [f"T{index % 12}" for index in range(row_count)])
        frame.to_csv(path, index=False, float_format=None if cell_count == CELL_COUNT else "%.6f")
        compare_times(
            f"{path.stat().st_size / 1e6:.0f} MB CSV of {cell_count} cells, against pandas",
            lambda: read_dataset(str(path), ReadOptions()),
            lambda: pd.read_csv(path),
        )


def benchmark_large_dataset(directory: Path) -> None:
    for name, write in (("set.npy", write_npy), ("set.h5", write_hdf5)):
        write(path := directory / name)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
            open_s, read_s, peak_mb = executor.submit(measure_random_access, path).result()
        print(f"{PROFILE_COUNT:,} x {CELL_COUNT} in {name}: checked in {open_s:.1f} s,", end=" ")
        print(f"6,000 rows in {read_s:.2f} s, peak {peak_mb:.0f} MB (target: under 1,000)")
        path.unlink()


def write_npy(path: Path) -> None:
    block = RNG.rayleigh(size=(BLOCK_ROW_COUNT, CELL_COUNT)).astype("<f4")
    with path.open("wb") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": (PROFILE_COUNT, CELL_COUNT)}
        np.lib.format.write_array_header_1_0(file, header)
        for start in range(0, PROFILE_COUNT, BLOCK_ROW_COUNT):
            file.write(block[: PROFILE_COUNT - start].tobytes())
    np.save(path.with_name("set_labels.npy"), np.arange(PROFILE_COUNT) % 12)


def write_hdf5(path: Path) -> None:
    import h5py

    block = RNG.rayleigh(size=(BLOCK_ROW_COUNT, CELL_COUNT)).astype("<f4")
    with h5py.File(path, "w") as file:
        file["labels"] = np.arange(PROFILE_COUNT) % 12
        profiles = file.create_dataset("profiles", (PROFILE_COUNT, CELL_COUNT), "f4")
        for start in range(0, PROFILE_COUNT, BLOCK_ROW_COUNT):
            profiles[start : start + BLOCK_ROW_COUNT] = block[: PROFILE_COUNT - start]


def measure_random_access(path: Path) -> tuple[float, float, float]:
    """Return the open time (s) and random read time (s) of `path`, and peak resident MB (Linux)."""
    start = time.perf_counter()
    dataset = read_dataset(str(path), ReadOptions())
    opened_time = time.perf_counter()
    dataset.amplitudes(RNG.integers(len(dataset), size=6000))
    peak_kb = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    return opened_time - start, time.perf_counter() - opened_time, int(peak_kb) / 1000


def main() -> None:
    benchmarks = {"mat": benchmark_mat, "csv": benchmark_csv, "large": benchmark_large_dataset}
    for name in sys.argv[1:] or benchmarks:
        with tempfile.TemporaryDirectory() as directory:
            benchmarks[name](Path(directory))


if __name__ == "__main__":
    main()
