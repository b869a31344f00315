from dataclasses import replace

import numpy as np

from schemas.settings import ExtractionSettings
from stages.extract.centres import find_centres
from stages.match.matcher import explain_match, match_block
from tests.stages.match.matcher.factories import make_block, make_episode


def explain_query(supports, classes, query, **overrides):
    """Return the explanation for `supports` and `query`, given as return cells, strongest first."""
    amplitudes = np.zeros((len(supports) + 1, 128))
    for row, cells in zip(amplitudes, [*supports, query], strict=True):
        row[cells] = np.linspace(1, 0.6, len(cells))
    episode = make_episode(range(len(supports)), classes, [len(supports)])
    block = make_block(amplitudes, episode)
    matches = replace(match_block(block)[0], **{k: np.array([v]) for k, v in overrides.items()})
    return explain_match(block, find_centres(amplitudes, ExtractionSettings()), episode, matches, 0)


def test_explain_match_lists_shift_matched_returns_and_differences():
    text = explain_query([[40, 50, 90], [40, 50, 70]], [0, 1], [47, 57, 77])

    best, second = text.split("Next is ")
    assert best.startswith("Closest is B")
    assert "similarity 1.00 at a shift of +7 cells" in best
    assert "within 2 cells: 3 of 3, at cells 47, 57, 77." in best
    assert second.startswith("A")
    assert "misses the query at cell 77;" in second
    assert "the query lacks, at cell 97." in second


def test_explain_match_pairs_returns_across_profile_end():
    text = explain_query([[40, 50, 70], [10, 90]], [0, 1], [120, 2, 22])

    assert "shift of -48 cells" in text
    assert "at cells 2, 22, 120." in text


def test_explain_match_numbers_supports_within_class():
    text = explain_query([[10, 90], [20, 26], [40, 50, 70]], [0, 1, 0], [40, 50, 70])

    assert text.startswith("Closest is A")
    assert "whose support 2 has similarity 1.00" in text


def test_explain_match_reports_nearest_support_in_second_class():
    text = explain_query([[40, 50], [40, 70]], [0, 1], [40, 50], probabilities=[0.4, 0.6])

    assert text.startswith("Closest is B (probability 0.60)")
    assert "that one support is closer" in text


def test_explain_match_identical_supports_reports_tie():
    assert "nothing tells the two apart" in explain_query([[40, 50], [40, 50]], [0, 1], [40, 50])


def test_explain_match_high_novelty_reports_unknown_class():
    text = explain_query([[40, 50], [40, 70]], [0, 1], [40, 50], novelty=0.9)

    assert text.endswith("none of them with probability 0.90.")


def test_explain_match_single_class_omits_second_class():
    assert "Next" not in explain_query([[40, 50]], [0], [40, 50])


def test_explain_match_without_matching_returns_lists_no_cells():
    text = explain_query([[40, 50]], [0], [40, 50], shifts=[30])

    assert "No single return matches" in text
