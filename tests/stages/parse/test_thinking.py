"""Inline thinking, control tokens and unfinished replies, as a cache or a store may hold them."""

import pytest

from schemas.calls import ANSWER_CUE, Prompt, Reply
from stages.parse import parse_reply

PROMPT = Prompt("", "", "", ("F2", "F22"))
THINKING = f"A first guess.\n{ANSWER_CUE} F2\nRationale: one return.\nThat is too near."
DELIMITERS = [
    *((f"<{name}>", f"</{name}>") for name in ("think", "Thinking", "thought", "reasoning")),
    *((f"<{name}>", f"</{name}>") for name in ("seed:think", "mm:think", "longcat_think")),
    ('<think mode="long">', "</think>"),
    ("[THINK]", "[/THINK]"),
    ("◁think▷", "◁/think▷"),
    ("<|begin_of_thought|>", "<|end_of_thought|><|begin_of_solution|>"),
    ("<|START_THINKING|>", "<|END_THINKING|><|START_RESPONSE|>"),
    ("<|open|>think<|sep|>", "<|close|>think<|sep|><|open|>response<|sep|>"),
    ("<|channel>thought\n", "<channel|>"),
    ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"),
    ("analysis", "assistantfinal"),
]


def parse_text(text, finish="stop", detail=""):
    return parse_reply(Reply(finish, text, detail=detail), PROMPT)


@pytest.mark.parametrize(("opening", "closing"), DELIMITERS)
@pytest.mark.parametrize("answer", ["F22", f"{ANSWER_CUE} F22", '{"class": "F22"}'])
def test_parse_reply_answer_after_thinking_returns_class(opening, closing, answer):
    assert parse_text(f"{opening}{THINKING}{closing}{answer}").class_index == 1
    assert parse_text(f"{THINKING}{closing}{answer}").class_index == 1


@pytest.mark.parametrize(("opening", "closing"), DELIMITERS)
@pytest.mark.parametrize(("finish", "expected"), [("truncated", "truncated"), ("stop", "failed")])
def test_parse_reply_thinking_without_answer_returns_no_class(opening, closing, finish, expected):
    assert parse_text(f"{opening}{THINKING}", finish).outcome == expected
    assert parse_text(f"{opening}{THINKING}{closing}", finish).outcome == expected


def test_parse_reply_nested_block_does_not_close_outer_block():
    text = f"<think><reflection>Hm.</reflection>{THINKING}"

    assert parse_text(text, "truncated").outcome == "truncated"


@pytest.mark.parametrize(
    "text",
    ["A first guess.\nAnswer: F2\nThe second return is", f"{ANSWER_CUE} F2\nBut wait, the second"],
)
def test_parse_reply_truncated_untagged_thinking_returns_no_class(text):
    assert parse_text(text, "truncated").outcome == "truncated"


@pytest.mark.parametrize(
    "text",
    [
        f"[Analysis]\nTwo returns.\n{ANSWER_CUE} F22",
        f"analysis of the returns:\n{ANSWER_CUE} F22",
        f"Here is my thought process:\nTwo returns.\n{ANSWER_CUE} F22",
        f"{ANSWER_CUE} F22<|end|>",
        f"{ANSWER_CUE} F22\n<reasoning>Two returns.</reasoning>",
    ],
)
def test_parse_reply_headings_and_end_tokens_preserve_answer(text):
    assert parse_text(text).class_index == 1


@pytest.mark.parametrize(
    "name",
    [
        "<|begin_of_box|>F22<|end_of_box|>",
        "F22<|im_end|>",
        "F22<｜end▁of▁sentence｜>",
        "F22<end_of_turn><eos>",
        "F22<turn|>",
    ],
)
def test_parse_reply_control_tokens_around_name_are_ignored(name):
    for text in (name, f"{ANSWER_CUE} {name}\nRationale: It fits.", f'{{"class": "{name}"}}'):
        assert parse_text(text).class_index == 1


@pytest.mark.parametrize(("text", "detail"), [(" \n", "stop"), (f"{ANSWER_CUE} F2", "OTHER")])
def test_parse_reply_stored_unfinished_reply_returns_failed_outcome(text, detail):
    assert parse_text(text, detail=detail).outcome == "failed"


def test_parse_reply_lone_surrogate_in_json_is_replaced():
    assert parse_text(r'{"class": "F22", "rationale": "a \ud83d"}').explanation == "a \ufffd"
