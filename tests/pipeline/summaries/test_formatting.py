from types import SimpleNamespace

from pipeline.summaries.formatting import describe_significance


def test_describe_significance_forecasts_only_with_enough_queries():
    small, large = (
        SimpleNamespace(significant=False, n=n, episodes_to_settle=200) for n in (1, 300)
    )

    assert describe_significance(small) == "not significant: too few queries"
    assert describe_significance(large) == "not significant: about 200 episodes are needed"
