import asyncio
import socket
import subprocess
import sys
from itertools import takewhile
from pathlib import Path
from subprocess import PIPE, STDOUT

import pytest

from tests.mocks.samples import PROMPT

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture
def served_url():
    """The URL of `transformers serve`, a third-party OpenAI-compatible server."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [Path(sys.executable).with_name("transformers"), "serve", MODEL]
    command += ["--host", "127.0.0.1", "--port", str(port), "--device", "cpu", "--dtype", "float32"]
    command += ["--log-level", "info"]
    with subprocess.Popen(command, stdout=PIPE, stderr=STDOUT, text=True) as server:
        try:
            log = "".join(takewhile(lambda line: "Uvicorn running" not in line, server.stdout))
            assert server.poll() is None, log
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()


@pytest.fixture(autouse=True)
def dummy_environment(monkeypatch):
    """Override the fixture to keep the proxy variables, which weight downloads may require."""
    monkeypatch.setenv("OPENAI_API_KEY", "dummy-key")


@pytest.mark.real_model
async def test_reply_from_real_server_is_equal_with_and_without_sse(served_url, make_client):
    settings = {"model_id": MODEL, "base_url": served_url, "max_tokens": 6, "temperature": 0}
    clients = make_client(**settings), make_client(sse=True, **settings)

    unstreamed, streamed = await asyncio.gather(
        *(client.request_reply(PROMPT) for client in clients)
    )

    assert unstreamed.finish in ("stop", "truncated"), unstreamed.detail
    assert unstreamed.text.strip() == streamed.text.strip() != ""
    assert unstreamed.usage.input_tokens == streamed.usage.input_tokens > 10
    assert 0 < unstreamed.usage.output_tokens <= 6
    assert streamed.attempts[-1].first_token_ms > 0
