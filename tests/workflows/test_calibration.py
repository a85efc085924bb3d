from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.metrics import log_loss

from builders import LABELS, make_labelled_frame
from stance_sweep import StanceClassifier, fit, load_model, predict, shares, sweep
from stance_sweep.core.missing_inputs import NO_MISSING_INPUTS
from stance_sweep.ensemble.selected_ensemble import SelectedEnsemble
from stance_sweep.training.evaluator import Evaluator

LINEAR = {"head": "linear", "use_tfidf_unigram": True}


def test_calibration_lowers_log_loss_and_changes_no_label(small_corpus, tmp_path):
    posts = make_labelled_frame(small_corpus)
    is_new = posts["author"].isin(posts["author"].unique()[::3])
    fit(posts[~is_new], LINEAR | {"l2": 1e-5}, tmp_path).save(tmp_path / "model")
    model = load_model(tmp_path / "model")
    gold = posts["label"][is_new]
    after, before = (
        m.predict_proba(posts[is_new]) for m in (model, replace(model, calibration=None))
    )
    assert log_loss(gold, after) < 0.9 * log_loss(gold, before)
    np.testing.assert_array_equal(after.argmax(1), before.argmax(1))


def test_class_weights_change_labels_and_no_probability(small_corpus, tmp_path):
    model = fit(small_corpus, LINEAR, tmp_path, calibrate=False)
    ensemble = replace(model.selected_ensemble.ensemble, class_weights=[0.01, 0.01, 1])
    unweighted, weighted = (
        predict(m, small_corpus)
        for m in (
            model,
            replace(model, selected_ensemble=SelectedEnsemble({NO_MISSING_INPUTS: ensemble})),
        )
    )
    np.testing.assert_array_equal(weighted[LABELS], unweighted[LABELS])
    assert weighted.attrs["less_likely"] == weighted["label"].ne(unweighted["label"]).sum() > 0


@pytest.mark.slow
def test_calibration_of_a_study_reuses_its_stored_folds(
    small_corpus, workspace, tmp_path, monkeypatch
):
    study = sweep(small_corpus, LINEAR | {"l2": [0.1, 1]}, 2, workspace=workspace)
    recomputed = fit(small_corpus, study.export(tmp_path)[-1], workspace).calibration
    monkeypatch.delattr(Evaluator, "predict_each_epoch")
    model = fit(small_corpus, study)
    np.testing.assert_allclose(
        model.calibration.rows.out_of_fold[NO_MISSING_INPUTS],
        recomputed.rows.out_of_fold[NO_MISSING_INPUTS],
    )
    classifier = clone(StanceClassifier(study)).fit(make_labelled_frame(small_corpus))
    assert (
        classifier.predict(small_corpus.test).tolist() == model.predict(small_corpus.test).tolist()
    )


def make_synthetic_posts(random, prevalence, count):
    """Return posts whose words come from their class's vocabulary a third of the time."""
    gold = random.choice(3, count, p=prevalence)
    words = random.integers(20, size=(count, 8))
    vocabularies = np.where(random.random((count, 8)) < 1 / 3, gold[:, None], 3)
    texts = [" ".join(f"w{word}" for word in row) for row in 20 * vocabularies + words]
    return pd.DataFrame({"text": texts, "label": np.array(LABELS)[gold]})


@pytest.mark.slow
def test_shares_with_noisy_training_labels_use_gold_dev_rows(tmp_path):
    random = np.random.default_rng(0)
    uniform = [1 / 3] * 3
    train = make_synthetic_posts(random, uniform, 2000)
    train.loc[train["text"].str.contains("w60|w61"), "label"] = "AGAINST"  # a keyword heuristic
    (directory := tmp_path / "data").mkdir()
    train.to_csv(directory / "train.csv", index=False)
    make_synthetic_posts(random, uniform, 250).to_csv(directory / "dev.csv", index=False)
    model = fit(directory, LINEAR, tmp_path)
    table = shares(model, make_synthetic_posts(random, [0.3, 0.2, 0.5], 2000)["text"])
    assert table["share"].tolist() == pytest.approx([0.3, 0.2, 0.5], abs=0.08)


@pytest.mark.parametrize("true_prevalence", [0.03, 0.3])
def test_shares_interval_covers_class_absent_from_target(true_prevalence, tmp_path):
    random = np.random.default_rng(0)
    tax = make_synthetic_posts(random, [0.3, 0.4, 0.3], 300).assign(target="tax")
    war = make_synthetic_posts(random, [0.5, 0.5, 0], 300).assign(target="war")
    model = fit(pd.concat([tax, war], ignore_index=True), LINEAR, tmp_path)
    expected = [0.5, 0.5 - true_prevalence, true_prevalence]
    table = shares(model, make_synthetic_posts(random, expected, 1000).assign(target="war"))
    assert (table["low"] <= expected).all() and (table["high"] >= expected).all()
    assert any("labelled rows of: NONE" in note for note in table.attrs["notes"])
