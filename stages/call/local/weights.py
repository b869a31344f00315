"""Loads a transformers model with its tokenizer, and computes the revision of its weights."""

import hashlib
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import jinja2
import orjson
import torch
import transformers
from huggingface_hub import constants as hub_constants
from transformers.utils.hub import cached_file

from schemas.calls import Prompt
from schemas.errors import InputError
from stages.call.local.kv_cache import CacheMode, detect_cache_mode, get_rope_state
from stages.call.local.thinking import get_thinking_end_marker

_MAX_HUB_TIMEOUT_S = 24 * 86_400
"""Above 2**31 ms, as set for some hub mirrors, a new connection raises OverflowError."""
_USER_PLACEHOLDER = "user-message-placeholder"


@dataclass(frozen=True, slots=True)
class Weights:
    model: Any
    tokenizer: Any
    revision: str
    context_length: int  # the maximum tokens of a prompt and its reply
    end_tokens: frozenset[int]
    cache_mode: CacheMode
    thinking_closer: str = ""  # closes a thinking block that the chat template opens

    def encode_prompt(self, prompt: Prompt, prefill: str) -> tuple[list[int], int]:
        """Return the tokens of `prompt` plus `prefill`, and the count before `prompt.query`."""
        chat = self._render_chat(prompt.system, prompt.shared + prompt.query)
        shared = chat[: max(chat.rfind(prompt.query.strip()), 0)]
        tokens, shared_tokens = (
            self.tokenizer.encode(text, add_special_tokens=not self.tokenizer.chat_template)
            for text in (chat + self.thinking_closer + prefill, shared)
        )
        return tokens, min(len(shared_tokens), len(tokens) - 1)

    def encode_continuation(self, prefix: str, text: str) -> list[int]:
        """Return the tokens of `text` after `prefix`, without a tokenizer's leading space."""
        head, joined, alone = (
            self.tokenizer.encode(part, add_special_tokens=False)
            for part in (prefix, prefix + text, text)
        )
        return list(joined[len(head) :] if joined[: len(head)] == head else alone)

    def decode_tokens(self, tokens: list[int]) -> str:
        return str(self.tokenizer.decode(tokens, skip_special_tokens=True))

    def render_generation_prompt(self) -> str:
        """Return the text that the chat template renders after the user's message."""
        return self._render_chat("system", _USER_PLACEHOLDER).rpartition(_USER_PLACEHOLDER)[2]

    def _render_chat(self, system: str, user: str) -> str:
        combined = f"{system}\n\n{user}".lstrip()
        if not self.tokenizer.chat_template:
            return f"{combined}\n"
        try:
            return self._apply_template(system=system, user=user)
        except jinja2.TemplateError:  # some models have no system role
            return self._apply_template(user=combined)

    def _apply_template(self, **turns: str) -> str:
        messages = [{"role": role, "content": text} for role, text in turns.items() if text]
        options = {"tokenize": False, "add_generation_prompt": True, "enable_thinking": False}
        return str(self.tokenizer.apply_chat_template(messages, **options))


def load_weights(name: str) -> Weights:
    """Load the Hugging Face model or directory `name`. Never run the model's own code."""
    logging: Any = transformers.logging
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    hub_constants.HF_HUB_ETAG_TIMEOUT = min(hub_constants.HF_HUB_ETAG_TIMEOUT, _MAX_HUB_TIMEOUT_S)
    directory = Path(name).expanduser()
    is_directory, has_gpu = directory.is_dir(), torch.cuda.is_available()
    try:
        model, tokenizer = _load_model_and_tokenizer(
            str(directory) if is_directory else name, has_gpu
        )
        revision = compute_directory_revision(directory) if is_directory else _get_commit_hash(name)
        return _make_weights(model.to("cuda" if has_gpu else "cpu").eval(), tokenizer, revision)
    except Exception as error:  # the hub, the file formats and torch share no narrower class
        cause = str(error).strip().partition("\n")[0]
        if error.__cause__:  # transformers reports a failed download as a missing file
            cause += f" Caused by {error.__cause__!r:.200}."
        if name.startswith(("/", ".", "~")) and not is_directory:
            cause = "The directory does not exist."
        raise InputError(
            f"local/{name}: cannot load the model. {cause} Give the Hugging Face name of a "
            "causal language model, or its directory."
        ) from error


def _make_weights(model: Any, tokenizer: Any, revision: str) -> Weights:
    eos = model.generation_config.eos_token_id
    end_tokens = frozenset([*tokenizer.all_special_ids, *(eos if isinstance(eos, list) else [eos])])
    max_length = getattr(model.config.get_text_config(), "max_position_embeddings", sys.maxsize)
    weights = Weights(model, tokenizer, revision, max_length, end_tokens, detect_cache_mode(model))
    closer = get_thinking_end_marker(weights.render_generation_prompt())
    if closer or weights.cache_mode is not CacheMode.CHUNKED or get_rope_state(model, 1):
        # The reply cache may hold wrong replies under the plain revision, from chunked prefill
        # or from an open thinking block.
        revision = hashlib.sha256(f"{revision}:exact:{closer}".encode()).hexdigest()[:40]
    return replace(weights, revision=revision, thinking_closer=closer)


def _load_model_and_tokenizer(source: str, has_gpu: bool) -> tuple[Any, Any]:
    """Load the model and tokenizer from `source`.

    Raise ValueError for missing weights or a missing tokenizer, which transformers would
    initialise.
    """
    library: Any = transformers
    model, report = library.AutoModelForCausalLM.from_pretrained(
        source,
        dtype="auto" if has_gpu else torch.float32,
        trust_remote_code=False,
        output_loading_info=True,
    )
    if report["missing_keys"]:
        raise ValueError(f"It lacks weights, such as {min(report['missing_keys'])}.")
    tokenizer = library.AutoTokenizer.from_pretrained(source, trust_remote_code=False)
    if not tokenizer.encode("class", add_special_tokens=False):
        raise ValueError("It has no tokenizer.")
    return model, tokenizer


def _get_commit_hash(name: str) -> str:
    """Return the commit hash of `name`, which is the name of its directory in the hub cache."""
    return Path(str(cached_file(name, "config.json", local_files_only=True))).parent.name


def compute_directory_revision(directory: Path) -> str:
    """Hash every byte of the top-level files, chat templates and weight shards in `directory`."""
    paths = {*directory.glob("[!.]*"), *directory.glob("additional_chat_templates/*")}
    for index_path in directory.glob("*.index.json"):
        shard_names = orjson.loads(index_path.read_bytes()).get("weight_map", {}).values()
        paths.update(directory / shard_name for shard_name in shard_names)
    digest = hashlib.sha256()
    for path in sorted(filter(Path.is_file, paths)):
        digest.update(f"{path.name}:{path.stat().st_size}:".encode())
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()[:40]
