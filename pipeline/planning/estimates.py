"""Estimates the calls, tokens and cost of a run, without an LLM call or an API key."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from pipeline.planning.trials import plan_trials
from pipeline.runtime.steps import StepBatch, TrialConfig, run_steps
from schemas.calls import Prompt, Usage, add_costs
from schemas.episodes import Block
from schemas.plan import Entrant, Plan
from stages.call.adapters.endpoints import validate_models
from stages.call.cost.pricing import get_pricing
from stages.call.cost.tokens import estimate_tokens

SAMPLE_EPISODE_COUNT = 40
REPLY_TOKENS = 250
"""The assumed length of a reply: a class and one paragraph, without thinking."""


@dataclass(frozen=True, slots=True)
class ModelEstimate:
    model: str
    calls: int
    input_tokens: int
    output_tokens: int
    cost_usd: float | None
    """None if the price is unknown. Cached and stored replies are not deducted."""


@dataclass(frozen=True, slots=True)
class Estimate:
    calls: int
    input_tokens: int
    output_tokens: int
    cost_usd: float | None
    models: tuple[ModelEstimate, ...]
    prompt: str | None
    """The first prompt that would be sent; None if no model is an LLM."""


@dataclass(frozen=True, slots=True)
class Workload:
    model: Entrant
    config: TrialConfig
    sample: Block
    query_count: int


def estimate_plan(plan: Plan) -> Estimate:
    validate_models(plan.models, require_keys=False)
    trials = [trial for trial in plan_trials(plan) if trial.model.is_llm]
    samples = {
        task: task.sampler.draw_block(range(min(SAMPLE_EPISODE_COUNT, plan.options.episodes)))
        for task in {trial.task for trial in trials}
    }
    return estimate_workloads(
        [Workload(t.model, t.config, samples[t.task], t.query_count) for t in trials]
    )


def estimate_workloads(workloads: Sequence[Workload]) -> Estimate:
    by_model: dict[str, list[ModelEstimate]] = {}
    prompt = None
    for workload in workloads:
        batch = run_steps(StepBatch(0, workload.config, workload.sample))
        prompt = prompt or _format_prompt(batch.prompts[0])
        by_model.setdefault(workload.model.title, []).append(_extrapolate_sample(workload, batch))
    models = tuple(_sum_estimates(title, parts) for title, parts in by_model.items())
    total = _sum_estimates("", models)
    return Estimate(
        total.calls, total.input_tokens, total.output_tokens, total.cost_usd, models, prompt
    )


def _format_prompt(prompt: Prompt) -> str:
    return f"{prompt.system}\n\n{prompt.shared}{prompt.query}".lstrip()


def _extrapolate_sample(workload: Workload, batch: StepBatch) -> ModelEstimate:
    config, sample_size = workload.config, len(batch.queries)
    llm_query_count = sum(not config.should_skip_llm(query.prediction) for query in batch.queries)
    call_count = round(workload.query_count * llm_query_count / sample_size) * config.repeat_count
    input_tokens = sum(estimate_tokens(_format_prompt(p)) for p in batch.prompts) // sample_size
    output_tokens = min(REPLY_TOKENS, config.settings.max_tokens or REPLY_TOKENS)
    call_usd = get_pricing(workload.model).compute_cost(Usage(input_tokens, output_tokens))
    totals = (
        input_tokens * call_count,
        output_tokens * call_count,
        call_usd and call_usd * call_count,
    )
    return ModelEstimate(workload.model.title, call_count, *totals)


def _sum_estimates(model: str, parts: Sequence[ModelEstimate]) -> ModelEstimate:
    return ModelEstimate(
        model,
        sum(part.calls for part in parts),
        sum(part.input_tokens for part in parts),
        sum(part.output_tokens for part in parts),
        reduce(add_costs, [0.0, *(part.cost_usd for part in parts)]),
    )
