"""The comparison of stored episodes, profiles and prompts with those of the current code."""

import math
import sqlite3
from collections.abc import Sequence

import numpy as np

from pipeline.planning.trials import Trial, iter_episode_blocks
from pipeline.runtime.steps import StepBatch, run_steps
from pipeline.store.format import IS_FINISHED_SQL
from pipeline.store.writer import serialize_episodes

PROBE_EPISODE_COUNT = 4
"""The number of episodes compared when the code is unchanged since the last invocation."""
TOLERANCE = 1e-5
"""Exceeds the rounding error of the stored float32 profiles, and that between processors."""


def find_task_change(
    db: sqlite3.Connection, task_id: int, trial: Trial, is_exhaustive: bool
) -> str | None:
    """Describe the first difference between stored task `task_id` and `trial.task`, if any."""
    rows = db.execute(
        "SELECT number FROM episodes WHERE task = ? ORDER BY number LIMIT ?",
        (task_id, -1 if is_exhaustive else PROBE_EPISODE_COUNT),
    )
    (pool_id,) = db.execute("SELECT pool FROM tasks WHERE id = ?", (task_id,)).fetchone()
    compared_ids: set[int] = set()
    for block in iter_episode_blocks(trial, np.array([number for (number,) in rows], np.intp)):
        for number, text in serialize_episodes(block):
            select = "SELECT episode FROM episodes WHERE task = ? AND number = ?"
            if db.execute(select, (task_id, number)).fetchone() != (text,):
                return f"episode {number} now has different supports or queries"
        for profile_id, current in zip(block.profile_ids.tolist(), block.amplitudes, strict=True):
            if profile_id in compared_ids:
                continue
            compared_ids.add(profile_id)
            select = "SELECT peak, amplitudes FROM profiles WHERE pool = ? AND profile = ?"
            peak, blob = db.execute(select, (pool_id, profile_id)).fetchone() or (0.0, b"")
            stored = peak * np.frombuffer(blob, "<f4").astype(np.float64)
            if len(stored) != len(current) or abs(stored - current).max() > TOLERANCE * peak:
                return f"profile {profile_id} of the data now has different amplitudes"
    return None


def find_prompt_change(
    db: sqlite3.Connection, trial_ids: Sequence[int], trial: Trial, is_exhaustive: bool
) -> str | None:
    """Describe the first difference between the prompts of `trial_ids` and of `trial`, if any.

    The matcher's predictions are compared too, because cascades and results depend on them.
    """
    condition = f"answers.trial IN ({','.join(map(str, trial_ids))}) AND {IS_FINISHED_SQL}"
    rows = db.execute(
        f"SELECT DISTINCT episode FROM answers WHERE {condition} ORDER BY episode LIMIT ?",
        (-1 if is_exhaustive else PROBE_EPISODE_COUNT,),
    )
    select = (
        "SELECT system, shared, query, offline_choice, confidence FROM answers "
        "LEFT JOIN calls ON calls.id = call LEFT JOIN prompts ON prompts.id = prompt "
        f"WHERE {condition} AND answers.episode = ? AND answers.position = ?"
    )
    settings = trial.config.settings
    for block in iter_episode_blocks(trial, np.array([number for (number,) in rows], np.intp)):
        batch = run_steps(StepBatch(0, trial.config, block))
        for query, prompt in zip(batch.queries, batch.prompts, strict=True):
            episode, prediction = query.episode, query.prediction
            for *parts, class_index, confidence in db.execute(select, (episode, query.position)):
                if parts[0] is not None and parts != [prompt.system, prompt.shared, prompt.query]:
                    return f"the prompt {settings.prompt} has changed in episode {episode}"
                if prediction is None or class_index is None:
                    continue
                is_close = math.isclose(confidence, prediction.confidence or 0, abs_tol=TOLERANCE)
                if class_index != prediction.class_index or (settings.cascade and not is_close):
                    return f"the matcher now scores episode {episode} differently"
    return None
