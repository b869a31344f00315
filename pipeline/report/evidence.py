"""A query's centres and its matches to the supports, recomputed from the stored profiles."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import batched

import numpy as np

from pipeline.report.stored_queries import StoredQuery
from pipeline.runtime.steps import StepBatch, TrialConfig, extract_centres, match_queries
from pipeline.store.reader import RunReader, StoredTrial
from schemas.answers import ClassifierPrediction
from schemas.episodes import Block, Episode, Matches
from schemas.models import MATCHER
from stages.extract.envelope import find_envelopes
from stages.match.registry import CLASSIFIERS
from stages.prompt.alignment import TargetLayout, group_supports_by_class

_PROFILES_PER_BLOCK = 256

type EvidenceKey = tuple[int, int, int, str]


@dataclass(frozen=True, slots=True)
class SupportMatch:
    profile_id: int
    shift: int
    score: float


@dataclass(frozen=True, slots=True)
class Candidate:
    name: str
    probability: float
    supports: Sequence[SupportMatch]
    """Ordered by descending score."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Evidence:
    cell_count: int
    centres: Sequence[int]
    target_start: int
    target_length: int
    """In cells. The target may wrap around the end of the profile."""
    returns: Sequence[int]
    """The returns that the evidence prompt lists, in cells from `target_start`."""
    prediction: ClassifierPrediction | None
    """None in a zero-shot episode, which also has no candidates."""
    candidates: Sequence[Candidate]

    def locate_citations(self, citations: Sequence[int], citable: Sequence[int]) -> list[int]:
        """Convert `citations` to range cells; return [] unless `citable` is `returns` shifted.

        A row of the prompt is a margin and then the target; `citable` determines the margin.
        """
        margin = citable[0] - self.returns[0] if citable and self.returns else None
        if margin is None or [margin + offset for offset in self.returns] != list(citable):
            return []
        offsets = (index - margin for index in citations if 0 <= index < self.cell_count + margin)
        return [(self.target_start + offset) % self.cell_count for offset in offsets]


def has_own_evidence(trial: StoredTrial) -> bool:
    """Return whether the model of `trial` is a classifier that outputs shifts and explanations."""
    classifier = CLASSIFIERS.get(trial.entry.name)
    return classifier is not None and {"shifts", "explanation"} <= classifier.outputs


def get_evidence_key(query: StoredQuery) -> EvidenceKey:
    """Return (configuration, episode, position, classifier) of `query`; models can share a key."""
    # Never use an LLM's own steps: they would import any encoding that the store names.
    classifier = query.trial.entry.name if has_own_evidence(query.trial) else MATCHER
    return query.trial.configuration_index, query.answer.episode, query.answer.position, classifier


def compute_evidence(run: RunReader, queries: Sequence[StoredQuery]) -> dict[EvidenceKey, Evidence]:
    groups = defaultdict(list)
    for key, query in {get_evidence_key(query): query for query in queries}.items():
        groups[key[0], key[-1]].append(query)
    evidence: dict[EvidenceKey, Evidence] = {}
    for (_, classifier), group in groups.items():
        size = max(_PROFILES_PER_BLOCK // (len(group[0].episode.supports) + 1), 1)
        for batch in batched(group, size, strict=False):
            evidence.update(_iter_block_evidence(run, batch, classifier))
    return evidence


def _iter_block_evidence(
    run: RunReader, queries: Sequence[StoredQuery], classifier: str
) -> Iterator[tuple[EvidenceKey, Evidence]]:
    trial, block = queries[0].trial, _read_block(run, queries)
    config = TrialConfig(classifier, trial.settings, trial.resolution_m, needs_explanations=True)
    batch = extract_centres(StepBatch(trial.id, config, block))
    if trial.settings.shots:
        batch = match_queries(batch)
    centres, matches, cell_count = batch.centres, batch.matches, block.amplitudes.shape[1]
    assert centres is not None
    targets = TargetLayout.from_envelopes(find_envelopes(block.amplitudes), centres, cell_count)
    for index, query in enumerate(queries):
        (row,) = block.episodes[index].queries
        evidence = Evidence(
            cell_count=cell_count,
            centres=centres.positions[row, : centres.counts[row]].tolist(),
            target_start=targets.starts[row],
            target_length=targets.lengths[row],
            returns=targets.returns[row],
            prediction=batch.queries[index].prediction if matches else None,
            candidates=_make_candidates(query.episode, matches[index]) if matches else (),
        )
        yield get_evidence_key(query), evidence


def _read_block(run: RunReader, queries: Sequence[StoredQuery]) -> Block:
    """Return a `Block` with one episode for each of `queries`."""
    ids = sorted({id_ for query in queries for id_ in (query.profile_id, *query.episode.supports)})
    rows = {profile_id: row for row, profile_id in enumerate(ids)}
    episodes = tuple(
        replace(
            query.episode,
            supports=tuple(rows[profile_id] for profile_id in query.episode.supports),
            queries=(rows[query.profile_id],),
            truths=(None,),
        )
        for query in queries
    )
    return Block(episodes, run.read_profiles(queries[0].trial.pool_id, ids), np.array(ids))


def _make_candidates(episode: Episode, matches: Matches) -> list[Candidate]:
    scores, shifts = matches.scores[0].round(3).tolist(), matches.shifts[0].tolist()
    supports = list(map(SupportMatch, episode.supports, shifts, scores, strict=False))
    ranked_supports = [
        sorted((supports[index] for index in indices), key=lambda support: -support.score)
        for indices in group_supports_by_class(episode)
    ]
    probabilities = matches.probabilities[0].round(3).tolist()
    return list(map(Candidate, episode.classes, probabilities, ranked_supports, strict=True))
