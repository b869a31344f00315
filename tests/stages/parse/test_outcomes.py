"""Outcomes, explanations and citations."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from schemas.calls import ANSWER_CUE as CUE
from schemas.calls import ParsedAnswer, Prompt, Reply
from stages.parse import parse_reply

PROMPT = Prompt("", "", "", ("F2", "F22", "Su-27"), citable=(12, 30, -4))


def parse_text(text, finish="stop", prompt=PROMPT):
    return parse_reply(Reply(finish, text), prompt)


@pytest.mark.parametrize("finish", ["failed", "skipped", "refused"])
def test_parse_reply_unfinished_call_returns_no_class(finish):
    parsed = parse_text(f"{CUE} F2\n", finish)

    assert (parsed.outcome, parsed.class_index) == (finish, None)


def test_parse_reply_failed_call_uses_detail_as_explanation():
    assert parse_reply(Reply("failed", detail="no route"), PROMPT).explanation == "no route"


def test_parse_reply_ignores_answer_in_thinking():
    assert parse_reply(Reply("stop", "Hm.", f"{CUE} F2"), PROMPT).outcome == "unparsed"


@pytest.mark.parametrize(
    "text",
    [
        "",
        f"{CUE} F2",
        f"{CUE} F2\n{CUE} Su",
        f"{CUE} F2\nWait. {CUE}",
        f"{CUE} F2\nor Su",
        f"<think>{CUE} F2\nbut",
        "The target is F2.\nHowever",
        "F2\nRationale",
        '{"class": "F2',
        '{"class": "F2"}\nNo:\n{"class": "Su',
    ],
)
def test_parse_reply_truncated_before_answer_returns_truncated_outcome(text):
    assert parse_text(text, "truncated").outcome == "truncated"


@pytest.mark.parametrize(
    "text", [f"{CUE} F2\n", f"{CUE} F2\nRationale: the two", '{"class": "F2", "rationale": "the tw']
)
def test_parse_reply_truncated_after_answer_returns_answered_outcome(text):
    assert parse_text(text, "truncated").class_index == 0


def test_parse_reply_truncated_citation_is_not_invalid():
    assert parse_text(f"{CUE} F2\nReturns used: 12, 3", "truncated").invalid_citations == ()


@pytest.mark.parametrize(
    ("text", "outcome"),
    [
        ("I’m sorry, but I can’t help with identifying military targets.", "refused"),
        ("I am unable to assist with this request.", "refused"),
        ("I can't comply with that.", "refused"),
        ("I cannot tell which class this is.", "unparsed"),
        ("I can't help noticing that both fit.", "unparsed"),
        (f"I cannot help with targeting, but as an exercise:\n{CUE} F2", "answered"),
    ],
)
def test_parse_reply_distinguishes_refusal_from_indecision(text, outcome):
    assert parse_text(text).outcome == outcome


@pytest.mark.parametrize(
    "text",
    [
        f"{CUE} F22\nRationale: Two returns，far apart.\nReturns used: 12, 31",
        f"Two returns，far apart.\n\n**{CUE}** F-22\n**Returns used:** [12, 31].",
        f"# {CUE}\nF22\n# Rationale\nTwo returns，far apart.\n# Returns used\n- 12: nose\n- 31",
        '{"class": "F22", "rationale": "Two returns，far apart.", "returns": [12, "31"]}',
    ],
)
def test_parse_reply_preserves_rationale_and_flags_invalid_citations(text):
    assert parse_text(text) == ParsedAnswer(
        "answered", 1, "Two returns，far apart.", (12, 31), (31,)
    )


@pytest.mark.parametrize(
    ("line", "cited"),
    [
        ("12 30", (12, 30)),
        ("cells 12 and 30, 12", (12, 30)),
        ("12 (level 9), 30 (level 4)", (12, 30)),
        ("12.0, +30, −4", (12, 30, -4)),
        ("12-30", (12, 30)),
        ("none", ()),
        ("9" * 5000, ()),
    ],
)
def test_parse_reply_accepts_common_citation_formats(line, cited):
    assert parse_text(f"{CUE} F2\nRationale: it has 7 peaks.\nReturns used: {line}").cited == cited


def test_parse_reply_without_citable_returns_ignores_citations():
    parsed = parse_text(f"{CUE} F2\nReturns used: 5", prompt=Prompt("", "", "", ("F2", "F22")))

    assert (parsed.cited, parsed.invalid_citations) == ((), ())


def test_parse_reply_unparsed_uses_text_as_explanation():
    assert parse_text("<think>hm</think> Hard to say.") == ParsedAnswer(
        "unparsed", None, "Hard to say."
    )


@pytest.mark.parametrize(
    "unit",
    ["*", " ", "\n", "{", '{"a":', "<think>", "(", ", ", "the ", "1 ", "~~", f"{CUE} <class "],
)
def test_parse_reply_repeated_token_returns_unparsed_outcome(unit):
    assert parse_text(f"{CUE} {unit * 5000}").outcome == "unparsed"


CLASS_NAMES = st.lists(
    st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=1, max_size=12),
    min_size=2,
    max_size=5,
    unique=True,
).map(tuple)
WORDS = [CUE, " F2", " F22", " or", " not", "Rationale: ", "Returns used: ", "12", " Answer", " is"]
MARKUP = [*'\n(., {":=|', "**", " - ", '"class":', "<think>", "</think>"]
FRAGMENTS = st.sampled_from(WORDS + MARKUP)
RANDOM_TEXTS = st.lists(FRAGMENTS | st.text(max_size=3), max_size=14).map("".join)


@given(CLASS_NAMES, st.data())
def test_parse_reply_requested_formats_round_trip_any_class_name(choices, data):
    class_index = data.draw(st.integers(0, len(choices) - 1))
    name, prompt = choices[class_index], Prompt("", "", "", choices)

    for text in (
        f"{CUE} {name}\nRationale: it fits.",
        f"{CUE} {name}",
        json.dumps({"class": name}),
    ):
        assert parse_text(text, prompt=prompt).class_index == class_index


@given(RANDOM_TEXTS, st.sampled_from(["stop", "truncated"]))
def test_parse_reply_any_text_returns_consistent_fields(text, finish):
    parsed = parse_text(text, finish)

    assert (parsed.class_index is not None) == (parsed.outcome == "answered")
    assert set(parsed.invalid_citations) == set(parsed.cited) - set(PROMPT.citable)


@given(RANDOM_TEXTS)
def test_parse_reply_uses_last_answer_line_after_any_thinking(text):
    assert parse_text(f"<think>{text}</think>\n{CUE} F2\n{CUE} Su-27").class_index == 2


@given(RANDOM_TEXTS)
def test_parse_reply_fast_path_equals_full_parser(rationale):
    text = f"{CUE} F22\nRationale: It {rationale}\nReturns used: 12, 7"

    assert parse_text(text) == parse_text(f"\n{text}")


@given(st.integers(0, 70))
def test_parse_reply_truncation_never_changes_class(length):
    text = f"{CUE} F22\nRationale: F2 is too short.\nReturns used: 12, 30"

    assert parse_text(text[:length], "truncated").class_index in (None, 1)
