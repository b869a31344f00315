"""Parsing of the returns that a model cites."""

import re
from itertools import chain, takewhile

_LABEL = re.compile(
    r"[\W_\d]{0,12}+(?:(?:cited |query )?returns(?: used| cited)?|citations)[\s*_]{0,6}+(?::|$)",
    re.IGNORECASE,
)
_BULLET = re.compile(r"\s*+[-*•]\s|[\d\s,]++$")
_PARENTHETICAL = re.compile(r"(?<=\d)[\s*`]{0,4}+\([^()]{0,200}+\)")
_POSITION = re.compile(r"(?:(?<!\w)-)?(?<![\d.])\d{1,12}+(?=\.0++(?!\d)|(?!\.?\d))")


def parse_positions(text: str) -> tuple[int, ...]:
    """Return the distinct integers in `text`, except those in parentheses after another number."""
    return tuple(dict.fromkeys(map(int, _POSITION.findall(_PARENTHETICAL.sub("", text)))))


def find_citation(lines: list[str]) -> tuple[tuple[int, ...], range]:
    """Return the positions on or listed under the last citation in `lines`, and its line range."""
    for index in reversed(range(len(lines))):
        if label := _LABEL.match(lines[index]):
            if cited := parse_positions(lines[index][label.end() :]):
                return cited, range(index, index + 1)
            items = list(takewhile(_BULLET.match, lines[index + 1 :]))
            positions = [parse_positions(item.partition(":")[0]) for item in items]
            cited = tuple(dict.fromkeys(chain.from_iterable(positions)))
            return cited, range(index, index + 1 + len(items))
    return (), range(0)
