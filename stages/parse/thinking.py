"""Separation of a reply's answer from inline thinking and chat template control tokens."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

_THINKING_WORDS = frozenset(
    {"think", "thinking", "thought", "thoughts", "reason", "reasoning", "scratchpad", "scratch"}
    | {"analysis", "reflection", "monologue", "inner", "deliberation", "cot", "思考"}
)
_CLOSING_WORDS = frozenset({"end", "close", "stop", "suffix"})

_MARKUP_HINT = re.compile(r"[<\[◁]|assistantfinal|\A\s*+(?:analysis|Here )")
_DELIMITER = re.compile(
    # Harmony with and without its control tokens, Gemma, Granite and Apriel.
    r"(?P<open><\|channel\|>\s*+(?:analysis|commentary)|\A\s*+analysis(?=[A-Z]|<\|message\|>)"
    r"|<\|channel>(?:thought)?|<unused94>(?:thought)?"
    r"|\A\s*+Here (?:is my thought process|are my reasoning steps):(?=(?s:.*)"
    r"(?:Here is my response:|\[BEGIN FINAL RESPONSE\])))"
    r"|(?P<close><\|channel\|>\s*+final|assistantfinal|</?channel\|>|<unused95>"
    r"|Here is my response:|\[BEGIN FINAL RESPONSE\])"
    r"|(?P<end><\|end\|>)"
    r"|<\|(?:open|close)\|>\w{1,20}+"
    r"""|[<\[◁][|｜/]{0,2}+[\w:▁.-]{1,40}+(?: \w{1,20}+=["'][^<>]{0,100}+)?[|｜]?[>\]▷]"""
)
_CONTROL_TOKEN = re.compile(
    r"<\|(?:start|begin|im_start|start_header_id)\|>assistant|<\|(?:open|close)\|>\w{1,20}+"
    r"|<\|constrain\|>\s?\w{1,20}+|<[|｜][^<>\s]{1,40}+>|<\w{1,40}+[|｜]>|◁/?\w{1,40}+▷"
    r"|</?(?:\w{1,20}+:)?(?:s|bos|eos|pad|(?:start|end)_of_\w{1,20}+|response|output|solution)>"
    r"|\[/?INST\]|\[END FINAL RESPONSE\]|\[e~\["
)


class _Delimiter(NamedTuple):
    kind: Literal["open", "close", "end"]
    """`end` closes a block that is open, and is otherwise an end-of-turn token."""
    name: str
    start: int
    end: int


def split_thinking(text: str) -> tuple[str, str]:
    """Return the answer and the thinking in `text`, both without control tokens.

    An unclosed block extends to the end. A closing tag with no opening tag ends a block that the
    chat template opened in the prompt, so all text before it is thinking.
    """
    if not _MARKUP_HINT.search(text):
        return text, ""
    answer: list[str] = []
    thinking: list[str] = []
    open_names: list[str] = []
    position = 0
    for kind, name, start, end in _find_delimiters(text):
        (thinking if open_names else answer).append(text[position:start])
        position = end
        if kind == "open":
            if name not in open_names:
                open_names.append(name)
        elif name in open_names:
            del open_names[open_names.index(name) :]
        elif kind == "close":
            thinking += answer
            answer, open_names = [], []
    (thinking if open_names else answer).append(text[position:])
    blocks = filter(None, map(_strip_control_tokens, thinking))
    # Trailing whitespace is kept: in a truncated reply it shows that the last line is complete.
    return _CONTROL_TOKEN.sub("", "".join(answer)).lstrip(), "\n".join(blocks)


def _strip_control_tokens(text: str) -> str:
    return _CONTROL_TOKEN.sub("", text).strip()


def _find_delimiters(text: str) -> Iterator[_Delimiter]:
    lowercase_text = text.lower()
    has_bracket_close = "[/" in text
    for match in _DELIMITER.finditer(text):
        if match["open"]:
            yield _Delimiter("open", "think", *match.span())
        elif match["close"] or match["end"]:
            yield _Delimiter("close" if match["close"] else "end", "think", *match.span())
        elif names := _THINKING_WORDS & (words := _split_tag(match[0])):
            name = "think" if any(name.startswith("th") for name in names) else min(names)
            if "/" in match[0][:3] or words & _CLOSING_WORDS:
                yield _Delimiter("close", name, *match.span())
            elif (
                name == "think"
                or not match[0].startswith("[")
                or (has_bracket_close and f"[/{name}" in lowercase_text)  # else it is a heading
            ):
                yield _Delimiter("open", name, *match.span())


def _split_tag(tag: str) -> frozenset[str]:
    """Return the lowercase words in the name of `tag`, without its attributes."""
    return frozenset(re.findall(r"[^\W\d_]+", tag.partition(" ")[0].lower()))
