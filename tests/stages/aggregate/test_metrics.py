import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as reference

from stages.aggregate import metrics
from stages.aggregate.votes import combine_repeats
from tests.stages.aggregate.population import make_scored_queries

ANSWERS = st.lists(st.tuples(st.integers(0, 4), st.integers(-1, 4)), min_size=1, max_size=40)


@given(ANSWERS)
def test_metrics_match_scikit_learn(answers):
    true_classes, predicted = np.transpose(answers)
    scored = make_scored_queries(true_classes, predicted)
    classes = sorted({*true_classes, *predicted} - {-1})

    assert metrics.compute_accuracy(scored) == reference.accuracy_score(true_classes, predicted)
    assert metrics.compute_macro_f1(scored) == pytest.approx(
        reference.f1_score(true_classes, predicted, labels=classes, average="macro")
    )
    expected = reference.confusion_matrix(true_classes, predicted, labels=[0, 1, 2, 3, 4, -1])
    assert metrics.compute_confusion_matrix(scored, 5).tolist() == expected[:5].tolist()


def test_metrics_unanswered_queries_are_excluded_only_from_answered_accuracy():
    scored = make_scored_queries([0, 1, 2, 2], [0, 1, -1, -1])

    assert metrics.compute_accuracy(scored) == 0.5
    assert metrics.compute_answered_accuracy(scored) == 1


def test_metrics_without_queries_are_none():
    empty = make_scored_queries([], [])

    assert metrics.compute_accuracy(empty) is None
    assert metrics.compute_macro_f1(empty) is None
    assert not metrics.compute_confusion_matrix(empty, 2).any()
    assert metrics.compute_answered_accuracy(make_scored_queries([0], [-1])) is None
    assert metrics.compute_calibration_error(np.empty(0), np.empty(0, bool)) is None


@given(st.lists(st.tuples(st.integers(0, 5), st.booleans()), max_size=30))
def test_auroc_with_ties_matches_scikit_learn(cases):
    scores, positives = np.transpose([*cases, (2, True), (3, False)])

    assert metrics.compute_auroc(scores / 5, positives == 1) == pytest.approx(
        reference.roc_auc_score(positives, scores)
    )


def test_auroc_with_one_class_is_none():
    assert metrics.compute_auroc(np.array([0.1, 0.9]), np.array([True, True])) is None


def test_calibration_error_opposite_biases_do_not_cancel():
    confidence = np.array([1.0, 1.0, 0.5, 0.5])
    is_correct = np.array([True, False, True, True])

    assert metrics.compute_calibration_error(confidence, is_correct) == 0.5


def test_calibration_error_calibrated_confidence_is_near_zero():
    confidence, uniform = np.random.default_rng(0).random((2, 50_000))

    assert metrics.compute_calibration_error(confidence, uniform < confidence) < 0.01


@pytest.mark.parametrize("threshold", [0.0, 0.55, 0.8, 2.0])
def test_cascade_curve_points_match_direct_evaluation(threshold):
    rng = np.random.default_rng(0)
    confidence = rng.random(500).round(2)
    is_matcher_correct, is_llm_correct = rng.random(500) < confidence, rng.random(500) < 0.7
    is_called = confidence < threshold

    curve = metrics.compute_cascade_curve(
        confidence, is_matcher_correct, is_llm_correct & is_called, is_called
    )

    assert (curve[0].call_fraction, curve[-1].call_fraction) == (0, is_called.mean())
    for point in curve:
        is_below = confidence < point.threshold
        assert point.call_fraction == is_below.mean()
        assert point.accuracy == np.where(is_below, is_llm_correct, is_matcher_correct).mean()


@pytest.mark.parametrize(
    ("class_indices", "expected"),
    [([0, 1, 0], 0), ([None, None, 2], 2), ([0, 1, None], None), ([None], None), ([], None)],
)
def test_combine_repeats_returns_majority_or_none_on_tie(class_indices, expected):
    outcomes = ["unparsed" if index is None else "answered" for index in class_indices]

    outcome, class_index = combine_repeats(outcomes, class_indices, max(len(class_indices), 1))

    assert (outcome == "answered", class_index) == (expected is not None, expected)
