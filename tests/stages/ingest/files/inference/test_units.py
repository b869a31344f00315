"""Units that headings state, and magnitudes of sweeps that have no phase."""

import numpy as np
import pytest

from tests.stages.ingest.files.samples import (
    ECHOES,
    PROFILES,
    get_all_rows,
    get_error_message,
    read_source,
    save_mat,
    save_table,
)

POINTS = np.arange(48)
FREQUENCIES_GHZ = 8 + 0.05 * POINTS
SWEEP = np.exp(-2j * np.pi * POINTS * 10 / 48) + 0.6 * np.exp(-2j * np.pi * POINTS * 25 / 48)
MAGNITUDE, DECIBELS, PHASE = abs(SWEEP), 20 * np.log10(abs(SWEEP)), np.angle(SWEEP, deg=True)


def save_columns(directory, header, *columns):
    rows = [header.split(",")] * bool(header) + np.column_stack(columns).tolist()
    return save_table(directory / "data.csv", rows)


@pytest.mark.parametrize("header", ["", "x,Mag"])
@pytest.mark.parametrize(
    ("values", "scale"), [(MAGNITUDE, None), (DECIBELS, None), (DECIBELS, "db")]
)
def test_magnitudes_with_unnamed_axis_are_rejected(tmp_path, header, values, scale):
    path = save_columns(tmp_path, header, FREQUENCIES_GHZ, values)
    assert "need their phase" in get_error_message(path, scale=scale)


@pytest.mark.parametrize("start_m", [0, 8, 1000])
def test_profile_with_unnamed_range_axis_is_read(tmp_path, start_m):
    path = save_columns(tmp_path, "", start_m + 0.05 * POINTS, PROFILES[0])
    np.testing.assert_allclose(get_all_rows(read_source(path)), PROFILES[:1])


def test_flat_profile_with_range_domain_option_is_read(tmp_path):
    path = save_columns(tmp_path, "", FREQUENCIES_GHZ, MAGNITUDE)
    np.testing.assert_allclose(get_all_rows(read_source(path, domain="range")), [MAGNITUDE])


def test_magnitudes_with_frequency_variable_are_rejected_only_if_flat(tmp_path):
    path = save_mat(tmp_path / "data.mat", rcs=[MAGNITUDE] * 3, freq=FREQUENCIES_GHZ * 1e9)
    assert "needs the phase" in get_error_message(path)
    assert len(read_source(path, domain="range")) == 3
    save_mat(path, hrrp=PROFILES, freq=FREQUENCIES_GHZ * 1e9)
    np.testing.assert_allclose(get_all_rows(read_source(path)), PROFILES)


@pytest.mark.parametrize(
    ("header", "first", "second"),
    [
        ("Mag (dBW),Phase", DECIBELS, PHASE),
        ("Mag (dBµV/m),Phase", DECIBELS, PHASE),
        ("Magnitude (dBFS),Phase", DECIBELS, PHASE),
        ("Mag (mW),Phase", MAGNITUDE**2, PHASE),
        ("|S21|^2,Phase", MAGNITUDE**2, PHASE),
        ("Amplitud,Fase", MAGNITUDE, PHASE),
        ("imaginaire,réel", SWEEP.imag, SWEEP.real),
    ],
)
def test_components_with_heading_units_are_converted(tmp_path, header, first, second):
    path = save_columns(tmp_path, f"Freq (GHz),{header}", FREQUENCIES_GHZ, first, second)
    np.testing.assert_allclose(get_all_rows(read_source(path)), [SWEEP])


@pytest.mark.parametrize("heading", ["Phase (cycles)", "Phase (mrad)", "Phase/pi"])
def test_unsupported_phase_unit_is_rejected(tmp_path, heading):
    path = save_columns(tmp_path, f"f (GHz),Mag,{heading}", FREQUENCIES_GHZ, MAGNITUDE, PHASE / 360)
    assert "unsupported unit" in get_error_message(path)


@pytest.mark.parametrize("title", ["! Aspect angle (deg): {}", "# φ = {}", "Azimut = {}"])
def test_block_titles_with_angles_set_azimuths(tmp_path, title):
    rows = np.column_stack([FREQUENCIES_GHZ, SWEEP.real, SWEEP.imag]).tolist()
    blocks = [[[title.format(angle)], ["Freq (GHz)", "Re", "Im"], *rows] for angle in (0, 10)]
    path = save_table(tmp_path / "data.csv", blocks[0] + blocks[1])
    assert read_source(path).azimuth_deg.tolist() == [0, 10]


@pytest.mark.parametrize("axis", ["Range/m", "Downrange (m)", "Delay (ns)"])
@pytest.mark.parametrize("heading", ["Amplitude/dB", "Magnitude (dB)"])
def test_profile_heading_with_db_unit_sets_scale(tmp_path, axis, heading):
    path = save_columns(tmp_path, f"{axis},{heading}", 0.1 * POINTS, 20 * np.log10(PROFILES[0]))
    np.testing.assert_allclose(get_all_rows(read_source(path)), PROFILES[:1])


@pytest.mark.parametrize("axis", ["Time/ns", "Delay (ns)", "x (m)"])
@pytest.mark.parametrize("start", [0, 5])
def test_components_with_delay_axis_are_read_as_one_profile(tmp_path, axis, start):
    echo = ECHOES[0]
    path = save_columns(tmp_path, f"{axis},Re,Im", start + 0.1 * POINTS, echo.real, echo.imag)
    dataset = read_source(path)
    assert "1 profile of 48 cells" in dataset.reading
    np.testing.assert_allclose(abs(get_all_rows(dataset)), PROFILES[:1])


def test_columns_with_different_scales_are_rejected(tmp_path):
    columns = 0.1 * POINTS, PROFILES[0], 60 + 20 * np.log10(PROFILES[0])
    path = save_columns(tmp_path, "range (m),Amplitude,Amplitude (dB)", *columns)
    assert "different scales" in get_error_message(path)
    dataset = read_source(path, data_columns="2:2", scale="amplitude")
    np.testing.assert_allclose(get_all_rows(dataset), PROFILES[:1])
