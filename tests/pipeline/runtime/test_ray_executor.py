import socket
from importlib.util import find_spec
from pathlib import Path

import orjson
import pytest

from tests.mocks import ray_cluster
from tests.pipeline.helpers import run_hrrp, run_hrrp_json, start_hrrp, wait_until

# Ray is not imported here: it would read its settings before `loopback_only` has made them.
pytestmark = [
    pytest.mark.large_extra,
    pytest.mark.skipif(not find_spec("ray"), reason="needs the extra `ray`"),
]


@pytest.fixture(autouse=True)
def loopback_only(monkeypatch):
    for name, value in ray_cluster.LOOPBACK_ENVIRONMENT.items():
        monkeypatch.setenv(name, value)


@pytest.fixture(scope="module")
def cluster():
    with ray_cluster.start_cluster(node_count=2) as started:
        yield started


def wait_for_results(process, status=0):
    stdout, stderr = process.communicate()
    assert process.returncode == status, stderr.decode()
    return strip_timings(orjson.loads(stdout))


def strip_timings(document):
    timings = {"latency_ms": None, "original_latency_ms": None}
    return [result | timings for result in document["results"]]


def test_cluster_results_equal_local_results(data, mock, llm, cluster):
    mock.answer = lambda request: ["short", "long", "twin"][len(request.prompt) % 3]
    models = "--model", "matcher", "--model", "svm-sc", *llm
    command = "eval", data, *models, "--episodes", 40, "--no-cache"

    cluster_results = wait_for_results(start_hrrp(*command, "--json", "--ray", cluster.address))

    assert cluster_results == strip_timings(run_hrrp_json(*command, "--out", "alone"))


def test_concurrency_and_cost_cap_apply_across_cluster(data, mock, llm, cluster):
    mock.delays.first_byte = 0.01
    cost_options = "--price", "100,100", "--max-tokens", 100, "--max-cost", 2
    command = (
        "eval",
        data,
        *llm,
        *cost_options,
        "--concurrency",
        3,
        "--json",
        "--ray",
        cluster.address,
    )

    (result,) = wait_for_results(start_hrrp(*command), status=3)

    assert 0 < result["cost_usd"] <= 2
    assert mock.max_in_flight_count <= 3


@pytest.mark.real_model
def test_local_model_runs_on_nodes(data, cluster):
    command = "eval", data, "--model", "local/HuggingFaceTB/SmolLM2-135M-Instruct", "--episodes", 1

    (result,) = wait_for_results(start_hrrp(*command, "--json", "--ray", cluster.address))

    assert result["outcomes"]["answered"] == 3


def test_cluster_with_killed_node_completes_all_queries(data):
    command = "eval", data, "--model", "rf-sc", "--episodes", 80
    with ray_cluster.start_cluster(node_count=2) as temporary_cluster:
        process = start_hrrp(*command, "--json", "--out", "run", "--ray", temporary_cluster.address)
        log = Path("run/log.jsonl")
        wait_until(lambda: log.exists() and log.read_text().count('"query"') > 24)
        temporary_cluster.kill_last_node()
        results = wait_for_results(process)

    assert results == strip_timings(run_hrrp_json(*command))


def test_cluster_with_unreachable_address_is_rejected(data):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"

        assert "ray start" in run_hrrp("eval", data, "--ray", address, status=2).stderr
