"""Tests with a real language model. Run them with `pytest -m real_model`."""

import json
import re
import threading
from dataclasses import replace

import pytest

from schemas.calls import Prompt
from schemas.errors import InputError
from schemas.settings import GenerationSettings
from stages.call.local.engine import load_generator
from stages.parse import parse_reply
from tests.stages.prompt.factories import build_prompts

pytestmark = pytest.mark.real_model

SHORT_OUTPUT = GenerationSettings(max_tokens=6)


@pytest.fixture(scope="module")
def generator():
    return load_generator("HuggingFaceTB/SmolLM2-135M-Instruct")


def make_copy_prompt(name, choices):
    """Return a prompt that asks to repeat `name`, which even a tiny model can do."""
    return Prompt("", f"Predicted Target Class: {name}\n" * 4, "Repeat that line.", choices)


def test_reply_has_candidate_rationale_usage_and_timings(generator, capfd):
    prompt = build_prompts()[0][0]

    reply = generator.generate_reply(prompt, GenerationSettings(), 0)

    answer = parse_reply(reply, prompt)
    assert (answer.outcome, bool(answer.explanation)) == ("answered", True)
    assert reply.usage.input_tokens > 300 > reply.usage.output_tokens > 0
    assert reply.attempts[0].first_byte_ms > 0
    assert re.fullmatch("[0-9a-f]{40}", generator.revision)
    assert capfd.readouterr().out == ""


@pytest.mark.parametrize("name", ["F2", "F22", "F22 Raptor"])
def test_choice_that_is_prefix_of_other_choice_is_decoded(generator, name):
    prompt = make_copy_prompt(name, ("F22", "F22 Raptor", "F2"))

    assert (
        prompt.choices[
            parse_reply(generator.generate_reply(prompt, SHORT_OUTPUT, 0), prompt).class_index
        ]
        == name
    )


def test_structured_reply_is_json(generator):
    prompt = make_copy_prompt("owl", ('say "hi"', "owl"))

    reply = generator.generate_reply(prompt, GenerationSettings(structured=True, max_tokens=6), 0)

    assert json.loads(reply.text).keys() == {"class", "rationale", "returns"}
    assert parse_reply(reply, prompt).outcome == "answered"


def test_sampling_depends_on_repeat_but_not_on_earlier_calls(generator):
    sampling = GenerationSettings(temperature=1.5, max_tokens=6)
    prompt = make_copy_prompt("owl", ("kite", "owl"))
    stop = threading.Event()
    stop.set()

    stopped = generator.generate_reply(prompt, sampling, 0, stop)
    first, other, repeated = (
        generator.generate_reply(prompt, sampling, repeat) for repeat in (0, 1, 0)
    )

    assert stopped.finish == "skipped"
    assert first.text == repeated.text != other.text
    assert repeated.usage.cache_read_tokens > first.usage.cache_read_tokens == 0


def test_prompt_beyond_context_length_fails(generator):
    reply = generator.generate_reply(
        replace(make_copy_prompt("a", ("a", "b")), query="1 " * 9000), SHORT_OUTPUT, 0
    )

    assert reply.finish == "failed"
    assert "context length is 8192" in reply.detail


def test_revision_of_directory_depends_on_weights(tmp_path):
    import transformers

    transformers.AutoTokenizer.from_pretrained("openai-community/gpt2").save_pretrained(tmp_path)
    config = transformers.GPT2Config(n_layer=1, n_head=1, n_embd=4)
    prompt, revisions = make_copy_prompt("a", ("a", "b")), []
    for seed in (0, 1, 0):
        transformers.set_seed(seed)
        transformers.GPT2LMHeadModel(config).save_pretrained(tmp_path)
        tiny = load_generator(str(tmp_path))
        revisions.append(tiny.revision)

    assert revisions[0] == revisions[2] != revisions[1]
    assert parse_reply(tiny.generate_reply(prompt, SHORT_OUTPUT, 0), prompt).outcome == "answered"


def test_loading_missing_or_incomplete_model_directory_raises(tmp_path):
    import transformers

    with pytest.raises(InputError, match="does not exist"):
        load_generator(str(tmp_path / "missing"))

    config = transformers.GPT2Config(n_layer=1, n_head=1, n_embd=4)
    transformers.GPT2LMHeadModel(config).save_pretrained(tmp_path)
    with pytest.raises(InputError, match="tokenizer"):
        load_generator(str(tmp_path))

    config.n_layer = 2
    config.save_pretrained(tmp_path)
    with pytest.raises(InputError, match="lacks weights"):
        load_generator(str(tmp_path))
