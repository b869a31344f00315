"""lm-deluge's batch call, with no cache."""

from lm_deluge import Conversation, LLMClient
from lm_deluge.models import register_model

from benchmarks.peers.drivers import Job, run_driver

UNLIMITED = 10**12


def run_job(job: Job) -> list[str | None]:
    register_model(job.model, job.model, job.base_url, "OPENAI_API_KEY")
    client = LLMClient(
        job.model,
        max_concurrent_requests=job.concurrency,
        max_requests_per_minute=UNLIMITED,
        max_tokens_per_minute=UNLIMITED,
    )
    prompts = [Conversation().system(system).user(user) for system, user in job.prompts]
    return client.process_prompts_sync(prompts, show_progress=False, return_completions_only=True)


if __name__ == "__main__":
    run_driver(run_job)
