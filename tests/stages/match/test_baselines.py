import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from schemas.reading import ReadOptions
from schemas.settings import EpisodeSettings, ExtractionSettings
from stages.extract.centres import find_centres
from stages.extract.spectrum import convert_to_range_domain
from stages.ingest.episodes.sampler import EpisodeSampler
from stages.ingest.files import read_dataset
from stages.ingest.simulator import simulate_aspect_grid
from stages.match.registry import CLASSIFIERS
from tests.stages.ingest.datasets import make_labelled_dataset


def draw_simulated_block(numbers, **settings):
    data = convert_to_range_domain(simulate_aspect_grid(100), ReadOptions())
    return EpisodeSampler(data, EpisodeSettings(**settings)).draw_block(numbers)


def predict_classes(name, block, seed=0):
    centres = find_centres(block.amplitudes, ExtractionSettings())
    scores = CLASSIFIERS[name].score_block(block, centres, seed)
    return scores.class_indices.reshape(len(block.episodes), -1)


def fit_scikit_learn_pipelines(classifier, name, block):
    centres = find_centres(block.amplitudes, ExtractionSettings())
    features = np.hstack([centres.positions, centres.amplitudes])
    features = block.amplitudes if name == "svm-hrrp" else features
    model = make_pipeline(StandardScaler(), classifier)
    for episode in block.episodes:
        model.fit(features[list(episode.supports)], episode.support_classes)
        yield model, features[list(episode.queries)]


@pytest.mark.parametrize("shots", [1, 5])
@pytest.mark.parametrize("name", ["svm-hrrp", "svm-sc"])
def test_svm_matches_scikit_learn_pipeline(name, shots):
    block = draw_simulated_block(range(15), shots=shots, queries=3)

    expected = [
        model.predict(rows) for model, rows in fit_scikit_learn_pipelines(SVC(C=1), name, block)
    ]
    assert np.array_equal(predict_classes(name, block), expected)


@pytest.mark.parametrize("shots", [1, 5])
def test_forest_matches_scikit_learn_where_margin_is_large(shots):
    block = draw_simulated_block(range(3), shots=shots, queries=15)
    fitted = fit_scikit_learn_pipelines(RandomForestClassifier(200, random_state=0), "rf-sc", block)

    probabilities = np.array([model.predict_proba(rows) for model, rows in fitted])
    has_margin = np.diff(np.sort(probabilities))[..., -1] > 0.2
    assert has_margin.sum() > 30
    assert (
        np.mean(
            predict_classes("rf-sc", block)[has_margin] == probabilities.argmax(axis=2)[has_margin]
        )
        > 0.95
    )


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_baseline_predictions_are_independent_of_block_boundaries(name):
    separate = [
        predict_classes(name, draw_simulated_block([number], queries=10))[0] for number in range(3)
    ]

    assert np.array_equal(
        predict_classes(name, draw_simulated_block(range(3), queries=10)), separate
    )


def test_baseline_many_one_shot_classes_emits_no_warning(recwarn):
    data = make_labelled_dataset([f"type {number}" for number in range(30)] * 2)

    predict_classes("svm-hrrp", EpisodeSampler(data, EpisodeSettings(ways=30)).draw_block([0]))

    assert not recwarn.list


@pytest.mark.parametrize(("name", "accuracy"), [("svm-hrrp", 0.73), ("svm-sc", 0.44)])
def test_svm_reaches_reference_accuracy_on_measured_profiles(real_file, name, accuracy):
    block = EpisodeSampler(
        read_dataset(str(real_file), ReadOptions()), EpisodeSettings()
    ).draw_block(range(400))

    truths = [
        [episode.classes.index(truth) for truth in episode.truths] for episode in block.episodes
    ]
    assert np.mean(predict_classes(name, block) == truths) == pytest.approx(accuracy, abs=0.04)
