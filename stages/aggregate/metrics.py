"""The metrics of one classifier. A metric is None when there are no queries to compute it from.

They are tested against scikit-learn but do not use it, since its import would delay every run.
"""

from typing import NamedTuple

import numpy as np

from schemas.arrays import BoolArray, Float64Array, IndexArray
from stages.aggregate.scored import ScoredQueries

CALIBRATION_BIN_COUNT = 10
CASCADE_STEP_COUNT = 50


class CascadeThreshold(NamedTuple):
    """The effect of calling the LLM where the matcher's confidence is below `threshold`."""

    threshold: float
    call_fraction: float
    accuracy: float


def compute_accuracy(scored: ScoredQueries) -> float | None:
    """Return the fraction of `scored` that is correct; `NO_ANSWER` counts as incorrect."""
    return float(scored.is_correct.mean()) if len(scored) else None


def compute_answered_accuracy(scored: ScoredQueries) -> float | None:
    """Return the accuracy over the queries where `scored.is_answered`, as the paper does."""
    return float(scored.is_correct[scored.is_answered].mean()) if scored.is_answered.any() else None


def compute_macro_f1(scored: ScoredQueries) -> float | None:
    """Return the mean F1 over the classes in `scored`. `NO_ANSWER` is a false negative."""
    if not len(scored):
        return None
    totals = np.bincount(np.append(scored.true_class, scored.predicted_class[scored.is_answered]))
    true_positives = np.bincount(scored.true_class[scored.is_correct], minlength=len(totals))
    return float(np.mean(2 * true_positives[totals > 0] / totals[totals > 0]))


def compute_confusion_matrix(scored: ScoredQueries, class_count: int) -> IndexArray:
    """Count `scored` by true class (rows) and predicted class (columns; `NO_ANSWER` is last)."""
    shape = (class_count, class_count + 1)
    columns = np.where(scored.is_answered, scored.predicted_class, class_count)
    flat_indices = np.ravel_multi_index((scored.true_class, columns), shape)
    return np.bincount(flat_indices, minlength=shape[0] * shape[1]).reshape(shape)


def compute_auroc(scores: Float64Array, is_positive: BoolArray) -> float | None:
    """Return the probability that `scores` ranks a positive above a negative; ties count 0.5."""
    positives, negatives = np.sort(scores[is_positive]), np.sort(scores[~is_positive])
    if not (positives.size and negatives.size):
        return None
    lower_count = np.searchsorted(negatives, positives, "left").sum()
    lower_or_equal_count = np.searchsorted(negatives, positives, "right").sum()
    return float((lower_count + lower_or_equal_count) / (2 * positives.size * negatives.size))


def compute_calibration_error(confidence: Float64Array, is_correct: BoolArray) -> float | None:
    """Return the expected calibration error of `confidence` in `CALIBRATION_BIN_COUNT` bins.

    The bins have equal width.
    """
    if not confidence.size:
        return None
    order = np.lexsort((is_correct, confidence))  # a fixed summation order fixes the rounding
    bins = np.minimum(confidence * CALIBRATION_BIN_COUNT, CALIBRATION_BIN_COUNT - 1).astype(np.intp)
    gaps = np.bincount(bins[order], (confidence - is_correct)[order])
    return float(np.abs(gaps).sum() / confidence.size)


def compute_cascade_curve(
    confidence: Float64Array,
    is_matcher_correct: BoolArray,
    is_llm_correct: BoolArray,
    is_called: BoolArray,
) -> tuple[CascadeThreshold, ...]:
    """Replay a cascade at lower thresholds, from no calls up to the calls that were made.

    `is_llm_correct` is read only where `is_called`. Queries of equal `confidence` are never split.
    """
    if not (total := confidence.size):
        return ()
    order = np.flatnonzero(is_called)[np.argsort(confidence[is_called])]
    gains = is_llm_correct[order].astype(np.intp) - is_matcher_correct[order]
    accuracies = (is_matcher_correct.sum() + np.cumulative_sum(gains, include_initial=True)) / total
    max_threshold = np.nextafter(confidence[order[-1]], np.inf) if order.size else 0.0
    thresholds = np.append(confidence[order], max_threshold)
    steps = np.linspace(0, order.size, CASCADE_STEP_COUNT + 1).astype(np.intp)
    return tuple(
        CascadeThreshold(float(thresholds[count]), float(count / total), float(accuracies[count]))
        for count in np.unique(np.searchsorted(thresholds[:-1], thresholds[steps]))
    )
