import numpy as np
import pandas as pd
import pytest

from tests.stages.ingest.files.samples import (
    ECHOES,
    LABELS,
    assert_dataset_equal,
    get_error_message,
    read_source,
)

SWEEP = ECHOES[0] / 100
FREQUENCIES_HZ = 9.5e9 + np.arange(48) * 1e9 / 48
RI = (SWEEP.real, SWEEP.imag)
MA = (np.abs(SWEEP), np.angle(SWEEP, deg=True))
DB = (20 * np.log10(MA[0]), MA[1])
ZEROS = (np.zeros(48), np.zeros(48))


def save_columns(path, header, *columns, footer=""):
    delimiter = "," if path.suffix == ".csv" else " "
    np.savetxt(path, np.c_[columns], delimiter=delimiter, header=header, footer=footer, comments="")
    return path


def assert_sweep_equal(dataset):
    assert_dataset_equal(dataset, SWEEP[None], None)
    assert (dataset.domain, dataset.resolution_m) == ("frequency", pytest.approx(0.1498962))


@pytest.mark.parametrize(
    ("name", "header", "columns"),
    [
        ("a.s1p", "! VNA\n# Hz S RI R 50", (FREQUENCIES_HZ, *RI)),
        ("a.S1P", "# GHz S MA R 50", (FREQUENCIES_HZ / 1e9, *MA)),
        ("a.s1p", "# MHZ S DB R 50", (FREQUENCIES_HZ / 1e6, *DB)),
        ("a.s2p", "# Hz S RI R 50", (FREQUENCIES_HZ, *ZEROS, *RI, *ZEROS, *ZEROS)),
        ("a.csv", "", (FREQUENCIES_HZ, *RI)),
        ("a.csv", "f,magnitude,angle", (FREQUENCIES_HZ, *MA)),
        ("a.csv", "frequency,real,imaginary", (FREQUENCIES_HZ, *RI)),
        ("a.csv", "freq[Hz],re:Trc1_S21,im:Trc1_S21", (FREQUENCIES_HZ, *RI)),
        ("a.csv", "Freq (GHz),S21 Mag (dB),S21 Phase (deg)", (FREQUENCIES_HZ / 1e9, *DB)),
        ("a.csv", "Frequency,Magnitude,Phase\nMHz,dB,deg", (FREQUENCIES_HZ / 1e6, *DB)),
        ("a.csv", "Points,48\nFrequency, Formatted Data, Formatted Data", (FREQUENCIES_HZ, *RI)),
    ],
)
def test_sweep_file_provides_values_and_resolution(tmp_path, name, header, columns):
    assert_sweep_equal(read_source(save_columns(tmp_path / name, header, *columns)))


def test_sweep_between_begin_and_end_markers_is_read(tmp_path):
    header = "!CSV A.01.01\n!Date: May 3, 2024\n\nBEGIN CH1_DATA\nFreq(Hz),S11(REAL),S11(IMAG)"

    assert_sweep_equal(
        read_source(save_columns(tmp_path / "a.csv", header, FREQUENCIES_HZ, *RI, footer="END"))
    )


def test_multiple_traces_require_channel_option(tmp_path):
    path = save_columns(
        tmp_path / "a.s2p", "# Hz S RI R 50", FREQUENCIES_HZ, *RI[::-1], *RI, *MA, *DB
    )

    assert "--channel" in get_error_message(path)
    assert_sweep_equal(read_source(path, channel="s21"))


def test_sweep_with_missing_frequency_is_rejected(tmp_path):
    columns = np.delete([FREQUENCIES_HZ, *RI], 20, axis=1)

    assert "even steps" in get_error_message(
        save_columns(tmp_path / "a.s1p", "# Hz S RI R 50", *columns)
    )


def test_sweep_without_phase_is_rejected(tmp_path):
    assert "phase" in get_error_message(
        save_columns(tmp_path / "a.csv", "Freq(Hz),S21(dB)", FREQUENCIES_HZ, DB[0])
    )


def test_sweeps_with_different_bandwidths_are_rejected(tmp_path):
    save_columns(tmp_path / "F15_1.csv", "", FREQUENCIES_HZ, *RI)
    save_columns(tmp_path / "F22_1.csv", "", FREQUENCIES_HZ * 2, *RI)

    assert "one resolution" in get_error_message(tmp_path)


def test_sweep_with_unknown_frequency_unit_has_no_resolution(tmp_path):
    path = save_columns(tmp_path / "a.csv", "freq,re,im", FREQUENCIES_HZ / 1e9, *RI)

    assert read_source(path).resolution_m is None
    assert_sweep_equal(read_source(path, bandwidth=1e9))


@pytest.mark.parametrize("name", ["a.s1p", "a.csv"])
def test_truncated_sweep_reports_row(tmp_path, name):
    header = "# Hz S RI R 50" if name == "a.s1p" else "freq,re,im"

    assert "row 50" in get_error_message(
        save_columns(tmp_path / name, header, FREQUENCIES_HZ, *RI, footer="1.05e10")
    )


def test_sweep_with_reordered_and_constant_columns_is_read(tmp_path):
    columns = {
        "imag": RI[1],
        "label": "F15",
        "freq": FREQUENCIES_HZ,
        "note": "ok",
        "az": 3,
        "real": RI[0],
    }
    pd.DataFrame(columns).to_csv(tmp_path / "a.csv")

    dataset = read_source(tmp_path / "a.csv")

    assert_dataset_equal(dataset, SWEEP[None], ["F15"])
    assert (dataset.domain, dataset.azimuth_deg.tolist()) == ("frequency", [3])


CIRCULAR = np.fft.fft(np.eye(48)[10] + 0.6j * np.eye(48)[25])
CIRCULAR_DB = 20 * np.log10(np.abs(CIRCULAR))


@pytest.mark.parametrize(
    ("header", "columns"),
    [
        ('#"Frequency / GHz"\t"S1,1 [Re]"\t"S1,1 [Im]"\n#------', (FREQUENCIES_HZ / 1e9, *RI)),
        ("Frequency / GHz     S1,1/abs,dB    S1,1/arg,degrees\n-----", (FREQUENCIES_HZ / 1e9, *DB)),
        ("Freq (MHz) Mag (dB) Phase (deg)", (FREQUENCIES_HZ / 1e6, *DB)),
        ("# freq_hz, real, imag", (FREQUENCIES_HZ, *RI)),
        ("freq re im", (FREQUENCIES_HZ[::-1], RI[0][::-1], RI[1][::-1])),
        ("freq re im mag phase", (FREQUENCIES_HZ, *RI, *MA)),
        ("freq mag dB phase", (FREQUENCIES_HZ, MA[0], *DB)),
        ("! DATA Freq,S11 Mag,S11 Phase\n! FREQ UNIT Hz\nBEGIN", (FREQUENCIES_HZ, *MA)),
        ("freq[Hz] Trc1_S21[dB] Trc2_S21[deg]", (FREQUENCIES_HZ, *DB)),
        ("f |S21| arg(S21)", (FREQUENCIES_HZ, *MA)),
        ("Taajuus Re Im", (FREQUENCIES_HZ, *RI)),
    ],
)
def test_space_delimited_sweep_is_read(tmp_path, header, columns):
    assert_sweep_equal(read_source(save_columns(tmp_path / "a.txt", header, *columns)))


@pytest.mark.parametrize("header", ["", "Frequency,Formatted Data,Formatted Data"])
@pytest.mark.parametrize("unit_hz", [1, 1e9])
@pytest.mark.parametrize("magnitudes", [np.abs(CIRCULAR), CIRCULAR_DB, CIRCULAR_DB - 30])
@pytest.mark.parametrize("turn", [360, 2 * np.pi])
@pytest.mark.parametrize("start", [0, -0.5])
def test_unnamed_phase_is_not_read_as_imaginary_part(
    tmp_path, header, unit_hz, magnitudes, turn, start
):
    phases = ((np.angle(CIRCULAR) / (2 * np.pi) - start) % 1 + start) * turn
    path = save_columns(tmp_path / "a.csv", header, FREQUENCIES_HZ / unit_hz, magnitudes, phases)

    assert "add a header" in get_error_message(path)


def test_unnamed_parts_with_offset_require_channel_option(tmp_path):
    path = save_columns(tmp_path / "a.csv", "", FREQUENCIES_HZ, CIRCULAR.real + 5, CIRCULAR.imag)

    assert "--channel iq" in get_error_message(path)
    assert_dataset_equal(read_source(path, channel="iq"), CIRCULAR[None] + 5, None)


@pytest.mark.parametrize("columns", [MA[:1], (*MA, *MA), (MA[0],) * 20])
def test_unnamed_columns_beside_frequencies_are_not_profiles(tmp_path, columns):
    path = save_columns(tmp_path / "a.csv", "", FREQUENCIES_HZ, *columns)

    assert "Add a header" in get_error_message(path)


def test_smooth_phase_without_unit_is_rejected(tmp_path):
    path = save_columns(tmp_path / "a.csv", "freq,mag,phase", FREQUENCIES_HZ, MA[0], -np.arange(48))

    assert "degrees or in unwrapped radians" in get_error_message(path)


def test_negative_magnitude_requires_scale_option(tmp_path):
    path = save_columns(tmp_path / "a.csv", "freq,magnitude,phase", FREQUENCIES_HZ, *DB)

    assert "--scale db" in get_error_message(path)
    assert_sweep_equal(read_source(path, scale="db"))


@pytest.mark.parametrize(
    ("header", "channel"),
    [
        ("freq[Hz],re:Trc1_S11,im:Trc1_S11,re:Trc2_S21,im:Trc2_S21", "S21"),
        ("freq[Hz],re:Trc1_S11,im:Trc1_S11,re:Trc2_S21,im:Trc2_S21", "trc2"),
        ("Freq [Hz],re(S(1,1)) [],im(S(1,1)) [],re(S(2,1)) [],im(S(2,1)) []", "S(2,1)"),
        ("!PARAMETER:,S11,S21\nFREQ1.HZ,REAL1,IMAG1,REAL2,IMAG2", "S21"),
        ("freq,re,im,re,im", "2"),
    ],
)
def test_channel_option_selects_trace_of_table(tmp_path, header, channel):
    path = save_columns(tmp_path / "a.csv", header, FREQUENCIES_HZ, *RI[::-1], *RI)

    assert "--channel" in get_error_message(path)
    assert_sweep_equal(read_source(path, channel=channel))
    assert len(read_source(path, channel="*")) == 2


def test_trace_uses_preceding_frequency_column(tmp_path):
    header = "PNT,FREQ1.GHZ,LOGMAG1,FREQ2.MHZ,LOGMAG2,PHASE2.DEG"
    columns = np.arange(48) + 1, FREQUENCIES_HZ / 5e9, DB[0], FREQUENCIES_HZ / 1e6, *DB

    assert_sweep_equal(read_source(save_columns(tmp_path / "a.csv", header, *columns)))


def test_components_in_different_si_units_are_scaled(tmp_path):
    header = "Freq [Hz],re(rETheta) [V],im(rETheta) [mV]"

    assert_sweep_equal(
        read_source(save_columns(tmp_path / "a.csv", header, FREQUENCIES_HZ, RI[0], RI[1] * 1e3))
    )


def save_long_table(path, **parameters):
    frames = [
        pd.DataFrame({"freq": FREQUENCIES_HZ, "re": n * RI[0], "im": n * RI[1]}).assign(
            **{name: values[n - 1] for name, values in parameters.items()}
        )
        for n in (1, 2)
    ]
    pd.concat(frames).to_csv(path, index=False)
    return path


def test_long_table_provides_labels_and_metadata(tmp_path):
    parameters = {
        "label": "ab",
        "pol": ["hh", "vv"],
        "Theta [deg]": [80, 70],
        "phi_rad": [0, np.pi],
    }

    dataset = read_source(save_long_table(tmp_path / "a.csv", **parameters))

    assert_dataset_equal(dataset, [SWEEP, 2 * SWEEP], "ab")
    assert dataset.polarisation.tolist() == ["HH", "VV"]
    assert (dataset.azimuth_deg.tolist(), dataset.pitch_deg.tolist()) == ([0, 180], [10, 20])


def test_trace_column_requires_channel_option(tmp_path):
    path = save_long_table(tmp_path / "a.csv", parameter=["S11", "S21"])

    assert "--channel" in get_error_message(path)
    assert_sweep_equal(read_source(path, channel="S11"))


def test_long_table_with_missing_row_is_rejected(tmp_path):
    path = save_long_table(tmp_path / "a.csv", phi=[0, 10])
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:-1]))

    assert "has 47 of the table's 48 frequencies" in get_error_message(path)


def test_polarisations_in_headings_become_metadata(tmp_path):
    header = "freq,HH_re,HH_im,VV_re,VV_im"

    dataset = read_source(save_columns(tmp_path / "a.csv", header, FREQUENCIES_HZ, *RI, *RI[::-1]))

    assert_dataset_equal(dataset, [SWEEP, 1j * SWEEP.conj()], None)
    assert dataset.polarisation.tolist() == ["HH", "VV"]


@pytest.mark.parametrize("carriers_hz", [np.full(12, 1e10), 1e10 + 1e6 * (np.arange(12) % 3)])
def test_carrier_frequency_column_is_not_inferred_as_axis(tmp_path, carriers_hz):
    frame = pd.DataFrame(np.abs(ECHOES)).add_prefix("c")
    frame.assign(freq=carriers_hz, label=LABELS).to_csv(tmp_path / "a.csv", index=False)

    assert_dataset_equal(read_source(tmp_path / "a.csv"))


@pytest.mark.parametrize("header", ["# S RI HZ R 50", "# r 75 hz ri", "#RI Hz ! VNA"])
def test_touchstone_options_in_any_order_are_parsed(tmp_path, header):
    assert_sweep_equal(read_source(save_columns(tmp_path / "a.s1p", header, FREQUENCIES_HZ, *RI)))


@pytest.mark.parametrize(("old", "new"), [(" ", ","), (" ", ", "), (".", ",")])
def test_touchstone_commas_are_read(tmp_path, old, new):
    path = save_columns(tmp_path / "a.s1p", "", FREQUENCIES_HZ, *RI)
    path.write_text("# Hz S RI R 50\n" + path.read_text().replace(old, new))

    assert_sweep_equal(read_source(path))


@pytest.mark.parametrize(("name", "columns"), [("a.s1p", RI), ("a.s2p", (*RI, *ZEROS * 3))])
def test_touchstone_segments_are_sorted(tmp_path, name, columns):
    rotated = np.roll([FREQUENCIES_HZ, *columns], 20, axis=1)

    assert_sweep_equal(read_source(save_columns(tmp_path / name, "# Hz S RI R 50", *rotated)))


def test_touchstone_information_section_is_skipped(tmp_path):
    header = (
        "[Version] 2.1\n# Hz S RI R 50\n[Number of Ports] 1\n[Number of Frequencies] 48\n"
        "[Begin Information]\n[Operator] 7\n[End Information]\n[Network Data]"
    )

    assert_sweep_equal(
        read_source(save_columns(tmp_path / "a.s1p", header, FREQUENCIES_HZ, *RI, footer="[End]"))
    )


def save_far_field(path, azimuths_deg, cross_gain=0):
    lines = ["##File Type: Far field", "##File Format: 8", "** exported"]
    for frequency_hz, sample in zip(FREQUENCIES_HZ, SWEEP, strict=True):
        for gain, azimuth in enumerate(azimuths_deg, 1):
            theta, phi = gain * sample, cross_gain * sample
            lines += [
                "\n#Request Name: FarField1",
                f"#Frequency:   {frequency_hz:.8E}",
                f"#Incident Wave Direction: (80.0, {azimuth})",
                "#No. of Header Lines: 1",
                '#  "Theta" "Phi" "Re(Etheta)" "Im(Etheta)" "Re(Ephi)" "Im(Ephi)" "RCS(Theta)"',
                f"  80 {azimuth} {theta.real} {theta.imag} {phi.real} {phi.imag} {abs(theta)}",
            ]
    path.write_text("\n".join(lines))
    return path


def test_feko_far_field_has_one_sweep_per_direction(tmp_path):
    dataset = read_source(save_far_field(tmp_path / "a.ffe", [0, 5]))

    assert_dataset_equal(dataset, [SWEEP, 2 * SWEEP], None)
    assert (dataset.azimuth_deg.tolist(), dataset.pitch_deg.tolist()) == ([0, 5], [10, 10])


def test_feko_far_field_with_two_components_requires_channel_option(tmp_path):
    path = save_far_field(tmp_path / "a.ffe", [0], cross_gain=0.1)

    assert "--channel" in get_error_message(path)
    assert_sweep_equal(read_source(path, channel="Etheta"))


def test_truncated_feko_far_field_reports_row(tmp_path):
    path = save_far_field(tmp_path / "a.ffe", [0])
    path.write_text(path.read_text()[:-30])

    assert "row 339 is truncated" in get_error_message(path)


def test_long_table_without_header_is_rejected(tmp_path):
    columns = np.repeat([0, 10], 48), *np.tile([FREQUENCIES_HZ / 1e9, MA[0], MA[1] % 360], 2)

    assert "Add a header" in get_error_message(save_columns(tmp_path / "a.csv", "", *columns))


def test_magnitude_and_phase_beside_range_axis_are_one_profile(tmp_path):
    path = save_columns(tmp_path / "a.csv", "range,mag,phase", np.arange(48) / 4, *MA)

    assert_dataset_equal(read_source(path, domain="range"), SWEEP[None], None)


def test_unrelated_comments_are_not_metadata(tmp_path):
    header = "! Phase offset: 5 deg\n! Time format HH:MM\nfreq,re,im"

    dataset = read_source(save_columns(tmp_path / "a.csv", header, FREQUENCIES_HZ, *RI))

    assert (dataset.azimuth_deg, dataset.polarisation) == (None, None)


def test_polarisations_in_block_comments_become_metadata(tmp_path):
    block = save_columns(tmp_path / "a.csv", "freq,re,im", FREQUENCIES_HZ, *RI).read_text()
    (tmp_path / "a.csv").write_text(f"# HH\n{block}# Polarization = VV\n{block}")

    assert read_source(tmp_path / "a.csv").polarisation.tolist() == ["HH", "VV"]
