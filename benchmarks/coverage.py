"""Measure by simulation the error rates of the intervals, paired tests and shortcut audit.

python -m benchmarks.coverage {intervals,paired,audit} [--trials N] [--data FILE]
"""

import argparse
from dataclasses import astuple, replace

import numpy as np

from schemas.dataset import Dataset
from schemas.reading import ReadOptions
from stages.aggregate.audit import audit_dataset
from stages.extract.spectrum import convert_to_range_domain
from stages.ingest.files import read_dataset
from stages.ingest.simulator import simulate_aspect_grid
from tests.stages.aggregate import population
from tests.stages.aggregate.population import Design
from tests.stages.aggregate.targets import FAIR_GENERATORS, SHORTCUT_GENERATORS, make_target_dataset

INTERVAL_DESIGNS = (
    Design(1, 300),
    Design(5, 30),
    Design(5, 100_000),
    Design(5, 3000, query_count=15),
    Design(30, 200),
    Design(300, 30),
    Design(300, 200),
    Design(300, 200, shots=5),
    Design(300, 200, query_count=15),
    Design(300, 240, class_count=12),
    Design(300, 240, shots=5, class_count=12),
    Design(300, 100_000),
    Design(300, 100_000, shots=5, class_count=12),
    Design(1000, 30, shots=5),
    Design(1000, 30, noise=0.3),
    Design(1000, 200, noise=0.3),
    Design(10_000, 30),
    Design(10_000, 200),
    Design(10_000, 100_000),
)
PAIRED_DESIGNS_AND_MODEL_COUNTS = (
    (Design(5, 200), 2),
    (Design(30, 200), 5),
    (Design(300, 6000), 2),
    (Design(300, 6000), 25),
    (Design(300, 200), 25),
    (Design(300, 200, shots=5), 5),
    (Design(3000, 30), 5),
    (Design(3000, 200), 2),
)
COLUMNS = "episodes profiles shots queries classes"


def format_design(design: Design) -> str:
    columns = zip(COLUMNS.split(), astuple(design), strict=False)
    return " ".join(f"{value:{len(title)}}" for title, value in columns)


def print_interval_coverage(run_count: int) -> None:
    print(f"{COLUMNS} accuracy covered (target 95%)  width")
    for design in INTERVAL_DESIGNS:
        accuracy, coverage, width = population.measure_coverage(design, run_count)
        print(f"{format_design(design)} {accuracy:8.1%} {coverage:20.1%} {width:6.2f}", flush=True)


def print_paired_error_rates(run_count: int) -> None:
    print(f"{COLUMNS} models family-wise error (target 5%)")
    for design, model_count in PAIRED_DESIGNS_AND_MODEL_COUNTS:
        error_rate = population.measure_family_wise_error(design, model_count, run_count)
        print(f"{format_design(design)} {model_count:6} {error_rate:8.1%}", flush=True)
    for design in (Design(100, 200), Design(100, 6000)):
        power = population.measure_forecast_power(design, run_count)
        print(f"{format_design(design)} power at the forecast length: {power:.1%}", flush=True)


def print_audit_error_rates(run_count: int, data_path: str | None) -> None:
    rng = np.random.default_rng(0)
    for name, generate in FAIR_GENERATORS.items():
        audits = (audit_dataset(make_target_dataset(*generate(rng))) for _ in range(run_count))
        rate = np.mean([bool(audit.shortcuts) for audit in audits])
        print(f"fair, {name}: flagged in {rate:.1%} (target 5% at most)", flush=True)
    for name, (generate, cue) in SHORTCUT_GENERATORS.items():
        results = (
            audit_dataset(make_target_dataset(*generate(rng))).shortcuts for _ in range(run_count)
        )
        recall, exact_rate = np.mean([(cue in names, names == (cue,)) for names in results], axis=0)
        print(f"injected, {name}: {cue} in {recall:.1%}, and nothing else in {exact_rate:.1%}")
    print_shuffled_audit(simulate_aspect_grid(per_class=20), run_count)
    if data_path:
        print_shuffled_audit(read_dataset(data_path, ReadOptions()), run_count)


def print_shuffled_audit(dataset: Dataset, run_count: int) -> None:
    """Print the audit of `dataset`, and its false-positive rate with shuffled labels."""
    rng = np.random.default_rng(0)
    dataset = convert_to_range_domain(dataset, ReadOptions())
    dataset = replace(dataset, rows=dataset.amplitudes(np.arange(len(dataset))))
    audit = audit_dataset(dataset)
    cues = ", ".join(f"{cue.name} {cue.accuracy:.1%}" for cue in audit.cues)
    print(f"{dataset.name}: {cues}; shortcuts: {', '.join(audit.shortcuts) or 'none'}")
    copies = (replace(dataset, labels=rng.permutation(dataset.labels)) for _ in range(run_count))
    rate = np.mean([bool(audit_dataset(copy).shortcuts) for copy in copies])
    print(f"  with shuffled labels: flagged in {rate:.1%} (target 5% at most)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["intervals", "paired", "audit"])
    parser.add_argument("--trials", type=int, default=500, help="simulated runs per row")
    parser.add_argument("--data", help="an additional labelled file to audit")
    arguments = parser.parse_args()
    if arguments.part == "intervals":
        print_interval_coverage(arguments.trials)
    elif arguments.part == "paired":
        print_paired_error_rates(arguments.trials)
    else:
        print_audit_error_rates(arguments.trials, arguments.data)


if __name__ == "__main__":
    main()
