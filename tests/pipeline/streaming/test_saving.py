"""`--save-support` and `--record`: files lose no data, and failures set the exit status."""

# ruff: noqa: ASYNC240

import errno
import json
import os
import resource
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import pipeline
from pipeline import InputError, ReadOptions, StreamSettings
from stages.ingest.files.library import LibraryFile
from tests.pipeline.helpers import start_hrrp
from tests.pipeline.streaming.helpers import (
    LABELS,
    SUPPORTS,
    encode_lines,
    generate_messages,
    get_events,
    make_message,
    make_unknown_profile,
    run_stream,
)

LIBRARY = Path("library.npz")
ROW_COUNT = len(SUPPORTS)
PHASE = np.exp(1j * np.arange(128))
EXAMPLE = make_unknown_profile() / make_unknown_profile().max()
ENROLMENT = {"enrol": "comb", "profile": EXAMPLE.tolist()}


def write_library(**overrides):
    arrays = {
        "profiles": SUPPORTS * PHASE,
        "labels": LABELS,
        "azimuth_deg": np.arange(ROW_COUNT, dtype=np.float32),
        "polarisation": np.array(["HH", "VV"] * (ROW_COUNT // 2)),
        "track": np.arange(ROW_COUNT),
        "weights": np.ones((ROW_COUNT, 2)),
        "operator": np.array("Ada"),
    } | overrides
    np.savez(LIBRARY, **arrays)
    return arrays


def load_arrays(path=LIBRARY):
    with np.load(path) as archive:
        return dict(archive)


def run_command(*arguments, **popen):
    process = start_hrrp("stream", *arguments, **popen)
    output, errors = process.communicate()
    return process.returncode, [json.loads(line) for line in output.splitlines()], errors.decode()


def write_source(*messages):
    Path("in.jsonl").write_bytes(encode_lines(*messages))
    return "in.jsonl"


async def run_saving_stream(messages, support=LIBRARY, save_support=LIBRARY, **arguments):
    source = generate_messages(messages)
    live = pipeline.stream(source, support, save_support=save_support, overwrite=True, **arguments)
    return [line async for line in live]


def append_profile(profile, reading=None, label="comb", resolution_m=None):
    library = LibraryFile(LIBRARY, reading or ReadOptions())
    added = replace(pipeline.load([profile], [label]), resolution_m=resolution_m)
    with library.hold_lock():
        library.append_profiles(added)


@pytest.mark.parametrize("destination", ["library.npz", "link.npz", "new.npz"])
async def test_enrolment_appends_to_unfiltered_file_and_preserves_all_arrays(destination):
    original = write_library()
    LIBRARY.chmod(0o640)
    Path("link.npz").symlink_to(LIBRARY)
    messages = [{"track": "x", "profile": EXAMPLE * PHASE}, {"enrol": "comb", "track": "x"}]
    settings = pipeline.Settings(shots=1, where="pol=HH")

    await run_saving_stream(messages, save_support=destination, settings=settings)

    saved = load_arrays(destination)
    assert saved.pop("operator") == original.pop("operator")
    for name, expected in original.items():
        assert len(saved[name]) == ROW_COUNT + 1
        np.testing.assert_array_equal(saved[name][:-1], expected)
    np.testing.assert_allclose(saved["profiles"][-1], EXAMPLE * PHASE)
    assert np.isnan(saved["azimuth_deg"][-1])
    dataset = pipeline.load(destination)
    assert (dataset.labels[-1], dataset.polarisation[-1]) == ("comb", "HH")
    assert dataset.azimuth_deg[:-1].tolist() == list(range(ROW_COUNT))
    assert dataset.track[-1] not in dataset.track[:-1]
    assert Path("link.npz").is_symlink()
    assert LIBRARY.stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize(
    ("overrides", "reading"),
    [
        ({"profiles": 20 * np.log10(SUPPORTS)}, ReadOptions(scale="db")),
        ({"profiles": SUPPORTS**2, "units": np.array("power")}, ReadOptions()),
        ({"profiles": (SUPPORTS * 1000).astype(np.int16)}, ReadOptions()),
        ({"profiles": SUPPORTS.T}, ReadOptions(layout="columns")),
        ({"profiles": np.fft.fft(SUPPORTS), "domain": np.array("frequency")}, ReadOptions()),
        ({"profiles": np.fft.fft(SUPPORTS)}, ReadOptions(domain="frequency", window="hamming")),
        ({"labels": np.arange(ROW_COUNT) // 4}, ReadOptions()),
    ],
    ids=["db", "power", "integers", "columns", "sweeps", "window", "class numbers"],
)
def test_appended_profile_uses_representation_of_file(overrides, reading):
    write_library(**overrides)
    before = pipeline.load(LIBRARY, reading=reading)

    append_profile(EXAMPLE, reading)

    after, indices = pipeline.load(LIBRARY, reading=reading), np.arange(ROW_COUNT + 1)
    np.testing.assert_array_equal(after.rows[indices[:-1]], before.rows[indices[:-1]])
    np.testing.assert_allclose(after.amplitudes(indices)[-1], EXAMPLE, atol=1e-6)
    assert after.labels.tolist() == [*before.labels, "comb"]


@pytest.mark.parametrize(
    ("cell_count", "resolution_m"), [(256, 0.15), (64, 0.6), (100, 0.3), (200, 0.3)]
)
def test_appended_profile_on_different_grid_is_resampled(cell_count, resolution_m):
    original = write_library(resolution_m=np.array(0.3))
    profile = np.full(cell_count, 0.01)
    profile[[round(6 / resolution_m), round(18 / resolution_m)]] = 1, 0.9

    append_profile(profile, resolution_m=resolution_m)

    saved = load_arrays()["profiles"]
    np.testing.assert_array_equal(saved[:-1], original["profiles"])
    second, first = np.abs(saved[-1]).argsort()[-2:]
    assert second - first == 40


@pytest.mark.parametrize(
    ("profile", "label", "expected"),
    [(np.tile(EXAMPLE, 2), "comb", "longer"), (EXAMPLE, "LONG", "duplicates")],
)
def test_unstorable_profile_leaves_file_unchanged(profile, label, expected):
    write_library(resolution_m=np.array(0.3))
    original = LIBRARY.read_bytes()

    with pytest.raises(InputError, match=expected):
        append_profile(profile, label=label, resolution_m=0.3)

    assert LIBRARY.read_bytes() == original


async def test_save_support_with_unknown_read_options_raises_input_error():
    write_library(profiles=SUPPORTS**2)
    support = pipeline.load(LIBRARY, reading=ReadOptions(scale="power"))

    with pytest.raises(InputError, match="scale is unknown"):
        await run_saving_stream([ENROLMENT], support)


def test_concurrent_writers_lose_no_profile():
    write_library()
    labels = [f"class {index}" for index in range(8)]

    with ThreadPoolExecutor(len(labels)) as pool:
        list(pool.map(lambda label: append_profile(EXAMPLE, label=label), labels))

    assert sorted(load_arrays()["labels"][ROW_COUNT:]) == labels


async def test_second_stream_preserves_previously_saved_class():
    write_library()
    for label in ("first", "second"):
        await run_saving_stream([ENROLMENT | {"enrol": label}], save_support="new.npz")

    assert load_arrays("new.npz")["labels"].tolist() == [*LABELS, "first", "second"]


async def test_unsaved_enrolment_is_written_by_next_save(monkeypatch):
    write_library()
    results = iter([OSError(errno.ENOSPC, "No space left on device")])

    def fail_first_call(_):
        if error := next(results, None):
            raise error

    monkeypatch.setattr(os, "fsync", fail_first_call)

    events = await run_saving_stream([ENROLMENT, ENROLMENT | {"enrol": "second"}])

    assert [event["saved"] for event in get_events(events, "enrolled")] == [None, str(LIBRARY)]
    assert load_arrays()["labels"][ROW_COUNT:].tolist() == ["comb", "second"]
    assert events[-1]["errors"] == []


def test_write_failures_exit_with_status_3_and_corrupt_no_file():
    write_library()
    original = LIBRARY.read_bytes()
    source = write_source(*[make_message("long")] * 20, ENROLMENT)

    status, events, stderr = run_command(
        *(source, "--support", LIBRARY, "--save-support", LIBRARY, "--overwrite"),
        *("--record", "--out", "live"),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (8000, 8000)),
    )

    assert status == 3
    assert len(events[-1]["errors"]) == 2
    assert all("too large" in error and error in stderr for error in events[-1]["errors"])
    assert LIBRARY.read_bytes() == original
    assert Path("live/profiles.jsonl").read_bytes().endswith(b"}\n")


def test_stream_with_all_messages_rejected_exits_with_status_3(data):
    source = write_source({"track": "a", "profile": [1, 2, 3]})

    status, events, stderr = run_command(source, "--support", data)

    (error,) = events[-1]["errors"]
    assert status == 3
    assert "3 values" in error
    assert error in stderr


@pytest.mark.parametrize("name", ["profiles.jsonl", "events.jsonl"])
@pytest.mark.parametrize(
    ("content", "expected"), [(b'{"n": 1}\n{"n": 2', [1]), (b'{"n": 1}', [1]), (b'{"n', [])]
)
async def test_journal_repairs_partial_last_line_before_appending(name, content, expected):
    path = Path("live", name)
    path.parent.mkdir()
    path.write_bytes(content)

    await run_stream([make_message("long")], out="live", options=StreamSettings(record=True))

    records = [json.loads(line) for line in path.read_bytes().splitlines()]
    assert [record["n"] for record in records if "n" in record] == expected
    assert len(records) > len(expected)


@pytest.fixture
def recording():
    path = Path("live/profiles.jsonl")
    path.parent.mkdir()
    path.write_bytes(encode_lines(make_message("long")))
    return path


@pytest.mark.parametrize("source", ["live/../live/profiles.jsonl", "soft.jsonl", "hard.jsonl"])
async def test_replay_into_own_recording_raises_input_error(recording, source):
    Path("soft.jsonl").symlink_to(recording)
    Path("hard.jsonl").hardlink_to(recording)

    with pytest.raises(InputError, match="own output"):
        await run_stream(source, out="live", options=StreamSettings(record=True))


def test_own_recording_on_stdin_exits_with_status_2(recording, data):
    with recording.open("rb") as file:
        status, _, stderr = run_command(
            "-", "--support", data, "--record", "--out", "live", stdin=file
        )

    assert status == 2
    assert "own output" in stderr
