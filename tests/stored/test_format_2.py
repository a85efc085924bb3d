"""Samples of format 2, which every release must open. Never regenerate them.

They come from four kernel and linear trials on the synthetic corpus beside them.
"""

import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from stance_sweep import Study, fit, load_data, load_model, predict, shares
from stance_sweep.search.recipes import read_recipe

SAMPLES = Path(__file__).parent / "format-2"
DATA = SAMPLES / "synthetic"


def test_study_keeps_its_estimate_and_out_of_fold_predictions(tmp_path):
    (tmp_path / "study.db").write_bytes(gzip.decompress((SAMPLES / "study.db.gz").read_bytes()))
    study = Study(workspace=tmp_path, corpus=load_data(DATA))
    assert len(study.top()) == 4 and study.confirmation.expected == 0.5424901185770751
    table = study.predictions()
    assert pd.crosstab(table["gold"], table["label"]).to_numpy().tolist() == (
        study.confirmation.confusion
    )


@pytest.mark.slow
def test_exported_ensemble_refits_its_members_and_fallbacks(tmp_path):
    refitted = fit(DATA, SAMPLES / "pick.toml", tmp_path, workers=1, calibrate=False)
    stored = load_model(SAMPLES / "model")
    assert (
        read_recipe([SAMPLES / "pick.toml"], load_data(DATA)).selected_ensemble
        == stored.selected_ensemble
    )
    assert len(refitted.selected_ensemble.by_missing_inputs) == 4
    # A new model stores no author's label, so fit switches neighbour_labels off.
    expected = [{**member.config.params, "neighbour_labels": 0.0} for member in stored.members]
    assert [member.config.params for member in refitted.members] == expected


def test_model_keeps_its_predictions_and_prevalence():
    expected = pd.read_csv(SAMPLES / "predictions.csv", dtype={"id": str})
    actual = predict(SAMPLES / "model", DATA, full=True)[expected.columns]
    assert actual["label"].tolist() == expected["label"].tolist()
    np.testing.assert_allclose(actual.filter(like="p_"), expected.filter(like="p_"), atol=1e-3)
    assert shares(SAMPLES / "model", DATA)["share"][0] == pytest.approx(0.442, abs=0.02)


@pytest.mark.parametrize(
    "read_posts", [Path, load_data, lambda path: pd.read_csv(path / "test.csv")]
)
def test_model_reads_markup_verbatim(read_posts, tmp_path):
    posts = pd.read_csv(DATA / "TRAIN.csv", dtype=str)[["text", "label"]].head(20)
    posts.to_csv(tmp_path / "train.csv", index=False)
    texts = "<b>" + posts["text"] + "</b> &amp; more"
    texts.to_csv(tmp_path / "test.csv", index=False)
    model = load_model(SAMPLES / "model")
    decoded_posts = load_data(tmp_path).test
    expected = model.predict_probabilities(decoded_posts.assign(text=texts))
    assert not np.allclose(expected, model.predict_probabilities(decoded_posts))
    data = read_posts(tmp_path)
    np.testing.assert_allclose(model.predict_proba(data), expected)
    np.testing.assert_allclose(predict(model, data)[list(model.classes.names)], expected)
