"""`classify`: runs the offline graph on new profiles with fixed supports, without a store."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import batched
from typing import NamedTuple

import numpy as np
from anyio.to_thread import run_sync

from pipeline.planning.supports import select_supports
from pipeline.planning.trials import SAMPLES_PER_BLOCK, make_trial_config
from pipeline.resources import Resources, open_resources, validate_callable_models
from pipeline.runtime.graph import ModelPipeline, TrialJob
from pipeline.runtime.messages import AnswerBatch
from pipeline.store.reader import CallUsage
from pipeline.summaries.usage import UsageTotals
from pipeline.telemetry.progress import ProgressCallback, ProgressTracker
from schemas.answers import Answer
from schemas.arrays import IndexArray
from schemas.calls import UNFINISHED
from schemas.dataset import Dataset
from schemas.episodes import Block
from schemas.errors import InputError
from schemas.plan import CostOptions, Entrant
from schemas.results import Prediction, UsageSummary
from schemas.settings import Settings
from stages.aggregate.votes import combine_repeats
from stages.extract.detection import detect_targets
from stages.extract.regrid import resample_to_common_grid
from stages.ingest.episodes.sampler import make_block
from stages.ingest.episodes.selection import make_subset

NO_TARGET = Prediction(None, "no_target", "No return exceeds the detection threshold.")


class _RepeatPrediction(NamedTuple):
    class_index: int | None
    prediction: Prediction


class Classification:
    """The constructor validates the input and detects targets; only `run_graph` calls a model."""

    def __init__(
        self, queries: Dataset, support: Dataset, model: Entrant, settings: Settings
    ) -> None:
        support, self._episode = select_supports(support, settings)
        resampled, self._support = resample_to_common_grid(queries, support)
        self._profile_count = len(queries)
        # Resampling averages and pads cells, which changes the noise that the detector tests.
        self._target_rows = _find_target_rows(queries)
        self._queries = make_subset(resampled, self._target_rows)
        self.model = model
        needs_explanations = not model.is_llm or settings.cascade
        self.config = make_trial_config(model, settings, resampled.resolution_m, needs_explanations)
        if reason := self.config.not_applicable:
            raise InputError(f"{model.title} is not applicable: {reason}. Choose another --model.")
        # Each block includes the supports, so it takes at least as many queries.
        self._block_size = max(SAMPLES_PER_BLOCK // resampled.cell_count, len(self._support), 1)
        self._repeats: defaultdict[int, list[_RepeatPrediction]] = defaultdict(list)
        self._stop_reason: str | None = None
        self._usage = UsageTotals()

    def __len__(self) -> int:
        """Return the number of profiles with a detected target; only these are classified."""
        return len(self._queries)

    def iter_blocks(self) -> Iterator[Block]:
        supports = tuple(row + len(self) for row in self._episode.supports)
        for number, rows in enumerate(batched(range(len(self)), self._block_size, strict=False)):
            episode = replace(self._episode, number=number, supports=supports)
            episode = replace(episode, queries=rows, truths=(None,) * len(rows))
            yield make_block([episode], self._queries, self._support)

    async def run_graph(
        self, cost_options: CostOptions, on_start: ProgressCallback | None = None
    ) -> None:
        validate_callable_models([self.model], cost_options)
        if not len(self):
            return
        block_count, repeat_count = -(-len(self) // self._block_size), self.config.repeat_count
        completed = np.zeros((block_count, self._block_size, repeat_count), bool)
        async with (
            open_resources([self.model], cost_options) as resources,
            resources.open_clients([(self.model, self.config.settings)]) as (client,),
        ):
            job = TrialJob(self.config, self.iter_blocks(), completed, client, is_scored=False)
            pipelines = [ModelPipeline(self.model, {0: job})]
            progress = ProgressTracker(pipelines, on_start, len(self) * repeat_count)
            sink = partial(self._store_answers, resources)
            async with resources.open_offline_graph(pipelines, sink, [progress]):
                pass
            self._stop_reason = progress.models[0].stop_reason

    def get_predictions(self) -> list[Prediction]:
        """Return one prediction per profile, in order, even after an interruption."""
        predictions = [NO_TARGET] * self._profile_count
        for index, row in enumerate(self._target_rows.tolist()):
            predictions[row] = self._select_majority(self._repeats.get(index, []))
        return predictions

    def summarise_usage(self) -> UsageSummary:
        return self._usage.summarise_usage()

    async def _store_answers(self, resources: Resources, batches: Sequence[AnswerBatch]) -> None:
        for batch in batches:
            for answer in batch.answers:
                self._add_answer(answer)
        if resources.cache:
            await run_sync(resources.cache.flush)

    def _add_answer(self, answer: Answer) -> None:
        query, parsed, call = answer.query, answer.parsed, answer.call
        explanation = parsed.explanation
        if call:
            self._usage.add_call(CallUsage.from_reply(call.reply))
            if parsed.outcome in UNFINISHED or not (explanation or parsed.outcome == "answered"):
                explanation = call.reply.detail
        elif not explanation:
            explanation = f"Chosen by {self.model.name}, which gives no explanation."
        prediction = Prediction(
            label=query.get_label(parsed.class_index),
            outcome=parsed.outcome,
            explanation=explanation,
            confidence=query.prediction.confidence if query.prediction and not call else None,
            cited=parsed.cited,
            invented=parsed.invalid_citations,
        )
        query_index = query.episode * self._block_size + query.position
        self._repeats[query_index].append(_RepeatPrediction(parsed.class_index, prediction))

    def _select_majority(self, repeats: Sequence[_RepeatPrediction]) -> Prediction:
        outcomes = [repeat.prediction.outcome for repeat in repeats]
        class_indices = [repeat.class_index for repeat in repeats]
        outcome, class_index = combine_repeats(outcomes, class_indices, self.config.repeat_count)
        for repeat in repeats:
            if (repeat.prediction.outcome, repeat.class_index) == (outcome, class_index):
                return repeat.prediction
        reason = "The repeats were tied." if outcome == "unparsed" else self._stop_reason
        return Prediction(None, outcome, reason or "Not reached.")


def _find_target_rows(queries: Dataset) -> IndexArray:
    """Return the ascending indices of the rows of `queries` with a detected target."""
    block_size = max(SAMPLES_PER_BLOCK // queries.cell_count, 1)
    blocks = np.split(np.arange(len(queries)), range(block_size, len(queries), block_size))
    return np.concatenate([rows[detect_targets(queries.amplitudes(rows))] for rows in blocks])
