import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from stages.aggregate.intervals import compute_accuracy_interval
from tests.stages.aggregate.population import (
    Design,
    make_scored_queries_from_mask,
    measure_coverage,
    simulate_run,
)


def compute_width(scored):
    low, high = compute_accuracy_interval(scored)
    return high - low


def test_interval_without_queries_is_none():
    assert compute_accuracy_interval(make_scored_queries_from_mask([])) is None


@given(st.lists(st.tuples(st.booleans(), st.integers(0, 4), st.integers(0, 5)), min_size=1))
def test_interval_contains_estimate_and_has_positive_width(queries):
    is_correct, episode, profile = np.transpose(queries)
    supports = 6 + episode[:, None] % 2

    low, high = compute_accuracy_interval(
        make_scored_queries_from_mask(
            is_correct, episode=episode, profile=profile, supports=supports
        )
    )

    assert 0 <= low <= is_correct.mean() <= high <= 1
    assert high - low > 0.1


@pytest.mark.parametrize("correct_count", [0, 700, 1000])
def test_interval_independent_queries_equals_wilson(correct_count):
    expected = binomtest(correct_count, 1000).proportion_ci(method="wilson")

    interval = compute_accuracy_interval(
        make_scored_queries_from_mask(np.arange(1000) < correct_count)
    )

    assert interval == pytest.approx(tuple(expected), abs=2e-4)


@pytest.mark.parametrize("cluster_field", ["episode", "profile", "supports"])
def test_interval_clustered_queries_count_as_one_sample(cluster_field):
    cluster = np.repeat(np.arange(100), 50)
    clusters = {cluster_field: 5000 + cluster[:, None] if cluster_field == "supports" else cluster}

    repeated = make_scored_queries_from_mask(cluster < 70, **clusters)

    assert compute_width(repeated) == pytest.approx(
        compute_width(make_scored_queries_from_mask(np.arange(100) < 70)), rel=0.05
    )


def test_interval_perfect_score_on_thirty_profiles_has_lower_bound_below_90_percent():
    low, _ = compute_accuracy_interval(
        make_scored_queries_from_mask(np.ones(30_000), profile=np.arange(30_000) % 30)
    )

    assert 0.85 < low < 0.9


def test_interval_is_independent_of_query_order():
    rng = np.random.default_rng(0)
    scored = simulate_run(Design(200, 60, shots=2, query_count=2), rng)["model 0"]

    assert compute_accuracy_interval(
        scored.select_rows(rng.permutation(len(scored)))
    ) == compute_accuracy_interval(scored)


@pytest.mark.parametrize(
    "design",
    [
        Design(300, 30),
        Design(200, 200, shots=5),
        Design(200, 72, class_count=12),
        Design(100, 6000),
    ],
    ids=str,
)
def test_interval_simulated_runs_have_nominal_coverage_and_width(design):
    _, coverage, relative_width = measure_coverage(design, run_count=300)

    assert coverage >= 0.92
    assert relative_width < 1.3
