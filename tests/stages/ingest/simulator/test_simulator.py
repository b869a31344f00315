import pickle
from dataclasses import replace

import numpy as np
import pytest

from schemas.dataset import SPEED_OF_LIGHT
from schemas.errors import InputError
from schemas.reading import ReadOptions
from stages.aggregate.audit import audit_dataset
from stages.extract.spectrum import compute_idft, convert_to_range_domain
from stages.ingest.fingerprints import refresh_fingerprint
from stages.ingest.randomness import RowGenerator
from stages.ingest.simulator import simulate_aspect_grid, simulate_flights
from stages.ingest.simulator.airframes import AIRFRAMES, build_scatterers, compute_line_of_sight
from tests.stages.ingest.datasets import read_all_rows


def test_aspect_grid_default_matches_paper():
    data = simulate_aspect_grid()

    assert data.rows.shape == (634_128, 984)
    assert data.resolution_m == pytest.approx(0.15, abs=0.001)
    is_in_class = data.labels == "Sim-Elm"
    azimuth, pitch = data.azimuth_deg[is_in_class], data.pitch_deg[is_in_class]
    points = set(zip(azimuth, pitch, data.polarisation[is_in_class], strict=True))
    assert len(points) == is_in_class.sum() == 1201 * 11 * 4
    assert (azimuth.min(), azimuth.max(), pitch.min(), pitch.max()) == (0, 60, -15, 15)


def test_aspect_grid_sample_is_stratified():
    data = simulate_aspect_grid(40)

    assert np.unique(data.labels, return_counts=True)[1].tolist() == [40] * 12
    assert np.unique(data.polarisation, return_counts=True)[1].tolist() == [120] * 4
    is_in_pool = (data.labels == "Sim-Fir") & (data.polarisation == "VV")
    assert np.diff(data.azimuth_deg[is_in_pool], prepend=0, append=60).max() <= 12


def test_simulated_rows_are_independent_of_batch_and_pickling():
    data = convert_to_range_domain(simulate_aspect_grid(6), ReadOptions())
    indices = np.array([70, 3, 3, 33, 0])

    assert np.array_equal(
        pickle.loads(pickle.dumps(data)).rows[indices], read_all_rows(data)[indices]
    )


def test_aspect_grid_each_argument_changes_sweeps_and_fingerprint():
    datasets = [
        simulate_aspect_grid(2),
        simulate_aspect_grid(2),
        simulate_aspect_grid(3),
        simulate_aspect_grid(2, seed=1),
        simulate_aspect_grid(2, snr_db=0),
    ]

    assert len({data.fingerprint for data in datasets}) == 4
    assert len({read_all_rows(data)[0].tobytes() for data in datasets}) == 4


def test_sweep_equals_sum_of_scatterer_echoes():
    sweeps = simulate_aspect_grid(1, snr_db=100).rows
    row = np.array([7])
    sight = compute_line_of_sight(sweeps.azimuth_deg[row], sweeps.pitch_deg[row])[0]
    scatterers, airframe_index, polarisation = (
        build_scatterers(),
        sweeps.airframe[7],
        sweeps.polarisation[7],
    )
    amplitudes = scatterers.strengths[airframe_index, :, polarisation] * np.exp(
        scatterers.directivity[airframe_index] * (scatterers.facings[airframe_index] @ sight - 1)
    )
    frequencies = 9.5e9 + np.arange(984) * 1e9 / 984
    delays = 2 * (scatterers.positions_m[airframe_index] @ sight) / SPEED_OF_LIGHT
    turns = scatterers.phases[airframe_index, :, polarisation] - np.outer(frequencies, delays)
    expected = np.abs(np.exp(2j * np.pi * turns) @ amplitudes)

    rendered = np.abs(sweeps[row][0])  # magnitude over frequency ignores where the target is
    assert rendered / rendered.max() == pytest.approx(expected / expected.max(), abs=1e-3)


def test_echo_extent_at_zero_azimuth_matches_aircraft_length():
    data = simulate_aspect_grid(1, snr_db=100)
    nose_on = replace(data.rows, azimuth_deg=np.zeros(12), pitch_deg=np.zeros(12))

    profiles = np.abs(compute_idft(nose_on[np.arange(12)], "blackman"))
    for profile, airframe in zip(profiles, AIRFRAMES, strict=True):
        extent_m = np.ptp(np.flatnonzero(profile > 0.003 * profile.max())) * data.resolution_m
        assert extent_m == pytest.approx(airframe.length_m, rel=0.1)


@pytest.mark.parametrize("snr_db", [0, 10])
def test_simulated_noise_matches_requested_snr(snr_db):
    power = (
        np.abs(compute_idft(read_all_rows(simulate_aspect_grid(10, snr_db=snr_db)), "hann")) ** 2
    )
    noise = power[:, :150].mean(axis=1)

    assert np.median(10 * np.log10(power.mean(axis=1) / noise - 1)) == pytest.approx(snr_db, abs=1)


def test_simulated_data_has_no_audit_shortcut():
    assert (
        audit_dataset(convert_to_range_domain(simulate_aspect_grid(60), ReadOptions())).shortcuts
        == ()
    )


def test_flights_interleave_with_constant_class_and_drifting_aspect():
    data = simulate_flights(3, 200, seed=0)

    assert data.track[:4].tolist() == ["flight-1", "flight-2", "flight-3", "flight-1"]
    assert (np.diff(data.time_s) > 0).all()
    assert len(set(data.labels)) == len(set(zip(data.track, data.labels, strict=True))) == 3
    azimuth = data.azimuth_deg[data.track == "flight-2"]
    assert np.abs(np.diff(azimuth)).max() < 0.3
    assert np.ptp(azimuth) > 1


@pytest.mark.parametrize(
    "simulate",
    [
        lambda: simulate_aspect_grid(0),
        lambda: simulate_aspect_grid(60_000),
        lambda: simulate_aspect_grid(1, snr_db=float("nan")),
        lambda: simulate_flights(0, 10, 0),
        lambda: simulate_flights(10**6, 10**6, 0),
    ],
)
def test_simulator_invalid_arguments_raise_error(simulate):
    with pytest.raises(InputError):
        simulate()


def test_row_noise_is_white_circular_gaussian_and_independent_between_rows():
    noise = RowGenerator("test").draw_noise(np.arange(400), 500).astype(np.complex128)
    power = np.abs(noise) ** 2

    assert (power.mean(), np.median(power)) == pytest.approx((1, np.log(2)), abs=0.01)
    for product in (
        noise,
        noise**2,
        noise[1:] * noise[:-1].conj(),
        noise[:, 1:] * noise[:, :-1].conj(),
    ):
        assert abs(product.mean()) < 0.01


def test_refreshed_simulator_fingerprint_matches_released_value():
    fingerprint = refresh_fingerprint(simulate_aspect_grid(1)).fingerprint

    assert fingerprint == "5ac52981256c4dc7e6dd80ce59035dce"
