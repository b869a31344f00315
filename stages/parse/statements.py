"""Detection of the statements that give the answer in a prose reply."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from stages.parse.class_names import MAX_PHRASE_LENGTH, ClassNameIndex

_MARKUP = r"[\s*_`\"']{0,6}+"
_CLAUSE_PREFIX = (
    r"[\W_\d]{0,12}+(?:(?:so|thus|hence|therefore|then|overall|finally|actually|i think|i believe"
    r"|i conclude|that|the|this|my|our|final|revised|corrected|correct|updated|best|most likely)"
    r"[\s*_]{1,6}+){0,5}"
)
_CUE = (
    r"predicted[ _]{1,3}+(?:(?:target|aircraft)[ _]{1,3}+(?:class|type)|class|target|label)"
    r"(?: (?:for|of) (?:the|this) query| \((?:final|revised|corrected)\))?"
)
_ANSWER = rf"{_CUE}|answer|prediction|最终答案|答案|预测(?:目标)?类别"
_CLASS = r"(?:target )?class|classification|label|conclusion|decision|verdict|result"
_SUBJECT = r"(?:query|target)(?: (?:profile|target|sample|class))?|class|match"
_VERB = (
    r"(?:most likely |likely )?(?:is(?: classified as)?|belongs to|(?:best|most closely) matches)"
)
_CORRECTION = (
    rf"correction{_MARKUP}:|(?:actually|wait|on second thoughts?|on reflection)[ ,]++(?:no\W++)?"
    r"(?:it's|it is|it should be|the (?:query|target) is)\b"
    r"|i(?:'ll| will| would)? (?:change|revise|correct) my (?:answer|prediction) to\b"
    r"|(?:wait|no|sorry)\W++that(?:'s| is| was) (?:wrong|incorrect)\W++(?:it's|it is)\b"
)
_HEADING_END = r"(?:[=|→]|[-–—]>?\s|$)"

# A statement must start its clause, which excludes `if the target is` and `second-best answer:`.
_STATEMENT = re.compile(
    rf"^{_CLAUSE_PREFIX}(?:(?P<heading>{_ANSWER})|{_CLASS}){_MARKUP}{_HEADING_END}"
    rf"|(?:^|(?<=[.,;:!?。—|]))(?:based on (?:\w++ ){{1,4}}?(?=(?:the|my) ))?{_CLAUSE_PREFIX}(?:"
    rf"(?P<label>{_ANSWER}){_MARKUP}(?:is)?:"
    rf"|(?P<sentence>(?:{_CUE}|answer|prediction){_MARKUP}\bis\b|{_CORRECTION})"
    rf"|(?:{_CLASS}){_MARKUP}:"
    rf"|(?:{_SUBJECT}) {_VERB}\b:?"
    r"|i(?: would|'d)? (?:choose|predict|select|go with|classify (?:it|this|the \w+) as)\b"
    rf")|{_CUE}{_MARKUP}:|(?P<tag><answer>|\\boxed\b)",
    re.IGNORECASE,
)
_TEMPLATE = re.compile(rf"{_MARKUP}(?:[<\[{{][^>\]}}]*\b(?:class|name)|\.\.\.\W*$)", re.IGNORECASE)
_PROBABLE_NAME = re.compile(r"\s*+(?!(?:based|supported|driven|due)\b)(?:\S++\s++){0,2}\S*[A-Z\d]")
_FILLER_LINE = re.compile(r"[\s*_`$=-]*+|\s*+```\w*+")
_LIST_NUMBER = re.compile(r"\s*+1[.)]\s++\S")
_ALTERNATIVE = re.compile(r"[\W_]*+or\b", re.IGNORECASE)

RATIONALE_LABEL = re.compile(
    rf"[\W_\d]{{0,12}}+(?:rationale|reasoning|reason|explanation){_MARKUP}(?:[:：][\s*_]{{0,6}}|$)",
    re.IGNORECASE,
)


@dataclass(frozen=True, slots=True)
class AnswerStatement:
    class_index: int | None
    """None if the statement does not name exactly one of the choices."""
    is_explicit: bool
    """Whether it is marked as the answer, as opposed to an incidental statement."""
    lines: range
    is_standalone: bool
    """Whether its lines contain nothing else, so that the explanation can omit them."""


def iter_statements(lines: list[str], names: ClassNameIndex) -> Iterator[AnswerStatement]:
    """Yield the statements in the normalised `lines`, from last to first."""
    for index in reversed(range(len(lines))):
        for match in reversed(list(_STATEMENT.finditer(lines[index]))):
            if statement := _parse_statement(match, lines, index, names):
                yield statement


def _parse_statement(
    match: re.Match[str], lines: list[str], first: int, names: ClassNameIndex
) -> AnswerStatement | None:
    """Parse the text after `match` in `lines[first]`; return None if that text is not an answer."""
    line, last = lines[first], first
    value = line[match.end() : match.end() + MAX_PHRASE_LENGTH].partition("</answer>")[0]
    if _FILLER_LINE.fullmatch(value):
        nearby = range(first + 1, min(first + 5, len(lines)))
        last = next((i for i in nearby if not _FILLER_LINE.fullmatch(lines[i])), len(lines))
        value = lines[last] if last < len(lines) else ""
    is_list_item = last > first and _LIST_NUMBER.match(value)
    class_index = None if is_list_item else names.match_prefix(value)
    is_labelled = bool(match["heading"] or match["label"] or match["tag"])
    is_explicit = is_labelled or bool(match["sentence"] and not RATIONALE_LABEL.match(line))
    if class_index is None:
        is_attempt = is_labelled or (is_explicit and _PROBABLE_NAME.match(value))
        if not is_attempt or _TEMPLATE.match(value):
            return None
    elif last + 1 < len(lines) and is_alternative_answer(lines[last + 1], class_index, names):
        class_index = None
    is_standalone = match.start() == 0 and names.match_phrase(value) is not None
    return AnswerStatement(class_index, is_explicit, range(first, last + 1), is_standalone)


def is_alternative_answer(line: str, class_index: int, names: ClassNameIndex) -> bool:
    """Return whether `line` extends the answer `class_index` into a list of classes."""
    return bool(_ALTERNATIVE.match(line)) or names.match_phrase(line) not in (None, class_index)
