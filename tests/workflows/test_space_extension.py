"""A study resumes in any space that contains its trials."""

import optuna
import pytest

from in_process import RecordingObserver
from stance_sweep import UserError, Workspace, sweep
from stance_sweep.search.sampling import Sampler
from stance_sweep.search.space_files import load_space
from stance_sweep.storage.optuna_tables import open_storage
from stance_sweep.storage.study import VALIDATION_FOLD
from stance_sweep.workflows.studies.changes import find_excluded_values

BASE_SPACE = {"head": "linear", "use_length": True, "use_hashtags": [True, False]}
EXTENDED_SPACE = BASE_SPACE | {"use_length": [False, True], "use_unigram": [False, True]}


@pytest.mark.slow
def test_sweep_in_an_extended_space_keeps_trials_and_samples_only_new_ones(small_corpus, workspace):
    study = sweep(small_corpus, BASE_SPACE, 9, workspace=workspace)
    before = study.store.get_trials()
    study_id = study.record.id
    observer = RecordingObserver()
    extended = sweep(
        small_corpus, EXTENDED_SPACE, 9, workspace=workspace, confirm=False, observer=observer
    )
    trials = extended.store.get_trials()
    record = extended.record
    assert (extended.name, record.id, trials[:2]) == (study.name, study_id, before)
    assert any("All 2 trials lie in it" in line for line in observer.lines)
    switches = ("use_length", "use_hashtags", "use_unigram")
    assert len({tuple(t.config[name] for name in switches) for t in trials}) == len(trials) == 7
    assert (set(record.varying), record.extended_after) == (set(switches), [2])
    assert "stale" in extended.status().warnings[0]

    with open_storage(extended.store.database) as storage:
        optuna_trials = optuna.load_study(study_name=extended.name, storage=storage).trials
    for trial, optuna_trial in zip(trials, optuna_trials, strict=True):
        assert optuna_trial.params == {name: trial.config[name] for name in switches}
        assert optuna_trial.distributions == optuna_trials[-1].distributions
        assert "use_length" not in optuna_trial.user_attrs.get("fixed_settings", "")

    resumed = sweep(small_corpus, EXTENDED_SPACE, 7, workspace=workspace)
    assert (resumed.confirmation.trials_seen, resumed.record) == (7, record)
    with pytest.raises(UserError, match=r"leaves out 5 of its 7.*allow use_unigram = true"):
        sweep(small_corpus, BASE_SPACE, 9, workspace=workspace)
    assert resumed.record == record


@pytest.mark.slow
def test_sweep_of_an_extended_file_copies_the_study_and_rescores_baselines(
    small_corpus, workspace, tmp_path
):
    options = {"workspace": workspace, "confirm": False}
    first = sweep(small_corpus, BASE_SPACE, 1, sampler="tpe", **options)
    assert not any("netmf" in name for name in first.baselines)
    (extended := tmp_path / "extended.toml").write_text(
        '[embeddings.mine]\nmethod = "word2vec"\nsize = 4\n[space]\nhead = "linear"\n'
        'use_length = true\nuse_hashtags = [true, false]\ngraph = ["none", "netmf"]'
    )
    before = first.store.get_trials(), first.record
    second = sweep(small_corpus, extended, 2, observer=(observer := RecordingObserver()), **options)
    assert any(f"Starting from the trials of {first.name}" in line for line in observer.lines)
    assert (first.store.get_trials(), first.record) == before
    assert second.name != first.name and second.store.get_trials()[:1] == before[0]
    assert len(list(second.store.get_predictions(["0", "1"], VALIDATION_FOLD))) == 2
    assert any("netmf" in name for name in second.baselines)
    assert (second.record.space_name, list(second.record.embeddings)) == ("extended", ["mine"])
    with open_storage(second.store.database) as storage:
        copied = optuna.load_study(study_name=second.name, storage=storage).trials[0]
    assert (copied.value, copied.params["graph"]) == (before[0][0].score, "none")

    for name, other in {"named": {"study": "named"}, "reseeded": {"seed": 1}}.items():
        extended = extended.rename(extended.with_stem(name))
        assert not sweep(small_corpus, extended, 1, **options, **other).record.extended_after


@pytest.mark.parametrize(
    ("change", "expected_names"),
    [
        ({"hidden": {"low": 4, "high": 64, "step": 4}}, set()),
        ({"head": ["linear", "mlp"], "dropout": {"low": 0.0, "high": 0.9}}, set()),
        ({"hidden": {"low": 8, "high": 62, "step": 3}}, {"hidden"}),
        ({"hidden": 16}, {"hidden"}),
        ({"seed": [1, 2]}, {"seed"}),
        ({"head": "linear"}, {"head"}),
    ],
)
def test_find_excluded_values_names_the_hyperparameters(change, expected_names):
    space = {"use_length": True, "hidden": [8, 16]}
    sampler = Sampler(load_space(space), 0, "random", [])
    excluded = find_excluded_values(
        [sampler.sample_trial(), sampler.sample_trial()], load_space(space | change)
    )
    assert {value.split()[0] for values in excluded for value in values} == expected_names


def test_find_excluded_values_requires_one_matching_named_config(tmp_path):
    def load_named_configs(*pairs):
        tables = (f"[systems.s{a}{b}]\nhidden = {a}\nepochs = {b}\n" for a, b in pairs)
        (tmp_path / "s.toml").write_text("[space]\nuse_length = true\n" + "".join(tables))
        return load_space(tmp_path / "s.toml")

    trial = Sampler(load_named_configs((8, 2)), 0, "random", []).sample_trial()
    assert not find_excluded_values([trial], load_named_configs((9, 3), (8, 2)))
    assert find_excluded_values([trial], load_named_configs((8, 3), (9, 2)))


def test_resumed_preset_samples_the_trials_of_an_uninterrupted_run(
    small_corpus, workspace, tmp_path, monkeypatch
):
    (preset := tmp_path / "tiny.toml").write_text(
        '[space]\nhead = "linear"\nuse_length = true\nuse_hashtags = [true, false]'
    )
    monkeypatch.setattr("stance_sweep.search.space_files.find_presets", lambda: {"tiny": preset})

    def sample_configs(trials, workspace):
        study = sweep(small_corpus, "tiny", trials, workspace=workspace, confirm=False)
        return [trial.config for trial in study.store.get_trials()]

    sample_configs(1, workspace)
    assert sample_configs(3, workspace) == sample_configs(3, Workspace(tmp_path / "uninterrupted"))
