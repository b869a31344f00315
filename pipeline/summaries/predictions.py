"""A trial's stored answers, converted to the arrays that the metrics take."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, groupby
from operator import itemgetter

import numpy as np

from pipeline.store.format import make_corrupt_store_error
from pipeline.store.reader import RunReader, StoredAnswer, StoredTrial
from schemas.arrays import BoolArray, Float64Array, IndexArray
from schemas.calls import NONE_OF_THESE, OUTCOMES, UNFINISHED, Outcome
from stages.aggregate.scored import NO_ANSWER, ScoredQueries
from stages.aggregate.votes import combine_repeats

_EPISODE_BATCH_SIZE = 2048


@dataclass(frozen=True, slots=True, eq=False)
class EpisodeTable:
    """A task's episodes, one row per episode number. Classes are indices into `classes`."""

    classes: tuple[str, ...]
    is_stored: BoolArray
    candidates: IndexArray
    """The class of each choice in an episode, followed by NO_ANSWER for choice -1."""
    supports: IndexArray
    queries: IndexArray
    true_classes: IndexArray


@dataclass(frozen=True, slots=True, eq=False)
class TrialPredictions:
    """A trial's answers. Each array has one entry per finished query, in the order of `scored`."""

    classes: tuple[str, ...]
    outcome_counts: dict[Outcome, int]
    scored: ScoredQueries
    is_called: BoolArray
    offline_classes: IndexArray
    """The offline classifier's prediction; NO_ANSWER where there is none."""
    confidence: Float64Array
    """The offline classifier's confidence; like `novelty`, NaN if it has no such output."""
    novelty: Float64Array
    citation_count: int
    invalid_citation_count: int


def load_episode_table(run: RunReader, trial: StoredTrial) -> EpisodeTable:
    settings, episode_count = trial.settings, trial.episode_count
    widths = settings.ways, settings.ways * settings.shots, *[trial.queries_per_episode] * 2
    candidate_codes, supports, queries, true_codes = (
        np.zeros((episode_count, n), np.intp) for n in widths
    )
    # Classes are coded in order of appearance, and recoded in sorted order once all are known.
    codes: defaultdict[str | None, int] = defaultdict(count(1).__next__, {None: 0})
    for start in range(0, episode_count, _EPISODE_BATCH_SIZE):
        numbers = range(episode_count)[start : start + _EPISODE_BATCH_SIZE]
        if page := run.read_episodes(trial.task_id, numbers):
            rows, episodes = list(page), page.values()
            candidate_codes[rows] = [
                [codes[name] for name in episode.classes] for episode in episodes
            ]
            supports[rows] = [episode.supports for episode in episodes]
            queries[rows] = [episode.queries for episode in episodes]
            true_codes[rows] = [[codes[name] for name in episode.truths] for episode in episodes]
    names = sorted(name for name in codes if name is not None)
    index_by_name = {name: index for index, name in enumerate([*names, None])}
    index_by_code = np.array([index_by_name[name] for name in codes])
    extra_choices = np.broadcast_to([index_by_name[None], NO_ANSWER], (episode_count, 2))
    return EpisodeTable(
        classes=(*names, NONE_OF_THESE) if settings.open_set else tuple(names),
        is_stored=candidate_codes[:, 0] > 0,
        candidates=np.hstack([index_by_code[candidate_codes], extra_choices]),
        supports=supports,
        queries=queries,
        true_classes=index_by_code[true_codes],
    )


def iter_voted_answers(run: RunReader, trial: StoredTrial) -> Iterator[StoredAnswer]:
    """Yield one answer per stored query of `trial`: the majority vote if it has repeats."""
    if trial.repeat_count == 1:
        return run.iter_answers(trial)
    by_query = groupby(run.iter_answers(trial), itemgetter(0, 1))
    return (_select_voted_answer(list(repeats), trial.repeat_count) for _, repeats in by_query)


def _select_voted_answer(answers: list[StoredAnswer], repeat_count: int) -> StoredAnswer:
    outcomes, choices = [row.outcome for row in answers], [row.choice for row in answers]
    outcome, choice = combine_repeats(outcomes, choices, repeat_count)
    agreeing = (row for row in answers if (row.outcome, row.choice) == (outcome, choice))
    return next(agreeing, answers[0])._replace(outcome=outcome, choice=choice)


def load_predictions(run: RunReader, trial: StoredTrial, table: EpisodeTable) -> TrialPredictions:
    counts: Counter[Outcome] = Counter()

    def iter_finished_rows() -> Iterator[tuple[float | None, ...]]:
        for answer in iter_voted_answers(run, trial):
            counts[answer.outcome] += 1
            if answer.outcome not in UNFINISHED:
                yield answer[:2] + answer[3:]  # all but the outcome

    row_type = np.dtype((np.float64, len(StoredAnswer._fields) - 1))
    columns = np.fromiter(iter_finished_rows(), row_type).T
    counts["skipped"] += trial.query_count - counts.total()
    integers = np.nan_to_num(columns, nan=-1).astype(np.intp)
    episode, position, choice, call_id, offline_choice, _, _, cited, invalid = integers
    if not table.is_stored[episode].all():
        raise make_corrupt_store_error(run.run_directory, "an answer's episode is missing")
    return TrialPredictions(
        classes=table.classes,
        outcome_counts={outcome: counts[outcome] for outcome in OUTCOMES},
        scored=ScoredQueries(
            episode=episode,
            position=position,
            profile=table.queries[episode, position],
            supports=table.supports[episode],
            true_class=table.true_classes[episode, position],
            predicted_class=table.candidates[episode, choice],
        ),
        is_called=call_id >= 0,
        offline_classes=table.candidates[episode, offline_choice],
        confidence=columns[5],
        novelty=columns[6],
        citation_count=int(cited.sum()),
        invalid_citation_count=int(invalid.sum()),
    )
