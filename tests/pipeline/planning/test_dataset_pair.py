from pathlib import Path

import numpy as np
import pytest

import pipeline
from pipeline.planning.dataset_pair import load_dataset_pair
from pipeline.planning.datasets import load_dataset
from tests.pipeline.helpers import make_aircraft, run_hrrp

SUPPORTS, LABELS = make_aircraft(4)
QUERIES, _ = make_aircraft(4, seed=1)


def save_pair(queries, supports):
    np.savez("new.npz", profiles=queries, labels=LABELS[: len(queries)])
    np.savez("known.npz", profiles=supports, labels=LABELS)


@pytest.mark.parametrize("command", [["classify"], ["eval", "--model", "matcher", "--dry-run"]])
@pytest.mark.parametrize("scales", [("power", "amplitude"), ("amplitude", "power")])
def test_dataset_pair_of_powers_and_amplitudes_requires_scale_option(command, scales):
    exponents = [2 if scale == "power" else 1 for scale in scales]
    save_pair(QUERIES ** exponents[0], SUPPORTS ** exponents[1])
    arguments = *command, "new.npz", "--support", "known.npz"
    remedy = f"--scale {scales[0]} --support-read scale={scales[1]}"

    assert f"If so, pass {remedy}." in run_hrrp(*arguments, status=2).stderr
    assert "--support-read" in run_hrrp(*arguments, "--scale", "power", status=2).stderr
    run_hrrp(*arguments, *remedy.split())
    run_hrrp(*arguments, "--scale", "amplitude")


def test_api_with_powers_and_amplitudes_raises_input_error():
    save_pair(QUERIES**2, SUPPORTS)
    Path("a.toml").write_text("data = 'new.npz'\nsupport = 'known.npz'\nmodels = 'matcher'")

    for call in (
        lambda: pipeline.classify(QUERIES**2, SUPPORTS, LABELS),
        lambda: pipeline.evaluate("new.npz", support="known.npz"),
        lambda: pipeline.sweep("a.toml"),
    ):
        with pytest.raises(pipeline.InputError, match="--scale power"):
            call()
    stated = pipeline.load(QUERIES**2, reading=pipeline.ReadOptions(scale="amplitude"))
    assert len(pipeline.classify(stated, SUPPORTS, LABELS)) == 12


@pytest.mark.parametrize("noise", [0.0005, 0.002, 0.2, 0.5])
@pytest.mark.parametrize("query_count", [1, 12])
def test_dataset_pair_with_different_noise_levels_is_accepted(noise, query_count):
    queries = make_aircraft(4, seed=1, noise=[noise] * 3)[0][:query_count]

    assert len(pipeline.classify(queries, SUPPORTS, LABELS)) == query_count


def test_load_dataset_pair_applies_variable_to_one_file_and_reads_each_once():
    np.savez("new.npz", first=QUERIES, second=QUERIES[:2])
    np.savez("known.npz", profiles=SUPPORTS, labels=LABELS)
    sources = []

    def load_and_record(source, options):
        sources.append(source)
        return load_dataset(source, options)

    queries, supports = load_dataset_pair(
        "new.npz", "known.npz", {"variable": "second"}, is_labelled=False, load=load_and_record
    )

    assert (len(queries), len(supports), sorted(sources)) == (2, 12, ["known.npz", "new.npz"])
    assert supports.reading.endswith("read without --variable")


def test_shared_option_matching_neither_dataset_is_rejected():
    save_pair(QUERIES, SUPPORTS)

    result = run_hrrp("classify", "new.npz", "--support", "known.npz", "--variable", "x", status=2)

    assert "--variable x fits neither" in result.stderr
