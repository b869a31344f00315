import numpy as np
import pytest

import pipeline
from tests.pipeline.helpers import make_aircraft, run_single_result

PROFILES, LABELS = make_aircraft()


def test_evaluate_on_arrays_matches_command(data):
    summary = pipeline.evaluate(PROFILES, LABELS, models=["matcher"], episodes=20, out="api")

    command = run_single_result("eval", data, "--model", "matcher", "--episodes", 20)
    assert list(summary.results[0].ci95) == command["ci95"]
    assert pipeline.results("api") == summary


async def test_classify_inside_running_event_loop_succeeds():
    queries, expected_labels = make_aircraft(1, seed=4)

    predictions = pipeline.classify(queries, PROFILES, LABELS)

    assert [prediction.label for prediction in predictions] == expected_labels.tolist()
    assert await pipeline.classify_async(queries, PROFILES, LABELS) == predictions


async def test_evaluate_accepts_llm_as_entrant(mock):
    model = pipeline.Entrant(name="openai/m", base_url=mock.get_base_url())
    settings = pipeline.Settings(shots=2, prompt="paper")

    summary = await pipeline.evaluate_async(
        PROFILES, LABELS, models=[model], settings=settings, episodes=2
    )

    assert summary.results[0].outcomes["answered"] == len(mock.requests) == 6


def test_extract_accepts_single_profile():
    (profile,) = pipeline.extract([0.0, 0.1, 2.0, 0.1, 0.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0])

    assert [centre.position for centre in profile.centres] == [2, 8]


def test_evaluate_raises_input_error_for_nan():
    corrupted = PROFILES.copy()
    corrupted[3, 5] = np.nan

    with pytest.raises(pipeline.InputError, match="NaN"):
        pipeline.evaluate(corrupted, LABELS)
