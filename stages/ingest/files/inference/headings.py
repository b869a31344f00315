"""Parsing of the headings and comments that solvers and network analysers write."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import numpy as np

from stages.ingest.files.names import POLARISATIONS, get_role

type Component = Literal["real", "imaginary", "phase", "magnitude"]
type Parameters = tuple[tuple[str, float | str], ...]
"""Names and values. An angle is in degrees, and the value named `frequency` is in Hz."""

ANGLE_ROLES = ("azimuth_deg", "pitch_deg", "theta")
# In order of precedence: `(Abs) [Phase]` is a phase.
_COMPONENT_WORDS: dict[Component, str] = {
    "real": "re real reel réel réelle realteil inphase i 实部",
    "imaginary": "im imag imaginary imaginaire imaginario imaginärteil quadrature q 虚部",
    "phase": "phase phases pha phas phs ph ang angle arg cang uph fase 相位",
    "magnitude": "mag magn magnitude amp ampl amplitude amplitud abs modul modulus betrag logmag "
    "linmag mlog mlin power 幅度 幅值",
}
_UNIT_WORDS = {
    "deg": "deg degs degree degrees ° grad 度",
    "rad": "rad rads radian radians",
    "db10": "db10",
    "db": "db db20 dbm dbsm dbm2 dbi dbv dbuv dbμv dbmv dbw dbfs dbc dbr log logmag "
    "mlog decibel decibels",
    "power": "power m2 sqm mw watt watts squared",
    "linear": "lin linear linmag mlin",
}
_COMPONENTS = {word: key for key, words in _COMPONENT_WORDS.items() for word in words.split()}
_UNITS = {word: key for key, words in _UNIT_WORDS.items() for word in words.split()}
_FILLER_WORDS = frozenset({"in", "of", "part", "unwrapped", "wrapped"})
_PREFIX_FACTORS = {"n": 1e-9, "u": 1e-6, "µ": 1e-6, "m": 1e-3, "k": 1e3, "": 1.0}
_HERTZ_FACTORS = {"": 1.0, "k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12}

_FREQUENCY_WORD = r"(?:fr[eé]q(?:s|uenc(?:y|ies|e|ia)|uenz|uenza)?|stimulus|频率|частота|f)"
_FREQUENCY = re.compile(
    rf"[\W_]*(?:{_FREQUENCY_WORD}[\W_]*(?:axis)?|(?:{_FREQUENCY_WORD}\d*|x)?"
    r"[\W_]*(?:in[\W_])?([kmgt]?)hz)[\W_]*",
    re.IGNORECASE,
)
_HERTZ = re.compile(r"(?<![a-z])([kmgt]?)hz", re.IGNORECASE)
_VALUE = r"([-+]?(?:\d+(?:[.,]\d+)?|\.\d+)(?:e[-+]?\d+)?)"
_UNIT = r"(deg(?:rees?)?|°|rad(?:ians?)?|[kmgt]?hz)(?![a-z])"
_ANGLE_NAME = r"(?<![a-z])(az(?:imuth)?|aspect|phi|theta|el(?:ev(?:ation)?)?|pitch)"
_NAME = r"([^\W\d]\w*(?: angle)?(?:\s?[(\[]\w+[)\]])?)"
_QUANTITIES = tuple(
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"""{_NAME}\s*=\s*['"]?{_VALUE}(?:\s*{_UNIT}|[a-z]*)""",  # Phi='10deg'
        rf"{_ANGLE_NAME}[\s_:]*{_VALUE}[\s_]*(?:{_UNIT})?",  # az10
        rf"()(?<![^\W_])(?<![.,]){_VALUE}[\s_]*{_UNIT}",  # 10 deg
    )
)
_COMMENT_QUANTITY = re.compile(rf"^[\s#!%]*{_NAME}[\s:,;]+{_VALUE}[\s,;]*(?:{_UNIT})?\W*$", re.I)
_PROBE_POSITION = re.compile(rf"\(Spherical\) \({_VALUE} {_VALUE} {_VALUE}\)")  # CST's probes
_RUN_NUMBER = re.compile(r" \(\d+\)(?= \[)")  # of a parameter sweep in CST
_POLARISATION = re.compile(rf"(?:^|(?i:pol\w*))\W*({'|'.join(POLARISATIONS)})(?![\w:])")
_FIELD_UNIT = re.compile(r"[(\[/]\s*(?:([nuµmk]?)V(?:\s*/\s*m|_per_meter)?|U|-)\s*(?:[)\]]|$)")


@dataclass(frozen=True, slots=True)
class Heading:
    """The content of a heading such as `re(S(1,1)) [mV] - Phi='10deg'`."""

    text: str
    trace: str
    """The remaining words in upper case, such as `S11`."""
    component: Component | None
    unit: str | None
    """A key of `_UNIT_WORDS`."""
    factor: float
    """The factor of an SI prefix, as in mV."""
    parameters: Parameters


@lru_cache(4096)
def parse_heading(text: str) -> Heading:
    parameters, rest = _extract_quantities(_PROBE_POSITION.sub(r" theta=\1 phi=\2 ", text))
    rest = re.sub(r"(?<=[|)])(\^2|\*\*2|²)", " squared", _RUN_NUMBER.sub("", rest))
    rest = re.sub(r"\|(.+)\|", r"abs(\1)", rest)
    factor = _PREFIX_FACTORS[match[1] or ""] if (match := _FIELD_UNIT.search(rest)) else 1.0
    words = _split_heading(_FIELD_UNIT.sub(" ", rest))
    units = {_UNITS.get(word) for word in words}
    unit = next((key for key in _UNIT_WORDS if key in units), None)
    components = {_COMPONENTS.get(word) for word in words}
    components.add("phase" if unit in ("deg", "rad") else "magnitude" if unit else None)
    component = next((key for key in _COMPONENT_WORDS if key in components), None)
    trace = [w for w in words if not (w in _COMPONENTS or w in _UNITS or w in _FILLER_WORDS)]
    return Heading(text, "".join(trace).upper(), component, unit, factor, parameters)


def _split_heading(text: str) -> list[str]:
    text = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", re.sub(r"dB(?=[a-z\W\d_]|$)", " db", text))
    text = re.sub(r"m\^2|m²|\bIn-[pP]hase", lambda m: "m2" if m[0][0] == "m" else "inphase", text)
    return re.findall(
        r"db[12]0(?=\s*\()|(?<![a-z])(?:db)?m2(?!\d)|[^\W\d_]+|\d+|°", text.casefold()
    )


def parse_frequency_factor(heading: str) -> float | None:
    """Return the factor to Hz if `heading` denotes frequency, as `FREQ1.GHZ` does; else None."""
    match = _FREQUENCY.fullmatch(heading)
    return _HERTZ_FACTORS[(match[1] or "").lower()] if match else None


def parse_hertz_factor(text: str) -> float | None:
    """Return the factor to Hz of a unit anywhere in `text`, or None if there is none."""
    return _HERTZ_FACTORS[match[1].lower()] if (match := _HERTZ.search(text)) else None


def get_parameter_role(name: str) -> str | None:
    """Return the role of `name`. Unlike `get_role`, `IWavePhi` and `scan_theta` are angles."""
    if role := get_role(name.replace("/", " ")):
        return role
    words = [word for word in _split_heading(name) if _UNITS.get(word) not in ("deg", "rad")]
    if any(word in _COMPONENTS for word in words if word != "angle") or words[:1] == ["e"]:
        return None  # `Phase Phi` and `E_theta` are field components
    return next((role for word in words if (role := get_role(word)) in ANGLE_ROLES), None)


def parse_comment(text: str) -> Parameters:
    """Parse the angles, frequency and polarisation in `text`, e.g. `#Parameters = {phi=10}`."""
    patterns = [_COMMENT_QUANTITY] if _COMMENT_QUANTITY.match(text) else _QUANTITIES[:2]
    quantities = [_parse_quantity(m) for pattern in patterns for m in pattern.finditer(text)]
    roles = (*ANGLE_ROLES, "frequency")
    parameters = tuple(item for item in quantities if get_parameter_role(item[0]) in roles)
    return parameters + tuple(("polarisation", p) for p in _POLARISATION.findall(text)[:1])


def _extract_quantities(text: str) -> tuple[Parameters, str]:
    """Return the named quantities in `text`, and `text` without them."""
    quantities: list[tuple[str, float]] = []
    for pattern in _QUANTITIES:
        matches = list(pattern.finditer(text))
        # In `S21 (deg)`, `PHASE1.DEG` and `phase_1_deg`, the unit is that of the column.
        if pattern is _QUANTITIES[-1] and _is_unit_of_column(text, matches):
            break
        quantities += map(_parse_quantity, matches)
        text = pattern.sub(" ", text)
    return tuple(quantities), text


def _is_unit_of_column(text: str, matches: list[re.Match[str]]) -> bool:
    is_phase = any(_COMPONENTS.get(word) == "phase" for word in _split_heading(text))
    return is_phase and len(matches) == 1 and matches[0][0].count("_") == 1


def _parse_quantity(match: re.Match[str]) -> tuple[str, float]:
    name, value, unit = match[1], float(match[2].replace(",", ".")), (match[3] or "").lower()
    if parse_frequency_factor(name or unit) is not None:
        return "frequency", value * (parse_hertz_factor(unit) or parse_frequency_factor(name) or 1)
    is_radians = unit.startswith("rad") or "rad" in _split_heading(name)
    return name or "angle", float(np.degrees(value)) if is_radians else value
