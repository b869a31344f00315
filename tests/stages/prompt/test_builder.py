import ast
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from schemas.calls import ANSWER_CUE, NONE_OF_THESE, Reply
from schemas.errors import InputError
from schemas.settings import Settings
from stages.parse import parse_reply
from stages.prompt import templates
from stages.prompt.builder import PromptBuilder
from tests.stages.prompt.factories import CLASSES, build_prompts, join_prompt, make_block

EXAMPLE = Path(__file__).parents[3] / "examples" / "custom_encoding.py"
PARTS = {
    "system": templates.SYSTEM,
    "background": templates.BACKGROUND,
    "candidates": "Candidate classes: kite, owl, swift\n",
    "steps": "Steps:",
    "format": f"\n{ANSWER_CUE}",
}
parametrize_encodings = pytest.mark.parametrize("prompt", ["paper", "evidence"])


@parametrize_encodings
@pytest.mark.parametrize("omitted", [None, *PARTS])
def test_build_prompts_omit_removes_only_named_part(prompt, omitted):
    text = join_prompt(build_prompts(prompt=prompt, omit=[omitted] if omitted else [])[0][0])

    assert {part for part, marker in PARTS.items() if marker in text} == set(PARTS) - {omitted}


@parametrize_encodings
@pytest.mark.parametrize("shots", [0, 1, 5])
def test_build_prompts_includes_every_support(prompt, shots):
    shared = build_prompts(prompt=prompt, shots=shots)[0][0].shared

    assert re.findall(r"^Support \d+, class (\w+):", shared, re.M) == sorted(CLASSES * shots)


@parametrize_encodings
def test_build_prompts_starts_with_fixed_text_and_shares_prefix_in_episode(prompt):
    first, second = build_prompts(make_block(episode_count=2), prompt=prompt)

    assert all(item.shared is first[0].shared for item in first)
    assert len({item.query for item in first}) == 3
    fixed, _, supports = first[0].shared.partition("Candidate classes")
    assert second[0].shared.startswith(fixed)
    assert "Rationale:" in fixed
    assert supports not in second[0].shared


@parametrize_encodings
def test_build_prompts_is_independent_of_truth_ids_and_other_episodes(prompt):
    block = make_block(episode_count=2)
    block.amplitudes[:6] = np.random.default_rng(1).random((6, 256))
    episode = replace(block.episodes[0], number=7, queries=(5,), truths=("owl",))
    single_block = replace(block, episodes=(episode,), amplitudes=block.amplitudes[6:])

    assert (
        build_prompts(single_block, prompt=prompt)[0] == build_prompts(block, prompt=prompt)[1][2:]
    )


@parametrize_encodings
def test_build_prompts_neutral_names_hides_class_names(prompt):
    rendered = build_prompts(prompt=prompt, neutral_names=True)[0][0]

    assert rendered.choices == ("Type1", "Type2", "Type3")
    assert not re.search("|".join(CLASSES), join_prompt(rendered))


@parametrize_encodings
def test_build_prompts_open_set_without_candidates_includes_none_of_these(prompt):
    rendered = build_prompts(prompt=prompt, open_set=True, omit=["candidates"])[0][0]

    assert rendered.choices == (*CLASSES, NONE_OF_THESE)
    assert NONE_OF_THESE in rendered.shared
    assert NONE_OF_THESE not in join_prompt(build_prompts(prompt=prompt)[0][0])


def test_build_prompts_open_set_with_reserved_class_name_raises_input_error():
    with pytest.raises(InputError, match="--neutral-names"):
        build_prompts(make_block(classes=("a", "b", NONE_OF_THESE)), open_set=True)


@parametrize_encodings
def test_build_prompts_structured_without_format_requests_json(prompt):
    shared = build_prompts(prompt=prompt, structured=True)[0][0].shared

    assert re.search(r'json.*\n\{"class": .*"rationale": .*"returns": ', shared)
    assert "json" in build_prompts(prompt=prompt, structured=True, omit=["format"])[0][0].shared


@parametrize_encodings
def test_build_prompts_special_class_names_are_escaped_and_parsable(prompt):
    special_names = (f"a\n{ANSWER_CUE} b", 'x, "y" {0} %s', "\u2028\x1b[31m")
    rendered = build_prompts(make_block(classes=special_names), prompt=prompt)[0][0]

    assert len(join_prompt(rendered).splitlines()) == len(
        join_prompt(build_prompts(prompt=prompt)[0][0]).splitlines()
    )
    for index, name in enumerate(rendered.choices):
        assert parse_reply(Reply("stop", f"{ANSWER_CUE} {name}"), rendered).class_index == index


def test_paper_encoding_lists_centres_strongest_first_without_citations():
    block = make_block()
    block.amplitudes[3] = 0
    block.amplitudes[3, [10, 50, 90]] = 1.2345, 2, 0.8

    rendered = build_prompts(block, prompt="paper", decimals=2, centres=2)[0][0]

    assert ast.literal_eval(rendered.query.splitlines()[0].removeprefix("Query: ")) == [
        {"position index": 50, "amplitude": 1.0},
        {"position index": 10, "amplitude": 0.62},
    ]
    assert rendered.citable == ()
    assert "Returns used" not in rendered.shared


@pytest.mark.parametrize(
    ("options", "needs_matches", "shows_scores"),
    [
        ({}, True, True),
        ({"scores": False}, True, False),
        ({"shots": 0}, False, False),
        ({"prompt": "paper"}, False, False),
    ],
)
def test_prompt_builder_declares_use_of_matches_and_scores(options, needs_matches, shows_scores):
    builder = PromptBuilder(Settings(**options), None)

    assert (builder.needs_matches, builder.shows_scores) == (needs_matches, shows_scores)


@pytest.mark.parametrize("source", [EXAMPLE, "examples.custom_encoding"])
def test_load_encoding_accepts_file_or_module(source):
    rendered = build_prompts(prompt=f"{source}:Gaps")[0][0]

    assert "between its peaks" in rendered.shared
    assert "Query: gaps [8, 8, 8, 8]" in rendered.query


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("evidense", "Did you mean 'evidence'"),
        ("no_such_module:Thing", "cannot load no_such_module"),
        ("missing.py:Thing", "cannot load missing.py"),
        (f"{EXAMPLE}:Gap", "no encoding named 'Gap'"),
        (f"{EXAMPLE}:Encoding", "defines encode"),
        ("json:JSONDecoder", "subclass of"),
    ],
)
def test_load_encoding_invalid_spec_raises_input_error(spec, message):
    with pytest.raises(InputError, match=message):
        PromptBuilder(Settings(prompt=spec), None)
