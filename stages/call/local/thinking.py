"""Closes a thinking block that a chat template opens in its generation prompt."""

import re

_OPENING_TAG = re.compile(
    r"(?P<bracket>[<\[◁][|｜]?)(?!end|stop|close|no[_-]?(?:think|reason))"
    r"(?P<name>[\w:▁-]*(?:think|thought|reason|scratchpad|analysis|reflect|monologue)[\w:▁-]*"
    r"(?<!end)(?<!stop)(?<!close)[|｜]?[>\]▷])",
    re.IGNORECASE,
)
_BEGIN = re.compile("begin|start", re.IGNORECASE)
_HARMONY_FINAL = "<|channel|>final<|message|>"
_CLOSING_BY_SUFFIX = {
    "<|start|>assistant": _HARMONY_FINAL,
    "<|channel|>analysis<|message|>": f"<|end|><|start|>assistant{_HARMONY_FINAL}",
    "<|channel>thought": "<channel|>",
    "<|inner_prefix|>": "<|inner_suffix|>",
}
"""Formats whose closing delimiter cannot be derived from the opening one."""


def get_thinking_end_marker(generation_prompt: str) -> str:
    """Return the text that must follow `generation_prompt` for an answer to be outside thinking.

    `generation_prompt` is what the template renders after the user's message. The result is
    empty if no thinking block is open there.
    """
    for suffix, closing in _CLOSING_BY_SUFFIX.items():
        if generation_prompt.rstrip().endswith(suffix):
            return closing
    closing_tags = "".join(
        closing_tag
        for tag in reversed(list(_OPENING_TAG.finditer(generation_prompt)))
        if (closing_tag := _make_closing_tag(tag)) not in generation_prompt[tag.end() :]
    )
    if closing_tags and generation_prompt.endswith("\n"):
        return f"\n{closing_tags}\n\n"
    return closing_tags


def _make_closing_tag(opening_tag: re.Match[str]) -> str:
    if begin := _BEGIN.search(opening_tag[0]):
        return opening_tag[0].replace(begin[0], "END" if begin[0].isupper() else "end")
    return f"{opening_tag['bracket']}/{opening_tag['name']}"
