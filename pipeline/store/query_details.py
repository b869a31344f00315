"""Typed queries for the reply, citations and prompt of one stored query."""

from typing import NamedTuple

import orjson

from pipeline.store.reader import CallUsage, RunReader, StoredAnswer

_SELECT_REPEATS = """
SELECT call, explanation, text, thinking, cited, invented, citable,
       finish, cached, cost_usd, input_tokens, output_tokens, connect_ms + first_byte_ms + body_ms,
       detail, served_model, original_cost_usd, original_latency_ms
FROM answers JOIN calls ON calls.id = call
WHERE answers.trial = ? AND answers.episode = ? AND answers.position = ? ORDER BY call != ?, repeat
"""
_SELECT_PROMPT = """
SELECT system, shared, query FROM calls JOIN prompts ON prompts.id = prompt WHERE calls.id = ?
"""


class StoredReply(NamedTuple):
    call_id: int
    explanation: str
    text: str
    thinking: str
    citations: list[int]
    invalid_citations: list[int]
    citable: list[int]
    usage: CallUsage


def read_replies(run: RunReader, trial_id: int, answer: StoredAnswer) -> list[StoredReply]:
    """Return the LLM reply of each repeat of the query of `answer`, with `answer.call` first."""
    rows = run.db.execute(_SELECT_REPEATS, (trial_id, answer.episode, answer.position, answer.call))
    return [
        StoredReply._make((*row[:4], *map(orjson.loads, row[4:7]), CallUsage._make(row[7:])))
        for row in rows
    ]


def read_prompt(run: RunReader, call_id: int) -> tuple[str, str]:
    """Return the system instruction and the user prompt of the call `call_id`."""
    system, shared_text, query_text = run.db.execute(_SELECT_PROMPT, (call_id,)).fetchone()
    return system, shared_text + query_text
