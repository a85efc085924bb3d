"""What a saved model may hold: no post, no per-post row and no label by account id."""

import gzip
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file

from builders import LABELS
from stance_sweep import (
    StanceClassifier,
    Study,
    UserError,
    fit,
    load_data,
    load_model,
    predict,
    sweep,
)
from stance_sweep.core.arrays import unpack_json
from stance_sweep.features.inputs.neighbours import ACCOUNTS

AUTHOR_COUNT = 53
TRAINING_AUTHOR_COUNT = 47
POSTS_PER_AUTHOR = 3
TRAINING_ROW_COUNT = TRAINING_AUTHOR_COUNT * POSTS_PER_AUTHOR
CLAIMS = ["the mayor sold the harbor", "the bridge was never inspected"]
REPEATED_POST = "vote nay tomorrow"
TEXT = {"use_ngrams": True, "use_tfidf_unigram": True, "use_mentions": True, "other_posts": 1}
GRAPH = {"graph": "netmf", "accounts": 1, "use_friend_community": True}
FAMILIES = {
    "linear": {"head": "linear"},
    "kernel": {"head": "kernel"},
    "mlp": {"head": "mlp", "embedding": "word2vec100", "frequency_pca": 10, "epochs": 1},
}
FORMAT_2 = Path(__file__).parents[1] / "stored" / "format-2"


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    """Synthetic posts that mention their neighbors. Each author has one label."""
    directory = tmp_path_factory.mktemp("data")
    rng = np.random.default_rng(0)
    authors = np.repeat(np.arange(AUTHOR_COUNT), POSTS_PER_AUTHOR)
    words = rng.choice(["nay", "yea", "meh", "plain"], len(authors))
    texts = [
        f"{word} confidential{row} w{rng.integers(9)} @citizen{(author + 1) % AUTHOR_COUNT}"
        for row, (word, author) in enumerate(zip(words, authors, strict=True))
    ]
    texts[0] = texts[9] = REPEATED_POST
    posts = pd.DataFrame(
        {
            "id": [f"postid{row}" for row in range(len(authors))],
            "user": [f"citizen{author}" for author in authors],
            "text": texts,
            "target": rng.choice(CLAIMS, len(authors)),
            "label": np.array(LABELS)[authors % 3],
        }
    )
    posts[:TRAINING_ROW_COUNT].to_csv(directory / "train.csv", index=False)
    posts[TRAINING_ROW_COUNT:].to_csv(directory / "test.csv", index=False)
    edges = [
        (f"citizen{author}", f"citizen{other}")
        for author in range(AUTHOR_COUNT)
        for other in rng.choice(np.arange(author % 3, AUTHOR_COUNT, 3), 4)
    ]
    pd.DataFrame(edges, columns=["source", "target"]).to_csv(directory / "friend.csv", index=False)
    return load_data(directory)


def read_model_bytes(directory):
    return b"".join(file.read_bytes() for file in directory.rglob("*") if file.is_file())


def save_and_compare(model, corpus, directory):
    model.save(directory)
    pd.testing.assert_frame_equal(predict(directory, corpus), predict(model, corpus))


@pytest.mark.parametrize("family", FAMILIES)
def test_saved_model_holds_no_post(corpus, workspace, tmp_path, family):
    model = fit(corpus, TEXT | GRAPH | FAMILIES[family], workspace, calibrate=False)
    save_and_compare(model, corpus, tmp_path / "model")
    stored = read_model_bytes(tmp_path / "model")
    for secret in ["confidential", "postid", "@citizen", REPEATED_POST, *CLAIMS, "PAR1"]:
        assert secret.encode() not in stored
    arrays = load_file(tmp_path / "model" / "arrays.safetensors")
    for name, array in arrays.items():
        assert TRAINING_ROW_COUNT not in array.shape and not name.endswith(".indptr"), name
    assert model.account_id_count == AUTHOR_COUNT
    assert f"holds {AUTHOR_COUNT} account ids" in load_model(tmp_path / "model").describe_contents()


@pytest.mark.parametrize("family", FAMILIES)
def test_text_only_model_holds_no_account_id(corpus, workspace, tmp_path, family):
    config = TEXT | FAMILIES[family]
    model = fit(corpus, config | GRAPH, workspace, calibrate=False, text_only=True)
    save_and_compare(model, corpus, tmp_path / "model")
    assert b"citizen" not in read_model_bytes(tmp_path / "model")
    assert model.account_id_count == 0
    expected = predict(fit(corpus, config, workspace, calibrate=False), corpus)
    pd.testing.assert_frame_equal(predict(model, corpus), expected)


def test_calibrated_model_holds_no_target_and_no_label_sequence(corpus, workspace, tmp_path):
    fit(corpus, TEXT | FAMILIES["linear"], workspace, calibrate=True).save(tmp_path / "model")
    assert not any(claim.encode() in read_model_bytes(tmp_path / "model") for claim in CLAIMS)
    for name, array in load_file(tmp_path / "model" / "arrays.safetensors").items():
        assert not np.array_equal(array, corpus.labels), name


@pytest.mark.slow
def test_text_only_model_reports_estimate_of_fallback(corpus, workspace):
    config = {"head": "kernel", "use_tfidf_unigram": True, "graph": "netmf"}
    study = sweep(corpus, config, 1, workspace=workspace)
    selection = study.confirmation
    assert selection.without_edges < selection.expected - 0.05
    [summary] = fit(corpus, study, text_only=True).performance_summary
    assert f"{selection.without_edges:.3f}" in summary
    assert f"{selection.expected:.3f}" not in summary


def test_fit_trains_stored_study_without_neighbour_labels(tmp_path):
    (tmp_path / "study.db").write_bytes(gzip.decompress((FORMAT_2 / "study.db.gz").read_bytes()))
    corpus = load_data(FORMAT_2 / "synthetic")
    study = Study(workspace=tmp_path, corpus=corpus)
    assert any(m.config.is_enabled("neighbour_labels") for m in study.confirmation.pick.members)
    model = fit(corpus, study, calibrate=False, workers=1)
    save_and_compare(model, corpus, tmp_path / "model")
    assert (
        "neighbour labels" not in json.loads((tmp_path / "model/model.json").read_text())["state"]
    )
    [summary] = model.performance_summary
    assert "neighbour_labels = 0" in summary and "Estimated test" not in summary


def test_save_rejects_estimator_with_neighbour_labels(corpus, tmp_path):
    posts = corpus.train[["author", "text"]]
    config = {"head": "linear", "neighbour_labels": 1}
    classifier = StanceClassifier(config, Path(corpus.path) / "friend.csv").fit(
        posts, corpus.labels
    )
    with pytest.raises(UserError, match="neighbour_labels = 0"):
        classifier.model_.save(tmp_path / "model")
    assert not (tmp_path / "model").exists()


def test_account_column_excludes_its_owner(evaluator, make_config):
    features = evaluator.make_pipeline(np.arange(len(evaluator.labels)))
    group = ACCOUNTS.get_feature_groups(features, make_config(head="kernel", accounts=1))[0]
    terms = group.to_matrix().toarray()
    accounts = np.array(unpack_json(features.store.state["accounts"]["accounts"]))
    is_own_account = features.posts["author"].to_numpy()[:, None] == accounts
    assert is_own_account.any() and not terms[is_own_account].any()


def test_prediction_ignores_training_posts_of_same_author(corpus, workspace):
    model = fit(replace(corpus, test=None), TEXT | FAMILIES["kernel"], workspace, calibrate=False)
    posts = corpus.test[:POSTS_PER_AUTHOR]
    expected = predict(model, posts)
    pd.testing.assert_frame_equal(predict(model, posts.assign(author="citizen0")), expected)


def test_legacy_model_predicts_the_same_after_saving(tmp_path):
    save_and_compare(load_model(FORMAT_2 / "model"), FORMAT_2 / "synthetic", tmp_path / "model")
    assert "may also hold posts" in load_model(tmp_path / "model").describe_contents()
