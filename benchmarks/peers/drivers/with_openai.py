"""The openai SDK on aiohttp, which its README recommends for concurrency."""

import asyncio

import httpx2
from openai import AsyncOpenAI, DefaultAioHttpClient

from benchmarks.peers.drivers import Job, Messages, run_driver, send_prompts


async def run_job(job: Job) -> list[str]:
    limit = job.concurrency
    transport = DefaultAioHttpClient(
        limits=httpx2.Limits(max_connections=limit, max_keepalive_connections=limit)
    )
    async with AsyncOpenAI(base_url=job.base_url, http_client=transport) as client:

        async def send_messages(messages: Messages) -> str:
            completion = await client.chat.completions.create(model=job.model, messages=messages)
            return completion.choices[0].message.content

        return await send_prompts(job, send_messages)


if __name__ == "__main__":
    run_driver(lambda job: asyncio.run(run_job(job)))
