"""The numeric steps from a block of profiles to predictions and prompts.

Each step is a pure function of a `StepBatch`, so it can run in a thread, a process or on Ray.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import repeat

from schemas.answers import ClassifierPrediction, Query
from schemas.calls import Prompt
from schemas.episodes import Block, Centres, Matches
from schemas.models import MATCHER
from schemas.settings import Settings
from stages.extract.centres import find_centres
from stages.match.classifier import Classifier, Scores
from stages.match.registry import CLASSIFIERS
from stages.prompt.builder import PromptBuilder

type Step = Callable[[StepBatch], StepBatch]


@dataclass(frozen=True)
class TrialConfig:
    """A model name and the settings that determine which steps run, and how."""

    model: str
    settings: Settings
    resolution_m: float | None
    needs_explanations: bool = False
    """False in an evaluation, whose report computes explanations from the store."""

    @cached_property
    def builder(self) -> PromptBuilder:
        return PromptBuilder(self.settings, self.resolution_m)

    @property
    def uses_llm(self) -> bool:
        return self.model not in CLASSIFIERS

    @property
    def repeat_count(self) -> int:
        return self.settings.repeats if self.uses_llm else 1

    @property
    def classifier(self) -> Classifier | None:
        """The classifier `model`, or the matcher if an LLM's prompt or cascade requires scores."""
        if not self.uses_llm:
            return CLASSIFIERS[self.model]
        needs_scores = self.settings.cascade or self.builder.needs_matches
        return CLASSIFIERS[MATCHER] if self.settings.shots and needs_scores else None

    @property
    def not_applicable(self) -> str | None:
        """The reason why the model cannot run with these settings, or None."""
        if self.uses_llm:
            return None
        if not self.settings.shots:
            return "it needs at least one support per class"
        if self.settings.open_set and "novelty" not in CLASSIFIERS[self.model].outputs:
            return "it cannot answer 'none of these'"
        return None

    def should_skip_llm(self, prediction: ClassifierPrediction | None) -> bool:
        """Return whether `prediction` is the final answer."""
        if prediction is None or not self.uses_llm:
            return prediction is not None
        is_confident = (prediction.confidence or 0.0) >= self.settings.cascade_threshold
        return self.settings.cascade and is_confident


@dataclass(frozen=True, slots=True)
class StepBatch:
    """A block of episodes and the outputs of the steps that it has passed."""

    trial: int
    config: TrialConfig
    block: Block
    centres: Centres | None = None
    matches: Sequence[Matches] | None = None
    queries: Sequence[Query] = ()
    prompts: Sequence[Prompt] = ()
    """One per query if the model is an LLM, else empty."""


def extract_centres(batch: StepBatch) -> StepBatch:
    config, classifier = batch.config, batch.config.classifier
    if config.uses_llm or config.needs_explanations or (classifier and classifier.needs_centres):
        return replace(batch, centres=find_centres(batch.block.amplitudes, config.settings))
    return batch


def match_queries(batch: StepBatch) -> StepBatch:
    """Return `batch` with `queries`, plus predictions and `matches` if it has a classifier."""
    predictions: Iterator[ClassifierPrediction | None] = repeat(None)
    matches = None
    if classifier := batch.config.classifier:
        scores = classifier.score_block(batch.block, batch.centres, batch.config.settings.seed)
        predictions, matches = _iter_predictions(batch, classifier, scores), scores.matches or None
    queries = [
        Query(batch.trial, episode.number, position, episode.classes, label, next(predictions))
        for episode in batch.block.episodes
        for position, label in enumerate(episode.truths)
    ]
    return replace(batch, matches=matches, queries=queries)


def build_prompts(batch: StepBatch) -> StepBatch:
    assert batch.centres is not None
    by_episode = batch.config.builder.build_prompts(batch.block, batch.centres, batch.matches)
    return replace(batch, prompts=[prompt for prompts in by_episode for prompt in prompts])


def get_steps(config: TrialConfig) -> dict[str, Step]:
    """Return the steps of `config` by stage name, in order."""
    steps: dict[str, Step] = {"extract": extract_centres, "match": match_queries}
    return steps | {"prompt": build_prompts} if config.uses_llm else steps


def run_steps(batch: StepBatch) -> StepBatch:
    for step in get_steps(batch.config).values():
        batch = step(batch)
    return batch


def _iter_predictions(
    batch: StepBatch, classifier: Classifier, scores: Scores
) -> Iterator[ClassifierPrediction]:
    arrays = *scores.select_classes(batch.config.settings.open_set), scores.novelty
    columns = [repeat(None) if array is None else array.tolist() for array in arrays]
    if batch.config.needs_explanations and batch.centres:
        columns.append(classifier.explain_block(batch.block, batch.centres, scores))
    return map(ClassifierPrediction, *columns, strict=False)
