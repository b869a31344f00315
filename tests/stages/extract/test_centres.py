import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import find_peaks

from schemas.settings import ExtractionSettings
from stages.extract.centres import find_centres

ANY_SETTINGS = st.builds(
    ExtractionSettings,
    threshold=st.sampled_from([0, 0.25, 0.6, 1]),
    prominence=st.sampled_from([0, 0.15, 0.25, 0.5, 1]),
    distance=st.sampled_from([1, 2, 5, 12, 1000]),
    centres=st.sampled_from([1, 3, 10, 100]),
)


def find_centre_cells(profiles, **settings):
    centres = find_centres(np.array(profiles, dtype=float), ExtractionSettings(**settings))
    return [
        row[:count].tolist() for row, count in zip(centres.positions, centres.counts, strict=True)
    ]


def find_circular_peaks(profile, settings):
    """Return SciPy's peaks on three periods of `profile`, starting at its highest cell."""
    origin, cell_count = profile.argmax(), len(profile)
    scaled = np.roll(profile, -origin) / profile.max()
    tiled = np.tile(scaled, 3)
    peaks, _ = find_peaks(
        tiled, height=settings.threshold, distance=min(settings.distance, cell_count)
    )
    peaks = np.intersect1d(peaks, find_peaks(tiled, prominence=settings.prominence)[0])
    offsets = peaks[peaks // cell_count == 1] - cell_count
    strongest = offsets[np.argsort(-scaled[offsets])][: settings.centres]
    return ((strongest + origin) % cell_count).tolist()


@given(ANY_SETTINGS, st.integers(0, 2**32), st.integers(3, 400), st.integers(1, 9))
def test_find_centres_random_profiles_equal_circular_scipy_peaks(
    settings, seed, cell_count, smoothing
):
    profiles = np.random.default_rng(seed).rayleigh(size=(6, cell_count + smoothing - 1))
    profiles = np.lib.stride_tricks.sliding_window_view(profiles, smoothing, axis=1).mean(axis=2)

    expected = [find_circular_peaks(profile, settings) for profile in profiles]
    assert find_centre_cells(profiles, **settings.model_dump()) == expected


@given(
    ANY_SETTINGS,
    st.integers(0, 2**32),
    st.integers(1, 200),
    st.sampled_from([2, 5, 21, 10**9]),
    st.integers(1, 200),
)
def test_find_centres_circular_shift_moves_tied_and_flat_peaks(
    settings, seed, cell_count, level_count, shift
):
    profiles = (
        np.random.default_rng(seed).integers(level_count, size=(12, cell_count)).astype(float)
    )
    original = find_centre_cells(profiles, **settings.model_dump())
    shifted = find_centre_cells(np.roll(profiles, shift, axis=1), **settings.model_dump())

    for profile, before, after in zip(profiles, original, shifted, strict=True):
        is_periodic = any((np.roll(profile, lag) == profile).all() for lag in range(1, cell_count))
        assert is_periodic or {(cell + shift) % cell_count for cell in before} == set(after)


@pytest.mark.parametrize(("centre", "width"), [(1, 3), (0, 1.5), (63, 3)])
def test_find_centres_wrapped_return_yields_one_centre(centre, width):
    distances = (np.arange(64) - np.array([[centre], [30]]) + 32) % 64 - 32
    profile = [1, 0.5] @ np.exp(-0.5 * (distances / width) ** 2) + 0.01

    assert find_centre_cells([profile]) == [[centre, 30]]


@pytest.mark.parametrize("height", [1, 0.4], ids=["highest return", "second return"])
def test_find_centres_plateau_with_ripple_returns_one_centre(height):
    profile = np.zeros(64)
    profile[20] = 0.7
    profile[41:56] = height + 0.002 * (np.arange(15) % 5)

    first, second = sorted(find_centre_cells([profile])[0])

    assert first == 20
    assert 41 <= second < 56


@pytest.mark.parametrize(
    ("profile", "expected"),
    [
        pytest.param([9, 1, 1, 1, 1, 1, 1, 5], [0], id="last and first cells are adjacent"),
        pytest.param([0, 4, 4, 4, 4, 0], [2], id="middle of a flat peak"),
        pytest.param([0, 5, 0, 5, 0], [1], id="tie keeps the first return"),
        pytest.param([0, 5, 0, 0, 0, 0, 9, 0, 0, 0], [6, 1], id="minimum distance"),
        pytest.param([0, 5, 0, 0, 0, 0, 9, 0], [6], id="distance is circular"),
        pytest.param([95, 95, 96, 97, 98, 99, 100, 0], [6], id="prominence is circular"),
        pytest.param([3, 3, 3], [], id="flat"),
        pytest.param([0, 0, 0], [], id="all zero"),
    ],
)
def test_find_centres_edge_cases_return_expected_cells(profile, expected):
    assert find_centre_cells([profile]) == [expected]


def test_find_centres_normalises_amplitudes_and_pads_with_zeros():
    profile = np.zeros((1, 30))
    profile[0, [4, 20]] = 10, 40

    centres = find_centres(profile, ExtractionSettings(centres=3))

    assert centres.positions.tolist() == [[20, 4, 0]]
    assert centres.amplitudes.tolist() == [[1, 0.25, 0]]


def test_find_centres_large_block_equals_row_by_row_results():
    profiles = np.random.default_rng(0).rayleigh(size=(60, 5000))

    assert find_centre_cells(profiles) == [find_centre_cells([profile])[0] for profile in profiles]


def test_find_centres_descending_close_peaks_returns_every_third_peak():
    profile = np.zeros(1000)
    profile[1::2] = np.linspace(1, 0.5, 500)

    assert find_centre_cells([profile], centres=1000) == [list(range(1, 996, 6))]


def test_find_centres_empty_block_returns_no_rows():
    assert find_centre_cells(np.empty((0, 256))) == []
