"""Local models with tiny random weights: exact logits, thinking blocks and revisions."""

import hashlib
import shutil

import pytest

from schemas.calls import ANSWER_CUE, Prompt
from schemas.errors import InputError
from schemas.settings import GenerationSettings

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from huggingface_hub import constants as hub_constants  # noqa: E402
from tokenizers import Tokenizer, decoders, models, pre_tokenizers  # noqa: E402

from stages.call.local import decoder as decoder_module  # noqa: E402
from stages.call.local import kv_cache as kv_cache  # noqa: E402
from stages.call.local.decoder import Decoder  # noqa: E402
from stages.call.local.engine import load_generator  # noqa: E402
from stages.call.local.kv_cache import CacheMode, detect_cache_mode  # noqa: E402
from stages.call.local.weights import compute_directory_revision, load_weights  # noqa: E402

pytestmark = pytest.mark.large_extra

PROMPT = Prompt("Classify.", "Supports. ", "Query.", ("a", "b"))
BASE_CONFIG = {
    "vocab_size": 256,
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "max_position_embeddings": 1024,
    "initializer_range": 0.3,
    "pad_token_id": 0,
    "bos_token_id": 0,
    "eos_token_id": 0,
}
LONGROPE = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [4.0] * 4}
CONFIG_OVERRIDES = {
    "llama": {},
    "mistral": {"sliding_window": 40},
    "phi3": {"original_max_position_embeddings": 200, "rope_parameters": LONGROPE},
    "qwen2": {
        "max_position_embeddings": 200,
        "rope_parameters": {"rope_type": "dynamic", "factor": 4.0},
    },
    "olmo": {"sliding_window": 40},  # its default cache applies the window, and its mask does not
    "minimax": {"num_local_experts": 2},
    "mamba": {"state_size": 4},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1, "num_experts": 1},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "openai-gpt": {},
}


def make_model(model_type):
    options = BASE_CONFIG | CONFIG_OVERRIDES.get(model_type, {})
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, **options)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def save_model(directory, model_type="llama", generation_prompt="<assistant>"):
    """Save a `model_type` model and byte-level tokenizer in `directory`; return the path string."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    backend = Tokenizer(models.BPE({symbol: index for index, symbol in enumerate(alphabet)}, []))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend)
    tokenizer.chat_template = (
        "{% for message in messages %}{{ message.content }}{% endfor %}"
        f"{{{{ {generation_prompt!r} }}}}"
    )
    tokenizer.save_pretrained(directory)
    make_model(model_type).save_pretrained(directory)
    return str(directory)


def assert_logits_match_one_pass(model):
    """Assert that `Decoder` logits equal those of one forward pass of `model`.

    The prompts share a prefix, and are below and above the RoPE threshold of 200 tokens.
    """
    decoder = Decoder(model, detect_cache_mode(model))
    prefix = torch.randint(256, (150,)).tolist()
    for query_length in (20, 48, 150, 160, 30):
        tokens = prefix + torch.randint(256, (query_length,)).tolist()
        decoder.read_prompt(tokens, len(prefix))
        for appended in ([], [5], [6, 7, 8], [9]):
            decoder.append_tokens(appended)
            tokens = tokens + appended
            actual = decoder._compute_log_probabilities()
            expected = model(torch.tensor([tokens]), use_cache=False).logits[0, -1]
            torch.testing.assert_close(actual, expected.log_softmax(0), atol=1e-3, rtol=0)


@pytest.mark.parametrize("model_type", CONFIG_OVERRIDES)
@torch.inference_mode()
def test_decoder_logits_equal_one_forward_pass(model_type):
    assert_logits_match_one_pass(make_model(model_type))


@pytest.mark.parametrize(
    ("min_faulty_length", "expected_mode"), [(2, CacheMode.STEPWISE), (1, CacheMode.DISABLED)]
)
@torch.inference_mode()
def test_detect_cache_mode_with_unknown_fault_selects_slower_exact_mode(
    monkeypatch, min_faulty_length, expected_mode
):
    run_forward = kv_cache.run_forward

    def run_faulty_forward(model, tokens, cache, *arguments, **options):
        if cache is not None and cache.get_seq_length() and len(tokens) >= min_faulty_length:
            cache = None
        return run_forward(model, tokens, cache, *arguments, **options)

    for module in (kv_cache, decoder_module):
        monkeypatch.setattr(module, "run_forward", run_faulty_forward)
    model = make_model("llama")

    assert detect_cache_mode(model) is expected_mode
    assert_logits_match_one_pass(model)


@pytest.mark.parametrize("model_type", ["llama", "mistral", "phi3"])
@torch.inference_mode()
def test_shared_prefix_is_reused_when_exact(model_type):
    model = make_model(model_type)
    decoder = Decoder(model, detect_cache_mode(model))

    assert [decoder.read_prompt([1] * 150 + [token], 150) for token in (2, 3)] == [0, 150]


def test_hub_timeout_is_clamped_to_selector_range(tmp_path, monkeypatch):
    monkeypatch.setattr(hub_constants, "HF_HUB_ETAG_TIMEOUT", 1_500_000_000)

    load_weights(save_model(tmp_path))

    assert hub_constants.HF_HUB_ETAG_TIMEOUT * 1000 < 2**31


def test_masked_language_model_is_rejected(tmp_path):
    with pytest.raises(InputError, match="not causal"):
        load_weights(save_model(tmp_path, "bert"))


@pytest.mark.parametrize(
    ("generation_prompt", "expected_closer"),
    [
        ("<assistant><think>\n", "\n</think>\n\n"),
        ("<assistant><think>", "</think>"),
        ("<seed:think>", "</seed:think>"),
        ("<reasoning>Let me see.", "</reasoning>"),
        ("[/INST][THINK]", "[/THINK]"),
        ("◁think▷", "◁/think▷"),
        ("<|begin_of_thought|>", "<|end_of_thought|>"),
        ("<|START_THINKING|>", "<|END_THINKING|>"),
        ("<|start|>assistant", "<|channel|>final<|message|>"),
        ("<|channel>thought\n", "<channel|>"),
        ("<assistant>", ""),
        ("<assistant></think>", ""),
        ("<assistant><|nothink|>", ""),
        ("<think>\n\n</think>\n\n", ""),
        ("<|START_THINKING|><|END_THINKING|>", ""),
        ("<|channel>thought\n<channel|>", ""),
    ],
)
def test_open_thinking_block_is_closed_and_changes_revision(
    tmp_path, generation_prompt, expected_closer
):
    weights = load_weights(save_model(tmp_path, generation_prompt=generation_prompt))
    prompt = Prompt("", "Support, class <think>. ", "Query.", ("<think>", "b"))

    tokens, _ = weights.encode_prompt(prompt, ANSWER_CUE)

    assert weights.decode_tokens(tokens).endswith(
        f"Query.{generation_prompt}{expected_closer}{ANSWER_CUE}"
    )
    assert (weights.revision != compute_directory_revision(tmp_path)) == bool(expected_closer)


@pytest.mark.parametrize(
    ("model_type", "keeps_revision"),
    [("llama", True), ("mistral", True), ("phi3", False), ("mamba", False)],
)
def test_revision_is_unchanged_only_with_exact_chunking(tmp_path, model_type, keeps_revision):
    generator = load_generator(save_model(tmp_path, model_type))
    released_digest = hashlib.sha256()
    for path in sorted(tmp_path.iterdir()):
        released_digest.update(f"{path.name}:{path.stat().st_size}:".encode() + path.read_bytes())

    assert (generator.revision == released_digest.hexdigest()[:40]) == keeps_revision
    assert generator.generate_reply(PROMPT, GenerationSettings(max_tokens=2), 0).finish == "stop"


@pytest.mark.parametrize(
    "file_name",
    [
        "model.safetensors",
        "config.json",
        "tokenizer.json",
        "chat_template.jinja",
        "additional_chat_templates/default.jinja",
        "shards/1.safetensors",
    ],
)
def test_revision_depends_on_every_byte_but_not_on_path(tmp_path, file_name):
    original, copy = tmp_path / "original", tmp_path / "copy"
    (original / file_name).parent.mkdir(parents=True)
    (original / file_name).write_bytes(bytes(20 * 2**20 if "model" in file_name else 100_000))
    (original / "model.safetensors.index.json").write_text(
        '{"weight_map": {"w": "shards/1.safetensors"}}'
    )
    shutil.copytree(original, copy)
    assert compute_directory_revision(copy) == compute_directory_revision(original)

    with (copy / file_name).open("r+b") as file:
        file.seek(70_000)
        file.write(b"\x01")

    assert compute_directory_revision(copy) != compute_directory_revision(original)
