import pytest

import optuna_user
from stance_sweep import Study, UserError, sweep
from stance_sweep.core.records import Failure
from stance_sweep.storage.catalogue import list_study_names
from stance_sweep.storage.database import Database

pytestmark = pytest.mark.slow

SPACE = {"use_length": True, "use_unigram": True, "hidden": {"low": 4, "high": 40}, "epochs": 2}


@pytest.fixture
def run_sweep(small_corpus, workspace):
    return lambda name, trials=3, **options: sweep(
        small_corpus, SPACE, trials, workspace=workspace, study=name, confirm=False, **options
    )


def get_contents(study):
    validation = [flat.tolist() for _, flat in study.store.get_predictions(["0"], -1)]
    return study.store.get_trials(), study.record, study.baselines, study.confirmation, validation


def assert_optuna_agrees(study):
    expected = [
        entry.score for entry in sorted(study.top(None), key=lambda entry: entry.trial.number)
    ]
    assert optuna_user.get_trial_values(study.workspace, study.name) == expected


def test_renamed_study_keeps_its_contents_and_resumes(run_sweep, workspace):
    study = run_sweep("old")
    study.confirm(2)
    before = get_contents(study)
    optuna_user.rename_study(workspace, "old", "new")
    assert (
        len(run_sweep("old", 1).store.get_trials()) == 1
    )  # reusing the old name must lose nothing
    assert get_contents(Study("new", workspace)) == before
    resumed = run_sweep("new", 5)
    assert resumed.store.get_trials()[:3] == before[0]
    assert_optuna_agrees(resumed)


@pytest.mark.parametrize(
    ("steps", "original_names"),
    [
        ([("a", "c"), ("c", "a")], {"a": "a", "b": "b"}),
        ([("a", "c"), ("b", "a"), ("c", "b")], {"a": "b", "b": "a"}),
        ([("b",), ("a", "b")], {"b": "a"}),
    ],
    ids=["renamed back", "swapped", "onto a deleted study's name"],
)
def test_list_study_names_applies_chained_renames(run_sweep, workspace, steps, original_names):
    before = {name: get_contents(run_sweep(name, seed=seed)) for seed, name in enumerate("ab")}
    for step in steps:
        (optuna_user.rename_study if len(step) == 2 else optuna_user.delete_study)(workspace, *step)
    assert sorted(list_study_names(Database(workspace))) == sorted(original_names)
    for name, original_name in original_names.items():
        study = Study(name, workspace)
        assert get_contents(study) == before[original_name]
        study.store.finish_trials(
            [(study.store.get_trials()[1], Failure("it must reach the right copy"))]
        )
        assert optuna_user.get_trial_values(workspace, name)[1] is None


def test_rename_keeps_trials_finished_during_the_copy(run_sweep, workspace):
    run_sweep("old")
    optuna_user.copy_study(workspace, "old", "new")
    trials = run_sweep("old", 5).store.get_trials()
    optuna_user.delete_study(workspace, "old")
    study = Study("new", workspace)
    assert study.store.get_trials() == trials
    assert_optuna_agrees(run_sweep("new", 6))


def test_finish_trials_raises_after_a_rename(run_sweep, workspace):
    store = run_sweep("old").store
    trials = store.get_trials()
    store.release_running_trials()
    optuna_user.rename_study(workspace, "old", "new")
    with pytest.raises(UserError, match="renamed or deleted"):
        store.finish_trials([(trials[0], Failure("late"))])
    assert Study("new", workspace).store.get_trials() == trials


def test_list_study_names_ignores_copies_and_deleted_studies(run_sweep, workspace):
    run_sweep("kept")
    run_sweep("dropped", seed=1)
    optuna_user.copy_study(workspace, "kept", "backup")
    optuna_user.delete_study(workspace, "dropped")
    assert list_study_names(Database(workspace)) == ["kept"]
