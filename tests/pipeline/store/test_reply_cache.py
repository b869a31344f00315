import sqlite3
from contextlib import closing
from dataclasses import replace
from multiprocessing import get_context

import pytest

from pipeline.store import reply_cache as cache_module
from pipeline.store.reply_cache import CACHE_FILE_NAME, SqliteReplyCache, get_cache_directory
from schemas.calls import Reply, Usage

SENT_REPLY = Reply(
    "stop", "Predicted: Як-42", "hmm", "end_turn", Usage(9, 3, 2, 1, 1), cost_usd=0.25
)
CACHED_REPLY = replace(SENT_REPLY, cost_usd=0.0, cached=True, original_cost_usd=0.25)


def write_replies(directory, keys, reply=SENT_REPLY):
    with SqliteReplyCache(directory) as cache:
        for key in keys:
            cache.put_reply(key, reply)
            cache.flush()


def get_reply(cache, key):
    return cache.get_replies([key]).get(key)


def read_reply(directory, key):
    with SqliteReplyCache(directory) as cache:
        return get_reply(cache, key)


def test_cache_reopened_returns_reply_at_no_cost(tmp_path):
    write_replies(tmp_path, [b"a"])

    assert read_reply(tmp_path, b"a") == CACHED_REPLY
    assert read_reply(tmp_path, b"b") is None


def test_put_reply_is_visible_locally_before_flush_and_globally_after(tmp_path):
    with SqliteReplyCache(tmp_path) as writer, SqliteReplyCache(tmp_path) as reader:
        writer.put_reply(b"a", SENT_REPLY)
        assert (get_reply(writer, b"a"), get_reply(reader, b"a")) == (CACHED_REPLY, None)

        writer.flush()
        assert get_reply(reader, b"a") == CACHED_REPLY


@pytest.mark.parametrize("finish", ["failed", "skipped"])
def test_put_reply_ignores_unfinished_reply(tmp_path, finish):
    write_replies(tmp_path, [b"a"], Reply(finish))

    assert read_reply(tmp_path, b"a") is None


def test_cache_concurrent_processes_lose_no_replies(tmp_path):
    batches = [[b"%d-%d" % (worker, n) for n in range(100)] for worker in range(3)]
    writers = [
        get_context("fork").Process(target=write_replies, args=(tmp_path, b)) for b in batches
    ]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join()

    with SqliteReplyCache(tmp_path) as cache:
        assert all(get_reply(cache, key) for batch in batches for key in batch)


def test_cache_locked_is_readable_and_written_after_unlock(tmp_path):
    write_replies(tmp_path, [b"old"])
    with (
        SqliteReplyCache(tmp_path) as cache,
        closing(sqlite3.connect(tmp_path / CACHE_FILE_NAME)) as other,
    ):
        other.execute("BEGIN IMMEDIATE")
        cache.put_reply(b"new", SENT_REPLY)
        cache.flush()
        assert get_reply(cache, b"old") == CACHED_REPLY

    assert read_reply(tmp_path, b"new") == CACHED_REPLY


@pytest.mark.parametrize("invalid_path", [f"cache/{CACHE_FILE_NAME}", "cache"])
def test_cache_unusable_path_warns_once_without_raising(tmp_path, caplog, invalid_path):
    (tmp_path / invalid_path).parent.mkdir(exist_ok=True)
    (tmp_path / invalid_path).write_bytes(b"not a database" * 100)

    with SqliteReplyCache(tmp_path / "cache") as cache:
        cache.put_reply(b"a", SENT_REPLY)
        cache.flush()
        assert get_reply(cache, b"b") is None

    assert caplog.text.count("HRRP_CACHE_DIR") == 1


def test_get_replies_corrupt_entry_is_cache_miss(tmp_path):
    write_replies(tmp_path, [b"a"])
    path = tmp_path / CACHE_FILE_NAME
    path.write_bytes(path.read_bytes().replace(b"-42", b"-40"))

    assert read_reply(tmp_path, b"a") is None


def test_put_reply_bounds_buffer_size(tmp_path, monkeypatch):
    monkeypatch.setattr(cache_module, "MAX_BUFFERED_BYTES", 1000)
    keys = [b"%d" % n for n in range(100)]
    with SqliteReplyCache(tmp_path) as cache:
        for key in keys:
            cache.put_reply(key, SENT_REPLY)
        assert sum(get_reply(cache, key) is not None for key in keys) < 10

        cache.flush()
        cache.put_reply(b"later", SENT_REPLY)
        assert get_reply(cache, b"later")


def test_get_cache_directory_uses_environment_variable(tmp_path, monkeypatch):
    monkeypatch.setenv("HRRP_CACHE_DIR", str(tmp_path))

    assert get_cache_directory() == tmp_path
