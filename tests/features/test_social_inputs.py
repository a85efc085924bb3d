"""Accounts, neighbour labels and other posts: what they add, and that they do not leak."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from builders import LABELS, make_context
from stance_sweep import fit, load_data, load_model, predict
from stance_sweep.data.splits import Splitter
from stance_sweep.features.pipeline import FeaturePipeline
from stance_sweep.inference import model as model_module
from stance_sweep.models.families import get_family
from stance_sweep.training.evaluator import Evaluator

FAMILY_NAMES = ["kernel", "linear", "mlp"]
FAST_TRAINING = {"learning_rate": 0.02, "epochs": 6, "frequency_pca": 10}
ALL_INPUTS = FAST_TRAINING | {
    "use_tfidf_unigram": True,
    "graph": "netmf",
    "accounts": 1,
    "neighbour_labels": 1,
    "edgeless_text": 1,
    "other_posts": 1,
    "post_count": 1,
    "post_date": 1,
}


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    """Synthetic: one label per author, revealed by a third of the posts and by edge weights."""
    rng = np.random.default_rng(0)
    directory = tmp_path_factory.mktemp("social")
    authors = np.repeat(np.arange(90), 6)
    words = np.where(np.arange(540) % 3, "plain", np.array(["nay", "yea", "meh"])[authors % 3])
    texts = [f"{word} w{rng.integers(30)} n{index}" for index, word in enumerate(words)]
    posts = pd.DataFrame({"user": authors, "text": texts, "label": np.array(LABELS)[authors % 3]})
    posts["date"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(300, size=540), "D")
    posts[:450].to_csv(directory / "train.csv", index=False)
    posts[450:].to_csv(directory / "test.csv", index=False)
    edges = pd.DataFrame(
        [
            (author, 1000 + hub, 50 if hub == author % 3 else 1)
            for author in range(90)
            for hub in range(3)
        ],
        columns=["source", "target", "weight"],
    )
    edges.to_csv(directory / "retweet.csv", index=False)
    return load_data(directory)


def compute_score(corpus, config):
    return Evaluator(make_context(corpus)).evaluate_config(config).score


def predict_fold(context, config, fold, epochs):
    return Evaluator(context).predict_each_epoch(context.make_fold_task(config, fold, epochs))


def get_dense_columns(features, config):
    family = get_family(config, features.components)
    return family.get_design_matrix(features, config).stack_dense_groups()


@pytest.mark.parametrize("head", FAMILY_NAMES)
def test_other_posts_and_accounts_improve_every_family(corpus, make_config, head):
    text_only = FAST_TRAINING | {"head": head, "use_tfidf_unigram": True}
    assert compute_score(corpus, make_config(**text_only)) < 0.7
    assert compute_score(corpus, make_config(**text_only, other_posts=1, other_posts_axes=2)) > 0.85
    assert compute_score(corpus, make_config(**text_only, accounts=1, account_axes=2)) > 0.85


@pytest.mark.parametrize("head", FAMILY_NAMES)
def test_neighbour_labels_help_unless_labels_are_shuffled(small_corpus, make_config, head):
    config = make_config(**FAST_TRAINING, head=head, neighbour_labels=3)

    def compute_accuracy(labels):
        context = make_context(replace(small_corpus, train=small_corpus.train.assign(label=labels)))
        accuracies = []
        for fold, split in enumerate(context.splits.folds):
            predicted_labels = predict_fold(context, config, fold, 6)[-1].argmax(1)
            accuracies.append((predicted_labels == labels[split.validation_indices]).mean())
        return np.mean(accuracies)

    labels = small_corpus.labels
    majority_accuracy = (labels == 0).mean()
    assert compute_accuracy(labels) > majority_accuracy + 0.08
    shuffled_accuracy = compute_accuracy(np.random.default_rng(0).permutation(labels))
    assert shuffled_accuracy + 0.05 < majority_accuracy + 0.08


def test_neighbour_labels_exclude_the_authors_own_label(small_corpus, make_config):
    def compute_columns(train):
        evaluator = Evaluator(make_context(replace(small_corpus, train=train)))
        features = evaluator.make_pipeline(np.arange(214))
        return get_dense_columns(features, make_config(neighbour_labels=1))

    train = small_corpus.train
    is_first_author = train["author"] == train["author"][0]
    before = compute_columns(train)
    after = compute_columns(train.assign(label=(train["label"] + is_first_author) % 3))
    np.testing.assert_array_equal(before[is_first_author], after[is_first_author])
    assert before[is_first_author].any()
    assert np.abs(before - after).max() > 0.001


@pytest.mark.parametrize("head", FAMILY_NAMES)
def test_fold_predictions_ignore_validation_labels(corpus, make_config, head):
    context = make_context(corpus)
    config = make_config(**ALL_INPUTS, head=head)
    changed_train = corpus.train.assign(label=(corpus.labels + (context.splits.fold_ids == 1)) % 3)
    changed_context = replace(context, corpus=replace(corpus, train=changed_train))
    np.testing.assert_array_equal(
        predict_fold(context, config, 1, 2), predict_fold(changed_context, config, 1, 2)
    )


def test_training_ignores_validation_posts_of_training_authors(corpus, make_config):
    context = replace(make_context(corpus), splits=Splitter("tweet").create_splits(corpus))
    texts = corpus.train["text"].mask(context.splits.is_validation, "nay nay nay")
    changed_context = replace(
        context, corpus=replace(corpus, train=corpus.train.assign(text=texts))
    )
    task = context.make_validation_task(make_config(**ALL_INPUTS, head="linear"))
    expected = Evaluator(context).fit_task(task)["weight"]
    actual = Evaluator(changed_context).fit_task(task)["weight"]
    np.testing.assert_allclose(actual, expected, atol=1e-3)


def test_other_posts_of_validation_rows_equal_those_of_saved_model(corpus, make_config):
    train_indices = np.flatnonzero(np.arange(450) % 6 < 3)
    validation_indices = np.setdiff1d(np.arange(450), train_indices)
    features = Evaluator(make_context(corpus)).make_pipeline(train_indices)
    config = make_config(head="linear", other_posts=1)
    expected = get_dense_columns(features, config)[validation_indices]
    saved_store = replace(features.store, training_posts=None)
    saved_features = FeaturePipeline(saved_store, features.posts.iloc[validation_indices])
    np.testing.assert_allclose(get_dense_columns(saved_features, config), expected, atol=1e-5)


def test_predict_ignores_row_order_chunks_and_other_authors(
    corpus, workspace, tmp_path, monkeypatch
):
    config = ALL_INPUTS | {"head": "kernel"}
    fit(corpus, config, workspace, calibrate=False).save(tmp_path / "model")
    model = load_model(tmp_path / "model")
    posts = corpus.test
    expected = predict(model, posts)
    assert expected.attrs["reads_other_posts"]
    monkeypatch.setattr(model_module, "_CHUNK_CHARACTERS", 6000)
    shuffled = predict(model, posts.sample(frac=1, random_state=0))
    is_even_author = posts["author"].astype(int) % 2 == 0
    in_halves = pd.concat(predict(model, half) for _, half in posts.groupby(is_even_author))
    for actual in (shuffled, in_halves):
        np.testing.assert_allclose(actual.sort_index()[LABELS], expected[LABELS], atol=1e-5)


def test_predict_uses_fallback_for_single_post_authors(corpus, workspace):
    config = ALL_INPUTS | {"head": "kernel"}
    train_only = replace(corpus, test=None)
    with_input = fit(train_only, config, workspace, calibrate=False)
    without_input = fit(train_only, config | {"other_posts": False}, workspace, calibrate=False)
    assert not without_input.reads_other_posts
    single_posts = corpus.test[::6]
    np.testing.assert_allclose(
        predict(with_input, single_posts)[LABELS],
        predict(without_input, single_posts)[LABELS],
        atol=1e-5,
    )


def test_predict_reports_dates_outside_training_range_as_missing(corpus, workspace):
    model = fit(corpus, {"head": "kernel", "use_unigram": True, "post_date": 1}, workspace)
    later_posts = corpus.test.assign(created_at=corpus.test["created_at"] + pd.Timedelta(days=900))
    assert predict(model, corpus.test).attrs["missing"] == []
    assert predict(model, later_posts).attrs["missing"] == ["created_at"]
