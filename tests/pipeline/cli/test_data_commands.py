import numpy as np
import pytest

from tests.pipeline.helpers import run_hrrp, run_hrrp_json


def test_extract_orders_centres_by_amplitude_and_adds_range_for_known_bandwidth():
    profile = np.full(64, 0.02)
    profile[[0, 20, 40]] = 1.0, 4.0, 2.0
    np.savez("one.npz", profiles=[profile], labels=["a"])

    (plain,) = run_hrrp_json("extract", "one.npz")["profiles"]
    (measured,) = run_hrrp_json("extract", "one.npz", "--bandwidth", 1e9, "--centres", 1)[
        "profiles"
    ]

    assert plain["label"] == "a"
    assert [tuple(centre.values()) for centre in plain["centres"]] == [
        (20, 1.0, None),
        (40, 0.5, None),
        (0, 0.25, None),
    ]
    assert [centre["range_m"] for centre in measured["centres"]] == [pytest.approx(2.998, abs=1e-3)]


def test_extract_prints_one_json_document_for_many_blocks():
    assert len(run_hrrp_json("extract", "simulated:50")["profiles"]) == 600


def test_converted_spectra_equal_simulated_profiles():
    run_hrrp("simulate", "profiles.npz", "--per-class", 2)
    run_hrrp("simulate", "sweeps.npz", "--per-class", 2, "--spectra")
    run_hrrp("convert", "sweeps.npz", "converted.npz")

    with np.load("profiles.npz") as direct, np.load("converted.npz") as converted:
        assert direct["profiles"].shape == (24, 984)
        assert len(set(direct["labels"])) == 12
        np.testing.assert_allclose(direct["profiles"], converted["profiles"], rtol=1e-4)


def test_simulate_replaces_file_only_with_overwrite(data):
    before = data.read_bytes()

    assert "--overwrite" in run_hrrp("simulate", data, status=2).stderr
    assert data.read_bytes() == before
    run_hrrp("simulate", data, "--per-class", 1, "--overwrite")
    assert data.read_bytes() != before
