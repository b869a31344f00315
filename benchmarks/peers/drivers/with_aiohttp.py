"""The lower bound: one POST per call, with no retries, validation or storage."""

import asyncio
import os

import aiohttp

from benchmarks.peers.drivers import Job, Messages, run_driver, send_prompts


async def run_job(job: Job) -> list[str]:
    url = f"{job.base_url}/chat/completions"
    headers = {"Authorization": f"Bearer {os.environ['OPENAI_API_KEY']}"}
    connector = aiohttp.TCPConnector(limit=job.concurrency)
    async with aiohttp.ClientSession(connector=connector, headers=headers) as session:

        async def send_messages(messages: Messages) -> str:
            async with session.post(url, json={"model": job.model, "messages": messages}) as reply:
                return (await reply.json())["choices"][0]["message"]["content"]

        return await send_prompts(job, send_messages)


if __name__ == "__main__":
    run_driver(lambda job: asyncio.run(run_job(job)))
