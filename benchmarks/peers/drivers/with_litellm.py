"""litellm's `acompletion`, with no callbacks and no cache."""

import asyncio

import litellm

from benchmarks.peers.drivers import Job, Messages, run_driver, send_prompts


async def run_job(job: Job) -> list[str]:
    async def send_messages(messages: Messages) -> str:
        completion = await litellm.acompletion(
            model=f"openai/{job.model}", messages=messages, api_base=job.base_url
        )
        return completion.choices[0].message.content

    return await send_prompts(job, send_messages)


if __name__ == "__main__":
    litellm.disable_hf_tokenizer_download = True
    run_driver(lambda job: asyncio.run(run_job(job)))
