import numpy as np
import pandas as pd
import pytest
from pydantic import ValidationError
from scipy.io import loadmat, savemat

import pipeline
from tests.pipeline.helpers import make_aircraft, run_hrrp, run_hrrp_json, start_hrrp

PROFILES, LABELS = make_aircraft(4)
STEPS = np.arange(12.0)
METADATA = {
    "azimuth_deg": STEPS * 30,
    "pitch_deg": STEPS - 3,
    "polarisation": ["hh"] * 12,
    "time_s": STEPS * 100,
    "track": np.arange(12) // 2,
}
CELLS = pd.DataFrame(PROFILES).add_prefix("c")
FRAME = CELLS.assign(label=LABELS, **METADATA)
TIMES = pd.to_datetime(METADATA["time_s"], unit="s", utc=True).tz_convert("Asia/Tokyo")


def load_dataset_from_mat():
    savemat("a.mat", {"hrrp": PROFILES, "labels": LABELS.astype(object), **METADATA})
    return pipeline.load(loadmat("a.mat"))


@pytest.mark.parametrize(
    "load_dataset",
    [
        lambda: pipeline.load(PROFILES, LABELS, **METADATA),
        lambda: pipeline.load(
            PROFILES, LABELS, **METADATA | {"polarisation": "HH", "time_s": TIMES}
        ),
        lambda: pipeline.load({"profiles": PROFILES, "labels": LABELS, **METADATA}),
        lambda: pipeline.load({"X": PROFILES.T, "y": pd.Series(LABELS), **METADATA}),
        lambda: pipeline.load({"profiles": PROFILES.tolist(), "track": None}, LABELS, **METADATA),
        load_dataset_from_mat,
        lambda: pipeline.load(FRAME),
        lambda: pipeline.load(FRAME.convert_dtypes().astype({"label": "category"})),
        lambda: pipeline.load(FRAME.assign(time_s=TIMES).set_index(["label", "time_s"])),
        lambda: pipeline.load(FRAME.rename(columns={"label": "airframe"}), "airframe"),
        lambda: pipeline.load(pd.DataFrame(PROFILES).assign(label=LABELS, **METADATA)),
        lambda: pipeline.load(CELLS, FRAME["label"], **METADATA),
        lambda: pipeline.load(pd.DataFrame({"hrrp": list(PROFILES), "label": LABELS, **METADATA})),
    ],
)
def test_in_memory_data_equals_native_file(load_dataset):
    np.savez("a.npz", profiles=PROFILES, labels=LABELS, **METADATA)

    assert load_dataset().fingerprint == pipeline.load("a.npz").fingerprint


def test_dataframe_without_column_names_is_read_as_array():
    profiles = np.column_stack([STEPS // 4, PROFILES])

    assert pipeline.load(pd.DataFrame(profiles)).fingerprint == pipeline.load(profiles).fingerprint


def test_dataframe_with_complex_cells_preserves_real_metadata():
    dataset = pipeline.load((CELLS * 1j).assign(label=STEPS // 4, az=STEPS))

    assert (dataset.labels[-1], dataset.azimuth_deg[-1]) == ("2", 11)


async def test_api_functions_accept_dataframe():
    async def send_messages():
        yield {"track": "a", "profile": PROFILES[0]}

    answers = [line async for line in pipeline.stream(send_messages(), FRAME) if "seq" in line]
    from_frame = pipeline.evaluate(FRAME, models="matcher", episodes=2)
    load_array_dataset = pipeline.evaluate(
        PROFILES, LABELS, models="matcher", episodes=2, **METADATA
    )

    assert answers[0]["label"] == LABELS[0]
    assert [p.label for p in pipeline.classify(CELLS, FRAME)] == LABELS.tolist()
    assert pipeline.extract(FRAME) == pipeline.extract({"profiles": PROFILES, "labels": LABELS})
    assert from_frame.results[0].ci95 == load_array_dataset.results[0].ci95


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (lambda: pipeline.load(None), "must be numbers"),
        (lambda: pipeline.load({}), "the dict"),
        (lambda: pipeline.load(pd.DataFrame({"a": ["x"]})), "no numeric column"),
        (lambda: pipeline.load({"profiles": [[1, 2], [1]]}), "equal length"),
        (lambda: pipeline.load(FRAME.assign(label=[None, *LABELS[1:]])), "row 1 has no class"),
        (lambda: pipeline.load(PROFILES, azimuth_deg=[1, 2]), "azimuth_deg"),
        (lambda: pipeline.load(PROFILES, time_s=object()), "time_s"),
        (lambda: pipeline.load("a.npz", track="a"), "`track` applies only"),
        (lambda: pipeline.load(PROFILES, reading={"scale": "db"}), "pipeline.ReadOptions"),
        (lambda: pipeline.load(PROFILES, scale="db"), "ReadOptions"),
        (lambda: pipeline.load(PROFILES, azimuth=STEPS), "Did you mean 'azimuth_deg'"),
        (lambda: pipeline.extract(PROFILES, {"centres": 3}), "pipeline.Settings"),
        (lambda: pipeline.classify(PROFILES), "support"),
        (lambda: pipeline.classify(PROFILES, FRAME, model=["matcher"]), "`model`"),
        (lambda: pipeline.evaluate(FRAME, models=[1]), "`models`"),
        (lambda: pipeline.evaluate(FRAME, models=[]), "`models` is empty"),
        (lambda: pipeline.evaluate(FRAME, shots=2), r"Settings\(shots"),
        (lambda: pipeline.evaluate(FRAME, out=3), "`out` must be a path"),
        (lambda: pipeline.sweep(None), "`file`"),
        (lambda: pipeline.results(b"run"), "`run`"),
        (lambda: pipeline.stream("-", FRAME, options={}), "StreamSettings"),
        (lambda: pipeline.Settings(shots=-1), "Settings: shots cannot be -1"),
        (lambda: pipeline.Settings(shot=1), "Did you mean 'shots'"),
        (lambda: pipeline.Entrant("matcher"), "keyword"),
        (lambda: pipeline.Entrant(name="a/b", price={"input": -1}), "price.input"),
        (lambda: pipeline.ReadOptions(scale="dB"), "scale"),
        (lambda: pipeline.Price(input=1), "output is missing"),
        (lambda: pipeline.StreamSettings(rate="fast"), "rate"),
    ],
)
def test_api_with_invalid_argument_raises_input_error(call, expected):
    with pytest.raises(pipeline.InputError, match=expected):
        call()


def test_model_validate_reports_field_in_validation_error():
    with pytest.raises(ValidationError) as error_info:
        pipeline.Settings.model_validate({"shots": -1})

    assert error_info.value.errors()[0]["loc"] == ("shots",)


def test_stream_output_directory_loads_as_unlabelled_data(data):
    start_hrrp("stream", data, "--support", data, "--record", "--out", "recorded").communicate()

    predictions = run_hrrp_json("classify", "recorded", "--support", data)["predictions"]

    assert [p["label"] for p in predictions] == pipeline.load(data).labels.tolist()
    assert pipeline.load(pd.read_json("recorded/profiles.jsonl", lines=True)).labels is None
    assert "no class labels" in run_hrrp("eval", "recorded", status=2).stderr
