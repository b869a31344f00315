"""The conversion of blocks and answers to rows, which are committed in groups."""

import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from time import perf_counter

import numpy as np
from xxhash import xxh3_64_intdigest

from pipeline.store.bulk_insert import Row, insert_rows
from pipeline.store.metadata import format_json
from schemas.answers import Answer, Call
from schemas.calls import Usage
from schemas.episodes import Block

_NO_USAGE = Usage()
_PROMPT_HASH_BITS = 39  # a row id has 63 bits, of which ten million episodes need 24


class RunWriter:
    """A buffer of rows that `commit` writes in one transaction. Not thread-safe."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._rows: defaultdict[str, list[Row]] = defaultdict(list)
        self._call_id: int = db.execute("SELECT coalesce(max(id), 0) FROM calls").fetchone()[0]
        # Skip one id: a killed process has used it in `answers` without writing its `commits` row.
        (self._commit_id,) = db.execute("SELECT coalesce(max(id), 0) + 2 FROM commits").fetchone()
        rows = db.execute("SELECT trials.id, task, pool FROM trials JOIN tasks ON task = tasks.id")
        self._task_and_pool_ids = {trial_id: ids for trial_id, *ids in rows}
        self._stored_profile_ids: defaultdict[int, set[int]] = defaultdict(set)
        self._get_prompt_id = lru_cache(maxsize=1024)(self._add_prompt)

    def add_row(self, table: str, *values: object) -> None:
        self._rows[table].append(values)

    def add_block(self, trial_id: int, block: Block) -> None:
        task_id, pool_id = self._task_and_pool_ids[trial_id]
        ids, stored_ids = block.profile_ids.tolist(), self._stored_profile_ids[pool_id]
        self._rows["episodes"] += [(task_id, *row) for row in serialize_episodes(block)]
        new_rows = [row for row, profile_id in enumerate(ids) if profile_id not in stored_ids]
        stored_ids.update(ids)
        amplitudes = block.amplitudes[new_rows]
        peaks = amplitudes.max(axis=1, initial=np.finfo(float).tiny)
        normalised = (amplitudes / peaks[:, None]).astype("<f4")
        self._rows["profiles"] += [
            (pool_id, ids[row], peak, values.tobytes())
            for row, peak, values in zip(new_rows, peaks.tolist(), normalised, strict=True)
        ]

    def add_answers(self, answers: Iterable[Answer], wait_ms: float) -> None:
        """Buffer `answers` and their calls. `wait_ms` is the time they were queued for storage."""
        rows = self._rows["answers"]
        for answer in answers:
            query, parsed, prediction = answer.query, answer.parsed, answer.query.prediction
            key = query.trial, query.episode, query.position
            rows.append(
                (
                    *(*key, answer.repeat, parsed.outcome, parsed.class_index),
                    answer.call and self._add_call(key, answer.call),
                    prediction and prediction.class_index,
                    prediction and prediction.confidence,
                    prediction and prediction.novelty,
                    *(format_json(parsed.cited), format_json(parsed.invalid_citations)),
                    *(format_json(answer.timings), wait_ms, self._commit_id, parsed.explanation),
                )
            )

    def commit(self, start_time: float) -> None:
        """Write the buffered rows, and record the time since `start_time` (`perf_counter`)."""
        rows_by_table, self._rows = self._rows, defaultdict(list)
        with self._db:
            for table, rows in rows_by_table.items():
                insert_rows(self._db, table, rows, replace=table in ("answers", "facts"))
        self.add_row("commits", self._commit_id, (perf_counter() - start_time) * 1e3)
        self._commit_id += 1

    def _add_call(self, key: tuple[int, int, int], call: Call) -> int:
        reply, prompt = call.reply, call.prompt
        usage = reply.usage or _NO_USAGE
        self._call_id += 1
        self._rows["calls"].append(
            (
                *(self._call_id, *key, call.started, reply.finish, int(reply.cached)),
                *(reply.cost_usd, usage.input_tokens, usage.output_tokens),
                *(call.queue_ms, *reply.phases_ms),
                *(reply.throttled_count, reply.detail, format_json(reply.attempts)),
                self._get_prompt_id(key[1], prompt.system, prompt.shared, prompt.choices),
                *(prompt.query, format_json(prompt.citable), reply.text, reply.thinking),
                *(reply.served_model, reply.original_cost_usd, reply.original_latency_ms),
            )
        )
        return self._call_id

    def _add_prompt(self, episode: int, system: str, shared: str, choices: tuple[str, ...]) -> int:
        """Buffer a prompt; return its cross-model id: `episode` (for insert order), then a hash."""
        parts = system, shared, format_json(choices)
        digest = xxh3_64_intdigest("\0".join(parts).encode())
        prompt_id: int = episode << _PROMPT_HASH_BITS | digest % 2**_PROMPT_HASH_BITS
        self.add_row("prompts", prompt_id, *parts)
        return prompt_id


def serialize_episodes(block: Block) -> Iterator[tuple[int, str]]:
    """Yield the number and the stored JSON of each episode of `block`."""
    ids = block.profile_ids.tolist()
    for episode in block.episodes:
        supports = [ids[row] for row in episode.supports]
        queries = [ids[row] for row in episode.queries]
        parts = episode.classes, supports, episode.support_classes, queries, episode.truths
        yield episode.number, format_json(parts)
