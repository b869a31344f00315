import numpy as np
import pytest

from schemas.settings import EpisodeSettings
from stages.ingest.episodes.conditions import apply_conditions, measure_added_noise
from stages.views import compute_digest
from tests.stages.ingest.datasets import make_dataset, read_all_rows

CONTROLLED = EpisodeSettings(protocol="controlled")


def make_single_return(snr_db, row_count=400):
    """Return `row_count` profiles of unit-power noise with a single return in cell 10."""
    noise = np.random.default_rng(0).normal(size=(row_count, 512, 2)) @ [1, 1j] / np.sqrt(2)
    noise[:, 10] += np.sqrt(512 * 10 ** (snr_db / 10))
    return make_dataset(np.abs(noise))


def measure_median_snr_db(dataset):
    power = np.abs(read_all_rows(dataset)) ** 2
    noise = np.median(power, axis=1) / np.log(2)
    return 10 * np.log10(np.median(power.mean(axis=1) / noise - 1))


def test_apply_conditions_default_settings_returns_input():
    data = make_single_return(20)

    assert apply_conditions(data, EpisodeSettings()) is data


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (CONTROLLED, 3),
        (EpisodeSettings(snr_db=0), 0),
        (EpisodeSettings(protocol="controlled", snr_db=10), 10),
    ],
)
@pytest.mark.parametrize("snr_db", [13, 30])
def test_apply_conditions_any_input_snr_reaches_requested_snr(snr_db, settings, expected):
    noisy = apply_conditions(make_single_return(snr_db), settings)

    assert measure_median_snr_db(noisy) == pytest.approx(expected, abs=0.2)


def test_apply_conditions_input_below_requested_snr_returns_unchanged_rows():
    data = make_single_return(5)

    assert np.array_equal(
        read_all_rows(apply_conditions(data, EpisodeSettings(snr_db=20))), data.rows
    )


def test_controlled_protocol_shifts_up_to_20_cells_and_scales_up_to_20_db():
    data = make_single_return(0)
    shifted = np.abs(read_all_rows(apply_conditions(data, CONTROLLED)))

    assert set(shifted.argmax(axis=1)) == {(10 + shift) % 512 for shift in range(-20, 21)}
    gain_db = 20 * np.log10(shifted.max(axis=1) / data.rows.max(axis=1))
    assert (gain_db.min(), gain_db.max()) == pytest.approx((-20, 20), abs=0.5)


def test_apply_conditions_rows_are_independent_of_batch():
    data = apply_conditions(make_single_return(20, row_count=9), CONTROLLED)
    indices = np.array([8, 2, 2])

    assert np.array_equal(data.rows[indices], read_all_rows(data)[indices])


def test_added_noise_differs_by_seed_row_and_dataset():
    profile = make_single_return(20, row_count=1).rows
    twice, thrice = make_dataset(profile.repeat(2, axis=0)), make_dataset(profile.repeat(3, axis=0))
    views = [
        apply_conditions(data, EpisodeSettings(snr_db=0, seed=seed))
        for data, seed in [(twice, 0), (twice, 1), (thrice, 0)]
    ]

    assert len({row.tobytes() for view in views for row in read_all_rows(view)}) == 7
    assert len({dataset.fingerprint for dataset in [twice, *views]}) == 4


def test_added_noise_padded_rows_reach_snr_and_preserve_padding():
    padded = make_dataset(np.pad(make_single_return(20).rows, ((0, 0), (200, 600))))

    noisy = read_all_rows(apply_conditions(padded, EpisodeSettings(snr_db=3)))

    assert measure_median_snr_db(make_dataset(noisy[:, 200:712])) == pytest.approx(3, abs=0.2)
    assert np.count_nonzero(noisy) == 400 * 512


@pytest.mark.parametrize(
    ("clean_count", "snr_db", "text"),
    [(40, 10, "down to an SNR of 10 dB"), (10, 0, "to 25.0% of"), (0, 0, "no noise added")],
)
def test_measure_added_noise_reports_snr_reached(clean_count, snr_db, text):
    clean, noisy = (
        make_single_return(20, clean_count).rows,
        make_single_return(0, 40 - clean_count).rows,
    )
    data, settings = make_dataset(np.vstack([clean, noisy])), EpisodeSettings(snr_db=10)

    added, view = measure_added_noise(data, settings), apply_conditions(data, settings)

    assert added.snr_reached_db == pytest.approx(snr_db, abs=0.5)
    assert added.noise_added_fraction == clean_count / 40
    assert text in view.reading
    assert ("10 dB" in view.reading) == (snr_db == 10)
    released_step = "noise added down to an SNR of 10 dB (seed 0)"
    assert view.fingerprint == compute_digest(data.fingerprint, released_step)


def test_measure_added_noise_returns_none_without_added_noise():
    assert measure_added_noise(make_single_return(20, 4), EpisodeSettings()) is None
