import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from builders import make_labelled_frame
from stance_sweep import Study, UserError, auto
from stance_sweep.workflows import budget

IS_TRANSFORMERS_INSTALLED = "stance_sweep.search.restriction.is_transformers_installed"


@pytest.fixture(autouse=True)
def limit_trials_and_disable_encoders(monkeypatch):
    monkeypatch.setattr(budget, "MAX_TRIALS_PER_MINUTE", 0.1)
    monkeypatch.setattr(IS_TRANSFORMERS_INSTALLED, lambda: False)


@pytest.mark.slow
def test_auto_writes_all_outputs_and_resumes_with_larger_budget(cli, small_data):
    data_directory = shutil.copytree(small_data, Path("data"))
    posts = pd.read_csv(data_directory / "TRAIN.csv", dtype=str)
    # Two posts per author, with the same label.
    posts["user_id"] = posts.groupby("label")["user_id"].transform(
        lambda ids: ids.iloc[np.arange(len(ids)) // 2].array
    )
    posts.to_csv(data_directory / "TRAIN.csv", index=False)
    summary = cli("auto", data_directory, "--out", "out", "--minutes", 20)
    selection = Study().confirmation
    first_trials = Study().store.get_trials()
    assert [trial.config["head"] for trial in first_trials] == ["kernel"] * 2
    assert f"Estimated test f-avg: {selection.expected:.3f}" in summary
    assert "--no-other-posts" in summary
    assert "Calibrating" not in summary
    assert cli("shares", "out/model", data_directory, "--json")["method"] == "corrected"
    assert f"{selection.expected:.3f}" in Path("out/report.html").read_text()
    assert cli("score", data_directory, "out/submission.tsv", "--json")["f_avg"] > 0.6
    assert "--no-other-posts" in cli("predict", "out/model", data_directory, "--out", "again.tsv")
    assert Path("again.tsv").read_text() == Path("out/submission.tsv").read_text()
    table = pd.read_csv("out/predictions.csv")
    assert list(table)[:6] == ["id", "label", "p_AGAINST", "p_FAVOR", "p_NONE", "user_id"]
    assert not table["text"].str.startswith("@").any()
    assert table["text"].str.startswith("'@").any()
    assert cli("confirm", "--json")["complete"]
    assert Study().confirmation == selection
    cli("report", "--model", "out/model")

    cli("auto", data_directory, "--out", "out", "--minutes", 30)
    assert Study().store.get_trials()[:2] == first_trials
    assert len(Study().confirmation.ranking) == 3


@pytest.mark.slow
def test_auto_with_exhausted_budget_returns_model(small_corpus, workspace, tmp_path):
    frame = make_labelled_frame(small_corpus)
    result = auto(frame, tmp_path / "out", 1e-4, workspace=workspace, other_posts=False)
    assert len(result.study.top()) == 1
    assert not result.study.status().warnings
    assert result.predictions is None
    assert not result.model.reads_other_posts
    assert sorted(path.name for path in result.files) == ["model", "report.html"]


@pytest.mark.slow
def test_auto_past_deadline_stops_between_jobs(small_corpus, workspace, tmp_path, monkeypatch):
    monkeypatch.setattr(budget.TimeBudget, "has_time", lambda *_: False)
    study = auto(small_corpus, tmp_path / "out", 50, workspace=workspace, workers=1).study
    assert len(study.top()) == 1
    assert study.status().counts["WAITING"] == 4


@pytest.mark.slow
def test_auto_with_unavailable_encoder_reports_incomplete(cli, small_data, monkeypatch):
    def fail_lookup(model):
        raise UserError("no network")

    monkeypatch.setattr(IS_TRANSFORMERS_INSTALLED, lambda: True)
    monkeypatch.setattr("stance_sweep.training.declarations.resolve_revision", fail_lookup)
    summary = cli("auto", small_data, "--out", "out")
    selection = cli("confirm", "--json")
    assert selection["complete"] is False
    reason = next(work["reason"] for work in selection["unfinished"] if "minilm" in work["reason"])
    assert "no network" in reason
    text_after_estimate = summary.partition("Estimated test ")[2]
    for text in (text_after_estimate, Path("out/report.html").read_text(), cli("top")):
        assert f"Incomplete: {reason}" in text


@pytest.mark.parametrize(
    ("options", "message"), [(["--minutes", 0], "minutes"), ([], "--overwrite")]
)
def test_auto_validates_arguments_before_training(cli, small_data, options, message):
    Path("out").mkdir()
    Path("out/report.html").write_text("mine")
    assert message in cli("auto", small_data, "--out", "out", *options, exit_code=2)
    assert not Path("storage").exists()
