import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from stages.extract.envelope import find_envelopes


def make_profile(returns, cell_count=256, noise=0.03, seed=0):
    samples = np.random.default_rng(seed).normal(0, noise, (cell_count, 2)) @ [1, 1j]
    samples[list(returns)] += list(returns.values())
    return np.abs(samples)[None]


def find_extent(amplitudes):
    envelopes = find_envelopes(amplitudes)
    return int(envelopes.starts[0]), int(envelopes.lengths[0])


@pytest.mark.parametrize("noise", [0, 0.01, 0.04])
def test_find_envelopes_separate_returns_yield_one_extent(noise):
    start, length = find_extent(make_profile({100: 1, 112: 0.5, 140: 0.4}, noise=noise))

    assert (start, length) == pytest.approx((100, 41), abs=3)


def test_find_envelopes_long_target_with_peak_at_one_end_returns_full_extent():
    returns = dict.fromkeys(range(20, 200, 10), 0.4) | {10: 1}

    assert find_extent(make_profile(returns, noise=0)) == (10, 181)


def test_find_envelopes_weak_extended_target_is_located():
    weak_returns = dict.fromkeys(range(60, 120), 0.09)

    extents = [find_extent(make_profile(weak_returns, seed=seed)) for seed in range(20)]

    assert np.median(extents, axis=0) == pytest.approx((60, 60), abs=3)


@given(st.integers(0, 255), st.sampled_from([1e-200, 0.25, 1e200]))
def test_find_envelopes_shift_moves_start_and_gain_has_no_effect(shift, gain):
    amplitudes = make_profile({100: 1, 112: 0.5, 140: 0.4})
    start, length = find_extent(amplitudes)

    assert find_extent(gain * np.roll(amplitudes, shift)) == ((start + shift) % 256, length)


def test_sum_power_counts_from_start_and_is_zero_outside_target():
    envelopes = find_envelopes(make_profile({100: 1, 110: 0.5}, noise=0))
    starts = np.array([[-50, 0, 10, 11]])

    before, nose, tail, after = envelopes.sum_power(np.array([0]), starts, starts + 1)[0]

    assert (before, after) == (0, 0)
    assert tail / nose == pytest.approx(0.25, abs=0.01)


@given(arrays(float, array_shapes(min_dims=2, max_dims=2, max_side=20), elements=st.floats(0, 1e9)))
def test_find_envelopes_any_row_returns_valid_extent_independent_of_other_rows(amplitudes):
    envelopes, cell_count = find_envelopes(amplitudes), amplitudes.shape[1]

    assert all(0 <= start < cell_count for start in envelopes.starts)
    assert all(1 <= length <= cell_count for length in envelopes.lengths)
    assert find_extent(amplitudes[-1:]) == (envelopes.starts[-1], envelopes.lengths[-1])


def test_find_envelopes_sparse_long_target_includes_outer_returns():
    rng = np.random.default_rng(0)
    profiles = 0.04 * rng.rayleigh(size=(50, 128))
    profiles[:, [20, 55, 95]] += rng.uniform(0.6, 1, (50, 3))

    lengths = find_envelopes(profiles).lengths

    assert lengths.min() >= 76
    assert np.median(lengths) <= 78
