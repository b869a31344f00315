"""Expands a plan into trials: one model on one dataset with one configuration."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import product

from pipeline.planning.tasks import Task, TaskFactory
from pipeline.runtime.steps import TrialConfig
from schemas.arrays import IndexArray
from schemas.dataset import Dataset
from schemas.episodes import Block
from schemas.errors import InputError
from schemas.plan import Entrant, Plan
from schemas.settings import Settings
from stages.prompt.loading import hash_encoding_source

MAX_CONTROL_EPISODES = 300
MAX_TRIALS = 10_000
MAX_ANSWERS = 100_000_000
SAMPLES_PER_BLOCK = 2**17
"""One megabyte: large enough to amortise numpy's overhead, and small enough for many models."""
FIRST_BLOCK_EPISODES = 4


@dataclass(frozen=True, slots=True, eq=False)
class Trial:
    configuration_index: int
    model: Entrant
    config: TrialConfig
    task: Task
    episode_count: int
    """0 if the model is not applicable."""
    is_control: bool
    """Whether this trial repeats another under the controlled protocol because of a shortcut."""
    encoding_hash: str | None = None
    """The custom encoding's digest at load time; None for a built-in one, or with no LLM."""

    @property
    def query_count(self) -> int:
        return self.episode_count * self.task.queries_per_episode


def iter_episode_blocks(trial: Trial, numbers: IndexArray) -> Iterator[Block]:
    """Yield the episodes of `trial` in `numbers` as blocks, small ones first to cut latency."""
    task, classifier = trial.task, trial.config.classifier
    max_size = max(SAMPLES_PER_BLOCK // (task.profiles_per_episode * task.data.cell_count), 1)
    if classifier and classifier.max_block_episodes:
        max_size = min(max_size, classifier.max_block_episodes)
    size = min(FIRST_BLOCK_EPISODES, max_size)
    while numbers.size:
        yield task.sampler.draw_block(numbers[:size].tolist())
        numbers, size = numbers[size:], min(4 * size, max_size)


def deduplicate_models(models: Iterable[Entrant]) -> tuple[Entrant, ...]:
    """Drop exact duplicates from `models`, and append a number to each repeated `title`."""
    seen: list[Entrant] = []
    title_counts: Counter[str] = Counter()
    entrants = []
    for model in models:
        if model not in seen:
            seen.append(model)
            title_counts[model.title] += 1
            number = title_counts[model.title]
            numbered = model.model_copy(update={"label": f"{model.title} #{number}"})
            entrants.append(numbered if number > 1 else model)
    return tuple(entrants)


def make_trial_config(
    model: Entrant, settings: Settings, resolution_m: float | None, needs_explanations: bool = False
) -> TrialConfig:
    settings = settings.model_copy(update=model.overrides)
    config = TrialConfig(model.name, settings, resolution_m, needs_explanations)
    if config.uses_llm:
        _ = config.builder  # rejects an invalid --prompt before the run starts
    return config


def plan_trials(plan: Plan) -> list[Trial]:
    """Return the trials of `plan`, or raise InputError if any of them cannot run."""
    trial_count = len(plan.datasets) * len(plan.grid) * len(plan.models)
    if trial_count > MAX_TRIALS:
        raise InputError(
            f"The sweep has {trial_count:,} results; the limit is {MAX_TRIALS:,}. Split the sweep."
        )
    tasks = TaskFactory(plan.support)
    trials = [
        trial
        for index, (data, settings) in enumerate(product(plan.datasets, plan.grid))
        for model in plan.models
        for trial in _iter_model_trials(index, model, data, settings, tasks, plan.options.episodes)
    ]
    if not any(trial.episode_count for trial in trials):
        raise InputError(
            f"{trials[0].model.title} is not applicable here: {trials[0].config.not_applicable}. "
            "Change the settings, or choose another --model."
        )
    answer_count = sum(trial.query_count * trial.config.repeat_count for trial in trials)
    if answer_count > MAX_ANSWERS:
        raise InputError(
            f"The run has {answer_count:,} queries; the limit is {MAX_ANSWERS:,}. "
            "Lower --episodes or --queries, or split the run."
        )
    return trials


def _iter_model_trials(
    index: int, model: Entrant, data: Dataset, settings: Settings, tasks: TaskFactory, count: int
) -> Iterator[Trial]:
    """Yield the trial of `count` episodes for configuration `index`, and its control if needed."""
    task = tasks.get_task(data, settings)
    config = make_trial_config(model, settings, task.data.resolution_m)
    count = 0 if config.not_applicable else count
    encoding_hash = hash_encoding_source(settings.prompt) if model.is_llm else None
    yield Trial(index, model, config, task, count, is_control=False, encoding_hash=encoding_hash)
    if task.audit.shortcuts and count and not model.is_llm and settings.protocol == "plain":
        settings = settings.model_copy(update={"protocol": "controlled", "snr_db": None})
        task = tasks.get_task(data, settings)
        config = make_trial_config(model, settings, task.data.resolution_m)
        yield Trial(index, model, config, task, min(count, MAX_CONTROL_EPISODES), is_control=True)
