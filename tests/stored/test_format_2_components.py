"""Models of every component, and an `auto` study, as 0.3.0 stored them. Never regenerate these.

They were trained on the synthetic corpus in synthetic-targets/, with encoders in float32. Each
archive holds a model and its predictions for the test file. So that they compress, the LSTM
weights and the principal components of other posts were rounded before saving and predicting.
"""

import gzip
import tarfile
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from in_process import use_in_process_workers
from stance_sweep import Study, auto, fit, load_data, load_model, predict

pytestmark = pytest.mark.slow

SAMPLES = Path(__file__).parent / "format-2"
DATA = SAMPLES / "synthetic-targets"
AUTO_STUDY = "synthetic-targets-synthetic-extended-auto"
requires_transformers = pytest.mark.skipif(not find_spec("transformers"), reason="optional extra")
MODELS = [
    "mlp-cnn",  # cnn1d and cnn2d; word2vec and fastText; raw and PCA similarity
    "mlp-bilstm",
    "mlp-attlstm",
    "mlp-blocks",  # term, number and community blocks; frequency_encoder
    "social",  # mlp, linear and kernel: accounts, neighbour_labels, other_posts, dates, counts
    "plugin",  # the example in docs/architecture.md
    pytest.param("pretrained", marks=requires_transformers),  # pair, sentence and token vectors
    pytest.param("finetune", marks=requires_transformers),
]


@pytest.fixture(scope="module")
def corpus():
    return load_data(DATA)


@pytest.fixture
def auto_workspace(tmp_path, monkeypatch):
    """The study ran without the transformers extra, and so must its continuation."""
    use_in_process_workers(monkeypatch)
    monkeypatch.setattr("stance_sweep.features.hub.find_spec", lambda name: None)
    database = gzip.decompress((SAMPLES / "auto-study.db.gz").read_bytes())
    (tmp_path / "study.db").write_bytes(database)
    return tmp_path


def assert_same_predictions(actual, expected_file):
    expected = pd.read_csv(expected_file, dtype={"id": str})
    assert actual["id"].tolist() == expected["id"].tolist()
    assert actual["label"].tolist() == expected["label"].tolist()
    columns = expected.filter(like="p_").columns
    np.testing.assert_allclose(actual[columns], expected[columns], atol=1e-3)


@pytest.mark.parametrize("name", MODELS)
def test_stored_model_keeps_predictions_when_loaded_and_saved_again(
    name, corpus, tmp_path, monkeypatch
):
    monkeypatch.setattr(
        "stance_sweep.features.pretrained_model.get_fastest_dtype", lambda _: torch.float32
    )
    with tarfile.open(SAMPLES / "models" / f"{name}.tar.xz") as archive:
        archive.extractall(tmp_path)
    model = load_model(tmp_path / "model", trust_code=name == "plugin")
    assert_same_predictions(predict(model, corpus, full=True), tmp_path / "predictions.csv")
    model.save(tmp_path / "saved")
    model = load_model(tmp_path / "saved", trust_code=name == "plugin")
    assert_same_predictions(predict(model, corpus, full=True), tmp_path / "predictions.csv")


def test_stored_auto_study_reports_and_refits_its_ensemble(auto_workspace, corpus):
    study = Study(AUTO_STUDY, auto_workspace, corpus)
    assert len(study.top()) == 8 and study.confirmation.expected == 0.7483363581367211
    study.report(auto_workspace / "report.html")
    assert "0.748" in (auto_workspace / "report.html").read_text(encoding="utf-8")
    model = fit(corpus, study, workers=1)
    assert model.selected_ensemble.ensemble == study.confirmation.pick.ensemble
    # A refit is close, not equal: a new model stores no posts or labels of its training authors.
    expected = pd.read_csv(SAMPLES / "auto-predictions.csv")
    assert (predict(model, corpus)["label"] == expected["label"]).mean() > 0.9


def test_stored_auto_study_resumes_with_a_larger_budget(auto_workspace, corpus, monkeypatch):
    monkeypatch.setattr("stance_sweep.workflows.budget.MAX_AUTO_TRIALS", 10)
    stored_trials = Study(AUTO_STUDY, auto_workspace, corpus).store.get_trials()
    result = auto(
        corpus, auto_workspace / "out", 10, study=AUTO_STUDY, workspace=auto_workspace, workers=1
    )
    trials = result.study.store.get_trials()
    assert trials[:8] == stored_trials and len(trials) > 8
    assert len(result.predictions) == len(corpus.test)
