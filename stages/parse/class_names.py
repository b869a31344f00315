"""Resolution of a phrase such as `**F-22** (not F15)` to at most one class."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from functools import lru_cache

from schemas.calls import NONE_OF_THESE

MAX_PHRASE_LENGTH = 2000
"""The characters read of a name and the remark after it. The limit keeps parsing linear."""

_IDEOGRAPHS = "\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(
    rf"(?:(?<!\w)-)?\d+(?:\.\d+)*|[{_IDEOGRAPHS}]|[^\W\d_{_IDEOGRAPHS}]+|[+#?≠]"
    r"|[\u0300-\u036f\u0900-\u0e7f]"  # accents and vowel signs, which \w excludes
)
_HOMOGLYPHS = str.maketrans("‐‒−‘’“”", "---''\"\"", "\u00ad\u200b\u200c\u200d\u2060\ufeff")
_LATEX = re.compile(r"\\(?:text(?:bf|tt|rm)?|math(?:bf|rm))\b|\\[()\[\]]|\\(?=[-_*.])")
_HTML = re.compile(r"</?(?:b|i|u|p|em|strong|code|br ?/?)>|</s>")
_STRIKETHROUGH = re.compile(r"~~[^~]{1,200}~~")
_ENCLOSING_CHARACTERS = " \t*_`\"'.。![]<>「」"

_REASON = r"because|since|as|given|based|due|owing|whose|which"
_REMARK_START = re.compile(
    rf"[(;!。、|—]|,(?!\d{{3}})|[.:](?![^\s*_`\"'])|\s[-–]+\s|\s\["
    rf"|\s(?=(?:{_REASON}|with|not|and not|rather than|instead of|rationale"
    r"|is the (?:best|closest|most likely))\b)",
    re.IGNORECASE,
)
_NAME_PREFIX = re.compile(
    r"[\W_]*+(?:the|an?|class|type|it is|it's|most likely|likely|probably|clearly"
    r"|(?:query|target) (?:is|belongs to)|support \d++(?=,))\b[:,]?\s+",
    re.IGNORECASE,
)
_NAME_SUFFIXES = ("class", "type", "aircraft", "airplane", "jet", "fighter", "target")
_NONE_ALIASES = ("none", "none of the above", "none of them", "none of the candidates", "neither")

_RETRACTION = re.compile(
    r"[\W_]*(?:or|and(?! not)|maybe|perhaps|possibly|alternatively|wait|ruled out|unlikely"
    r"|wrong|incorrect|no(?! \w)|not(?=\W*$))\b|\W*[或还]",
    re.IGNORECASE,
)
_HEDGE = re.compile(
    r"\b(?:or|either|maybe|perhaps|possibl[ey]|could|might|may|equally|tied?|alternatively"
    r"|actually|wait|correction)\b|[或?]",
    re.IGNORECASE,
)
_EXCLUSION = re.compile(
    r"(?:\b(?:not(?! sure| certain| clear| distinguish)|nor|neither|than|unlike|instead of|over"
    r"|compared (?:to|with))\b|不是|而非)"
    r"(?:(?!\b(?:but|could|might|may|possibl|perhaps))[^,;.()])*",
    re.IGNORECASE,
)
_ARTICLE = re.compile(r"\ba (?=[a-z])")
_JUSTIFICATION = re.compile(
    rf"[.!:]\s*\S+\s+\S|。|\W*因为|[\W_]*(?:{_REASON}|rationale)\b", re.IGNORECASE
)


def normalise_text(text: str) -> str:
    """Replace full-width characters and homoglyphs in `text`; strip LaTeX, HTML, strikethrough."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).translate(_HOMOGLYPHS)
    return _STRIKETHROUGH.sub("", _HTML.sub("", _LATEX.sub("", text)))


def _split_words(text: str) -> list[str]:
    return _WORD.findall(text.casefold())


def _make_key(words: list[str]) -> str:
    """Return a lookup key for `words`: equal for `Yak-42` and `yak42`, not for `1 2` and `12`."""
    return "".join([f" {word} " if word[-1].isdigit() else word for word in words])


class ClassNameIndex:
    """Lookup tables from phrases to indices into the `choices` of one prompt."""

    def __init__(self, choices: tuple[str, ...]) -> None:
        names = list(map(normalise_text, choices))
        self._by_spelling = _index_spellings(names) | {name: i for i, name in enumerate(choices)}
        words = list(map(_split_words, names))
        self._by_key = _index_spellings(map(_make_key, words))
        self._by_key.pop("", None)  # names without a word match only by their spelling
        self._max_word_count = max(map(len, words), default=0) + 1
        self._max_phrase_length = 2 * max(map(len, choices), default=0) + 60
        self._by_alias: dict[str, int | None] = {}
        if NONE_OF_THESE in choices:
            keys = [_make_key(_split_words(alias)) for alias in _NONE_ALIASES]
            self._by_alias = dict.fromkeys(keys, choices.index(NONE_OF_THESE))

    def match_phrase(self, phrase: str) -> int | None:
        """Return the class index named by all of `phrase`, ignoring markup and `the ... class`."""
        if len(phrase) > self._max_phrase_length:
            return None
        for spelling in (phrase.strip(), phrase.strip(" *`"), phrase.strip(_ENCLOSING_CHARACTERS)):
            if spelling in self._by_spelling:
                return self._by_spelling[spelling]
        words = _split_words(phrase)
        has_suffix = words and words[-1] in _NAME_SUFFIXES and words[:-1] != ["a"]
        for key in (_make_key(words), _make_key(words[:-1] if has_suffix else words)):
            for table in (self._by_key, self._by_alias):
                if key in table:
                    return table[key]
        prefix = _NAME_PREFIX.match(phrase)
        return self.match_phrase(phrase[prefix.end() :]) if prefix else None

    def match_prefix(self, phrase: str) -> int | None:
        """Return the class index that `phrase` starts with; None if absent or ambiguous."""
        phrase = phrase.strip()[:MAX_PHRASE_LENGTH]
        remarks = _REMARK_START.finditer(phrase, 0, self._max_phrase_length)
        for end in reversed([*(remark.start() for remark in remarks), len(phrase)]):
            if (class_index := self.match_phrase(phrase[:end])) is not None:
                return None if self._is_ambiguous(phrase[end:], class_index) else class_index
        return None

    def _is_ambiguous(self, remark: str, class_index: int) -> bool:
        if _RETRACTION.match(remark):
            return True
        remaining = _ARTICLE.sub("", _EXCLUSION.sub("", remark))
        if all(mentioned == class_index for mentioned in self._iter_mentions(remaining)):
            return False
        return bool(_HEDGE.search(remaining)) or not _JUSTIFICATION.match(remark)

    def _iter_mentions(self, text: str) -> Iterator[int | None]:
        words = _split_words(text)
        start = 0
        while start < len(words):
            for end in range(min(start + self._max_word_count, len(words)), start, -1):
                if (key := _make_key(words[start:end])) in self._by_key:
                    yield self._by_key[key]
                    break
            start = end


def _index_spellings(spellings: Iterable[str]) -> dict[str, int | None]:
    """Map each of `spellings` to its index, or to None if it occurs more than once."""
    table: dict[str, int | None] = {}
    for index, spelling in enumerate(spellings):
        table[spelling] = None if spelling in table else index
    return table


get_name_index = lru_cache(maxsize=256)(ClassNameIndex)
