"""The matcher's accuracy, calibration, invariance, open-set and track metrics, with targets.

python -m benchmarks.recognition MEASURED_DATA [--episodes N] [--first-seed N]
"""

import argparse
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import batched, product
from typing import Any

import numpy as np

from benchmarks.unfamiliar import iter_out_of_distribution_datasets
from schemas.arrays import Float64Array, IndexArray
from schemas.dataset import Dataset
from schemas.episodes import Block
from schemas.reading import ReadOptions
from schemas.settings import EpisodeSettings, ExtractionSettings
from stages.aggregate.fusion import TrackFusion
from stages.aggregate.metrics import compute_auroc, compute_calibration_error
from stages.extract.centres import find_centres
from stages.extract.spectrum import convert_to_range_domain
from stages.ingest.episodes.conditions import apply_conditions
from stages.ingest.episodes.sampler import EpisodeSampler
from stages.ingest.files import read_dataset
from stages.ingest.simulator import simulate_aspect_grid
from stages.match.classifier import UNKNOWN_THRESHOLD
from stages.match.matcher import match_block
from stages.match.registry import CLASSIFIERS

SEED_COUNT = 3
EPISODES_PER_BLOCK = 100
BASELINES = "svm-hrrp", "svm-sc", "rf-sc"
BASELINE_SUBSAMPLING = 3  # the baselines are slow, so they get a third of the episodes
TRACK_LENGTH = 20
SEPARATE_SNRS_DB = (2, 13, 22)


@dataclass(frozen=True)
class BenchmarkTask:
    """`episode_count` episodes per seed. Each seed draws different episodes and noise."""

    name: str
    data: Dataset
    settings: EpisodeSettings
    seeds: range
    episode_count: int

    def make_variant(self, divisor: int = 1, **overrides: Any) -> BenchmarkTask:
        """Return a copy with `overrides` in its settings, and 1 / `divisor` of the episodes."""
        settings = self.settings.model_copy(update=overrides)
        return replace(self, settings=settings, episode_count=max(self.episode_count // divisor, 1))

    def iter_blocks(self) -> Iterator[Block]:
        for seed in self.seeds:
            settings = self.make_variant(seed=seed).settings
            sampler = EpisodeSampler(apply_conditions(self.data, settings), settings)
            batches = batched(range(self.episode_count), EPISODES_PER_BLOCK, strict=False)
            yield from map(sampler.draw_block, batches)

    def __str__(self) -> str:
        return f"{self.name}, {self.settings.ways}-way {self.settings.shots}-shot"


def get_true_classes(block: Block) -> IndexArray:
    """Return the true class indices of `block` (-1 if unknown), as episodes x queries."""
    return np.array(
        [[e.classes.index(truth) if truth else -1 for truth in e.truths] for e in block.episodes]
    )


def match_blocks(blocks: Iterable[Block]) -> tuple[Float64Array, Float64Array, IndexArray]:
    """Return probabilities, novelties and true classes of `blocks`: episodes x queries x ..."""
    results = [
        (matches.probabilities, matches.novelty, expected)
        for block in blocks
        for matches, expected in zip(match_block(block), get_true_classes(block), strict=True)
    ]
    return tuple(map(np.array, zip(*results, strict=True)))


def compute_accuracy(blocks: Iterable[Block]) -> float:
    probabilities, _, expected = match_blocks(blocks)
    return float(np.mean(probabilities.argmax(axis=-1) == expected))


def compute_baseline_accuracy(task: BenchmarkTask, name: str) -> float:
    correct = []
    for block in task.make_variant(divisor=BASELINE_SUBSAMPLING).iter_blocks():
        centres = find_centres(block.amplitudes, ExtractionSettings())
        scores = CLASSIFIERS[name].score_block(block, centres, seed=0)
        correct.append(scores.class_indices == get_true_classes(block).ravel())
    return float(np.concatenate(correct).mean())


def print_metric(
    name: str, value: float, minimum: float | None = None, maximum: float | None = None
) -> None:
    """Print `value` in percent, and whether it meets the target `minimum` or `maximum`."""
    target = ""
    if minimum is not None:
        target = f"at least {100 * minimum:.1f}  {'met' if value >= minimum else 'MISSED'}"
    if maximum is not None:
        target = f"at most {100 * maximum:.1f}  {'met' if value <= maximum else 'MISSED'}"
    print(f"  {name:52}{100 * value:6.1f}  {target}", flush=True)


def report_closed_set(task: BenchmarkTask, minimum: float | None = None) -> None:
    probabilities, _, expected = match_blocks(task.iter_blocks())
    correct = (probabilities.argmax(axis=-1) == expected).ravel()
    print_metric(f"{task}: accuracy", correct.mean(), minimum)
    error = compute_calibration_error(probabilities.max(axis=-1).ravel(), correct)
    print_metric("    calibration error", error or 0.0, maximum=0.05)


def report_baselines(task: BenchmarkTask, names: Iterable[str]) -> float:
    """Print the accuracy on `task` of each baseline in `names`, and return the maximum."""
    accuracies = {name: compute_baseline_accuracy(task, name) for name in names}
    for name, value in accuracies.items():
        print_metric(f"{task}: {name}", value)
    return max(accuracies.values())


def report_correlation(task: BenchmarkTask) -> None:
    """Print the accuracy of the nearest support by circular correlation of centred square roots."""
    correct = []
    for block in task.iter_blocks():
        roots = np.sqrt(block.amplitudes)
        roots -= roots.mean(axis=1, keepdims=True)
        spectra = np.fft.rfft(roots / np.linalg.norm(roots, axis=1, keepdims=True))
        for episode, expected in zip(block.episodes, get_true_classes(block), strict=True):
            products = spectra[list(episode.queries), None] * spectra[list(episode.supports)].conj()
            closest = np.fft.irfft(products).max(axis=-1).argmax(axis=1)
            correct.append(np.take(episode.support_classes, closest) == expected)
    print_metric("    sliding correlation", float(np.mean(correct)))


def report_invariance(task: BenchmarkTask) -> None:
    rng = np.random.default_rng(0)

    def perturb_block(block: Block) -> Block:
        rows = [np.roll(row, rng.integers(len(row))) for row in block.amplitudes]
        return replace(block, amplitudes=10 ** rng.uniform(-6, 6, (len(rows), 1)) * rows)

    original = compute_accuracy(task.iter_blocks())
    change = compute_accuracy(map(perturb_block, task.iter_blocks())) - original
    print_metric(f"{task}: change", abs(change), maximum=0.01)


def report_controlled_queries(task: BenchmarkTask) -> None:
    """Print the accuracy on `task` with unchanged support SNRs and one SNR for all queries."""
    blocks, controlled = [], task.make_variant(protocol="controlled")
    for clean, noisy in zip(task.iter_blocks(), controlled.iter_blocks(), strict=True):
        row_count = len(clean.amplitudes)
        episodes = tuple(
            replace(episode, queries=tuple(row + row_count for row in episode.queries))
            for episode in clean.episodes
        )
        amplitudes = np.vstack([clean.amplitudes, noisy.amplitudes])
        blocks.append(Block(episodes, amplitudes, np.tile(clean.profile_ids, 2)))
    print_metric(f"{task}: accuracy", compute_accuracy(blocks))


def report_snr_leakage(task: BenchmarkTask) -> None:
    """Print the accuracy on groups of the last (least noisy) class that differ only in SNR."""
    assert task.data.labels is not None
    rows = np.flatnonzero(task.data.labels == max(task.data.labels))
    levels = np.resize(SEPARATE_SNRS_DB, len(rows))
    amplitudes = np.empty((len(rows), task.data.cell_count))
    for level in SEPARATE_SNRS_DB:
        noisy = apply_conditions(task.data, EpisodeSettings(snr_db=level))
        amplitudes[levels == level] = noisy.amplitudes(rows[levels == level])
    data = Dataset(
        name="groups", rows=amplitudes, fingerprint="groups", reading="", labels=levels.astype(str)
    )
    print_metric(f"{task}: accuracy", compute_accuracy(replace(task, data=data).iter_blocks()))


def report_open_set(task: BenchmarkTask) -> None:
    _, novelty, expected = match_blocks(task.make_variant(open_set=True).iter_blocks())
    is_unknown = expected < 0
    print_metric(f"{task}: AUROC", compute_auroc(novelty.ravel(), is_unknown.ravel()) or 0.0)
    print_metric("    unknown targets rejected", (novelty[is_unknown] >= UNKNOWN_THRESHOLD).mean())
    print_metric("    known targets rejected", (novelty[~is_unknown] >= UNKNOWN_THRESHOLD).mean())


def report_worst_recall(task: BenchmarkTask) -> None:
    probabilities, _, expected = match_blocks(task.make_variant(queries=50).iter_blocks())
    correct = probabilities.argmax(axis=-1) == expected
    recalls = [correct.mean(axis=1, where=expected == index) for index in range(task.settings.ways)]
    worst = np.min(recalls, axis=0)
    print_metric(f"{task}: median", float(np.median(worst)))
    print_metric("    5th percentile", float(np.quantile(worst, 0.05)))
    print_metric("    lowest", worst.min())


def report_enrolled_recall(task: BenchmarkTask) -> None:
    """Print the recalls when the first class of each episode of `task` has only one support."""

    def drop_supports(block: Block) -> Block:
        kept = slice(task.settings.shots - 1, None)
        episodes = tuple(
            replace(e, supports=e.supports[kept], support_classes=e.support_classes[kept])
            for e in block.episodes
        )
        return replace(block, episodes=episodes)

    probabilities, _, expected = match_blocks(map(drop_supports, task.iter_blocks()))
    correct = probabilities.argmax(axis=-1) == expected
    print_metric(f"{task}: the one-shot class", correct[expected == 0].mean())
    print_metric("    the others", correct[expected > 0].mean())


def report_track_error(task: BenchmarkTask) -> None:
    """Print the error rate with each class's queries as one track. "Unknown" is an error."""
    single, fused = [], []
    for block in task.make_variant(queries=TRACK_LENGTH).iter_blocks():
        results = zip(block.episodes, match_block(block), get_true_classes(block), strict=True)
        for episode, matches, expected in results:
            decisions = TrackFusion().update_tracks(episode.truths, matches)
            last = list({track: row for row, track in enumerate(episode.truths)}.values())
            single.append(matches.probabilities.argmax(axis=1) != expected)
            fused.append(((decisions.class_indices != expected) | decisions.is_unknown)[last])
    print_metric(f"{task}: one profile", error := float(np.mean(single)))
    print_metric(f"    after {TRACK_LENGTH} profiles", float(np.mean(fused)), maximum=error / 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="Train_hrrp.mat, for which the targets are defined")
    parser.add_argument("--episodes", type=int, default=1000, help="episodes per seed")
    parser.add_argument("--first-seed", type=int, default=0)
    arguments = parser.parse_args()

    options, seeds = ReadOptions(), range(arguments.first_seed, arguments.first_seed + SEED_COUNT)
    dataset = convert_to_range_domain(read_dataset(arguments.data, options), options)
    measured = BenchmarkTask("measured", dataset, EpisodeSettings(), seeds, arguments.episodes)
    controlled = replace(measured.make_variant(protocol="controlled"), name="controlled")
    simulated_data = convert_to_range_domain(simulate_aspect_grid(), options)
    simulated = replace(measured, name="simulated", data=simulated_data)
    tasks = controlled, measured, simulated

    print("Accuracy and calibration, in percent")
    report_closed_set(controlled, minimum=0.64)
    report_closed_set(controlled.make_variant(shots=5), minimum=0.78)
    report_closed_set(measured, minimum=report_baselines(measured, ("svm-hrrp",)))
    report_closed_set(measured.make_variant(shots=5), minimum=0.88)
    for task in (simulated, simulated.make_variant(shots=5)):
        report_closed_set(task, minimum=1 - (1 - report_baselines(task, BASELINES)) / 2)
    for shots in (1, 5):
        report_closed_set(simulated.make_variant(divisor=10, ways=12, shots=shots))
    for task in tasks:
        report_closed_set(task.make_variant(divisor=10, shots=20, queries=5))

    print("Any circular shift, and gains of up to 120 dB either way")
    for task in tasks:
        report_invariance(task.make_variant(divisor=3))
    print("Supports as measured, queries controlled")
    for shots in (1, 5):
        report_controlled_queries(measured.make_variant(shots=shots))
    print("One aircraft as three classes that differ in SNR alone; chance is 33.3")
    for shots in (1, 5):
        report_snr_leakage(measured.make_variant(shots=shots))
    print("Unknown targets")
    for task in (controlled.make_variant(ways=2), measured.make_variant(ways=2), simulated):
        for shots in (1, 5):
            report_open_set(task.make_variant(divisor=3, shots=shots))
    print("Recall of the worst class, over fixed support sets")
    for task in (controlled, measured):
        report_worst_recall(task.make_variant(divisor=10, shots=5))
    print("Recall where one class has a single support")
    for task in tasks:
        report_enrolled_recall(task.make_variant(divisor=10, shots=30, queries=5))
    print("Error of a track")
    report_track_error(controlled.make_variant(divisor=5, shots=5))
    print("Data to which no constant was fitted")
    for data, shots in product(iter_out_of_distribution_datasets(), (1, 5)):
        task = replace(measured, name=data.name, data=data).make_variant(divisor=3, shots=shots)
        report_closed_set(task)
        report_correlation(task)
        report_open_set(task)


if __name__ == "__main__":
    main()
