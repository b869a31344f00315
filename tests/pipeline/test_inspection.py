from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from pipeline import evaluate
from pipeline.inspection import inspect_dataset
from pipeline.planning.datasets import load_dataset
from schemas.errors import InputError
from schemas.reading import ReadOptions
from schemas.settings import EpisodeSettings
from stages.views import apply_transform
from tests.pipeline.helpers import make_aircraft, run_hrrp, run_hrrp_json
from tests.pipeline.report.helpers import read_embedded_json, read_visible_text, save_unsafe_dataset


@pytest.fixture
def noisy_data():
    profiles, labels = make_aircraft(per_class=30, noise=(0.002, 0.02, 0.1))
    np.savez("noisy.npz", profiles=profiles, labels=labels)
    return "noisy.npz"


def test_inspect_without_shortcuts_writes_page_under_runs(data):
    inspection = run_hrrp_json("inspect", data)

    assert (inspection["profiles"], inspection["cells"], inspection["shortcuts"]) == (36, 128, [])
    assert inspection["classes"] == {"long": 12, "short": 12, "twin": 12}
    assert Path(inspection["plot"]).parts[0] == "runs"
    titles = {figure["title"] for figure in read_embedded_json(Path(inspection["plot"]))}
    assert titles >= {"long (12)", "short (12)", "twin (12)", "Gain: no shortcut"}
    assert "No shortcut was found" in run_hrrp("inspect", data).stdout


def test_inspect_explains_shortcut_and_controlled_protocol_removes_it(noisy_data):
    stdout = " ".join(run_hrrp("inspect", noisy_data, "--out", "page.html").stdout.split())

    for text in (stdout, read_visible_text(Path("page.html"))):
        assert "from the noise instead of the target" in text
        assert "--protocol controlled" in text
    assert run_hrrp_json("inspect", noisy_data)["shortcuts"] == ["noise_floor"]
    assert run_hrrp_json("inspect", noisy_data, "--protocol", "controlled")["shortcuts"] == []


def test_inspect_flags_noise_floor_of_real_file(real_file):
    assert "noise_floor" in run_hrrp_json("inspect", real_file)["shortcuts"]


def test_sparkline_maximum_is_at_class_peak():
    profiles = np.full((4, 104), 0.01)
    profiles[:2, 0], profiles[2:, -1] = 1, 1
    np.savez("ends.npz", profiles=profiles, labels=["near", "near", "far", "far"])
    stdout = run_hrrp("inspect", "ends.npz").stdout

    assert "near   █" + "▁" * 51 in stdout
    assert "far    " + "▁" * 51 + "█" in stdout


def test_inspect_reports_metadata_of_selected_rows():
    profiles, labels = make_aircraft()
    np.savez("a.npz", profiles=profiles, labels=labels, azimuth_deg=np.arange(36.0))
    inspection = run_hrrp_json("inspect", "a.npz", "--where", "azimuth=6..20")

    assert inspection["ranges"] == {"azimuth_deg": [6, 20]}
    assert inspection["classes"] == {"long": 9, "short": 6}


def test_inspect_plots_unlabelled_data_without_audit():
    np.savez("plain.npz", profiles=make_aircraft()[0])
    inspection = run_hrrp_json("inspect", "plain.npz")

    assert (inspection["classes"], inspection["shortcuts"]) == ({}, [])
    assert len(read_embedded_json(Path(inspection["plot"]))) == 1
    assert "Not audited" in run_hrrp("inspect", "plain.npz").stdout


def test_inspect_counts_omitted_classes():
    np.savez("many.npz", profiles=make_aircraft(per_class=20)[0], labels=np.arange(60))

    assert "and 12 more classes" in run_hrrp("inspect", "many.npz").stdout


def test_inspect_dataset_reads_only_sample_of_large_dataset():
    read_indices = []
    dataset = load_dataset("simulated", ReadOptions())
    tracked = apply_transform(
        dataset, lambda rows, indices: read_indices.extend(indices) or rows, cell_count=984, step=""
    )
    tracked = replace(dataset, rows=tracked.rows)

    inspect_dataset(tracked, EpisodeSettings())

    assert 0 < len(read_indices) < 1000 < len(dataset)


def test_inspect_escapes_control_characters_in_labels():
    stdout = run_hrrp("inspect", save_unsafe_dataset()).stdout

    assert "歼-20 \\x1b[31m" in stdout
    assert "\x1b" not in stdout


@pytest.mark.parametrize("output_path", ["existing.html", "aircraft.npz"])
def test_inspect_rejects_existing_output_file_without_signature(data, output_path):
    Path("existing.html").write_text("existing")
    before = Path(output_path).read_bytes()

    run_hrrp("inspect", data, "--out", output_path, status=2)
    assert Path(output_path).read_bytes() == before


def test_inspect_prints_results_if_default_page_is_unwritable(data):
    Path("runs").write_text("a file")

    assert run_hrrp_json("inspect", data)["plot"] is None


def test_margin_rule_is_stated_in_json_terminal_and_page(noisy_data):
    rule = run_hrrp_json("inspect", noisy_data)["audit"]["margin_rule"]
    stdout = " ".join(run_hrrp("inspect", noisy_data, "--out", "page.html").stdout.split())

    assert "3 dB" in rule
    assert rule in stdout
    assert rule[:80] in read_visible_text(Path("page.html"))


def test_class_of_all_zero_profiles_is_plotted_but_not_audited():
    profiles, labels = make_aircraft()
    profiles[np.asarray(labels) == "long"] = 0
    np.savez("empty.npz", profiles=profiles, labels=labels)

    assert run_hrrp_json("inspect", "empty.npz")["audit"]["classes"] == 2
    assert "▁" * 40 in run_hrrp("inspect", "empty.npz").stdout


def test_inspect_shows_schema_with_evidence():
    profiles, labels = make_aircraft()
    np.savez("set.npz", echo_db=20 * np.log10(profiles).T, kind=labels)

    stdout = " ".join(run_hrrp("inspect", "set.npz", "--out", "page.html").stdout.split())
    entries = {entry.pop("name"): entry for entry in run_hrrp_json("inspect", "set.npz")["schema"]}

    assert entries["layout"] == {"value": "columns", "evidence": "the length of 'kind'"}
    assert entries["labels"] == {"value": "3 class(es)", "evidence": "'kind'"}
    for text in (stdout, read_visible_text(Path("page.html"))):
        assert "dB, converted to amplitude the name" in text


def test_evaluate_unlabelled_dataset_error_suggests_integer_variable():
    profiles, labels = make_aircraft()
    np.savez("set.npz", out_x=profiles, out_y=np.unique(labels, return_inverse=True)[1])

    with pytest.raises(InputError, match="--labels out_y"):
        evaluate("set.npz")
