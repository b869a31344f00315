"""Results are identified by the content of the data at the time of the call."""

import os
from dataclasses import replace

import h5py
import numpy as np
import pytest

import pipeline
from pipeline.planning.supports import select_supports
from pipeline.planning.tasks import TaskFactory
from schemas.errors import InputError
from schemas.reading import ReadOptions
from schemas.settings import EpisodeSettings, Settings
from stages.ingest.episodes.sampler import EpisodeSampler
from stages.ingest.episodes.selection import make_subset
from stages.ingest.files import profile_matrix as profiles
from stages.ingest.files.readers import hdf5, numpy_files

LABELS = np.array(list("abc" * 8))
ROWS = 0.01 + 0.02 * np.random.default_rng(0).random((24, 64))
ROWS[:, 10] = 1
ROWS[np.arange(24), 18 + 9 * (np.arange(24) % 3)] = 0.7
SHUFFLED_ROWS = np.random.default_rng(0).permutation(ROWS)


@pytest.fixture(autouse=True)
def use_temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def measure_accuracy(data, **options):
    return pipeline.evaluate(data, models="matcher", episodes=40, **options).results[0].accuracy


def build_dataset():
    return pipeline.Dataset(name="x", rows=ROWS.copy(), fingerprint="x", reading="", labels=LABELS)


@pytest.mark.parametrize("make_dataset", [lambda: pipeline.load(ROWS, LABELS), build_dataset])
@pytest.mark.parametrize("is_support", [False, True])
def test_evaluate_rows_modified_in_place_recomputes_score(make_dataset, is_support):
    dataset = make_dataset()
    queries = pipeline.load(ROWS + 0.02 * np.random.default_rng(1).random(ROWS.shape), LABELS)
    data, support = (queries, dataset) if is_support else (dataset, None)
    assert measure_accuracy(data, support=support) == 1

    dataset.rows[:] = SHUFFLED_ROWS

    assert measure_accuracy(data, support=support) < 0.6


@pytest.mark.parametrize("source", ["array", "sweeps", "subset", "simulated:4"])
def test_fingerprint_changes_after_each_modification(source):
    dataset = {
        "array": lambda: pipeline.load(ROWS, LABELS),
        "sweeps": lambda: pipeline.load(
            np.fft.fft(ROWS), LABELS, reading=ReadOptions(domain="frequency")
        ),
        "subset": lambda: pipeline.load(make_subset(pipeline.load(ROWS, LABELS), np.arange(12))),
    }.get(source, lambda: pipeline.load(source))()
    assert pipeline.load(dataset).fingerprint == dataset.fingerprint
    modified = [
        replace(dataset, rows=np.ones(dataset.rows.shape)),
        replace(dataset, labels=dataset.labels[::-1]),
        replace(dataset, track=np.arange(len(dataset)).astype(str)),
        replace(dataset, resolution_m=0.4),
    ]
    fingerprints = [pipeline.load(each).fingerprint for each in (dataset, *modified)]
    dataset.labels[0] = dataset.labels[-1]
    fingerprints.append(pipeline.load(dataset).fingerprint)
    if source in ("sweeps", "subset"):
        dataset.rows.source[0, 0] += 1
        fingerprints.append(pipeline.load(dataset).fingerprint)

    assert len(set(fingerprints)) == len(fingerprints)


def test_fingerprint_of_arrays_and_dataset_matches_first_release():
    assert pipeline.load(ROWS, LABELS).fingerprint == "d000a23fec5c0c336dcca5190e68b0be"
    assert pipeline.load(build_dataset()).fingerprint == "d000a23fec5c0c336dcca5190e68b0be"


def test_tasks_distinguish_datasets_with_same_name():
    tasks = TaskFactory(None)

    for dataset in (pipeline.load(ROWS, LABELS), pipeline.load(SHUFFLED_ROWS, LABELS)):
        assert tasks.get_task(dataset, EpisodeSettings()).data is dataset


def test_supports_exclude_all_zero_profiles():
    rows = ROWS.copy()
    rows[0] = 0
    support, _ = select_supports(pipeline.load(rows, LABELS), Settings())
    assert len(support) == 23
    assert support.amplitudes(np.arange(23)).any(axis=1).all()

    rows[LABELS == "b"] = 0
    with pytest.raises(InputError, match="every profile of class 'b' is all zeros"):
        select_supports(pipeline.load(rows, LABELS), Settings())


def write_file(path, rows):
    if path.suffix == ".npz":
        np.savez(path, profiles=rows, labels=LABELS)
    else:
        with h5py.File(path, "w") as file:
            file["hrrp"], file["labels"] = rows, LABELS.astype("S")


def replace_file(path):
    write_file(path.with_stem("new"), SHUFFLED_ROWS)
    path.with_stem("new").replace(path)


def rewrite_keeping_mtime(path):
    status = path.stat()
    write_file(path, SHUFFLED_ROWS)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.parametrize("name", ["data.npz", "data.h5"])
@pytest.mark.parametrize(
    "change_file",
    [
        replace_file,
        rewrite_keeping_mtime,
        lambda path: os.truncate(path, 2000),
        lambda path: path.rename("moved"),
    ],
)
def test_run_with_changed_data_file_stops_and_resumes_after_restore(
    tmp_path, monkeypatch, name, change_file
):
    for module in (numpy_files, hdf5):
        monkeypatch.setattr(module, "LAZY_THRESHOLD_BYTES", 0)
    monkeypatch.setattr(profiles, "MAX_IN_MEMORY_BYTES", 0)
    path = tmp_path / name
    write_file(path, ROWS)
    read_block = EpisodeSampler.draw_block

    def change_file_before_second_block(self, numbers):
        if numbers[0]:
            change_file(path)
        return read_block(self, numbers)

    with monkeypatch.context() as patch:
        patch.setattr(EpisodeSampler, "draw_block", change_file_before_second_block)
        with pytest.raises(InputError, match=rf"{name}.*while it was in use"):
            measure_accuracy(path, out="run")

    write_file(path, ROWS)
    assert measure_accuracy(path, out="run") == 1
