import inspect
from dataclasses import is_dataclass

import numpy as np
import pandas as pd
import pytest

import stance_sweep
from builders import make_labelled_frame
from stance_sweep import Study, UserError, fit, load_data, predict, score, sweep
from stance_sweep.progress import Observer

LINEAR_CONFIG = {"head": "linear", "use_unigram": True}
PUBLIC_NAMES = sorted(set(stance_sweep.__all__) - {"UserError"})


def list_public_methods(cls):
    methods = inspect.getmembers(cls, callable)
    return [method for name, method in methods if not name.startswith("_")]


@pytest.mark.slow
def test_sweep_accepts_frame_and_dict(workspace, small_corpus):
    frame = make_labelled_frame(small_corpus)[["text", "label"]]
    frame.columns = ["Tweet", "Stance"]
    space = LINEAR_CONFIG | {"l2": {"low": 0.1, "high": 9, "log": True}}
    study = sweep(frame, space, 12, workspace=workspace, sampler="tpe", confirm=False)
    assert study.trials()["l2"].nunique() == 12
    assert len(study.confirm(2).ranking) == 2
    with pytest.raises(UserError, match="in memory"):
        Study(workspace=workspace).confirm(2)
    assert Study(workspace=workspace.folder, corpus=frame).confirm(2) == study.confirmation


@pytest.mark.slow
def test_api_results_are_valid_arguments(workspace, small_corpus, small_data):
    study = sweep(small_corpus, LINEAR_CONFIG, 1, workspace=str(workspace.folder))
    model = fit(small_corpus, study.top(1)[0].trial.config, workspace.folder)
    predictions = predict(model, small_corpus)
    pd.testing.assert_frame_equal(predictions, predict(model, small_data))
    texts = small_corpus.test["text"].tolist()
    assert predict(model, texts)["label"].equals(predictions["label"])
    assert score(predictions, predictions)["accuracy"] == 1
    assert score(small_data, predictions)["accuracy"] < 1


def test_api_rejects_invalid_counts(workspace, small_corpus):
    study = sweep(small_corpus, LINEAR_CONFIG, 1, workspace=workspace, confirm=False)
    for call in (lambda: study.top(-1), lambda: study.confirm(0), lambda: sweep("x", trials=4.0)):
        with pytest.raises(UserError, match="at least 1"):
            call()


def test_load_data_drops_target_only_if_it_leaks_label(small_corpus):
    frame = small_corpus.train[["text"]].assign(target=small_corpus.labels)
    frame["label"] = frame["target"].map({0: "AGAINST", 1: "FAVOR", 2: "NONE"})
    corpus = load_data(frame)
    assert "target" not in corpus.available_inputs
    assert "leaks the label" in corpus.warnings[0]
    for topics in (frame.index % 3, frame.index):
        assert "target" in load_data(frame.assign(target=topics)).available_inputs


@pytest.mark.slow
def test_fit_ensemble_in_worker_processes_equals_mean_of_members(
    small_corpus, tmp_path, monkeypatch
):
    def fit_and_predict(source):
        model = fit(small_corpus, source, tmp_path, calibrate=False, workers=1)
        return model.predict_probabilities(small_corpus.test)

    shared_params = {"use_chargrams": True, "frequency_pca": 20, "epochs": 2}
    configs = [shared_params | {"graph": "netmf"}, shared_params | {"embedding": "word2vec100"}]
    with monkeypatch.context() as patch:
        patch.setattr("stance_sweep.workflows.refit._PARALLEL_THRESHOLD_SECONDS", -1)
        actual = fit_and_predict(configs)
    expected = np.mean([fit_and_predict(config) for config in configs], axis=0)
    np.testing.assert_allclose(actual, expected, atol=1e-6)


@pytest.mark.parametrize("name", PUBLIC_NAMES)
def test_public_name_documents_its_parameters(name):
    assert name in dir(stance_sweep)
    public_object = getattr(stance_sweep, name)
    for parameter in inspect.signature(public_object).parameters:
        assert f"{parameter}: " in public_object.__doc__


@pytest.mark.slow
def test_public_methods_have_inspectable_signatures(workspace, small_corpus):
    """An annotation that is imported only for type checking would raise NameError."""
    study = sweep(small_corpus, LINEAR_CONFIG, 1, workspace=workspace)
    model = fit(small_corpus, study)
    results = [study, study.confirmation, study.status(), study.top()[0], study.effects()]
    results += [study.methods(), study.record, model, small_corpus, workspace]
    for cls in (*map(type, results), stance_sweep.StanceClassifier, Observer):
        functions = list_public_methods(cls)
        assert functions or is_dataclass(cls)
        for function in (cls, *functions):
            assert isinstance(inspect.signature(function), inspect.Signature)
