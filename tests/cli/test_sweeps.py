"""The run and confirm commands, and the commands that read their study."""

import shutil
import sqlite3
import sys
import tomllib
from contextlib import closing
from pathlib import Path

import optuna
import pandas as pd
import pytest

from stance_sweep import Study

REPOSITORY = Path(__file__).parents[2]
SHARED_DATA = REPOSITORY.parent / "shared" / "data"

pytestmark = pytest.mark.slow


def test_commands_lead_from_sweep_to_scored_submission(cli, small_data):
    summary = cli("run", small_data, "--space", "smoke", "--trials", 6, "--no-confirm")
    assert "synthetic" in summary
    assert all(name in summary for name in Study().baselines)
    assert "stance-sweep confirm" in cli("fit", small_data, "--out", "model", exit_code=2)

    selection = cli("confirm", "-k", 3, "--json")
    assert selection["interval"][0] < selection["expected"] < selection["interval"][1]
    assert selection["baseline_name"] in Study().baselines
    assert 0.5 < selection["baseline"] < 0.9
    assert f"{selection['baseline']:.3f}" in cli("confirm", "-k", 3)
    ranking = [candidate["number"] for candidate in selection["ranking"]]
    assert [trial["number"] for trial in cli("top", "-k", 3, "--json")] == ranking
    assert Path(cli("export").splitlines()[-1]).name == "pick.toml"
    assert cli("confirm", "-k", 3, "--json") == selection
    ablations = cli("effects", "--ablate", "--json")["ablation"]
    assert {row["without"]: row["worth"] for row in ablations}["author vector"] > 0.05

    cli("fit", small_data, "--out", "model")
    cli("predict", "model", small_data, "--out", "p.tsv")
    scores = cli("score", small_data, "p.tsv", "--json")
    assert scores["rows"] == 111
    assert scores["f_avg"] > 0.5
    assert f"{scores['f_avg']:.3f}" in cli("score", small_data, "p.tsv")


def test_run_next_steps_name_program_path_when_not_on_path(
    cli, small_data, linear_space, monkeypatch
):
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr(sys, "argv", [".venv/bin/stance-sweep"])
    summary = cli("run", small_data, "--space", linear_space, "--trials", 1, "--no-confirm")
    assert "\n  .venv/bin/stance-sweep report " in summary


def test_run_with_more_trials_resumes_study_that_optuna_reads(cli, small_data):
    cli("run", small_data, "--space", "smoke", "--trials", 2, "--no-confirm")
    before = cli("top", "--all", "--json")
    cli("run", small_data, "--space", "smoke", "--trials", 5, "--no-confirm")
    after = cli("top", "--all", "--json")
    assert len(after) == cli("status", "--json")["counts"]["COMPLETE"] == 5
    assert f"{after[0]['score']:.3f}" in cli("status")
    assert all(trial in after for trial in before)
    assert Study().trials()["number"].tolist() == [trial["number"] for trial in after]

    optuna_study = optuna.load_study(study_name=None, storage="sqlite:///storage/study.db")
    assert [trial.state.name for trial in optuna_study.trials] == ["COMPLETE"] * 5
    best_trial = optuna_study.best_trial
    assert (best_trial.number, best_trial.value) == (after[0]["number"], after[0]["f_avg"])
    assert best_trial.params.items() <= after[0]["params"].items()
    assert max(best_trial.intermediate_values.values()) == round(best_trial.value, 4)
    with closing(sqlite3.connect("storage/study.db")) as connection:
        for query_path in (REPOSITORY / "storage" / "queries").glob("*.sql"):
            assert connection.execute(query_path.read_text()).fetchall()


def test_export_reproduces_trial_score(cli, small_data):
    cli("run", small_data, "--space", "smoke", "--trials", 3, "--seed", 5, "--no-confirm")
    top_trials = cli("top", "-k", 2, "--json")
    cli("export", "-k", 3, "--out", "out")
    cli("export", "-k", 2, "--out", "out")
    for path, expected in zip(sorted(Path("out").iterdir()), top_trials, strict=True):
        assert "exhausted" in cli("run", small_data, "--space", path, "--trials", 2, "--no-confirm")
        [actual] = cli("top", "--json")
        assert (actual["f_avg"], actual["params"]) == (expected["f_avg"], expected["params"])


def test_run_screens_above_cost_threshold_and_marks_screened_trials(cli, small_data, monkeypatch):
    Path("s.toml").write_text(
        '[space]\nembedding = "word2vec100"\nepochs = 2\nhidden = {low = 8, high = 64}'
    )
    run = ("run", small_data, "--space", "s.toml", "--no-confirm")
    cli(*run, "--trials", 6, "--study", "cheap")
    assert cli("status", "--json")["screened"] == 0
    monkeypatch.setattr("stance_sweep.workflows.sweep._SCREENING_THRESHOLD_SECONDS", 0)
    cli(*run, "--trials", 6, "--study", "exact", "--exact")
    assert cli("status", "--json")["screened"] == 0
    cli(*run, "--trials", 6)
    assert all(trial["screened"] for trial in cli("top", "--json"))
    assert "* Screened" in cli("top")

    cli("confirm", "-k", 2)
    top_trials = cli("top", "-k", 3, "--json")
    assert [trial["cross_validated"] for trial in top_trials] == [True, True, False]
    paths = Study().export("out", 3)
    assert ["screened" in path.name for path in paths[:3]] == [False, False, True]
    assert tomllib.loads(paths[2].read_text())["trial"]["screened"]
    optuna_study = optuna.load_study(study_name=Study().name, storage="sqlite:///storage/study.db")
    assert sum(trial.user_attrs["screened"] for trial in optuna_study.trials) == 6


def test_report_is_self_contained_and_escapes_user_text(cli, small_data):
    data_directory = shutil.copytree(small_data, Path("<i>data"))
    posts = pd.read_csv(data_directory / "TRAIN.csv", dtype=str)
    posts["text"] = "<script>x</script> " + posts["text"]
    posts.to_csv(data_directory / "TRAIN.csv", index=False)
    cli("run", data_directory, "--space", "smoke", "--trials", 3, "--no-confirm")
    cli("report", "--out", "r.html")
    assert "not yet cross-validated" in Path("r.html").read_text()
    estimate = cli("confirm", "-k", 2, "--json")["expected"]
    cli("report", "--out", "r.html")
    page = Path("r.html").read_text()
    assert f"{estimate:.3f}" in page
    assert "&lt;script&gt;" in page
    assert not any(markup in page for markup in ("<script", "<i>", 'src="http', "href="))


@pytest.mark.skipif(not SHARED_DATA.is_dir(), reason="the open corpora are not here")
@pytest.mark.parametrize(("name", "row_count"), [("vaxxstance-es", 2003), ("cic-ca", 5949)])
def test_check_counts_rows_of_real_corpus(cli, name, row_count):
    report = cli("check", SHARED_DATA / name, "--json")
    assert report["train_rows"] == sum(report["labels"].values()) == row_count
