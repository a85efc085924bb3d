"""Samples of format 1, which every release must open. Never regenerate them.

They come from the smoke space on a tenth-size synthetic corpus.
"""

import gzip
import shutil
import sqlite3
from dataclasses import replace
from pathlib import Path

import numpy as np
import optuna
import pandas as pd
import pytest
from safetensors.numpy import load_file, save_file

import optuna_user
from builders import LABELS
from in_process import use_in_process_workers
from stance_sweep import Study, UserError, Workspace, fit, load_model, predict, sweep
from stance_sweep.search.space_files import load_space

SAMPLES = Path(__file__).parent / "format-1"


@pytest.fixture
def stored_workspace(tmp_path):
    (tmp_path / "study.db").write_bytes(gzip.decompress((SAMPLES / "study.db.gz").read_bytes()))
    return Workspace(tmp_path)


@pytest.mark.slow
def test_study_opens_with_all_results(stored_workspace, tmp_path):
    study = Study(workspace=stored_workspace)
    assert len(study.top()) == 4 and len(study.baselines) == 3
    assert (
        len(study.confirmation.ranking) == 2 and study.confirmation.expected == 0.6604021102655445
    )
    assert (
        len(dict(study.store.get_predictions(["0"], -1))["0"])
        == 3 * study.record.validation_row_count
    )
    optuna_study = optuna.load_study(
        study_name=study.name, storage=f"sqlite:///{stored_workspace.database_path}"
    )
    assert optuna_study.best_trial.number == study.top(1)[0].trial.number == 0
    assert study.top(1)[0].trial.scores["f1_favor"] == 0.47058823529411764
    study.report(tmp_path / "report.html")


def test_study_of_a_newer_format_raises(stored_workspace):
    with sqlite3.connect(stored_workspace.database_path) as connection:
        connection.execute("UPDATE sweep_format SET version = 99")
    with pytest.raises(UserError, match="Upgrade"):
        Study(workspace=stored_workspace)


@pytest.mark.slow
def test_config_loads_and_trains(stored_workspace, small_data, tmp_path):
    config = shutil.copy(SAMPLES / "config.toml", tmp_path)
    exported = Study(workspace=stored_workspace).top(1)[0].trial.config.params
    assert exported.items() <= next(load_space(config).iterate_grid()).items()
    assert len(predict(fit(small_data, config, stored_workspace), small_data)) == 111


def test_model_keeps_its_predictions():
    posts = pd.read_csv(SAMPLES / "predictions.csv", dtype={"user_id": str})
    actual = predict(SAMPLES / "model", posts.drop(columns=LABELS))
    np.testing.assert_allclose(actual[LABELS], posts[LABELS], atol=1e-3)


@pytest.mark.slow
def test_study_exports_refits_and_resumes_on_its_stored_folds(
    stored_workspace, small_corpus, tmp_path, monkeypatch
):
    use_in_process_workers(monkeypatch)
    study = Study(workspace=stored_workspace, corpus=small_corpus)
    from_file = fit(small_corpus, study.export(tmp_path / "out")[-1], stored_workspace)
    assert [(member.origin, member.epochs) for member in from_file.members] == [("trial 1", 4)]
    assert fit(small_corpus, study).members == from_file.members
    changed = replace(small_corpus, train=small_corpus.train[1:].reset_index(drop=True))
    with pytest.raises(UserError, match="the data changed"):
        sweep(changed, "smoke", 5, study=study.name, workspace=stored_workspace)
    before = study.store.get_trials()
    resumed = sweep(small_corpus, "smoke", 6, study=study.name, workspace=stored_workspace)
    assert resumed.store.get_trials()[:4] == before and resumed.confirmation.trials_seen == 6
    folds = "".join(map(str, resumed.store.get_splits().fold_ids))
    assert folds == (SAMPLES / "folds.txt").read_text().strip()
    assert len(resumed.confirm(2).ranking) == 2


@pytest.mark.slow
def test_study_resumes_with_its_stored_space_after_a_preset_changes(
    stored_workspace, small_corpus, tmp_path, monkeypatch
):
    use_in_process_workers(monkeypatch)
    (tmp_path / "smoke.toml").write_text('[space]\nhead = "kernel"\nuse_unigram = true')
    monkeypatch.setattr(
        "stance_sweep.search.space_files.find_presets", lambda: {"smoke": tmp_path / "smoke.toml"}
    )
    study = sweep(
        small_corpus,
        "smoke",
        5,
        study="demo-synthetic-smoke",
        workspace=stored_workspace,
        confirm=False,
    )
    assert [trial.config["head"] for trial in study.store.get_trials()] == ["mlp"] * 5


def test_migration_finds_a_renamed_study(stored_workspace):
    optuna_user.rename_study(stored_workspace, "demo-synthetic-smoke", "better")
    assert len(Study("better", stored_workspace).top()) == 4


def test_migration_rolls_back_when_interrupted(stored_workspace, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(
            "stance_sweep.storage.migrations.format_1._find_optuna_name", lambda *_: 1 / 0
        )
        Study(workspace=stored_workspace)
    assert len(Study(workspace=stored_workspace).top()) == 4


@pytest.mark.parametrize("factor", [0, np.nan])
def test_load_model_detects_corrupt_weights_without_a_checksum(tmp_path, factor):
    file = shutil.copytree(SAMPLES / "model", tmp_path / "model") / "arrays.safetensors"
    arrays = load_file(file)
    save_file(
        arrays
        | {name: array * np.float32(factor) for name, array in arrays.items() if "member1" in name},
        file,
    )
    with pytest.raises(UserError, match="damaged"):
        load_model(tmp_path / "model")
