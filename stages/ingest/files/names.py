"""Parsing and matching of variable, column and file names."""

import os
import re
import unicodedata
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import lru_cache

from schemas.errors import InputError
from schemas.reading import Scale

POLARISATIONS = ("HH", "HV", "VH", "VV")
SPLITS = frozenset({"train", "training", "test", "testing", "val", "valid", "validation"})
# Values of --labels that do not refer to the content of a file.
PATH_LABEL_OPTIONS = ("folder", "filename")
EXTERNAL_LABEL_OPTIONS = (*PATH_LABEL_OPTIONS, "none")

_SYNONYMS = {
    "labels": "label labels lbl lab cls class classes classname classid classlabel target targets "
    "targetname targettype targetid type kind category aircraft y gt truth groundtruth onehot "
    "类别 标签 目标 类型 класс klasse classe clase",
    "class_names": "classnames labelnames targetnames categories",
    "azimuth_deg": "azimuth azimuths az azi azim aspect aspects aspectangle azimuthangle angle "
    "angles phi φ yaw azimut 方位 方位角",
    "pitch_deg": "pitch pitches pitchangle elevation elevations elevationangle el elev 俯仰 俯仰角",
    "theta": "theta θ",
    "polarisation": "polarisation polarization polarisations polarizations pol pols polar 极化",
    "time_s": "time times t timestamp timestamps datetime 时间",
    "track": "track tracks trackid trackids",
    "frequency": "frequency frequencies freq freqs f stimulus frequencyaxis freqaxis 频率",
    "range": "range ranges r rangeaxis downrange distance 距离",
    "index": "index idx id no n cell bin rangebin rangecell sample seq unnamed0",
    "resolution": "resolution rangeresolution",
    "bandwidth": "bandwidth bw",
    "domain": "domain",
    "units": "unit units scale",
    "remark": "file filename path note notes comment comments description date source split",
}
_ROLES = {word: role for role, words in _SYNONYMS.items() for word in words.split()}
_UNIT_FACTORS = {
    **dict.fromkeys(("deg", "degree", "degrees", "s", "sec", "seconds", "m", "hz"), 1.0),
    **dict.fromkeys(("rad", "radians"), 57.29577951308232),
    **dict.fromkeys(("khz", "km"), 1e3),
    **dict.fromkeys(("ms", "mm"), 1e-3),
} | {"mhz": 1e6, "ghz": 1e9, "us": 1e-6, "ns": 1e-9, "cm": 1e-2}
_COMPONENTS = {
    **dict.fromkeys(("re", "real", "i"), "real"),
    **dict.fromkeys(("im", "imag", "imaginary", "q"), "imaginary"),
    **dict.fromkeys(("phase", "deg", "ang", "angle", "rad"), "phase"),
    **dict.fromkeys(("mag", "magnitude", "amp", "amplitude", "abs", "db", "logmag"), "magnitude"),
}
_GENERIC_NAME = re.compile(
    r"(hrrps?|profiles?|samples?|data(set)?|pulse|frame|sweep|trace|pass|run|file|query|queries|"
    r"support|unknown|meas(urement)?|scan|echo|signal|part|batch|chunk|col(umn)?|var|arr|[psxv])"
    r"[\s\-.]*\d*",
    re.IGNORECASE,
)
_CELL_HEADING = re.compile(r"range|cell|bin|gate|amp|mag|feat|db|pow|[cbr][\W_]*\d+$", re.I)
_NUMBER = re.compile(r"([0-9]{1,18}(?:\.[0-9]{1,18})?)")
_CACHE_SIZE = 4096


@lru_cache(_CACHE_SIZE)
def split_words(name: str) -> tuple[str, ...]:
    """Split the last path segment of `name`: `scan/trainLabels_2` becomes train, labels, 2."""
    leaf = re.sub(r"dB(?=m|sm|\b|_)", " db", name.rpartition("/")[2])
    return tuple(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", leaf).casefold()))


@lru_cache(_CACHE_SIZE)
def get_role(name: str) -> str | None:
    """Return the key of `_SYNONYMS` that `name` denotes, or None if it may denote profiles."""
    words = [word for word in split_words(name) if word not in _UNIT_FACTORS and word not in SPLITS]
    if len(words) > 1 and words[-1] in ("label", "labels"):
        return "labels"
    return _ROLES.get("".join(words))


def get_unit_factor(name: str) -> float:
    """Return the factor from the unit in `name`, as in `Freq (GHz)`, to Hz, m, s or degrees."""
    return next((_UNIT_FACTORS[word] for word in split_words(name) if word in _UNIT_FACTORS), 1.0)


def is_unit(name: str) -> bool:
    return all(word in _UNIT_FACTORS or word in ("db", "dbm", "dbsm") for word in split_words(name))


@lru_cache(_CACHE_SIZE)
def parse_scale(name: str) -> Scale | None:
    words = {word.rstrip("0123456789") for word in split_words(name.replace("/", " "))}
    if words & {"db", "dbm", "dbsm", "logmag"}:
        return "db"
    return "power" if words & {"power", "pwr"} else None


@lru_cache(_CACHE_SIZE)
def parse_polarisation(name: str) -> str | None:
    matches = {word.upper() for word in split_words(name)}.intersection(POLARISATIONS)
    return matches.pop() if len(matches) == 1 else None


@lru_cache(_CACHE_SIZE)
def parse_component(name: str) -> tuple[str, str] | None:
    """Split `name`, such as `S21 (real)`, into the trace `S21` and the component `real`."""
    words = re.findall(r"[^\W\d]+|\d+", " ".join(split_words(name)))
    component = next((_COMPONENTS[word] for word in words if word in _COMPONENTS), None)
    trace = "".join(word for word in words if word not in _COMPONENTS).upper()
    return None if component is None else (trace, component)


def parse_column_index(labels_option: str | None, width: int) -> int | None:
    """Parse `labels_option` (1 to `width`, `first` or `last`) as a zero-based column index."""
    text = labels_option or ""
    if text.isdecimal() and len(text) < 9 and 1 <= int(text) <= width:
        return int(text) - 1
    return {"first": 0, "last": width - 1}.get(text)


def is_generic_name(name: str) -> bool:
    """Return whether `name`, such as `profile3` or `train`, cannot identify a class."""
    return not name or name.casefold() in SPLITS or bool(_GENERIC_NAME.fullmatch(name))


def is_cell_heading(heading: str) -> bool:
    return bool(_CELL_HEADING.match(heading))


def prefer_label_names(names: list[str]) -> list[str]:
    """Return the `names` that are literally `label` or `labels`; all `names` if there is none."""
    return [name for name in names if split_words(name) in (("label",), ("labels",))] or names


def match_names(names: list[str], variable_option: str) -> list[str]:
    """Return the `names` matching `variable_option`. A struct member is `a/b`, `a.b` or `b`."""
    if variable_option in names:
        return [variable_option]
    matches: list[str] = []
    for item in variable_option.split(","):
        pattern = item.strip().strip("/").replace(".", "/")
        globs = (pattern, f"*/{pattern}")
        matches += [n for n in names if any(fnmatchcase(n.replace(".", "/"), g) for g in globs)]
    return list(dict.fromkeys(matches))


def select_names(names: list[str], variable_option: str, noun: str) -> list[str]:
    """Return `match_names`; raise InputError if an item of `variable_option` matches nothing."""
    for item in () if variable_option in names else variable_option.split(","):
        if not match_names(names, item):
            raise InputError(f"no {noun} {item!r}. Give --variable one of: {format_names(names)}.")
    return match_names(names, variable_option)


def format_names(names: Iterable[str], max_count: int = 8) -> str:
    items = [repr(str(name)[:60]) for name in names]
    suffix = f" and {len(items) - max_count} more" if len(items) > max_count else ""
    return ", ".join(items[:max_count]) + suffix or "none"


def make_natural_sort_key(name: str) -> tuple[list[str | float], str]:
    """Return a sort key for `name`: 2 < 10 and 0.45 < 0.5, in any locale and file system."""
    text = unicodedata.normalize("NFC", name.replace(os.sep, "\0"))
    return [float(token) if i % 2 else token for i, token in enumerate(_NUMBER.split(text))], text
