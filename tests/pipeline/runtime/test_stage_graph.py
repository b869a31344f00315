from functools import partial
from itertools import count
from types import SimpleNamespace

import anyio
import pytest

from pipeline.runtime.stage_graph import open_stage_graph


def add_number_source(graph, values):
    async def produce_item():
        return next(values, None)

    return graph.add_source("ingest", None, produce_item)


async def double_number(number):
    return 2 * number


async def collect_items(results, items):
    results.extend(items)


async def test_stage_graph_preserves_item_order_and_records_timings():
    seen = []
    async with open_stage_graph() as graph:
        doubled = graph.add_stage(
            "double", None, add_number_source(graph, iter(range(50))), double_number
        )
        graph.add_draining_stage("sink", doubled, partial(collect_items, seen))

    assert [timed.item for timed in seen] == list(range(0, 100, 2))
    assert list(seen[0].timings) == ["ingest", "double"]


async def test_blocked_stage_applies_back_pressure_to_source():
    source = count()
    async with open_stage_graph() as graph:
        with graph.add_stage("double", None, add_number_source(graph, source), double_number):
            await anyio.wait_all_tasks_blocked()

    assert next(source) <= 4


async def test_add_stage_with_multiple_workers_runs_concurrently():
    items, all_started = [], anyio.Event()

    async def wait_for_all_workers(number):
        items.append(number)
        if len(items) == 3:
            all_started.set()
        await all_started.wait()

    async with open_stage_graph() as graph:
        outputs = graph.add_stage(
            "meet",
            None,
            add_number_source(graph, iter(range(3))),
            wait_for_all_workers,
            worker_count=3,
        )
        graph.add_draining_stage("sink", outputs, partial(collect_items, []))

    assert sorted(items) == [0, 1, 2]


@pytest.mark.parametrize("failing", ["middle", "sink"])
async def test_stage_error_cancels_graph_and_is_raised_unwrapped(failing):
    async def process_item(stage, item):
        if stage == failing:
            raise ValueError(stage)

    async def run_graph():
        async with open_stage_graph() as graph:
            middle = graph.add_stage(
                "middle", None, add_number_source(graph, count()), partial(process_item, "middle")
            )
            graph.add_draining_stage("sink", middle, partial(process_item, "sink"))

    with pytest.raises(ValueError, match=failing):
        await run_graph()


async def test_draining_stage_processes_queue_after_cancellation():
    stored, is_unblocked = [], anyio.Event()
    sender, receiver = anyio.create_memory_object_stream(10)

    async def store_items(items):
        await is_unblocked.wait()
        stored.extend(items)

    async def produce_item():
        with sender:
            for number in range(5):
                await sender.send(number)
            await anyio.sleep_forever()

    async with open_stage_graph() as graph:
        graph.start_task(produce_item)
        graph.add_draining_stage("store", receiver, store_items)
        await anyio.wait_all_tasks_blocked()
        graph.cancel()
        is_unblocked.set()

    assert stored == [0, 1, 2, 3, 4]


async def test_listener_is_notified_of_each_finished_stage():
    events = []
    async with open_stage_graph([SimpleNamespace(on_stage_finished=events.append)]) as graph:
        doubled = graph.add_stage(
            "double", None, add_number_source(graph, iter([1])), double_number
        )
        graph.add_draining_stage("sink", doubled, partial(collect_items, []))

    assert [event.stage for event in events] == ["ingest", "double", "sink"]
    assert all(event.start_time <= event.end_time for event in events)
