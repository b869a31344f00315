import numpy as np
import pytest

from schemas.reading import ReadOptions
from stages.extract.spectrum import compute_idft, convert_to_range_domain
from tests.stages.ingest.datasets import make_dataset, read_all_rows

SWEEPS = np.random.default_rng(0).normal(size=(3, 24, 2)) @ [1, 1j]


def test_compute_idft_equals_paper_equation_1():
    indices = np.arange(24)
    kernel = np.exp(2j * np.pi * np.outer(indices, indices) / 24) / np.sqrt(24)

    assert compute_idft(SWEEPS) == pytest.approx(SWEEPS @ kernel)


def test_compute_idft_zero_padding_interpolates():
    assert compute_idft(SWEEPS, zero_pad=4)[:, ::4] == pytest.approx(compute_idft(SWEEPS))


@pytest.mark.parametrize(
    ("window", "sidelobe_db"),
    [("none", -13), ("taylor", -30), ("hann", -31.5), ("hamming", -42.5), ("blackman", -58)],
)
def test_compute_idft_window_has_expected_peak_sidelobe_level(window, sidelobe_db):
    profile = np.abs(compute_idft(np.ones(128), window, zero_pad=16))[:1024]
    first_null = np.argmax(np.diff(profile) > 0)

    assert 20 * np.log10(profile[first_null:].max() / profile[0]) == pytest.approx(
        sidelobe_db, abs=1
    )


def test_convert_to_range_domain_sweeps_returns_profiles_and_records_step():
    sweeps = make_dataset(SWEEPS, domain="frequency", resolution_m=0.3)

    profiles = convert_to_range_domain(sweeps, ReadOptions(window="hann", zero_pad=2))

    assert np.array_equal(read_all_rows(profiles), compute_idft(SWEEPS, "hann", 2))
    assert (profiles.domain, profiles.cell_count, profiles.resolution_m) == ("range", 48, 0.15)
    assert "IDFT, hann window, zero-padded x2" in profiles.reading
    assert (
        profiles.fingerprint != convert_to_range_domain(sweeps, ReadOptions(zero_pad=2)).fingerprint
    )


def test_convert_to_range_domain_bandwidth_sets_resolution():
    sweeps = make_dataset(SWEEPS, domain="frequency")

    assert convert_to_range_domain(sweeps, ReadOptions()).resolution_m is None
    profiles = convert_to_range_domain(sweeps, ReadOptions(bandwidth=400e6))
    assert profiles.resolution_m == pytest.approx(0.3747, abs=1e-4)


def test_convert_to_range_domain_range_profiles_returns_same_dataset():
    profiles = make_dataset(SWEEPS)

    assert convert_to_range_domain(profiles, ReadOptions()) is profiles
