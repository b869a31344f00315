"""Validation of one JSON object, or an equivalent Python mapping, as a message."""

import math
import struct
from collections.abc import Mapping
from typing import Any

import numpy as np

from schemas.live import MAX_NAME_LENGTH, Enrolment, InvalidMessage, Message, Profile, TrackName

_EXAMPLE = '{"track": "a", "profile": [0.1, 0.7, ...]}'
_NOT_NUMBERS = '"profile" must hold numbers, [re, im] pairs, or {"re": [...], "im": [...]}'
_NAME_LIMIT = f"1 to {MAX_NAME_LENGTH} characters"
_MAX_EXACT_FLOAT = 2**53


class _FieldError(Exception):
    """An invalid field. The error never quotes the input, which may hold a token or a profile."""


def parse_message(fields: object, cell_count: int, arrival_time: float) -> Message:
    """Return `fields` as a profile or an enrolment, or as an `InvalidMessage` with the cause."""
    track = None
    try:
        if not isinstance(fields, dict | Mapping):
            raise _FieldError(f"a message must be an object such as {_EXAMPLE}")
        if "enrol" in fields:
            return _parse_enrolment(fields, cell_count, arrival_time)
        track = _parse_track(fields.get("track"))
        data, dtype = _pack_values(fields.get("profile"), cell_count)
        seq, t = _parse_seq(fields.get("seq")), _parse_time(fields.get("t"))
        return Profile(track, data, dtype, arrival_time, seq, t)
    except _FieldError as error:
        return InvalidMessage(str(error), track)


def _parse_enrolment(fields: Mapping[str, Any], cell_count: int, arrival_time: float) -> Enrolment:
    label = fields["enrol"]
    if not _is_name(label) or not label.strip() or not label.isprintable():
        raise _FieldError(f'"enrol" must be a printable class name of {_NAME_LIMIT}')
    if fields.get("profile") is not None:
        data, dtype = _pack_values(fields["profile"], cell_count)
        return Enrolment(label.strip(), Profile("", data, dtype, arrival_time))
    if fields.get("track") is None:
        raise _FieldError('"enrol" requires a "track" or a "profile"')
    return Enrolment(label.strip(), _parse_track(fields["track"]))


def _is_name(name: object) -> bool:
    return isinstance(name, str) and 0 < len(name) <= MAX_NAME_LENGTH


def _is_integral(number: Any) -> bool:
    if isinstance(number, float | np.floating):
        return float(number).is_integer() and abs(float(number)) <= _MAX_EXACT_FLOAT
    is_integer = isinstance(number, int | np.integer) and type(number) is not bool
    return is_integer and -(2**63) <= number < 2**64


def _parse_track(name: Any) -> TrackName:
    if _is_name(name):
        return str(name)
    if _is_integral(name):
        return int(name)
    raise _FieldError(f'"track" must be an integer or a name of {_NAME_LIMIT}')


def _parse_seq(seq: Any) -> int | None:
    if seq is not None and not (_is_integral(seq) and seq >= 0):
        raise _FieldError('"seq" must be a non-negative integer')
    return None if seq is None else int(seq)


def _parse_time(t: Any) -> float | str | None:
    if t is None:
        return None
    if isinstance(t, float | np.floating):
        return float(t) if math.isfinite(t) else None
    if _is_integral(t):
        return int(t)
    if _is_name(t):
        return str(t)
    raise _FieldError(f'"t" must be a number or a string of {_NAME_LIMIT}')


def _pack_values(profile: Any, cell_count: int) -> tuple[bytes, str]:
    """Return the values of `profile` as float64 or complex128 bytes, and their dtype code."""
    if profile is None:
        raise _FieldError(f'"profile" is missing; send an object such as {_EXAMPLE}')
    if type(profile) is list and len(profile) == cell_count and type(profile[0]) in (float, int):
        try:
            return struct.pack(f"{cell_count}d", *profile), "d"  # three times as fast as numpy
        except struct.error, TypeError, OverflowError:
            pass
    values = _convert_to_vector(profile)
    if len(values) != cell_count:
        raise _FieldError(
            f"the profile has {len(values):,} values, not {cell_count:,}; profiles are not padded "
            "or truncated (for another radar's profiles, set --cells and --bandwidth)"
        )
    dtype = "D" if values.dtype.kind == "c" else "d"
    return values.astype(dtype, copy=False).tobytes(), dtype


def _convert_to_vector(profile: Any) -> np.ndarray:
    try:
        is_split = isinstance(profile, Mapping)
        values = np.array([profile["re"], profile["im"]]).T if is_split else np.asarray(profile)
    except KeyError, ValueError:
        raise _FieldError(_NOT_NUMBERS) from None
    if values.ndim > 1:  # a 1 x N or N x 1 matrix is a vector
        values = np.atleast_1d(values.squeeze())
    if values.dtype.kind == "O" and any(value is None for value in values.flat):
        raise _FieldError(
            '"profile" must hold numbers, but has null, which may stand for NaN or infinity; '
            "in MATLAB, call jsonencode with ConvertInfAndNaN=false"
        )
    if values.dtype.kind == "U":
        raise _FieldError('"profile" must hold numbers, not text; in numpy, send profile.tolist()')
    if values.dtype.kind in "iuf" and values.shape[1:] == (2,):
        return np.ascontiguousarray(values, np.float64).view(np.complex128)[:, 0]
    if values.dtype.kind not in "iufc" or values.ndim == 0:
        raise _FieldError(_NOT_NUMBERS)
    if values.ndim > 1:
        raise _FieldError(f'"profile" has shape {values.shape}; send one profile per message')
    return values
