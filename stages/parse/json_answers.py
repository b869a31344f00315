"""Parsing of answers given as JSON objects, alone or embedded in other text."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

MAX_OBJECTS = 1000
"""The limit on objects per reply, since each malformed one takes time linear in the reply."""

_FINAL_KEYS = ("predictedtargetclass", "predictedclass", "finalanswer")
_CLASS_KEYS = (*_FINAL_KEYS, "class", "targetclass", "answer", "prediction", "label")
_RATIONALE_KEYS = ("rationale", "explanation", "reason", "reasoning")
_RETURNS_KEYS = ("returns", "returnsused")

_OPENING = re.compile(r"""\{\s*+["']""")
_TEXT_MEMBER = re.compile(
    r"""\s*+[{,]\s*+["']([\w ]++)["']\s*+:\s*+("(?:[^"\\]|\\.)*+"|'[^']*+'|\[[\d\s,]*+\])"""
)
_DECODER = json.JSONDecoder(strict=False, parse_int=str, parse_float=str)


@dataclass(frozen=True, slots=True)
class JsonAnswer:
    start: int
    end: int
    name: str
    """Empty when the class is null, or one of a list."""
    alternative_names: tuple[str, ...]
    """The values of all class keys with the same precedence as the key of `name`."""
    rationale: str
    returns: str


def find_json_answer(text: str) -> JsonAnswer | None:
    """Return the last outermost JSON object in `text` that has one of `_CLASS_KEYS`, or None."""
    answer: JsonAnswer | None = None
    for members, start, end in islice(_iter_objects(text), MAX_OBJECTS):
        fields = {re.sub(r"[\W_]", "", key).lower(): value for key, value in members.items()}
        if any(key in fields for key in _CLASS_KEYS):
            names = _get_strings(fields, _CLASS_KEYS)
            keys = _FINAL_KEYS if fields.keys() & _FINAL_KEYS else _CLASS_KEYS
            is_list_item = answer is not None and text[answer.end : start].strip() == ","
            answer = JsonAnswer(
                start,
                end,
                names[0] if len(names) == 1 and not is_list_item else "",
                tuple(name for key in keys for name in _get_strings(fields, (key,))),
                " ".join(_get_strings(fields, _RATIONALE_KEYS)),
                ", ".join(_get_strings(fields, _RETURNS_KEYS)),
            )
    return answer


def _get_strings(fields: dict[str, object], keys: tuple[str, ...]) -> list[str]:
    """Return the strings in the value of the first of `keys` that is in `fields`."""
    value = next((fields[key] for key in keys if key in fields), None)
    items = value if isinstance(value, list) else [value]
    return [item for item in items if isinstance(item, str)]


def _iter_objects(text: str) -> Iterator[tuple[dict[str, object], int, int]]:
    end = 0
    while opening := _OPENING.search(text, end):
        try:
            members, end = _DECODER.raw_decode(text, opening.start())
        except ValueError, RecursionError:
            members, end = _parse_leading_members(text, opening.start())
            end = text.find("}", end) + 1 or len(text)
        yield members, opening.start(), end


def _parse_leading_members(text: str, start: int) -> tuple[dict[str, object], int]:
    """Parse the complete members of a truncated or Python-quoted object at `text[start]`."""
    members: dict[str, object] = {}
    while member := _TEXT_MEMBER.match(text, start):
        try:
            members[member[1]] = _DECODER.decode(member[2])
        except ValueError:
            members[member[1]] = member[2][1:-1]
        start = member.end()
    return members, start
