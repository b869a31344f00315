"""Time and peak memory of each command and API call, at a base size and at ten times that.

Growth ratios subtract the CPU time and memory of a minimal input, to exclude start-up costs. Live
sources are measured in benchmarks.streaming. The exit status is 1 if a job fails.
"""

import argparse
import multiprocessing
import sys
import tempfile
from concurrent.futures import Executor, ProcessPoolExecutor
from dataclasses import dataclass, field, fields, replace
from pathlib import Path

from benchmarks.hrrp_command import (
    HRRP,
    CommandError,
    Measurement,
    format_target_status,
    measure_command,
)
from benchmarks.peers.profiles import REPLY, write_profiles
from benchmarks.provider import ModelBehaviour, Provider, start_provider

SCALE_FACTOR = 10
MAX_GROWTH = 15
"""`SCALE_FACTOR` plus a margin for noise."""
MAX_RUN_MEMORY_RATIO = 1.5
"""The peak memory ratio for a run ten times as long. Queue sizes should bound the memory."""
MIN_CPU_S, MIN_MB = 0.15, 5
"""Smaller differences from the minimal input are noise, and are rounded up to these."""
MAX_LARGE_MB = 1000
TIMEOUT_S = 120
WAYS, SIMULATED_CLASS_COUNT = 3, 12


@dataclass(frozen=True)
class JobSize:
    """Counts along each dimension. The field names are the command's option names."""

    profiles: int
    cells: int
    classes: int
    shots: int
    models: int
    calls: int
    """Queries for each model."""


MIN_SIZE = JobSize(profiles=36, cells=64, classes=3, shots=1, models=1, calls=3)
BASE_SIZE = JobSize(profiles=2400, cells=256, classes=12, shots=5, models=1, calls=900)
DIMENSIONS = [dimension.name for dimension in fields(JobSize)]


@dataclass(frozen=True)
class Job:
    name: str
    dimensions: str
    """The space-separated fields of `JobSize` that affect the job's cost."""
    command: str
    """Arguments of `hrrp`, or Python that starts with `pipeline.`, with `str.format` fields."""
    prerequisite: Job | None = None
    """The job whose run directory and cache this one reuses."""
    is_run: bool = False


# Only three classes are selected, so that the mock's reply always names a candidate.
_EPISODE_OPTIONS = "--episodes {episodes} --shots {shots} --out run"
_LLM_OPTIONS = (
    "--where class=T0,T1,T2 --base-url {url} --concurrency 100 {models} " + _EPISODE_OPTIONS
)
_MATCHER_JOB = Job(
    "eval matcher",
    "profiles cells classes shots calls",
    "eval {npz} --model matcher " + _EPISODE_OPTIONS,
    is_run=True,
)
_LLM_JOB = Job(
    "eval paper prompt",
    "cells shots models calls",
    "eval {npz} --prompt paper " + _LLM_OPTIONS,
    is_run=True,
)
JOBS = (
    Job("simulate", "profiles", "simulate out.npz --per-class {per_class}"),
    Job("convert csv", "profiles cells", "convert {csv} out.npz"),
    Job("extract", "profiles cells", "extract {npz}"),
    Job("inspect", "profiles cells classes", "inspect {npz}"),
    Job("classify", "profiles cells classes shots", "classify {queries} --support {supports}"),
    _MATCHER_JOB,
    Job(
        "eval baselines", "cells shots", "eval {npz} --episodes {baseline_episodes} --shots {shots}"
    ),
    _LLM_JOB,
    Job("eval evidence prompt", "shots calls", "eval {npz} " + _LLM_OPTIONS, is_run=True),
    Job("eval resumed", "calls", _LLM_JOB.command, prerequisite=_LLM_JOB),
    Job(
        "eval from the cache",
        "calls",
        _LLM_JOB.command + "-again",
        prerequisite=_LLM_JOB,
        is_run=True,
    ),
    Job("sweep", "models", "sweep {sweep} " + _LLM_OPTIONS.replace("--shots {shots}", "")),
    Job("rescore", "models calls", "rescore run", prerequisite=_LLM_JOB),
    Job("trace", "models calls", "trace run", prerequisite=_LLM_JOB),
    Job("report", "cells shots models calls", "report run", prerequisite=_LLM_JOB),
    Job("report matcher", "classes", "report run", prerequisite=_MATCHER_JOB),
    Job("API extract", "profiles", "pipeline.extract(pipeline.load({npz!r}))"),
    Job("API classify", "profiles", "pipeline.classify({queries!r}, {supports!r})"),
    Job(
        "API evaluate",
        "calls",
        "pipeline.evaluate({npz!r}, models=['matcher'], episodes={episodes})",
        is_run=True,
    ),
    Job("API sweep", "calls", "pipeline.sweep({sweep!r})", is_run=True),
    Job("API results", "calls", "pipeline.results('run')", prerequisite=_LLM_JOB),
)


@dataclass
class JobRunner:
    """Runs jobs, caching each input file and each measurement by size."""

    directory: Path
    provider: Provider
    writer: Executor
    """A subprocess for writing inputs, since children inherit this process's peak memory."""
    _measurements: dict[tuple[Job, JobSize], Measurement] = field(default_factory=dict)

    def measure_job(self, job: Job, size: JobSize) -> Measurement:
        if (job, size) not in self._measurements:
            if job.prerequisite:
                home_directory = self.measure_job(job.prerequisite, size).stdout_path.parent
            else:
                home_directory = Path(tempfile.mkdtemp(dir=self.directory))
            self._measurements[job, size] = _measure_successful_command(
                self._make_command(job, size), home_directory
            )
        return self._measurements[job, size]

    def _make_command(self, job: Job, size: JobSize) -> list[object]:
        format_fields = self._make_format_fields(job, size)
        if job.command.startswith("pipeline."):
            return [sys.executable, "-c", f"import pipeline; {job.command.format(**format_fields)}"]
        models = " ".join(f"--model openai/model-{index}" for index in range(size.models))
        arguments = job.command.replace("{models}", models).split()
        return [*HRRP, *(argument.format(**format_fields) for argument in arguments), "--json"]

    def _make_format_fields(self, job: Job, size: JobSize) -> dict[str, object]:
        episode_count = size.calls // WAYS
        # Each class needs its supports, plus profiles for queries.
        npz = self._ensure_dataset("npz", max(size.profiles, size.classes * (size.shots + 2)), size)
        sweep = self.directory / f"{Path(npz).stem}-{episode_count}.toml"
        sweep.write_text(
            f"data = [{npz!r}]\nepisodes = {max(1, episode_count // 2)}\nmodels = ['matcher']\n"
            "prompt = 'paper'\n[grid]\nshots = [1, 2]\n"
        )
        return {
            "npz": npz,
            "csv": "{csv}" in job.command and self._ensure_dataset("csv", size.profiles, size),
            "queries": self._ensure_dataset("npz", size.profiles // 4, size, seed=1),
            "supports": self._ensure_dataset("npz", size.classes * size.shots, size, seed=2),
            "sweep": str(sweep),
            "per_class": max(1, size.profiles // SIMULATED_CLASS_COUNT),
            "episodes": episode_count,
            "baseline_episodes": max(1, episode_count // 10),
            "shots": size.shots,
            "url": self.provider.base_url,
        }

    def _ensure_dataset(
        self, extension: str, profile_count: int, size: JobSize, seed: int = 0
    ) -> str:
        path = (
            self.directory / f"set-{profile_count}-{size.cells}-{size.classes}-{seed}.{extension}"
        )
        if not path.exists():
            self.writer.submit(
                write_profiles, path, profile_count, size.cells, size.classes, seed
            ).result()
        return str(path)


def _measure_successful_command(
    command: list[object], home_directory: Path, timeout_s: float = TIMEOUT_S
) -> Measurement:
    measurement = measure_command(command, home_directory, timeout_s=timeout_s)
    if measurement.timed_out:
        raise CommandError(f"timed out after {timeout_s:g} s")
    return measurement


def _format_measurement(measurement: Measurement) -> str:
    return f"{measurement.wall_s:7.2f} {measurement.cpu_s:7.2f} {measurement.peak_mb:7.0f}"


def _compute_growth(minimal: float, base: float, large: float, noise_floor: float) -> float:
    return max(large - minimal, noise_floor) / max(base - minimal, noise_floor)


def _format_growth(
    minimal: Measurement, base: Measurement, large: Measurement, expects_constant_memory: bool
) -> str:
    cpu = _compute_growth(minimal.cpu_s, base.cpu_s, large.cpu_s, MIN_CPU_S)
    memory = _compute_growth(minimal.peak_mb, base.peak_mb, large.peak_mb, MIN_MB)
    exceeds_run_ratio = large.peak_mb > MAX_RUN_MEMORY_RATIO * base.peak_mb
    flags = {
        "SUPERLINEAR TIME": cpu > MAX_GROWTH,
        "SUPERLINEAR MEMORY": memory > MAX_GROWTH,
        "MEMORY GROWS WITH THE RUN": expects_constant_memory and exceeds_run_ratio,
    }
    warnings = ", ".join(flag for flag, is_raised in flags.items() if is_raised)
    return f"{_format_measurement(large)} {cpu:7.1f}x {memory:7.1f}x  {warnings}".rstrip()


def time_job(runner: JobRunner, job: Job, size: JobSize, dimensions: list[str]) -> None:
    minimal, base = runner.measure_job(job, MIN_SIZE), runner.measure_job(job, size)
    print(f"{job.name:<22} {_format_measurement(base)}", flush=True)
    for name in dimensions:
        large = runner.measure_job(job, replace(size, **{name: SCALE_FACTOR * getattr(size, name)}))
        growth = _format_growth(
            minimal, base, large, expects_constant_memory=job.is_run and name == "calls"
        )
        print(f"  {f'{name} x {SCALE_FACTOR}':<20} {growth}", flush=True)


def time_jobs(runner: JobRunner, jobs: list[Job], size: JobSize, dimensions: list[str]) -> bool:
    """Print the measurements of `jobs`, and return whether all succeeded."""
    print("Base size:", ", ".join(f"{getattr(size, name):,} {name}" for name in DIMENSIONS))
    print(f"{'':<22}  wall s   CPU s peak MB    CPU up  memory up")
    succeeded = True
    for job in jobs:
        job_dimensions = [name for name in job.dimensions.split() if name in dimensions]
        try:
            time_job(runner, job, size, job_dimensions)
        except CommandError as error:
            print(f"{job.name:<22} FAILED: {error}", flush=True)
            succeeded = False
    return succeeded


def write_large_dataset(path: Path) -> None:
    from benchmarks import reading  # Imports the pipeline, which only the writer may load.

    (reading.write_npy if path.suffix == ".npy" else reading.write_hdf5)(path)


def time_large_datasets(runner: JobRunner) -> None:
    for name in ("set.npy", "set.h5"):
        path = runner.directory / name
        runner.writer.submit(write_large_dataset, path).result()
        command = [*HRRP, "eval", path, "--model", "matcher", "--episodes", 1000, "--json"]
        measurement = _measure_successful_command(
            command, runner.directory / "large", 5 * TIMEOUT_S
        )
        peak_mb = measurement.peak_mb
        print(
            f"1,000 episodes on {path.stat().st_size / 1e9:.1f} GB in {name}: "
            f"{measurement.wall_s:.1f} s, {measurement.cpu_s:.1f} s of CPU, {peak_mb:.0f} MB, "
            f"target under {MAX_LARGE_MB:,} MB: {format_target_status(peak_mb < MAX_LARGE_MB)}"
        )
        path.unlink()


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.breadth", description=__doc__)
    add_option, job_names = parser.add_argument, sorted({job.name.split()[0] for job in JOBS})
    add_option("--jobs", nargs="*", choices=job_names, default=job_names, help="jobs to run")
    add_option(
        "--grow", nargs="*", choices=DIMENSIONS, default=DIMENSIONS, help="dimensions to scale"
    )
    add_option("--large", action="store_true", help="also use 634,128 x 984 datasets of 2.5 GB")
    for name in DIMENSIONS:
        add_option(
            f"--{name}", type=int, default=getattr(BASE_SIZE, name), help="base: %(default)s"
        )
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    size = JobSize(**{name: getattr(options, name) for name in DIMENSIONS})
    jobs = [job for job in JOBS if job.name.split()[0] in options.jobs]
    with (
        tempfile.TemporaryDirectory() as directory,
        start_provider(default=ModelBehaviour(text=REPLY)) as provider,
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as writer,
    ):
        runner = JobRunner(Path(directory), provider, writer)
        succeeded = time_jobs(runner, jobs, size, options.grow)
        if options.large:
            time_large_datasets(runner)
    sys.exit(0 if succeeded else 1)


if __name__ == "__main__":
    main()
