import numpy as np
import pytest

from pipeline.planning.dataset_pair import load_dataset_pair
from schemas.errors import InputError
from tests.mocks.faults import Drop
from tests.pipeline.helpers import make_aircraft, run_hrrp, run_hrrp_json


@pytest.fixture
def true_labels():
    profiles, labels = make_aircraft(2, seed=9)
    np.savez("new.npz", profiles=profiles)
    return labels.tolist()


def run_classify(data, *options, status=0):
    return run_hrrp_json("classify", "new.npz", "--support", data, *options, status=status)[
        "predictions"
    ]


def test_matcher_returns_labels_and_explanations(data, true_labels):
    predictions = run_classify(data)

    assert [prediction["label"] for prediction in predictions] == true_labels
    assert all(prediction["label"] in prediction["explanation"] for prediction in predictions)


def test_predictions_preserve_query_order_across_blocks(data):
    profiles, labels = make_aircraft(400, seed=3)
    order = np.random.default_rng(0).permutation(len(labels))
    np.savez("new.npz", profiles=profiles[order])

    predictions = run_classify(data, "--shots", 3)

    assert np.mean([prediction["label"] for prediction in predictions] == labels[order]) > 0.95


def test_classify_unknown_target_is_rejected_only_with_open_set(data):
    unknown_profile = 0.04 * np.random.default_rng(0).rayleigh(size=(1, 128))
    unknown_profile[0, 10:120:4] += 1
    np.savez("new.npz", profiles=unknown_profile)

    assert run_classify(data)[0]["label"] is not None
    (unknown,) = run_classify(data, "--open-set")
    assert (unknown["label"], unknown["outcome"]) == (None, "answered")


@pytest.mark.parametrize(("options", "expected_count"), [([], 12), (["--shots", 2], 2)])
def test_llm_prompt_has_all_supports_unless_shots_is_set(
    data, true_labels, mock, llm, options, expected_count
):
    mock.answer = "Predicted Target Class: twin\nRationale: two pairs of returns."

    predictions = run_classify(data, *llm, "--prompt", "paper", *options)

    assert {(p["label"], p["explanation"]) for p in predictions} == {
        ("twin", "two pairs of returns.")
    }
    assert mock.requests[0].prompt.count("class twin:") == expected_count


def test_failed_call_returns_no_label_and_is_retried_on_rerun(data, true_labels, mock, llm):
    mock.enqueue_steps("long", Drop())
    options = *llm, "--retries", 0, "--concurrency", 1

    predictions = run_classify(data, *options, status=3)

    assert (predictions[1]["label"], predictions[1]["outcome"]) == (None, "failed")
    run_classify(data, *options)
    assert len(mock.requests) == 7


def test_reply_control_characters_are_escaped_in_terminal(data, true_labels, mock, llm):
    mock.answer = "Predicted Target Class: long\nRationale: \x1b]0;title\x07[bold]plain[/bold]"

    stdout = run_hrrp("classify", "new.npz", "--support", data, *llm).stdout

    assert "\x1b" not in stdout
    assert "\\x1b]0;title\\x07[bold]plain[/bold]" in stdout


def test_classify_with_unlabelled_supports_is_rejected(true_labels):
    assert (
        "no class labels"
        in run_hrrp("classify", "new.npz", "--support", "new.npz", status=2).stderr
    )


def test_classify_cell_count_mismatch_without_resolution_is_rejected(data):
    np.savez("new.npz", profiles=make_aircraft(1, cells=200)[0])

    assert (
        "200"
        in run_hrrp("classify", "new.npz", "--support", data, status=2).stderr.splitlines()[-1]
    )


@pytest.mark.parametrize("queries_are_labelled", [False, True])
def test_labels_option_selects_support_column(queries_are_labelled):
    profiles, labels = make_aircraft(4)
    codes = np.unique(labels, return_inverse=True)[1]
    table = np.column_stack([codes, np.abs(profiles)])
    np.savetxt("known.csv", table, delimiter=",")
    np.savetxt("new.csv", table[:1, 0 if queries_are_labelled else 1 :], delimiter=",")

    output = run_hrrp_json("classify", "new.csv", "--support", "known.csv", "--labels", "first")

    assert [prediction["label"] for prediction in output["predictions"]] == [str(codes[0])]


def test_layout_option_for_queries_is_not_applied_to_supports(data):
    profiles, labels = make_aircraft(2, seed=9)
    np.savez("new.npz", profiles=profiles.T)

    assert [
        prediction["label"] for prediction in run_classify(data, "--layout", "columns")
    ] == labels.tolist()


def test_db_scale_is_not_applied_to_amplitude_supports():
    profiles, labels = make_aircraft(2)
    np.savez("known.npz", profiles=np.abs(profiles), labels=labels)
    np.savez("new.npz", profiles=20 * np.log10(np.abs(profiles)))

    run_hrrp("classify", "new.npz", "--support", "known.npz", "--scale", "db", status=2)
    output = run_classify("known.npz", "--scale", "db", "--support-read", "scale=amplitude")

    assert [prediction["label"] for prediction in output] == labels.tolist()


def test_domain_mismatch_error_names_support_read():
    profiles, labels = make_aircraft(2)
    np.savez("known.npz", profiles=np.abs(profiles), labels=labels)
    np.savez("new.npz", profiles=np.fft.fft(profiles))
    values = {"domain": "frequency"}

    with pytest.raises(InputError, match="--support-read"):
        load_dataset_pair("new.npz", "known.npz", values, is_labelled=False)
