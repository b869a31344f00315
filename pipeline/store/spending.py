"""The cost of a run's earlier invocations, which counts against `--max-cost`."""

import logging
import sqlite3
from collections.abc import Sequence
from functools import reduce
from typing import Any

import orjson

from pipeline.store.metadata import DROPPED_USD_KEY, SPENT_USD_KEY, read_metadata, set_metadata
from schemas.calls import Usage, add_costs
from schemas.plan import Entrant, Plan
from stages.call.cost.budget import Budget
from stages.call.cost.pricing import ModelPricing, get_pricing

_TOLERANCE_USD = 1e-6

log = logging.getLogger(__name__)


def restore_budget(db: sqlite3.Connection, plan: Plan, budget: Budget) -> None:
    """Load the stored total, and each LLM's highest cost of one attempt, into `budget`."""
    spent_usd = read_metadata(db, SPENT_USD_KEY, 0.0)
    (stored_usd,) = db.execute("SELECT total(cost_usd) FROM calls").fetchone()
    lost_usd = spent_usd - stored_usd - read_metadata(db, DROPPED_USD_KEY, 0.0)
    if budget.is_capped and lost_usd > _TOLERANCE_USD:
        log.warning(
            "Interrupted calls may have been billed, so $%s more counts against --max-cost.",
            format(lost_usd, ",.2f" if lost_usd >= 1 else ".6f"),
        )
    with db:
        if added_usd := sum(_price_calls(db, model) for model in plan.models if model.price):
            set_metadata(db, SPENT_USD_KEY, spent_usd + added_usd)
    budget.settle_reservation(0.0, spent_usd + added_usd)
    for model in plan.models:
        if budget.is_capped and model.is_llm:
            history = budget.cost_histories[model.name]
            history.max_cost_usd = max(history.max_cost_usd, _read_max_attempt_cost(db, model))


def _read_max_attempt_cost(db: sqlite3.Connection, model: Entrant) -> float:
    """Return the maximum stored USD cost of an attempt of `model`; it may exceed the list price."""
    (cost_usd,) = db.execute(
        "SELECT max(json_extract(attempt.value, '$.cost_usd')) "
        "FROM calls JOIN trials ON trial = trials.id, json_each(attempts) AS attempt "
        "WHERE model = ? AND json_extract(attempt.value, '$.usage') NOT NULL",
        (model.title,),
    ).fetchone()
    return float(cost_usd or 0.0)


def _price_calls(db: sqlite3.Connection, model: Entrant) -> float:
    """Set the cost of the calls made before `model` had a price, and return their sum in USD."""
    pricing = get_pricing(model)
    rows = db.execute(
        "SELECT calls.id, attempts FROM calls JOIN trials ON trial = trials.id "
        "WHERE cost_usd IS NULL AND model = ?",
        (model.title,),
    )
    updates = [(_compute_cost(pricing, orjson.loads(text)), call_id) for call_id, text in rows]
    db.executemany("UPDATE calls SET cost_usd = ? WHERE id = ?", updates)
    return sum(cost_usd or 0.0 for cost_usd, _ in updates)


def _compute_cost(pricing: ModelPricing, attempts: Sequence[dict[str, Any]]) -> float | None:
    costs = [
        pricing.compute_cost(Usage(**usage)) if (usage := attempt["usage"]) else attempt["cost_usd"]
        for attempt in attempts
    ]
    return reduce(add_costs, costs)
