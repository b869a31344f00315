import json
from dataclasses import asdict, replace

import numpy as np
import pytest

from schemas.reading import ReadOptions
from schemas.settings import EpisodeSettings
from stages.aggregate.audit import audit_dataset
from stages.extract.spectrum import convert_to_range_domain
from stages.ingest.episodes.conditions import apply_conditions
from stages.ingest.files import read_dataset
from stages.ingest.simulator import simulate_aspect_grid
from tests.stages.aggregate import targets
from tests.stages.aggregate.targets import FAIR_GENERATORS, SHORTCUT_GENERATORS, make_target_dataset
from tests.stages.ingest.datasets import make_dataset


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def make_near_copies(rows, rng):
    return rows * rng.normal(1, 0.015, rows.shape)


def test_audit_measured_file_flags_noise_floor_unless_controlled(real_file):
    dataset = read_dataset(str(real_file), ReadOptions())
    controlled = apply_conditions(dataset, EpisodeSettings(protocol="controlled"))

    assert audit_dataset(dataset).shortcuts == ("noise_floor",)
    assert audit_dataset(controlled).shortcuts == ()


def test_audit_simulated_data_flags_no_shortcuts():
    assert (
        audit_dataset(convert_to_range_domain(simulate_aspect_grid(), ReadOptions())).shortcuts
        == ()
    )


@pytest.mark.parametrize("case", SHORTCUT_GENERATORS)
def test_audit_injected_shortcut_flags_only_that_cue(case, rng):
    generate, expected_name = SHORTCUT_GENERATORS[case]

    assert audit_dataset(make_target_dataset(*generate(rng))).shortcuts == (expected_name,)


@pytest.mark.parametrize("case", FAIR_GENERATORS)
def test_audit_shape_differences_rarely_flagged(case, rng):
    false_positives = [
        bool(audit_dataset(make_target_dataset(*FAIR_GENERATORS[case](rng))).shortcuts)
        for _ in range(8)
    ]

    assert sum(false_positives) <= 1


@pytest.mark.parametrize("per_class", [4, 20])
def test_audit_shuffled_labels_rarely_flagged(per_class, rng):
    rows, labels = targets.make_noise_floor_shortcut(rng)
    row_indices = np.repeat(np.arange(0, len(rows), 2 * targets.PROFILES_PER_CLASS // per_class), 2)
    rows = np.array([np.roll(rows[i], 30 * labels[i]) * 10 ** labels[i] for i in row_indices])

    false_positives = [
        audit_dataset(make_target_dataset(rows, rng.permutation(labels[row_indices]))).shortcuts
        for _ in range(100)
    ]

    assert sum(map(bool, false_positives)) <= 5


def test_audit_small_shift_across_window_edge_flags_position(rng):
    rows, labels = targets.make_shortcut_free_profiles(
        rng, lengths=(70,), scatterer_counts=(8,), jitter=0, fluctuation=0.05
    )
    labels = np.arange(len(rows)) % 2
    rows = np.array([np.roll(*pair) for pair in zip(rows, 125 + 6 * labels, strict=True)])

    assert audit_dataset(make_target_dataset(rows, labels)).shortcuts == ("position",)


def test_audit_class_imbalance_does_not_change_shortcuts(rng):
    row_indices = np.r_[0:60, 60:66, 120:126]
    fair_rows, labels = targets.make_shortcut_free_profiles(rng)
    biased_rows, _ = targets.make_gain_shortcut(rng)

    assert (
        audit_dataset(make_target_dataset(fair_rows[row_indices], labels[row_indices])).shortcuts
        == ()
    )
    assert audit_dataset(
        make_target_dataset(biased_rows[row_indices], labels[row_indices])
    ).shortcuts == ("gain",)


def test_audit_shifted_and_scaled_copies_flags_near_copies(rng):
    rows, labels = targets.make_shortcut_free_profiles(rng)
    rows[1::2] = 3 * np.roll(make_near_copies(rows[::2], rng), 5, axis=1)

    audit = audit_dataset(make_target_dataset(rows, labels))

    assert (audit.near_copies.share, audit.shortcuts) == (1, ("near_copies",))


@pytest.mark.parametrize(("step_deg", "expected"), [(0.05, ()), (1.0, ("near_copies",))])
def test_audit_copies_flagged_only_outside_aspect_gap(step_deg, expected, rng):
    rows, labels = targets.make_shortcut_free_profiles(rng)
    rows[1::2] = make_near_copies(rows[::2], rng)

    audit = audit_dataset(
        make_target_dataset(rows, labels, azimuth_deg=step_deg * np.arange(len(rows)))
    )

    assert (audit.near_copies.share, audit.shortcuts) == (1, expected)


def test_audit_large_dataset_samples_rows_and_flags_copies():
    class RepeatedPulses:
        shape = (1_000_000, 64)
        read_count = 0

        def __getitem__(self, rows):
            self.read_count += len(rows)
            pulses = [np.random.default_rng(row // 2).rayleigh(size=64) for row in rows]
            jitter = [np.random.default_rng([row, 1]).normal(1, 0.02, 64) for row in rows]
            return np.multiply(pulses, jitter)

    dataset = make_target_dataset(RepeatedPulses(), np.repeat(["a", "b"], 500_000))

    assert audit_dataset(dataset, max_count=100).shortcuts == ("near_copies",)
    assert dataset.rows.read_count <= 300


@pytest.mark.parametrize("labels", [None, ["a"] * 6, [*"abcdef"], [*"aaaaab"]])
def test_audit_fewer_than_two_usable_classes_is_skipped(labels, rng):
    dataset = make_target_dataset(rng.random((6, 32)), labels or [])

    audit = audit_dataset(dataset if labels else replace(dataset, labels=None))

    assert (audit.cues, audit.shortcuts) == ((), ())
    assert audit.near_copies.meaning.startswith("Not audited")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "rows",
    [np.ones((6, 1)), np.ones((6, 3)), np.zeros((6, 50)), np.eye(6, 50), 1e300 * np.eye(6, 50)],
)
def test_audit_degenerate_profiles_returns_serializable_result(rows):
    audit = audit_dataset(make_target_dataset(rows, [*"aaabbb"]))

    assert json.loads(json.dumps(asdict(audit), allow_nan=False))["shortcuts"] == []


def test_audit_small_gain_offset_with_equal_shapes_flags_gain(rng):
    classes = np.arange(90) % 3
    shape = np.exp(-(((np.arange(128) - 60) / 4) ** 2))
    profiles = (shape + rng.rayleigh(0.01, (90, 128))) * 1.25 ** classes[:, None]

    assert audit_dataset(make_dataset(profiles, labels=classes.astype(str))).shortcuts == ("gain",)


def test_audit_exact_and_same_track_copies_not_flagged(rng):
    rows, labels = targets.make_shortcut_free_profiles(rng)
    exact, near = rows.copy(), rows.copy()
    exact[1::2], near[1::2] = 2 * rows[::2], make_near_copies(rows[::2], rng)
    tracks = (np.arange(len(rows)) // 2).astype(str)

    for dataset in (
        make_target_dataset(exact, labels),
        make_dataset(near, labels=labels, track=tracks),
    ):
        audit = audit_dataset(dataset)
        assert (audit.near_copies.share, audit.shortcuts) == (1, ())


def test_audit_difference_below_margin_reports_raw_accuracy(rng):
    classes = np.arange(90) % 3
    widths = np.array([2.0, 3.0, 4.5])[classes, None]
    profiles = np.exp(-(((np.arange(128) - 60) / widths) ** 2)) + rng.rayleigh(0.01, (90, 128))

    gain = audit_dataset(make_dataset(profiles, labels=classes.astype(str))).cues[1]

    assert (gain.name, gain.is_shortcut) == ("gain", False)
    assert (gain.accuracy, gain.accuracy_beyond_margin) == pytest.approx((1, 1 / 3))


@pytest.mark.parametrize("value", [0, 0.05])
def test_audit_with_padding_and_zero_rows_flags_noise_floor(value, rng):
    rows, labels = targets.make_noise_floor_shortcut(rng)
    padded = np.pad(rows, ((0, 0), (100, 300)), constant_values=value)
    padded[::20] = 0

    assert audit_dataset(make_target_dataset(padded, labels)).shortcuts == ("noise_floor",)
