"""A property test: sweeps in every layout and spelling read back equal."""

import csv
from dataclasses import dataclass
from random import Random

import numpy as np
import pytest

from tests.stages.ingest.files.samples import get_all_rows, get_error_message, read_source

FREQUENCIES_HZ = 8e9 + 5e7 * np.arange(32)
AZIMUTHS_DEG = [0.0, 7.5, 15.0, 22.5]
SWEEPS = np.array(
    [
        np.fft.fft(np.roll(np.eye(32)[5] + 0.6j * np.eye(32)[13] + 0.1 * np.eye(32)[20], shift))
        for shift in range(len(AZIMUTHS_DEG))
    ]
)
FREQUENCY_HEADINGS = {
    "Freq(Hz)": 1,
    "freq[Hz]": 1,
    "frequency": 1,
    "Stimulus (Hz)": 1,
    "f_kHz": 1e3,
    "Frequency in MHz": 1e6,
    "FREQUENCY MHZ": 1e6,
    "Frequency / GHz": 1e9,
    "Frequency/GHz": 1e9,
    "Freq [GHz]": 1e9,
    "FREQ1.GHZ": 1e9,
    "freqGHz": 1e9,
}
CONVERSIONS = {
    "real": np.real,
    "imaginary": np.imag,
    "linear": np.abs,
    "db": lambda z: 20 * np.log10(np.abs(z)),
    "db10": lambda z: 10 * np.log10(np.abs(z)),
    "power": lambda z: np.abs(z) ** 2,
    "degrees": lambda z: np.angle(z, deg=True),
    "positive degrees": lambda z: np.angle(z, deg=True) % 360,
    "radians": np.angle,
    "positive radians": lambda z: np.angle(z) % (2 * np.pi),
    "unwrapped radians": lambda z: np.unwrap(np.angle(z)),
}
COMPONENT_HEADINGS = [
    {"Re": "real", "Im": "imaginary"},
    {"I": "real", "Q": "imaginary"},
    {"Real Part": "real", "Imaginary Part": "imaginary"},
    {"S21(REAL)": "real", "S21(IMAG)": "imaginary"},
    {"re:Trc1_S21": "real", "im:Trc1_S21": "imaginary"},
    {"REAL1": "real", "IMAG1": "imaginary"},
    {"re(S(1,1)) []": "real", "im(S(1,1)) []": "imaginary"},
    {"re(rETheta) [mV]": "real", "im(rETheta) [mV]": "imaginary"},
    {"Re(Ephi) [V/m]": "real", "Im(Ephi) [V/m]": "imaginary"},
    {"S1,1 [Real Part]": "real", "S1,1 [Imaginary Part]": "imaginary"},
    {"Magnitude": "linear", "Phase/deg": "positive degrees"},
    {"magnitude": "linear", "phase": "radians"},
    {"amp": "linear", "phase": "positive radians"},
    {"Mag": "linear", "Phase (°)": "degrees"},
    {"S21 Lin Mag(U)": "linear", "S21 Phase(deg)": "degrees"},
    {"S21 Log Mag(dB)": "db", "S21 Phase(deg)": "degrees"},
    {"S21(DB)": "db", "S21(DEG)": "degrees"},
    {"s11_db": "db", "s11_rad": "radians"},
    {"db:Trc1_S21": "db", "ang:Trc1_S21": "degrees"},
    {"LOGMAG1": "db", "PHASE1.DEG": "degrees"},
    {"RCS (dBsm)": "db", "Phase (rad)": "unwrapped radians"},
    {"RCS [m^2]": "power", "Phase [deg]": "degrees"},
    {"S1,1/abs,dB": "db", "S1,1/arg,degrees": "degrees"},
    {"S1,1 [Magnitude in dB]": "db", "S1,1 [Phase in Degrees]": "degrees"},
    {"dB(S(2,1)) []": "db", "ang_deg(S(2,1)) [deg]": "degrees"},
    {"dB10(S(2,1)) []": "db10", "cang_rad(S(2,1)) [rad]": "unwrapped radians"},
    {"mag(rEPhi) [V]": "linear", "ang_rad(rEPhi) [rad]": "radians"},
]
ANGLE_HEADINGS = ["Phi [deg]", "azimuth", "Phi / deg", "IWavePhi [deg]", "Angle (deg)", "az_deg"]
ANGLE_SUFFIXES = [" - Phi='{}deg'", " (phi={})", " - w='1mm' az='{}deg'", " az{}", " @ {} deg"]
ANGLE_COMMENTS = ["#Parameters = {{w=2; phi={}}}", "! Azimuth: {} deg", "phi = {}", "% az {}"]


@dataclass(frozen=True)
class Spelling:
    rng: Random
    frequency_heading: str
    frequencies: list[float]
    components: dict[str, np.ndarray]
    """Angles x frequencies, by heading."""


def make_spelling(seed):
    rng = Random(seed)
    heading, factor = rng.choice(list(FREQUENCY_HEADINGS.items()))
    components = list(COMPONENT_HEADINGS[seed % len(COMPONENT_HEADINGS)].items())
    rng.shuffle(components)
    values = {name: CONVERSIONS[kind](SWEEPS) for name, kind in components}
    return Spelling(rng, heading, (FREQUENCIES_HZ / factor).tolist(), values)


def make_long_rows(spelling):
    rows = [
        [azimuth, frequency, *(values[i, j] for values in spelling.components.values())]
        for i, azimuth in enumerate(AZIMUTHS_DEG)
        for j, frequency in enumerate(spelling.frequencies)
    ]
    if spelling.rng.random() < 0.5:
        rows.sort(key=lambda row: row[1])
    header = [spelling.rng.choice(ANGLE_HEADINGS), spelling.frequency_heading, *spelling.components]
    order = spelling.rng.sample(range(len(header)), len(header))
    return [[row[index] for index in order] for row in (header, *rows)]


def make_wide_rows(spelling):
    suffix = spelling.rng.choice(ANGLE_SUFFIXES)
    columns = [
        (i, [name + suffix.format(azimuth), *values[i]])
        for name, values in spelling.components.items()
        for i, azimuth in enumerate(AZIMUTHS_DEG)
    ]
    if spelling.rng.random() < 0.5:
        columns.sort(key=lambda column: column[0])
    axis = [spelling.frequency_heading, *spelling.frequencies]
    return list(zip(axis, *(column for _, column in columns), strict=True))


def make_rows_per_angle(spelling):
    columns = [
        [f"{name} - Freq='{frequency_hz / 1e9}GHz'", *values[:, j]]
        for name, values in spelling.components.items()
        for j, frequency_hz in enumerate(FREQUENCIES_HZ)
    ]
    return list(zip([spelling.rng.choice(ANGLE_HEADINGS), *AZIMUTHS_DEG], *columns, strict=True))


def make_blocks_per_angle(spelling):
    comment, rows = spelling.rng.choice(ANGLE_COMMENTS), []
    is_split = spelling.rng.random() < 0.3
    groups = [[name] for name in spelling.components] if is_split else [list(spelling.components)]
    for i, azimuth in enumerate(AZIMUTHS_DEG):
        for names in groups:
            rows += [comment.format(azimuth), [spelling.frequency_heading, *names], "#-------"]
            columns = [spelling.components[name][i] for name in names]
            rows += zip(spelling.frequencies, *columns, strict=True)
    return rows


def make_blocks_per_frequency(spelling):
    header, rows = [spelling.rng.choice(ANGLE_HEADINGS), *spelling.components], []
    comment = spelling.rng.choice(["# Frequency = {} GHz", "#Frequency: {}e9", "Freq={}GHz"])
    for j, frequency_hz in enumerate(FREQUENCIES_HZ):
        rows += [comment.format(frequency_hz / 1e9), header]
        rows += zip(AZIMUTHS_DEG, *(v[:, j] for v in spelling.components.values()), strict=True)
    return rows


def save_rows(path, rows, rng):
    """Write `rows` to `path` in a dialect drawn from `rng`. A string row is written as a line."""
    delimiter = rng.choice(",;\t ")
    decimal_mark = rng.choice(".,") if delimiter in ";\t" else "."
    with path.open("w", newline="", encoding=rng.choice(["utf-8", "utf-8-sig", "utf-16"])) as file:
        writer = csv.writer(file, delimiter=delimiter)
        for row in rows:
            if isinstance(row, str):
                file.write(row + "\r\n")
            else:
                writer.writerow(
                    e if isinstance(e, str) else str(e).replace(".", decimal_mark) for e in row
                )
    return path


LAYOUTS = [
    make_long_rows,
    make_wide_rows,
    make_rows_per_angle,
    make_blocks_per_angle,
    make_blocks_per_frequency,
]


@pytest.mark.parametrize("make_rows", LAYOUTS)
@pytest.mark.parametrize("seed", range(2 * len(COMPONENT_HEADINGS)))
def test_sweeps_read_back_equal_with_angles(tmp_path, make_rows, seed):
    spelling = make_spelling(seed)

    dataset = read_source(save_rows(tmp_path / "a.csv", make_rows(spelling), spelling.rng))

    np.testing.assert_allclose(get_all_rows(dataset), SWEEPS, atol=1e-9)
    assert dataset.azimuth_deg.tolist() == AZIMUTHS_DEG
    assert (dataset.domain, dataset.labels) == ("frequency", None)
    assert dataset.resolution_m == pytest.approx(0.0936851)


@pytest.mark.parametrize("make_rows", LAYOUTS)
@pytest.mark.parametrize("seed", range(len(COMPONENT_HEADINGS)))
def test_sweeps_with_one_component_are_rejected(tmp_path, make_rows, seed):
    spelling = make_spelling(seed)
    spelling.components.popitem()

    path = save_rows(tmp_path / "a.csv", make_rows(spelling), spelling.rng)

    assert "phase" in get_error_message(path)
