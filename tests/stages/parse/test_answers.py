"""Tests of the class parsed from a reply. The replies in this module are model-written."""

import json

import pytest

from schemas.calls import NONE_OF_THESE, Prompt, Reply
from stages.parse import parse_reply

CLASSES = ("F22", "F2", "Su-27", "Global Hawk")
CUE = "Predicted Target Class:"


def parse_label(text, choices=CLASSES):
    parsed = parse_reply(Reply("stop", text), Prompt("", "", "", tuple(choices)))
    assert (parsed.outcome == "answered") == (parsed.class_index is not None)
    return None if parsed.class_index is None else choices[parsed.class_index]


def test_parse_reply_collected_edge_cases_return_expected_classes(edge_case_replies_file):
    cases = json.loads(edge_case_replies_file.read_text(encoding="utf-8"))

    labels = [parse_label(case["reply"], case["classes"]) for case in cases]

    assert labels == [case["expected"] for case in cases]


@pytest.mark.parametrize(
    "text",
    [
        f"{CUE} Su-27",
        f"{CUE}su27",
        f"{CUE} SU 27.\r\nRationale: long.\r\n",
        f"**{CUE} Su-27**",
        "**Predicted Target Class**: *Su-27*",
        "__Predicted Class__ = Su_27",
        "Predicted Target Class - Su-27",
        "predicted_target_class: 'Su-27'",
        f"1. {CUE} [Su-27]\n2. Rationale: F2 is short.",
        f"> - **{CUE}** <Su-27>",
        f"✅ {CUE} Su-27 ✈️",
        f"## {CUE}\n\n**Su-27**\n\n## Rationale\nF22 lacks the tail.",
        f"{CUE}\n```text\nSu-27\n```",
        f"{CUE}\n- Su-27",
        f"<b>{CUE}</b> <code>Su-27</code>",
        f"| {CUE} | Su-27 |",
        "| Predicted Target Class | Su-27 |\n| Rationale | F2 is short |",
        rf"{CUE} $\boxed{{\text{{Su-27}}}}$",
        r"F22 is short, so the final answer is $\boxed{Su-27}$.",
        "F22 is short.\n\\[\n\\boxed{\\text{Su-27}}\n\\]",
        rf"{CUE} Su\-27",
        f"{CUE} Su–27",
        f"{CUE} Su—27",
        f"{CUE} Su−27",
        f"\ufeff{CUE}\u00a0Su\u200b-27",
        "Ｐｒｅｄｉｃｔｅｄ Ｔａｒｇｅｔ Ｃｌａｓｓ：Ｓｕ－２７",
        "预测目标类别：Su-27，因为它比F22长。",
        f"{CUE} the Su-27 class",
        f"{CUE} most likely Su-27",
        f"{CUE} ~~F22~~ Su-27",
        f"{CUE} Su-27 (Flanker)",
        f"{CUE} Su-27 (confidence 0.8)",
        f"{CUE} Su-27 with high confidence",
        f"{CUE} Su-27, not F22 or F2",
        f"{CUE} Su-27 rather than F22",
        f"{CUE} Su-27 — longer than F22",
        f"{CUE} Su-27 because F22 has no late return",
        f"{CUE} Su-27. The F22 support is too short.",
        f"{CUE} Su-27 Rationale: F22 is too short.",
        f"After weighing F22 and F2, my {CUE} Su-27",
        f"Answer: {CUE} Su-27",
        f"Rationale: F22 is too short. {CUE} Su-27",
        f"{CUE} Su-27\nRationale for the predicted target class: it is long.",
        f"{CUE} Su-27\nSecond-best prediction: F22",
        f"{CUE} Su-27\nAlternative predicted class: F22",
        f"{CUE} Su-27\nRationale: At first sight, the answer is F22, but it is too short.",
        f"{CUE} Su-27\n\nClass: F22\nToo short.\nClass: F2\nToo weak.",
        f"{CUE} F22\nWait, the spacing is off.\n{CUE} Su-27",
        f"{CUE} F22\nHmm. Final answer: Su-27",
        f"{CUE} F22\nActually, the answer is Su-27.",
        f"{CUE} <one class name>\n\n{CUE} Su-27",
        f"{CUE} Su-27\n\nI was asked for this form:\n{CUE} <one class name>",
        f"<think>\n{CUE} F22\n</think>\n\nSu-27",
        f"{CUE} F22? Let me look again.</think>The target is Su-27.",
        f"{CUE} Su-27\n<thinking>{CUE} F22",
        "<answer>Su-27</answer>",
        "Su-27",
        " **su-27**.\n",
        "Su-27\nRationale: F22 is too short.",
        "Su-27\n\nThe F22 support is too short.",
        "Su-27, because F22 is too short.",
        "Answer: Su-27",
        "Answer: The query is most likely an Su-27.",
        "Predicted Target: Su-27 is the best match",
        f"{CUE} Support 3, class Su-27",
        f"{CUE} F22\nActually no, it's Su-27.",
        f"{CUE} F22\nCorrection: Su-27",
        f"{CUE} Su-27\nCorrection: the spacing is 14 cells.",
        "Final Answer:\nSu-27",
        "Class: Su-27",
        "The predicted target class is **Su-27**.",
        "The predicted class for the query is: Su-27",
        "F22 is too short. Therefore, the target is an Su-27.",
        "Based on the spacing, the query most likely belongs to class Su-27.",
        "The query is classified as Su-27, since F2 is shorter.",
        "I would classify this as Su-27.",
        '{"class": "Su-27"}',
        'Answer: {"class": "Su-27"}',
        'Final answer:\n```json\n{"class": "Su-27"}\n```',
        '{"class": "Su\\u201127", "rationale": "Answer: F22 would be too short."}',
        'Here:\n```json\n{\n"rationale": "not F2",\n"Predicted Target Class": "su27"\n}\n```',
        '{"class": "Su-27", "alternatives": [{"class": "F22"}]}',
        '{"result": {"class": "Su-27"}}',
        '[{"class": ["Su-27"]}]',
        "{'class': 'Su-27', 'rationale': 'long'}",
        '{"class": "Su-27", "rationale": "the "late" return",}',
        '{"class": "F22"}\nOn reflection:\n{"class": "Su-27"}',
        f'{{"class": "F22"}}\nThat was wrong.\n{CUE} Su-27',
        f'{CUE} Su-27\nRationale: the nearest other is {{"class": "F22", "score": 40}}.',
        f"It has {{'position index': 3, 'amplitude': 1.0}}, like support 2.\n{CUE} Su-27",
    ],
)
def test_parse_reply_unambiguous_answer_in_any_format_returns_class(text):
    assert parse_label(text) == "Su-27"


@pytest.mark.parametrize(
    "text",
    [
        " \n",
        CUE,
        f"{CUE}\nRationale: F22 fits.",
        f"{CUE} <one class name>\nRationale: <one to three sentences>",
        f"{CUE} [F22, F2, Su-27]",
        f"{CUE} F22 or F2",
        f"{CUE} F22 (or F2)",
        f"{CUE} F22 (or F-16)",
        f"{CUE} F22/F2",
        f"{CUE} F22 and Su-27",
        f"{CUE} F22, Su-27",
        f"{CUE} F22 | Su-27",
        f"{CUE} F22 (50%), Su-27 (50%)",
        f"{CUE} F22, possibly Su-27",
        f"{CUE} F22. It could just as well be Su-27.",
        f"{CUE} F22 - no wait, Su-27",
        f"{CUE} F22, but not sure, maybe Su-27",
        f"{CUE} F22 (not certain - could be Su-27)",
        f"{CUE} F22\nor Su-27",
        f"{CUE}\n- F22\n- Su-27",
        f"{CUE}\n1. F22 (likely)\n2. Su-27 (likely)",
        f"{CUE} either F22 or F2",
        f"{CUE} maybe F22",
        f"{CUE} F22?",
        f"{CUE} not F22",
        f"{CUE} non-F22",
        f"{CUE} ≠ F22",
        f"{CUE} anything but F22",
        f"{CUE} F22 is ruled out",
        f"{CUE} F22 (ruled out)",
        f"{CUE} F22-like",
        f"{CUE} F-22A",
        f"{CUE} F-222",
        f"{CUE} F2.2",
        f"{CUE} F 2 2",
        f"{CUE} YF-22",
        f"{CUE} Hawk",
        f"{CUE} F-16 (closest to F22)",
        f"{CUE} unknown",
        f"{CUE} none of these",
        f"{CUE} F22\nNo, that is wrong.\n{CUE} F-16",
        f"{CUE} F22\nFinal answer: F22 or F2",
        f"{CUE} F22\nOn reflection, the final answer is F-16.",
        f"<think>{CUE} F22",
        f"<think>{CUE} F22</think>",
        "F22 has the closest spacing, although F2 is near.",
        "F22\nSu-27",
        "F22\nThis support is too short.\nSu-27\nThis one is too long.",
        "Candidate classes: F22, F2, Su-27",
        "The target is not F22.",
        "If the target is F22, it should be longer.",
        "I do not think the target is F22.",
        "The target is F22 or Su-27.",
        "The target is F22. Then again, the target is Su-27.",
        "Class: F22\nToo short.\nClass: F2\nToo weak.",
        "Class: F22\nToo short, so I cannot decide.",
        "One support is short. It is F22.",
        '{"class": null, "rationale": "The answer is F22 or F2."}',
        '{"class": ["F22", "F2"]}',
        '{"class": "F-16", "rationale": "Answer: F22 is the nearest."}',
        '{"class": "<one class name>"}',
        '[{"class": "F22", "p": 0.5}, {"class": "F2", "p": 0.5}]',
        '{"F22": 0.7, "F2": 0.3}',
    ],
)
def test_parse_reply_ambiguous_or_unknown_answer_returns_no_class(text):
    assert parse_label(text) is None


@pytest.mark.parametrize(
    ("choices", "answer", "expected"),
    [
        (("F2", "F22"), "F-2", "F2"),
        (("F2", "F22"), "F-22", "F22"),
        (("1", "2", "12"), "Class 12.", "12"),
        (("1", "2", "12"), "1 2", None),
        (("1", "2", "12"), "1, 2", None),
        (("1", "2", "12"), "1.2", None),
        (("1", "2", "12"), "1-2", None),
        (("1", "2", "12"), "-1", None),
        (("1", "2", "12"), "2 (probability 0.1)", "2"),
        (("1", "2", "12"), "1 because 2 returns match", "1"),
        (("-1", "1"), "**-1**", "-1"),
        (("0.5", "5"), "0.5.", "0.5"),
        (("a", "A"), "A.", "A"),
        (("A", "B"), "Class A", "A"),
        (("A", "B"), "B (a longer target)", "B"),
        (("A", "B"), "A fighter", None),
        (("A", "B"), "a B", "B"),
        (("A", "B"), "N/A", None),
        (("F-2", "F2"), "F-2", "F-2"),
        (("F-2", "F2"), "f 2", None),
        (("C", "C++"), "c++", "C++"),
        (("Mirage", "Mirage 2000"), "mirage-2000 (delta)", "Mirage 2000"),
        (("Mirage", "Mirage 2000"), "Mirage, not Mirage 2000", "Mirage"),
        (("tank", "tank (heavy)"), "Tank (heavy), clearly", "tank (heavy)"),
        (("drone", "not drone"), "Not drone.", "not drone"),
        (("car", "van", "car or van"), "**Car or van**", "car or van"),
        (("or", "not"), "not", "not"),
        (("class", "answer"), "answer", "answer"),
        (("a, b", "a", "b"), '"a, b"', "a, b"),
        (("An-26", "Yak-42"), "An 26", "An-26"),
        (("Type1", "Type2"), "Type 2", "Type2"),
        (("F/A-18", "B.52"), "FA18", "F/A-18"),
        (("Ту-95", "Су-27"), "су27", "Су-27"),
        (("歼10", "歼20"), "「歼-20」（不是歼10）", "歼20"),
        (("歼10", "歼20"), "歼10或歼20", None),
        (("歼10", "歼20"), "歼10、歼20", None),
        (("歼10", "歼20"), "不是歼10", None),
        (("✈", "🚁"), "**🚁**", "🚁"),
        (("F2", NONE_OF_THESE), "None of these.", NONE_OF_THESE),
        (("F2", NONE_OF_THESE), "none of the above", NONE_OF_THESE),
        (("F2", NONE_OF_THESE), "F2 or none of these", None),
        (("F2", NONE_OF_THESE), "F-16", None),
        (("none", NONE_OF_THESE), "None", "none"),
    ],
)
def test_parse_reply_similar_class_names_are_distinguished(choices, answer, expected):
    assert parse_label(f"{CUE} {answer}", choices) == expected


def test_parse_reply_json_number_matches_numeric_class():
    assert parse_label('{"class": 12}', ("1", "2", "12")) == "12"


def test_parse_reply_numbered_list_after_answer_is_ignored():
    assert parse_label(f"{CUE} 2\n1. The spacing fits.\n2. So does the length.", ("1", "2")) == "2"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"{CUE} F22\nOn a second look, I change my answer to F2.", "F2"),
        (f"{CUE} F22\nWait, that's wrong. It is F2.", "F2"),
        (f"{CUE} F22\nRationale: long.\n\nThe prediction is based on 3 returns.", "F22"),
        (f"{CUE} F22 [high confidence]", "F22"),
        (f"{CUE} F22 [or F2]", None),
        ("Predicted Target Class (final): F2</s>", "F2"),
        ("Predicted Aircraft Class\n=====\nF2", "F2"),
        ("Based on the spacing the predicted target class is F2.", "F2"),
        ('{"class": "F22", "answer": "F2"}', None),
        ('{"class": "F22", "final_answer": "F2"}', "F2"),
    ],
)
def test_parse_reply_distinguishes_corrections_from_remarks(text, expected):
    assert parse_label(text) == expected


def test_parse_reply_list_item_number_returns_no_class():
    assert parse_label(f"{CUE}\n1. The query has two returns.", ("1", "2", "10")) is None
