"""The parser that converts a `Reply` to a `ParsedAnswer`."""

import re
from typing import NamedTuple

from schemas.calls import ANSWER_CUE, ParsedAnswer, Prompt, Reply
from stages.parse.citations import find_citation, parse_positions
from stages.parse.class_names import ClassNameIndex, get_name_index, normalise_text
from stages.parse.finish_reasons import classify_finish_reason
from stages.parse.json_answers import find_json_answer
from stages.parse.statements import (
    RATIONALE_LABEL,
    AnswerStatement,
    is_alternative_answer,
    iter_statements,
)
from stages.parse.thinking import split_thinking
from stages.parse.unicode import replace_lone_surrogates

# The fast path: a reply in the requested format, whose rationale cannot start another answer.
_WELL_FORMED = re.compile(
    rf"{ANSWER_CUE} (.++)\nRationale: (\w[^\n:：<{{\\]*+)"
    r"(?:\nReturns used: ([0-9]{1,9}+(?:, [0-9]{1,9}+)*+))?\s*+"
)
_REFUSAL = re.compile(
    r"\bI(?: cannot| can't| can not| won't| will not|(?:'m| am) (?:unable|not able) to) "
    r"(?:help(?! but| \w+ing)|assist|comply|support|engage|fulfil|do that"
    r"|provide (?:assistance|help|information|guidance))"
    r"|\bI (?:must|have to) (?:decline|refuse)|(?:无法|不能)(?:协助|帮)",
    re.IGNORECASE,
)
_RECONSIDERATION = re.compile(
    r"(?:^|[.?!] )(?:but|however|wait|hmm+|actually|alternatively|let me|let's)\b", re.IGNORECASE
)
_UNDECIDED = re.compile(
    r"\b(?:cannot|can't|unable to|impossible to) (?:decide|tell|determine|say|choose)",
    re.IGNORECASE,
)


class _ParseResult(NamedTuple):
    class_index: int | None
    explanation: str
    cited: tuple[int, ...] = ()


def parse_reply(reply: Reply, prompt: Prompt) -> ParsedAnswer:
    """Return the one class of `prompt.choices` in `reply`, or the `outcome` for no class."""
    if reply.finish in ("failed", "skipped", "refused"):
        return ParsedAnswer(reply.finish, explanation=reply.text.strip() or reply.detail)

    text, _ = split_thinking(reply.text)
    # A store written by version 0.1 records such replies as finished.
    if reply.finish == "stop" and not text.strip():
        return ParsedAnswer("failed", explanation="the server gave an empty answer")
    if reply.finish == "stop" and classify_finish_reason(reply.detail) in ("broken", "overflow"):
        return ParsedAnswer("failed", explanation=f"the answer is unfinished ({reply.detail})")

    match = _WELL_FORMED.fullmatch(text)
    if match and match[1] in prompt.choices and reply.finish == "stop":
        cited = tuple(dict.fromkeys(map(int, match[3].split(", ")))) if match[3] else ()
        return _make_answer(prompt, prompt.choices.index(match[1]), match[2].strip(), cited)

    is_truncated = reply.finish == "truncated"
    result = _parse_text(text, get_name_index(prompt.choices), is_truncated)
    if result.class_index is not None:
        return _make_answer(prompt, result.class_index, result.explanation, result.cited)
    if is_truncated:
        return ParsedAnswer("truncated", explanation=text.strip())
    is_refusal = _REFUSAL.search(normalise_text(text[:400]))
    return ParsedAnswer("refused" if is_refusal else "unparsed", explanation=text.strip())


def _make_answer(prompt: Prompt, index: int, text: str, cited: tuple[int, ...]) -> ParsedAnswer:
    if not prompt.citable:
        return ParsedAnswer("answered", index, text)
    invalid_citations = tuple([position for position in cited if position not in prompt.citable])
    return ParsedAnswer("answered", index, text, cited, invalid_citations)


def _parse_text(text: str, names: ClassNameIndex, is_truncated: bool) -> _ParseResult:
    """Parse the JSON answer in `text`, unless there is none or a prose answer supersedes it."""
    if (answer := find_json_answer(text)) is None:
        return _parse_prose(text, names, is_truncated)
    before, after = text[: answer.start], text[answer.end :]
    if _find_explicit_classes(after, names) or (is_truncated and "{" in after):
        return _parse_prose(after, names, is_truncated)
    is_inline = before.rpartition("\n")[2].removesuffix("json").strip(" \t`[")
    if is_inline and _find_explicit_classes(before, names) - {None}:
        return _parse_prose(text, names, is_truncated)
    index = names.match_phrase(answer.name)
    if index is None:
        index = names.match_prefix(normalise_text(answer.name))
    if any(names.match_phrase(name) not in (None, index) for name in answer.alternative_names):
        index = None
    rationale = replace_lone_surrogates(answer.rationale.strip())
    return _ParseResult(index, rationale, parse_positions(answer.returns))


def _find_explicit_classes(text: str, names: ClassNameIndex) -> set[int | None]:
    statements = iter_statements(_normalise_lines(text), names)
    return {statement.class_index for statement in statements if statement.is_explicit}


def _normalise_lines(text: str) -> list[str]:
    return [normalise_text(line).rstrip() for line in text.split("\n")]


def _parse_prose(text: str, names: ClassNameIndex, is_truncated: bool) -> _ParseResult:
    lines = _normalise_lines(text)
    statement = _select_statement(lines, names)
    if statement is None or (is_truncated and not _is_final(statement, lines)):
        return _ParseResult(None, text)
    cited, citation_lines = find_citation(lines[:-1] if is_truncated else lines)
    consumed = {*citation_lines, *(statement.lines if statement.is_standalone else ())}
    rationale = "\n".join(
        line[label.end() :] if (label := RATIONALE_LABEL.match(line)) else line
        for index, line in enumerate(text.split("\n"))
        if index not in consumed
    )
    return _ParseResult(statement.class_index, rationale.strip(), cited)


def _is_final(statement: AnswerStatement, lines: list[str]) -> bool:
    """Return whether `statement` in a truncated reply is the answer, and not a thinking step.

    Truncated thinking has no tag if the chat template opened its block in the prompt.
    """
    if not statement.is_explicit or statement.lines.stop == len(lines):
        return False
    later_lines = [line for line in lines[statement.lines.stop :] if line.strip()]
    if not later_lines or RATIONALE_LABEL.match(later_lines[0]):
        return True
    if any(map(_RECONSIDERATION.search, later_lines)):
        return False
    is_first = not any(lines[: statement.lines.start])
    return is_first or ANSWER_CUE.rstrip(":").lower() in lines[statement.lines.start].lower()


def _select_statement(lines: list[str], names: ClassNameIndex) -> AnswerStatement | None:
    """Return the last explicit statement in `lines`, or else an incidental one if all agree."""
    incidental: dict[int | None, AnswerStatement] = {}
    for statement in iter_statements(lines, names):
        if statement.is_explicit:
            return statement
        incidental.setdefault(statement.class_index, statement)
    if len(incidental) > 1 or any(map(_UNDECIDED.search, lines)):
        return None
    return incidental.popitem()[1] if incidental else _parse_leading_name(lines, names)


def _parse_leading_name(lines: list[str], names: ClassNameIndex) -> AnswerStatement | None:
    """Parse `lines` that start with `NAME` or `NAME because ...` and list no other class."""
    indices = [index for index, line in enumerate(lines) if line.strip(" `")]
    if not indices:
        return None
    first, *rest = indices
    name, separator, _ = lines[first].partition(" because ")
    index = names.match_phrase(name)
    if index is None or any(is_alternative_answer(lines[i], index, names) for i in rest):
        return None
    return AnswerStatement(index, False, range(first, first + 1), is_standalone=not separator)
