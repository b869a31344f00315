import json
import signal
import socket
from subprocess import PIPE

import numpy as np
import pytest

from tests.pipeline.helpers import run_hrrp, start_hrrp
from tests.pipeline.streaming.helpers import (
    encode_lines,
    get_answers,
    get_counts,
    get_profile,
    make_message,
)


def parse_lines(output):
    return [json.loads(line) for line in output.splitlines()]


def test_stdin_file_is_answered_completely_and_in_order(data, tmp_path):
    path = tmp_path / "in.jsonl"
    path.write_bytes(
        b"\xff\n" + encode_lines(*(make_message("long", index) for index in range(1500))).rstrip()
    )
    with path.open("rb") as file:
        process = start_hrrp("stream", "-", "--support", data, stdin=file)
        events = parse_lines(process.communicate()[0])

    assert process.returncode == 0
    assert [answer["seq"] for answer in get_answers(events)] == list(range(1500))
    assert {"track", "seq", "label", "track_label", "latency_ms"} <= set(get_answers(events)[0])
    assert get_counts(events[-1]) == (1500, 0, 1)


def test_stdin_line_is_answered_immediately_and_sigint_emits_summary(data):
    with start_hrrp("stream", "-", "--support", data, stdin=PIPE, bufsize=0) as process:
        process.stdout.readline()
        for label in ("long", "twin"):
            process.stdin.write(encode_lines(make_message(label)))
            assert json.loads(process.stdout.readline())["label"] == label
        process.send_signal(signal.SIGINT)

        assert process.wait() == 130
        assert get_counts(parse_lines(process.stdout.read())[-1]) == (2, 0, 0)


def test_native_support_file_ignores_scale_option_of_source(data, tmp_path):
    run_hrrp("convert", data, "saved.npz")
    decibels = (20 * np.log10(get_profile("twin"))).tolist()
    (tmp_path / "in.jsonl").write_bytes(encode_lines({"track": "a", "profile": decibels}))

    process = start_hrrp("stream", "in.jsonl", "--support", "saved.npz", "--scale", "db")
    output, errors = process.communicate()

    assert get_answers(parse_lines(output))[0]["track_label"] == "twin"
    assert b"dB" not in errors


def test_spectrum_source_with_range_supports_requires_support_read(data, tmp_path):
    sweep = np.fft.fft(get_profile("twin"))
    pairs = np.column_stack([sweep.real, sweep.imag]).tolist()
    (tmp_path / "in.jsonl").write_bytes(encode_lines({"track": "a", "profile": pairs}))
    command = "stream", "in.jsonl", "--support", data, "--domain", "frequency"

    assert "--support-read domain=range" in run_hrrp(*command, status=2).stderr
    output, _ = start_hrrp(*command, "--support-read", "domain=range").communicate()
    assert get_answers(parse_lines(output))[0]["track_label"] == "twin"


def test_sigterm_drains_queue_and_exits_with_status_0(data):
    process = start_hrrp("stream", "tcp://:0", "--support", data, "--max-wait", 600)
    port = int(json.loads(process.stdout.readline())["source"].rpartition(":")[2])
    with socket.create_connection(("127.0.0.1", port)) as client:
        client.sendall(encode_lines(*[make_message("long")] * 500))
        process.terminate()
        events = parse_lines(process.communicate()[0])

    assert process.returncode == 0
    assert len(get_answers(events)) == 500


def test_closed_stdout_ends_stream_without_error():
    with start_hrrp("stream", "simulated", "--support", "simulated:1") as process:
        process.stdout.readline()
        assert json.loads(process.stdout.readline())["track"] == "flight-1"
        process.stdout.close()

        assert process.wait() == 0
        assert b"Error" not in process.stderr.read()


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        (["missing.jsonl"], "no such file"),
        (["udp://127.0.0.1:1"], "tcp://"),
        (["-", "--connect"], "tcp://HOST:PORT"),
        (["-", "--numbered"], "--format"),
        (["-", "--model", "svm-sc"], "cannot classify tracks"),
        (["-", "--cells", 64], "--bandwidth"),
        (["-", "--shots", 0], "--shots"),
        (["-", "--save-support", "more.csv"], ".npz"),
        (["tcp://:0", "--rate", 5], "only to replays"),
    ],
)
def test_invalid_options_exit_with_status_2_and_hint(data, arguments, hint):
    assert hint in run_hrrp("stream", *arguments, "--support", data, status=2).stderr
