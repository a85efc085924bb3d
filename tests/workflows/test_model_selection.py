"""Model selection and ablation, through whole sweeps."""

from collections import Counter
from dataclasses import replace

import numpy as np
import optuna
import pytest

from builders import LABELS
from stance_sweep import Study, fit, predict, sweep
from stance_sweep.core.arrays import derive_seed
from stance_sweep.storage.study import StudyStore
from stance_sweep.training.evaluator import TrainingContext

pytestmark = pytest.mark.slow

SPACE = {
    "use_tfidf_unigram": True,
    "use_length": [True, False],
    "frequency_pca": [10, 20],
    "graph": ["none", "netmf"],
    "learning_rate": 0.01,
    "epochs": 4,
}


def test_selection_is_the_same_in_top_optuna_and_the_export(small_data, workspace, tmp_path):
    study = sweep(small_data, SPACE, 8, workspace=workspace)
    first = study.top(1)[0]
    selection = study.confirmation
    optuna_study = optuna.load_study(
        study_name=study.name, storage=f"sqlite:///{workspace.database_path}"
    )
    assert (optuna_study.best_trial.number, optuna_study.best_value) == (
        first.trial.number,
        first.score,
    )
    assert (
        first.confirmed == selection.ranking[0]
        and f"{selection.expected:.3f}" in optuna_study.user_attrs["expected"]
    )
    assert all(
        member.origin in optuna_study.user_attrs["pick"]
        for member in selection.pick.ensemble.members
    )
    assert "learning_rate=0.01" in optuna_study.best_trial.user_attrs["fixed_settings"]
    paths = study.export(tmp_path / "out", 2)
    assert paths == sorted(paths) and paths[0].stem == f"01-trial-{first.trial.number}"
    posts = study.corpus().test.copy()
    posts.loc[::2, "author"] = "new_author"
    from_study, from_file = (
        predict(fit(small_data, s, workspace), posts)[LABELS] for s in (study, paths[-1])
    )
    np.testing.assert_array_equal(from_study, from_file)
    assert len(fit(small_data, paths, workspace).members) == 2


def test_selection_resumes_without_repeating_a_fold(small_data, workspace, tmp_path, monkeypatch):
    set_predictions = StudyStore.set_predictions
    write_counts = Counter()

    def write_then_interrupt(store, model, fold, probabilities):
        set_predictions(store, model, fold, probabilities)
        write_counts[model, fold] += 1
        if len(write_counts) == 7:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(StudyStore, "set_predictions", write_then_interrupt)
        with pytest.raises(KeyboardInterrupt):
            sweep(small_data, SPACE, 4, workspace=workspace)
        assert "no selected ensemble yet" in Study(workspace=workspace).status().warnings[0]
        resumed = sweep(small_data, SPACE, 4, workspace=workspace, exact=True)
    assert set(write_counts.values()) == {1}
    assert (
        resumed.confirmation == sweep(small_data, SPACE, 4, workspace=tmp_path / "w").confirmation
    )


def test_stale_selection_is_reported_and_renewed_by_the_next_run(small_data, workspace, tmp_path):
    sweep(small_data, SPACE, 2, workspace=workspace)
    study = sweep(small_data, SPACE, 5, workspace=workspace, confirm=False)
    study.report(tmp_path / "r.html")
    assert "stale" in (tmp_path / "r.html").read_text().partition('class="answer')[0]
    optuna_study = optuna.load_study(
        study_name=study.name, storage=f"sqlite:///{workspace.database_path}"
    )
    assert optuna_study.best_trial.number == study.top(1)[0].trial.number
    assert not sweep(small_data, SPACE, 5, workspace=workspace).status().warnings


@pytest.mark.parametrize(
    ("space", "baseline"),
    [({"use_unigram": True}, "TF-IDF"), ({"graph": "netmf"}, "netmf"), (SPACE, "TF-IDF + netmf")],
)
def test_baseline_uses_only_the_modalities_of_the_space(small_data, workspace, space, baseline):
    study = sweep(small_data, space, 1, workspace=workspace)
    assert study.confirmation.baseline_name == f"logistic regression on {baseline}"
    assert ("SVM on unigrams" in study.baselines) == ("TF-IDF" in baseline)


def test_selection_skips_a_candidate_whose_fold_fails(small_data, workspace, monkeypatch):
    make_fold_task = TrainingContext.make_fold_task

    def make_failing_task(context, config, fold, epochs):
        task = make_fold_task(context, config, fold, epochs)
        is_first_trial = config["seed"] == derive_seed(0, 0)
        return replace(task, split=None) if is_first_trial and fold == 3 else task

    monkeypatch.setattr(TrainingContext, "make_fold_task", make_failing_task)
    study = sweep(small_data, SPACE | {"graph": "none"}, 2, workspace=workspace)
    assert [entry.number for entry in study.confirmation.ranking] == [1]


def test_ablation_chooses_epochs_for_each_variant(small_data, workspace):
    space = {"embedding": "word2vec100", "graph": "netmf", "epochs": 14, "patience": 1}
    best_trial, ablations = sweep(small_data, space, 1, workspace=workspace, confirm=False).ablate()
    text_only = next(variant for variant in ablations if variant.without == "author vector")
    assert text_only.epochs > best_trial.best_epoch + 1
