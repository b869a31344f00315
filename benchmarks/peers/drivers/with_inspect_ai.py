"""An inspect_ai task with one scorer and its default log: the only peer that stores its results."""

import inspect_ai
from inspect_ai.dataset import Sample
from inspect_ai.model import ChatMessageSystem, ChatMessageUser
from inspect_ai.scorer import includes
from inspect_ai.solver import generate

from benchmarks.peers.drivers import Job, run_driver


def run_job(job: Job) -> list[str | None]:
    samples = [
        Sample([ChatMessageSystem(content=system), ChatMessageUser(content=user)], target="T0")
        for system, user in job.prompts
    ]
    # The provider `openai-api` uses Chat Completions, and downloads no tokenizer.
    (log,) = inspect_ai.eval(
        inspect_ai.Task(dataset=samples, solver=generate(), scorer=includes()),
        model=f"openai-api/openai/{job.model}",
        model_base_url=job.base_url,
        max_connections=job.concurrency,
        display="none",
        ctl_server=False,
    )
    # The scores are in memory, whereas `log.samples` would read the whole log from disk.
    return [score.answer for score in log.reductions[0].samples]


if __name__ == "__main__":
    run_driver(run_job)
