import re
from dataclasses import replace

import numpy as np
import pytest

from tests.stages.prompt.factories import CLASSES, build_prompts, join_prompt, make_block


def parse_digit_rows(text):
    rows = re.findall(r"^(?:Support|Moved).*?: ([\d ]+)", text, re.M)
    return np.array([[int(digit) for digit in row.replace(" ", "")] for row in rows])


def test_evidence_query_digits_align_with_true_class_support():
    for true_class, prompt in enumerate(build_prompts()[0]):
        differences = np.abs(parse_digit_rows(prompt.query) - parse_digit_rows(prompt.shared)).max(
            axis=1
        )

        assert differences[true_class] <= 2
        assert np.delete(differences, true_class).min() >= 5


def test_evidence_query_with_extra_return_is_shifted_onto_support():
    block = make_block()
    block.amplitudes[5] = np.roll(block.amplitudes[2], 100)
    block.amplitudes[5, block.amplitudes[5].argmax() - 19] = 0.3  # 12 cells before the nose

    prompt = build_prompts(block)[0][2]

    shift = int(re.search(r"Moved (\S+) onto 3, class swift", prompt.query)[1])
    support_returns = re.search(r"swift: .* returns (.*)", prompt.shared)[1].split()
    assert shift != 0
    assert [position + shift for position in prompt.citable[:4]] == list(map(int, support_returns))
    assert parse_digit_rows(prompt.query)[2].argmax() == parse_digit_rows(prompt.shared)[2].argmax()


def test_evidence_query_aligns_with_nearest_support_per_class():
    block = make_block(shots=3)
    block.amplitudes[[3, 5]] = block.amplitudes[0]

    assert "onto 5, class owl" in build_prompts(block, shots=3)[0][1].query


def test_evidence_citable_returns_equal_listed_peaks():
    prompt = build_prompts(shots=0)[0][0]

    row, listed = re.search(r"Query: ([\d ]+) length \d+, returns (.*)", prompt.query).groups()
    step = int(re.search(r"per digit: (\d+)", prompt.query)[1])
    assert prompt.citable == tuple(map(int, listed.split()))
    assert np.subtract(prompt.citable, prompt.citable[0]).tolist() == [0, 16, 32, 8, 24]
    assert row.replace(" ", "")[prompt.citable[0] // step] == "9"


def test_evidence_without_format_part_has_no_citable_returns():
    assert "\nReturns used:" in build_prompts()[0][0].shared
    assert build_prompts(omit=["format"])[0][0].citable == ()


def test_evidence_is_invariant_to_shift_and_gain():
    block = make_block()
    shifted = [np.roll(row, 37 * index) * 4.0**index for index, row in enumerate(block.amplitudes)]

    assert build_prompts(replace(block, amplitudes=np.array(shifted))) == build_prompts(block)


def test_evidence_includes_support_scores_unless_disabled():
    query = build_prompts(shots=2)[0][0].query

    assert re.findall(r"(\w+): [\d ]+ score \d+ \d+, chance \d+%", query) == list(CLASSES)
    assert not re.search(
        "score|chance|matcher", join_prompt(build_prompts(scores=False)[0][0]), re.I
    )


def test_evidence_open_set_includes_novelty_only_with_scores():
    assert "Chance of none of these" in build_prompts(open_set=True)[0][0].query
    assert "Chance" not in build_prompts(open_set=True, scores=False)[0][0].query


def test_evidence_known_resolution_includes_cell_size():
    assert "0.15 m a cell" in build_prompts(resolution_m=0.1499)[0][0].shared


@pytest.mark.parametrize("cell_count", [8, 31, 984, 20_000])
def test_evidence_rows_are_short_and_equal_length_at_any_cell_count(cell_count):
    prompt = build_prompts(make_block(cell_count=cell_count))[0][0]

    rows = parse_digit_rows(join_prompt(prompt))

    assert len(rows) == 6
    assert rows.shape[1] <= 40
    assert (rows.max(axis=1) == 9).all()


@pytest.mark.real_model
@pytest.mark.parametrize("shots", [1, 5])
@pytest.mark.parametrize("centres", [2, 3, 10])
def test_evidence_token_count_is_at_most_paper_token_count(shots, centres):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")

    evidence, paper = (
        len(
            tokenizer.encode(
                join_prompt(build_prompts(prompt=prompt, shots=shots, centres=centres)[0][0])
            )
        )
        for prompt in ("evidence", "paper")
    )

    assert evidence <= paper
