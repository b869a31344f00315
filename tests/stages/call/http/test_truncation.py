import random

import pytest

from schemas.calls import Usage
from stages.call.http.truncation import PromptTruncationDetector


def detect_truncations(sizes, get_reported_count):
    detector = PromptTruncationDetector()
    return [detector.detect_truncation(Usage(get_reported_count(size), 1), size) for size in sizes]


@pytest.mark.parametrize(
    ("get_reported_count", "sizes"),
    [
        (lambda size: min(size, 4096), [1000, 4000, 6000, 9000]),
        (lambda size: min(size, 512), [100, 400, 1500, 1500]),
        (lambda size: size if size <= 4096 else 2050, [1000, 4000, 4200, 9000]),
        (lambda size: min(size, 3000), [1000, 3100, 6000, 9000]),
    ],
    ids=["usual window", "small window", "half the window", "odd window"],
)
def test_detector_with_truncated_prompts_reports_truncation(get_reported_count, sizes):
    assert detect_truncations(sizes, get_reported_count) == [False, False, True, True]


@pytest.mark.parametrize("fixed_count", [0, 1, 10, 100, 128, 250, 500, 1000, 1234])
def test_detector_with_fixed_token_count_reports_no_truncation(fixed_count):
    assert not any(detect_truncations(range(200, 20_000, 50), lambda _: fixed_count))


@pytest.mark.parametrize("ratio", [0.3, 0.5, 0.8, 1.3])
def test_detector_with_proportional_token_count_reports_no_truncation(ratio):
    sizes = random.Random(0).choices(range(500, 12_000), k=5000)

    assert not any(detect_truncations(sizes, lambda size: int(size * ratio)))


def test_detector_with_uncounted_cached_prefix_reports_no_truncation():
    counts = iter([5000, *random.Random(0).choices(range(1, 5000), k=20_000)])

    assert not any(detect_truncations([5000] * 20_000, lambda _: next(counts)))
