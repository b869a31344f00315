"""The data of the query browser: a stratified sample, truncated to the page's size limits."""

from base64 import b64encode
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pipeline.report.evidence import Evidence, compute_evidence, get_evidence_key, has_own_evidence
from pipeline.report.page import format_embedded_json
from pipeline.report.sampling import sample_queries
from pipeline.report.stored_queries import StoredQuery
from pipeline.store.query_details import StoredReply, read_prompt, read_replies
from pipeline.store.reader import RunReader, StoredTrial
from pipeline.summaries.escaping import escape_control_characters
from stages.extract.cells import max_pool

MAX_QUERIES = 1200
MAX_BYTES = 5_000_000
MAX_MATCHED_CELLS = 6_000_000
"""The limit on profiles x cells, which bounds the time to recompute the evidence."""
MAX_POINTS = 2048
MAX_CLASSES = 5
MAX_SUPPORTS = 5
MAX_TEXT_LENGTH = 20_000

_STATUSES = {True: "correct", False: "wrong", None: "unfinished"}


def build_browser_data(run: RunReader, trials: Sequence[StoredTrial]) -> dict[str, Any]:
    """Return the `queries` and the `profiles`, keyed by `pool:profile`, that browser.js reads."""
    sample = list(_limit_matched_cells(run, sample_queries(run, trials, MAX_QUERIES)))
    evidence = compute_evidence(run, sample)
    entries, size_bytes = [], 0
    profiles: dict[str, str] = {}
    for query in sample:
        entry = _make_entry(run, query, evidence[get_evidence_key(query)])
        ids = [query.profile_id, *(s.profile_id for c in entry["candidates"] for s in c.supports)]
        new_profiles = {
            key: _encode_profile(run, query.trial.pool_id, profile_id)
            for profile_id in ids
            if (key := f"{query.trial.pool_id}:{profile_id}") not in profiles
        }
        size_bytes += len(format_embedded_json([entry, new_profiles]).encode())
        if size_bytes > MAX_BYTES:
            break
        entries.append(entry)
        profiles |= new_profiles
    return {"queries": sorted(entries, key=lambda entry: entry["order"]), "profiles": profiles}


def _limit_matched_cells(run: RunReader, sample: Sequence[StoredQuery]) -> Iterator[StoredQuery]:
    profile_ids = {query.trial.pool_id: query.profile_id for query in sample}
    cell_counts = {pool: run.read_profiles(pool, [id_]).size for pool, id_ in profile_ids.items()}
    seen_keys, matched_count = set(), 0
    for query in sample:
        if matched_count > MAX_MATCHED_CELLS:
            return
        if (key := get_evidence_key(query)) not in seen_keys:
            seen_keys.add(key)
            matched_count += (len(query.episode.supports) + 1) * cell_counts[query.trial.pool_id]
        yield query


def _make_entry(run: RunReader, query: StoredQuery, evidence: Evidence) -> dict[str, Any]:
    trial, answer = query.trial, query.answer
    reply = None if answer.call is None else read_replies(run, trial.id, answer)[0]
    valid_cells, invalid_cells = [], []
    if reply and trial.settings.prompt == "evidence":  # other encodings have their own positions
        valid_citations = [c for c in reply.citations if c not in reply.invalid_citations]
        valid_cells = evidence.locate_citations(valid_citations, reply.citable)
        invalid_cells = evidence.locate_citations(reply.invalid_citations, reply.citable)
    # Keep the true and the predicted class, then the most probable others.
    labels = query.true_label, query.label
    ranked = sorted(evidence.candidates, key=lambda c: (c.name not in labels, -c.probability))
    return {
        "id": query.id,
        "order": (trial.configuration_index, answer.episode, answer.position, trial.id),
        "configuration": trial.configuration_index,
        "model": escape_control_characters(trial.model),
        "true_label": escape_control_characters(query.true_label),
        "label": query.label and escape_control_characters(query.label),
        "outcome": answer.outcome,
        "status": _STATUSES[query.is_correct],
        "pool_id": trial.pool_id,
        "profile_id": query.profile_id,
        "cell_count": evidence.cell_count,
        "target": (evidence.target_start, evidence.target_length),
        "centres": evidence.centres,
        "valid_citations": valid_cells,
        "invalid_citations": invalid_cells,
        "candidates": [
            replace(c, name=escape_control_characters(c.name), supports=c.supports[:MAX_SUPPORTS])
            for c in sorted(ranked[:MAX_CLASSES], key=lambda c: -c.probability)
        ],
        "class_count": len(evidence.candidates),
        "texts": _collect_texts(run, query, evidence, reply),
    }


def _collect_texts(
    run: RunReader, query: StoredQuery, evidence: Evidence, reply: StoredReply | None
) -> dict[str, str]:
    """Return the non-empty texts of `query` by heading, in display order."""
    texts: dict[str, str | None] = {}
    if reply:
        texts = {"Explanation": reply.explanation, "Cited returns": _format_citations(reply)}
    if prediction := evidence.prediction:
        is_final = has_own_evidence(query.trial) or (query.trial.entry.is_llm and not reply)
        explanation = prediction.explanation
        if is_final and prediction.class_index != query.answer.choice:
            explanation = f"The installed version predicts a different class. {explanation}"
        texts["Classifier's explanation" if is_final else "Matcher, for comparison"] = explanation
    if reply:
        system, prompt = read_prompt(run, reply.call_id)
        texts["Served model"] = reply.usage.served_model
        if query.trial.repeat_count > 1:
            texts["Repeats"] = f"This is one of {query.trial.repeat_count} replies in the vote."
        if query.answer.outcome not in ("answered", "unparsed"):
            texts["Error"] = reply.usage.detail
        texts |= {"Raw reply": reply.text, "Thinking": reply.thinking}
        texts |= {"Prompt": prompt, "System instruction": system}
    return {title: _truncate_text(text, query.id) for title, text in texts.items() if text}


def _format_citations(reply: StoredReply) -> str:
    invalid = set(reply.invalid_citations)
    text = ", ".join(f"{c} (not in the data)" if c in invalid else str(c) for c in reply.citations)
    return text and f"{text}, as positions in the prompt, not range cells."


def _truncate_text(text: str, query_id: str) -> str:
    if (excess := len(text) - MAX_TEXT_LENGTH) > 0:
        note = f"{excess:,} characters omitted; see `hrrp trace RUN --query {query_id}`"
        text = f"{text[: MAX_TEXT_LENGTH // 2]}\n[{note}]\n{text[-MAX_TEXT_LENGTH // 2 :]}"
    return escape_control_characters(text.replace("\r\n", "\n"))


def _encode_profile(run: RunReader, pool_id: int, profile_id: int) -> str:
    """Return the square roots of the amplitudes of `profile_id` as base64, one byte per point."""
    points, _ = max_pool(run.read_profiles(pool_id, [profile_id])[0], MAX_POINTS)
    return b64encode(np.rint(255 * np.sqrt(points)).astype(np.uint8).tobytes()).decode()
