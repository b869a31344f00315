import json
from dataclasses import asdict

import numpy as np
import pytest

from stages.aggregate.paired import Ranking, compare_models
from tests.stages.aggregate.population import (
    Design,
    make_scored_queries_from_mask,
    measure_family_wise_error,
    simulate_run,
)


def make_model(accuracy, query_count=2000, seed=0):
    return make_scored_queries_from_mask(
        np.random.default_rng(seed).permutation(query_count) < accuracy * query_count
    )


def make_five_point_pair(query_count, **clusters):
    """Return two models 5 accuracy points apart that disagree on 30% of `query_count` queries."""
    residues = np.arange(query_count) % 40
    return {
        "a": make_scored_queries_from_mask(residues >= 5, **clusters),
        "b": make_scored_queries_from_mask((residues < 5) | (residues >= 12), **clusters),
    }


def test_compare_models_ties_similar_accuracies_and_separates_low_accuracy():
    ranking = compare_models(
        {
            "poor": make_model(0.5),
            "close": make_model(0.79, seed=1),
            "top": make_model(0.8),
        }
    )

    assert ranking.best == "top"
    assert ranking.tied_with_best == ("top", "close")
    assert [(pair.better, pair.worse, pair.significant) for pair in ranking.differences] == [
        ("top", "close", False),
        ("top", "poor", True),
        ("close", "poor", True),
    ]
    assert ranking.differences[1].difference == pytest.approx(0.3)
    json.dumps(asdict(ranking), allow_nan=False)


def test_compare_models_detects_small_paired_difference():
    (pair,) = compare_models({"a": make_model(0.71), "b": make_model(0.7)}).differences

    assert pair.significant


def test_compare_models_interval_and_p_value_agree_with_significance():
    models = {str(seed): make_model(0.6 + seed / 100, seed=seed) for seed in range(12)}

    pairs = compare_models(models).differences

    assert {pair.significant for pair in pairs} == {True, False}
    for pair in pairs:
        assert pair.significant == (pair.ci95[0] > 0) == (pair.p_value < 0.05)


def test_compare_models_more_models_increase_bonferroni_correction():
    pair = make_five_point_pair(600)
    others = {str(seed): make_model(0.3, 600, seed) for seed in range(10)}

    assert compare_models(pair).tied_with_best == ("a",)
    assert compare_models(pair | others).tied_with_best == ("a", "b")


def test_compare_models_partial_model_uses_common_queries():
    indices = np.arange(1000)
    whole = make_scored_queries_from_mask(indices < 700)
    partial = make_scored_queries_from_mask(indices % 5 > 0).select_rows(indices[:500])

    ranking = compare_models({"partial": partial, "whole": whole})

    (pair,) = ranking.differences
    assert (pair.better, pair.n, pair.difference) == ("whole", 500, pytest.approx(0.2))
    assert ranking.tied_with_best == ("whole",)


def test_compare_models_incomplete_model_does_not_affect_ranking():
    models = {"a": make_model(0.7), "b": make_model(0.7), "partial": make_model(1.0)}

    ranking = compare_models(models, incomplete={"partial"})

    assert (ranking.best, ranking.tied_with_best) == ("a", ("a", "b"))
    assert len(ranking.differences) == 3


def test_compare_models_without_common_queries_has_no_differences():
    scored, empty = make_model(0.5, 10), make_scored_queries_from_mask([])
    halves = {"a": scored.select_rows(np.arange(5)), "b": scored.select_rows(np.arange(5, 10))}

    assert compare_models({"empty": empty}) == Ranking(None, (), ())
    assert compare_models({"empty": empty, "scored": scored}) == Ranking("scored", ("scored",), ())
    assert compare_models(halves).differences == ()


def test_compare_models_identical_answers_have_no_forecast():
    (pair,) = compare_models({"a": make_model(0.7), "b": make_model(0.7)}).differences

    assert (pair.difference, pair.p_value, pair.episodes_to_settle) == (0, 1, None)


def test_compare_models_single_episode_is_not_significant():
    clusters = {"episode": np.zeros(30, int)}
    models = {
        "a": make_scored_queries_from_mask(np.ones(30), **clusters),
        "b": make_scored_queries_from_mask(np.zeros(30), **clusters),
    }

    assert compare_models(models).tied_with_best == ("a", "b")


def test_compare_models_five_point_difference_forecasts_940_episodes():
    (pair,) = compare_models(make_five_point_pair(200)).differences

    assert not pair.significant
    assert pair.episodes_to_settle == pytest.approx(940, rel=0.03)


def test_compare_models_five_point_difference_on_forty_profiles_has_no_forecast():
    (pair,) = compare_models(
        make_five_point_pair(20_000, profile=np.arange(20_000) % 40)
    ).differences

    assert not pair.significant
    assert pair.episodes_to_settle is None


def test_compare_models_is_independent_of_input_order():
    rng = np.random.default_rng(0)
    models = simulate_run(Design(100, 60), rng, model_count=3)
    shuffled = {name: models[name].select_rows(rng.permutation(300)) for name in reversed(models)}

    assert compare_models(shuffled) == compare_models(models)


def test_compare_models_equal_accuracies_bounds_family_wise_error_rate():
    assert measure_family_wise_error(Design(500, 90), model_count=4, run_count=200) <= 0.08
