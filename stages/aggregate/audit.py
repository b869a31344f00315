"""The shortcut audit: tests whether classes are separable without using the target's shape."""

from dataclasses import dataclass
from math import comb

import numpy as np

from schemas.arrays import BoolArray, Float64Array, IndexArray, StringArray
from schemas.dataset import Dataset
from schemas.settings import EpisodeSettings
from stages.aggregate.cues import LEVEL_MARGIN_DB, POSITION_MARGIN, CueMeasurement, measure_cues
from stages.ingest.episodes.copies import CopyDetector
from stages.ingest.episodes.gaps import make_aspect_gap, make_guard_gap

MIN_PROFILES_PER_CLASS = 3
TARGET_PROFILES_PER_CLASS = 10
LABELS_READ_PER_PROFILE = 50
PERMUTATION_COUNT = 199
ALPHA = 0.05 / 4
"""Three cues and the near copies share a false-positive rate of 5%."""
MIN_SHORTCUT_GAP_FRACTION = 1 / 3
MAX_COPY_DISTANCE = 0.15
"""As a fraction of the median distance between two profiles of the class."""
DISTANCE_TOLERANCE = 1e-6
MIN_SHORTCUT_COPY_FRACTION = 0.1
MARGIN_RULE = (
    "Target shape also changes each cue, so the accuracy beyond the margin separates two classes "
    f"only if they differ by more than a margin: at least {LEVEL_MARGIN_DB:g} dB in level or "
    f"{POSITION_MARGIN:.0%} of the target's length in position, and less if their shapes are "
    "equal. A cue is a shortcut if that accuracy is significant (p) and closes a third of the gap "
    "from chance to 100%."
)


@dataclass(frozen=True, slots=True)
class Cue:
    """The test result of one cue."""

    name: str
    accuracy: float
    """From this cue alone, among three classes (or two), with every class weighted equally."""
    chance: float
    p_value: float
    """Of `accuracy_beyond_margin`, which decides `is_shortcut`."""
    is_shortcut: bool
    accuracy_beyond_margin: float
    """`accuracy` when classes that differ by less than the cue's margin count as tied."""


@dataclass(frozen=True, slots=True)
class NearCopies:
    """The near-copy test result. `share` is the fraction of sampled profiles with a near copy."""

    share: float
    is_shortcut: bool
    meaning: str


@dataclass(frozen=True, slots=True)
class Audit:
    """The audit's result, stored as JSON. `profiles` and `classes` count the audited sample."""

    profiles: int
    classes: int
    cues: tuple[Cue, ...]
    """Empty unless two classes have MIN_PROFILES_PER_CLASS profiles each."""
    near_copies: NearCopies
    shortcuts: tuple[str, ...]
    margin_rule: str = MARGIN_RULE


def audit_dataset(dataset: Dataset, max_count: int = 240) -> Audit:
    """Test `dataset` for shortcuts on at most `max_count` profiles, stratified by class."""
    rng = np.random.default_rng(0)
    groups, blocks = [], []
    for rows in [] if dataset.labels is None else _sample_rows(dataset.labels, max_count, rng):
        block = dataset.amplitudes(rows)
        is_nonzero = block.any(axis=1)  # an all-zero row has no level and no position
        if is_nonzero.sum() >= MIN_PROFILES_PER_CLASS:
            groups.append(rows[is_nonzero])
            blocks.append(block[is_nonzero])
    if len(groups) < 2:
        reason = f"Not audited: two classes of at least {MIN_PROFILES_PER_CLASS} profiles needed."
        return Audit(0, 0, (), NearCopies(0.0, False, reason), ())

    rows, amplitudes = np.concatenate(groups), np.concatenate(blocks)
    classes = np.repeat(np.arange(len(groups)), [len(group) for group in groups])
    shuffles = rng.permuted(np.tile(np.arange(len(rows)), (PERMUTATION_COUNT, 1)), axis=1)
    measurements = measure_cues(amplitudes, classes)
    cues = tuple(_test_cue(name, cue, classes, shuffles) for name, cue in measurements.items())
    copies = _test_copies(dataset, rows, _find_near_copies(amplitudes, classes), classes, shuffles)
    shortcuts = [cue.name for cue in cues if cue.is_shortcut]
    if copies.is_shortcut:
        shortcuts.append("near_copies")
    return Audit(len(rows), len(groups), cues, copies, tuple(shortcuts))


def _sample_rows(labels: StringArray, max_count: int, rng: np.random.Generator) -> list[IndexArray]:
    """Draw row indices per class of `labels`, in adjacent pairs, as copies are usually adjacent."""
    pair_count = (len(labels) + 1) // 2
    sample_size = min(pair_count, max_count * LABELS_READ_PER_PROFILE)
    rows = (2 * rng.choice(pair_count, sample_size, replace=False)[:, None] + [0, 1]).ravel()
    rows = rows[rows < len(labels)]
    _, codes, counts = np.unique(labels[rows], return_inverse=True, return_counts=True)
    usable = rng.permutation(np.flatnonzero(counts >= MIN_PROFILES_PER_CLASS))
    selected = usable[: max_count // TARGET_PROFILES_PER_CLASS]
    return [np.sort(rows[codes == code][: max_count // len(selected)]) for code in selected]


def _test_cue(name: str, cue: CueMeasurement, classes: IndexArray, shuffles: IndexArray) -> Cue:
    """Run a permutation test of the accuracy of `cue`. Each row of `shuffles` is a permutation."""
    ways = min(len(cue.is_separated), 3)
    chance = 1 / ways
    beyond_margin = float(_compute_accuracy(cue.values[None], classes, cue.is_separated, ways)[0])
    # Shuffled classes would never be separated, so they are scored without the margin.
    all_pairs = ~np.eye(len(cue.is_separated), dtype=np.bool_)
    null_accuracies = _compute_accuracy(cue.values[shuffles], classes, all_pairs, ways)
    p_value = _compute_p_value(beyond_margin, null_accuracies)
    is_large = beyond_margin >= chance + MIN_SHORTCUT_GAP_FRACTION * (1 - chance)
    accuracy = float(_compute_accuracy(cue.values[None], classes, all_pairs, ways)[0])
    return Cue(name, accuracy, chance, p_value, is_large and p_value <= ALPHA, beyond_margin)


def _compute_accuracy(
    values: Float64Array, classes: IndexArray, is_separated: BoolArray, ways: int
) -> Float64Array:
    """Return the leave-one-out nearest-class-mean accuracy, over all sets of `ways` classes.

    `values` is permutations x profiles. Classes that are not `is_separated` are tied.
    """
    sizes = np.bincount(classes)
    means = np.add.reduceat(values, np.cumsum(sizes) - sizes, axis=1) / sizes
    own_distances = np.abs(values - means[:, classes]) * (sizes / (sizes - 1))[classes]
    farther = np.zeros(values.shape)
    for index in range(len(sizes)):
        is_farther = np.abs(values - means[:, [index]]) > own_distances
        farther += is_farther & is_separated[index, classes]
    tied = (~is_separated).sum(axis=1)[classes] - 1
    if ways == 2:  # count the class sets in which the profile is correct, ties fractionally
        wins = farther + tied / 2
    else:
        wins = farther * (farther - 1) / 2 + farther * tied / 2 + tied * (tied - 1) / 6
    set_count = len(sizes) * comb(len(sizes) - 1, ways - 1)
    accuracy: Float64Array = wins @ (1 / sizes[classes]) / set_count
    return accuracy


def _test_copies(
    dataset: Dataset, rows: IndexArray, pairs: IndexArray, classes: IndexArray, shuffles: IndexArray
) -> NearCopies:
    """Run a permutation test of the same-class `pairs`, which are indices into `rows`."""
    if not (fraction := len(pairs) / len(rows)):
        return NearCopies(fraction, False, "No profile has a near copy.")
    first, second = pairs[_can_share_episode(dataset, rows[pairs])].T
    if not first.size:
        return NearCopies(fraction, False, "No episode has a copy of a query among its supports.")
    same_class_count = float(np.sum(classes[first] == classes[second]))
    null_counts = (classes[shuffles[:, first]] == classes[shuffles[:, second]]).sum(axis=1)
    is_rare = same_class_count < MIN_SHORTCUT_COPY_FRACTION * len(rows)
    if is_rare or _compute_p_value(same_class_count, null_counts) > ALPHA:
        return NearCopies(fraction, False, "Too few same-class copies to inflate the scores.")
    meaning = (
        "The supports may contain a copy of the query, which inflates the scores. "
        "Provide each profile's track, or exclude neighbours with --guard-gap or --aspect-gap."
    )
    return NearCopies(fraction, True, meaning)


def _can_share_episode(dataset: Dataset, pairs: IndexArray) -> BoolArray:
    """Return which `pairs` of rows the default settings allow as query and support."""
    gaps = [make(dataset, dataset, EpisodeSettings()) for make in (make_aspect_gap, make_guard_gap)]
    active_gaps = [gap for gap in gaps if gap and gap.has_variation]
    is_allowed = np.array([not any(gap.is_near(*pair) for gap in active_gaps) for pair in pairs])
    if dataset.track is not None:
        first_tracks, second_tracks = dataset.track[pairs].T
        is_allowed &= (first_tracks != second_tracks) | (first_tracks == "")
    detector = CopyDetector(dataset, dataset)
    is_copy = detector.find_copies(pairs[:, 0], pairs[:, 1], mask=np.diag(is_allowed))
    return is_allowed & ~is_copy.diagonal()


def _find_near_copies(amplitudes: Float64Array, classes: IndexArray) -> IndexArray:
    """Pair each row of `amplitudes` with its nearest near copy, if any, at any shift or gain."""
    spectra = np.abs(np.fft.rfft(amplitudes / amplitudes.max(axis=1, keepdims=True)))
    spectra /= np.linalg.norm(spectra, axis=1, keepdims=True)
    distances = np.sqrt(np.maximum(2 - 2 * spectra @ spectra.T, 0))
    class_masks = (classes == index for index in np.unique(classes))
    medians = np.array([np.median(distances[np.ix_(mask, mask)]) for mask in class_masks])
    np.fill_diagonal(distances, np.inf)
    max_distances = MAX_COPY_DISTANCE * medians[classes] + DISTANCE_TOLERANCE
    rows = np.flatnonzero(distances.min(axis=1) < max_distances)
    return np.column_stack([rows, distances.argmin(axis=1)[rows]])


def _compute_p_value(observed: float, null_values: Float64Array | IndexArray) -> float:
    return float(1 + np.sum(null_values >= observed - 1e-12)) / (1 + len(null_values))
