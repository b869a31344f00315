"""The results and comparisons of a run, computed from its store alone."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import asdict, replace
from itertools import groupby
from operator import attrgetter
from pathlib import Path

import numpy as np

from pipeline.store.reader import RunReader, StoredTrial, open_run
from pipeline.summaries.predictions import TrialPredictions, load_episode_table, load_predictions
from pipeline.summaries.usage import UsageTotals, read_usage_totals
from schemas.results import (
    CascadePoint,
    Citations,
    Comparison,
    Disagreement,
    Result,
    Summary,
    UsageSummary,
)
from stages.aggregate import metrics
from stages.aggregate.intervals import compute_accuracy_interval
from stages.aggregate.paired import compare_models
from stages.aggregate.scored import NO_ANSWER


def read_summary(run_directory: Path, models: Collection[str] | None = None) -> Summary:
    with open_run(run_directory) as run:
        return summarise_run(run, models)


def summarise_run(run: RunReader, models: Collection[str] | None = None) -> Summary:
    """Return the results and comparisons of the model titles in `models`, by default of all."""
    trials = [trial for trial in run.read_trials() if models is None or trial.model in models]
    usage_totals = read_usage_totals(run)
    results: list[Result] = []
    comparisons: list[Comparison] = []
    for index, group in groupby(trials, attrgetter("configuration_index")):
        scored, control_accuracies, unranked = {}, {}, []
        for trial, predictions in _iter_predictions(run, list(group)):
            if not trial.is_control:
                scored[trial.model] = predictions.scored
                unranked.append(_build_result(trial, predictions, usage_totals[trial.id]))
            elif len(predictions.scored) == trial.query_count:
                control_accuracies[trial.model] = metrics.compute_accuracy(predictions.scored)
        incomplete = {result.model for result in unranked if not result.complete}
        ranking = compare_models(scored, incomplete)
        for result in unranked:
            is_ranked = ranking.differences and result.finished and result.complete
            is_tied = result.model in ranking.tied_with_best if is_ranked else None
            accuracy = control_accuracies.get(result.model)
            results.append(replace(result, tied_with_best=is_tied, controlled_accuracy=accuracy))
        for pair in ranking.differences:
            is_complete = incomplete.isdisjoint((pair.better, pair.worse))
            comparisons.append(Comparison(cell=index, complete=is_complete, **asdict(pair)))
    return Summary(str(run.run_directory), tuple(results), tuple(comparisons))


def _iter_predictions(
    run: RunReader, trials: Sequence[StoredTrial]
) -> Iterator[tuple[StoredTrial, TrialPredictions]]:
    """Yield each of `trials` with its predictions, loading the episodes of each task once."""
    longest = {trial.task_id: trial for trial in sorted(trials, key=attrgetter("episode_count"))}
    tables = {task_id: load_episode_table(run, trial) for task_id, trial in longest.items()}
    return ((trial, load_predictions(run, trial, tables[trial.task_id])) for trial in trials)


def _build_result(trial: StoredTrial, predictions: TrialPredictions, totals: UsageTotals) -> Result:
    """Return the result of `trial` without the fields that depend on other trials."""
    scored, settings, is_llm = predictions.scored, trial.settings, trial.entry.is_llm
    is_complete = len(scored) == trial.query_count
    usage = totals.summarise_usage()
    cited, invalid = predictions.citation_count, predictions.invalid_citation_count
    is_cascade = is_llm and settings.cascade and settings.shots
    return Result(
        **asdict(usage),
        model=trial.model,
        n=trial.query_count,
        finished=len(scored),
        accuracy=metrics.compute_accuracy(scored),
        macro_f1=metrics.compute_macro_f1(scored),
        ci95=compute_accuracy_interval(scored),
        complete=is_complete,
        outcomes=predictions.outcome_counts,
        answered_accuracy=metrics.compute_answered_accuracy(scored),
        controlled_accuracy=None,
        tied_with_best=None,
        chance=1 / (settings.ways + settings.open_set),
        calibration_error=None if is_llm else _compute_calibration_error(predictions),
        auroc=_compute_novelty_auroc(predictions) if settings.open_set else None,
        prompt=settings.prompt if is_llm else None,
        scores_shown=trial.scores_shown,
        overruled=_count_disagreements(predictions),
        citations=Citations(cited, invalid, 1 - invalid / cited) if cited else None,
        call_share=float(predictions.is_called.mean()) if len(scored) else 0.0,
        cascade=_build_cascade_curve(predictions, usage) if is_cascade else (),
        not_applicable=trial.not_applicable,
        problem=None if is_complete else trial.stopped or totals.last_failure,
        data=trial.data,
        settings=settings.model_dump(mode="json"),
        snr_reached_db=trial.snr_reached_db,
        noise_added_fraction=trial.noise_added_fraction,
        shortcuts=trial.shortcuts,
        notes=trial.notes,
        classes=predictions.classes,
        confusion=metrics.compute_confusion_matrix(scored, len(predictions.classes)).tolist(),
        trial=trial.id,
        cell=trial.configuration_index,
    )


def _compute_calibration_error(predictions: TrialPredictions) -> float | None:
    is_known = ~np.isnan(predictions.confidence)
    is_correct = predictions.scored.is_correct
    return metrics.compute_calibration_error(predictions.confidence[is_known], is_correct[is_known])


def _compute_novelty_auroc(predictions: TrialPredictions) -> float | None:
    """Return the AUROC for the unknown class. An LLM scores 0 or 1, a classifier its novelty."""
    scored, unknown = predictions.scored, len(predictions.classes) - 1
    scores = np.where(predictions.is_called, scored.predicted_class == unknown, predictions.novelty)
    return metrics.compute_auroc(scores, scored.true_class == unknown)


def _count_disagreements(predictions: TrialPredictions) -> Disagreement | None:
    """Count LLM-matcher disagreements in `predictions`, on queries where both chose a class."""
    scored, offline = predictions.scored, predictions.offline_classes
    is_comparable = predictions.is_called & (offline != NO_ANSWER) & scored.is_answered
    if not is_comparable.any():
        return None
    is_different = is_comparable & (scored.predicted_class != offline)
    return Disagreement(
        share=float(is_different.sum() / is_comparable.sum()),
        count=int(is_different.sum()),
        model_right=int((is_different & scored.is_correct).sum()),
        matcher_right=int((is_different & (offline == scored.true_class)).sum()),
    )


def _build_cascade_curve(
    predictions: TrialPredictions, usage: UsageSummary
) -> tuple[CascadePoint, ...]:
    """Return the cascade's points, with the costs in `usage` scaled by the fraction of calls."""
    scored = predictions.scored
    is_matcher_correct = predictions.offline_classes == scored.true_class
    curve = metrics.compute_cascade_curve(
        predictions.confidence, is_matcher_correct, scored.is_correct, predictions.is_called
    )
    max_fraction = (curve[-1].call_fraction if curve else 0.0) or 1.0

    def scale_cost(cost_usd: float | None, fraction: float) -> float | None:
        return None if cost_usd is None else cost_usd * fraction / max_fraction

    return tuple(
        CascadePoint(
            *point,
            scale_cost(usage.cost_usd, point.call_fraction),
            scale_cost(usage.original_cost_usd, point.call_fraction),
        )
        for point in curve
    )
