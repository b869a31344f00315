from pathlib import Path

import pytest

from pipeline.planning.sweep_file import read_sweep
from tests.mocks.provider import MockProvider
from tests.pipeline.helpers import run_hrrp, run_hrrp_json

EXAMPLES = sorted((Path(__file__).parents[3] / "examples").glob("*.toml"))
assert EXAMPLES


def write_sweep_file(text, encoding="utf-8", newline=None):
    Path("sweep.toml").write_text(text, encoding=encoding, newline=newline)
    return Path("sweep.toml")


def test_sweep_runs_every_model_and_marks_inapplicable_results(data, mock):
    file = write_sweep_file(f"""
        data = ["{data.name}"]
        episodes = 2
        [grid]
        shots = [0, 2]
        prompt = ["paper", "evidence"]
        [[models]]
        name = "matcher"
        [[models]]
        name = "anthropic/m"
        base_url = "{mock.get_base_url("anthropic")}"
    """)

    results = run_hrrp_json("sweep", file)["results"]

    rows = [
        (r["model"], r["settings"]["shots"], r["n"], bool(r["not_applicable"])) for r in results
    ]
    assert sorted(set(rows)) == [
        ("anthropic/m", 0, 6, False),
        ("anthropic/m", 2, 6, False),
        ("matcher", 0, 0, True),
        ("matcher", 2, 6, False),
    ]
    assert len(results) == 8
    assert "matcher: not applicable" in run_hrrp("sweep", file).stdout


def test_sweep_with_invalid_api_key_stops_only_affected_model(data, mock, monkeypatch):
    monkeypatch.setenv("GEMINI_API_KEY", "not-the-key")
    with MockProvider(key="the-key") as strict:
        file = write_sweep_file(f"""
            data = "{data.name}"
            episodes = 30
            models = [
                {{name = "gemini/m", base_url = "{strict.get_base_url("gemini")}"}},
                {{name = "openai/m", base_url = "{mock.get_base_url()}"}},
            ]
        """)
        locked_out, working = run_hrrp_json("sweep", file, status=3)["results"]

    assert (locked_out["complete"], locked_out["accuracy"]) == (False, None)
    assert "key" in locked_out["problem"]
    assert len(strict.rejected) < 45
    assert working["complete"]


def test_sweep_duplicate_model_has_separate_settings_and_shared_limits(data, mock):
    mock.delays.first_byte = 0.01
    file = write_sweep_file(f"""
        data = "{data.name}"
        episodes = 4
        concurrency = 2
        models = [
            {{name = "openai/m", base_url = "{mock.get_base_url()}"}},
            {{name = "openai/m", base_url = "{mock.get_base_url()}", temperature = 0.5}},
        ]
    """)

    results = run_hrrp_json("sweep", file)["results"]

    assert [result["model"] for result in results] == ["openai/m", "openai/m #2"]
    assert sum(request.body.get("temperature") == 0.5 for request in mock.requests) == 12
    assert mock.max_in_flight_count <= 2


def test_sweep_data_path_is_relative_to_file_and_overridden_by_options(data, monkeypatch):
    file = write_sweep_file(
        f'data = "{data.name}"\nmodels = "svm-sc"\n[grid]\nshots = [1, 2]'
    ).resolve()
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")

    results = run_hrrp_json("sweep", file, "--shots", 3, "--episodes", 1, "--model", "matcher")

    assert [(r["model"], r["settings"]["shots"], r["n"]) for r in results["results"]] == [
        ("matcher", 3, 3)
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_sweep_file_with_windows_encoding_is_read(encoding):
    text = "# 60° of aspect\ndata = 'données\\a.npz'\nmodels = ['matcher']\n"

    sweep = read_sweep(write_sweep_file(text, encoding, newline="\r\n"), {})

    assert Path(sweep.data[0].path) == Path("données/a.npz")


def test_read_sweep_tilde_without_matching_user_is_not_expanded():
    sweep = read_sweep(write_sweep_file("data = '~no such user.npz'\nmodels = 'matcher'"), {})

    assert sweep.data[0].path == "~no such user.npz"


@pytest.mark.parametrize(("name", "encoding"), [("歼-20", "gbk"), ("données", "cp1252")])
def test_sweep_reports_unsupported_encoding(name, encoding):
    file = write_sweep_file(f"data = '{name}.npz'\nmodels = 'matcher'", encoding)

    assert "Save it as UTF-8" in run_hrrp("sweep", file, status=2).stderr


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("epsiodes = 3", "Did you mean 'episodes'?"),
        ("[grid]\nshot = [1]", "Did you mean 'shots'?"),
        ("[grid]\nepisodes = [1]", "Move it above [grid]"),
        ("[grid]\nshots = []", "non-empty"),
        ("[grid]\nshots = [-1]", "shots cannot be -1"),
        ("grid = 3", "grid must be a table, not 3"),
        ("[[models]]\nname = 'matcher'\nconcurency = 1", "Did you mean 'concurrency'?"),
        ("[[models]]\nrpm = 1", "name is missing"),
        ("models = ['matcher']\ndata = [{path = 'a', scael = 'db'}]", "Did you mean 'scale'?"),
        ("episodes = 3", "has no models"),
        ('data = "C:\\Users\\a.npz"', "single quotes"),
        ("prompt = 'mine.py:Mine'", "--allow-code"),
        ("a = " + "[" * 5000, "not valid TOML"),
        ("episodes = " + "9" * 5000, "64-bit"),
        ("[grid]\nshots = [0x" + "f" * 5000 + "]", "grid.shots is outside"),
        (f"models = [{{name = 'a/b', extra_body = {{n = {2**64}}}}}]", "models.extra_body.n is"),
        (f"max_tokens = {2**63 - 1}", "max_tokens cannot be"),
        (f"reasoning = '{'9' * 5000}'", "token budget"),
        ("models = ['matcher']\nprice = [1e308, 1]", "price.input cannot be"),
        ('models = ["matcher"]\ndata = "C:\\temp\\new.npz"', "single quotes"),
    ],
    ids=lambda value: value[:30],
)
def test_invalid_sweep_error_names_file_and_remedy(text, message):
    error = run_hrrp("sweep", write_sweep_file(text), status=2).stderr

    assert "sweep.toml" in error
    assert message in error


def test_sweep_api_key_for_untrusted_host_requires_allow_host(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret")
    file = write_sweep_file("[[models]]\nname = 'openai/m'\nbase_url = 'https://lab.example/v1'")

    assert "--allow-host lab.example" in run_hrrp("sweep", file, "--dry-run", status=2).stderr
    assert read_sweep(file, {}, ["lab.example"]).models[0].base_url == "https://lab.example/v1"


def test_password_of_unused_model_is_not_stored(data):
    url = "https://me:hunter22@lab.example/v1?api_key=hunter33"
    file = write_sweep_file(f"data = '{data}'\n[[models]]\nname = 'openai/m'\nbase_url = '{url}'")

    run_hrrp("sweep", file, "--model", "matcher", "--episodes", 1, "--out", "run")

    stored = Path("run/run.sqlite").read_bytes()
    assert (b"lab.example" in stored, b"hunter" in stored) == (True, False)


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_example_sweep_runs_with_paper_prompt(example, mock):
    document = run_hrrp_json("sweep", example, "--base-url", mock.get_base_url(), "--episodes", 1)

    assert {result["prompt"] for result in document["results"]} - {None} == {"paper"}
