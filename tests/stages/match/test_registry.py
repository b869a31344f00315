import numpy as np

import pipeline
from stages.match.classifier import Classifier, Scores
from stages.match.registry import CLASSIFIERS
from tests.pipeline.helpers import make_aircraft


class NearestReturnCount(Classifier):
    """A classifier that selects the support with the closest count of strong cells."""

    outputs = frozenset({"probabilities"})

    def fit(self, features, class_indices, seed=()):
        def count_returns(rows):
            return (rows > 0.4 * rows.max(axis=1, keepdims=True)).sum(axis=1)

        def score_queries(queries):
            distances = np.abs(count_returns(queries)[:, None] - count_returns(features))
            chosen = class_indices[distances.argmin(axis=1)]
            return Scores(chosen, probabilities=np.eye(class_indices.max() + 1)[chosen])

        return score_queries


def test_registered_classifier_runs_in_evaluate_and_classify(monkeypatch, tmp_path):
    monkeypatch.setitem(CLASSIFIERS, "return-count", NearestReturnCount())
    profiles, labels = make_aircraft()

    summary = pipeline.evaluate(profiles, labels, models=["return-count"], out=tmp_path / "run")
    (prediction,) = pipeline.classify(profiles[:1], profiles[1:], labels[1:], model="return-count")

    assert summary.results[0].accuracy > 0.95
    assert summary.results[0].calibration_error < 0.05
    assert (prediction.label, prediction.confidence) == (labels[0], 1)
