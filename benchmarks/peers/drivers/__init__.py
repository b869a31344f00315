"""Each `with_*` module makes one peer's calls as its manual shows, in that peer's environment.

A driver prints the count of each reply text. It uses asyncio's default loop unless the peer selects
another, with progress displays disabled and the peer's limits raised to the given concurrency.
"""

import asyncio
import json
import resource
import sys
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path

type Messages = list[dict[str, str]]


@dataclass(frozen=True)
class Job:
    base_url: str
    model: str
    concurrency: int
    prompts: list[tuple[str, str]]
    """Pairs of a system message and a user message."""


def run_driver(run_job: Callable[[Job], Iterable[str | None]]) -> None:
    """Parse the job from `sys.argv`, pass it to `run_job`, and print the reply counts as JSON."""
    base_url, model, concurrency, call_count, prompts_file = sys.argv[1:]
    max_open_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (max_open_files, max_open_files))
    # Every run reads the whole file, so reading does not affect the marginal cost of a call.
    prompts = json.loads(Path(prompts_file).read_bytes())[: int(call_count)]
    with redirect_stdout(sys.stderr):
        replies = run_job(Job(base_url, model, int(concurrency), prompts))
    print(json.dumps(Counter(replies)))


async def send_prompts(job: Job, send: Callable[[Messages], Awaitable[str]]) -> list[str]:
    """Send `job.prompts` from `job.concurrency` workers: less overhead than a task per call."""
    pending_prompts = iter(job.prompts)

    async def run_worker() -> list[str]:
        return [
            await send([{"role": "system", "content": system}, {"role": "user", "content": user}])
            for system, user in pending_prompts
        ]

    worker_replies = await asyncio.gather(*(run_worker() for _ in range(job.concurrency)))
    return [reply for replies in worker_replies for reply in replies]
