"""Predicting posts that are missing an input, such as their author's edges or a known target."""

import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from builders import LABELS, make_labelled_frame
from stance_sweep import StanceClassifier, fit, load_model, predict, sweep
from stance_sweep.data.readers.collection import PostCollection

TEXT = {"use_tfidf_unigram": True, "frequency_pca": 20, "epochs": 3}
PLUGIN = """
from stance_sweep.extend import INPUTS, Fallback, VectorInput


class Badge(VectorInput):
    name = "badge"
    fallback = Fallback.from_posts("no_badge", "the badge", lambda posts: posts["author"].eq(""))

    def transform(self, features, state):
        return features.posts["author"].str.startswith("verified").to_numpy(float)


INPUTS.register(Badge())
"""


def predict_probabilities(model, posts):
    return predict(model, posts)[LABELS].to_numpy()


@pytest.mark.parametrize("head", ["mlp", "linear"])
@pytest.mark.slow
def test_predict_for_isolated_author_uses_text_only_fallback(
    small_corpus, workspace, tmp_path, head
):
    graph_config = TEXT | {"head": head, "graph": "netmf", "use_friend_community": True}
    fit(small_corpus, graph_config, workspace, calibrate=False).save(tmp_path / "model")
    text_only = fit(small_corpus, TEXT | {"head": head}, workspace, calibrate=False)
    posts = small_corpus.test[["author", "text"]].copy()
    posts.loc[::2, "author"] = "stranger"
    actual = predict_probabilities(tmp_path / "model", posts)
    expected = predict_probabilities(text_only, posts)
    np.testing.assert_allclose(actual[::2], expected[::2], atol=1e-5)
    assert np.abs(actual[1::2] - expected[1::2]).max() > 0.05


def test_predict_distinguishes_uncollected_edges_from_no_edges(small_corpus, workspace):
    """With many isolated training authors, the main model learns from the absence of edges."""
    train = small_corpus.train.copy()
    is_isolated = train["label"] == 2
    train.loc[is_isolated, "author"] = "isolated" + train["author"][is_isolated]
    corpus = replace(small_corpus, train=train)
    config = TEXT | {"head": "linear"}
    model = fit(corpus, config | {"graph": "netmf"}, workspace, calibrate=False)
    unknown_posts = corpus.test.assign(author="stranger")
    text_only = predict_probabilities(
        fit(corpus, config, workspace, calibrate=False), unknown_posts
    )
    np.testing.assert_allclose(predict_probabilities(model, unknown_posts), text_only, atol=1e-5)
    old_edges = replace(corpus, test=unknown_posts)
    np.testing.assert_allclose(predict_probabilities(model, old_edges), text_only, atol=1e-5)
    relations = dict(list(corpus.interactions.relations.items())[:1])
    new_edges = replace(old_edges, interactions=replace(corpus.interactions, relations=relations))
    with_edges = predict_probabilities(model, new_edges)
    assert with_edges[:, 2].mean() > text_only[:, 2].mean() + 0.03


@pytest.mark.slow
def test_model_and_report_show_estimate_without_edges(small_data, workspace, tmp_path):
    study = sweep(small_data, TEXT | {"graph": "netmf"}, 1, workspace=workspace)
    selection = study.confirmation
    assert 0.3 < selection.without_edges < selection.expected - 0.05
    fit(small_data, study).save(tmp_path / "model")
    study.report(tmp_path / "report.html")
    shutil.rmtree(workspace.cache.directory)
    for text in (
        " ".join(load_model(tmp_path / "model").performance_summary),
        (tmp_path / "report.html").read_text(),
    ):
        assert f"{selection.without_edges:.3f}" in text


@pytest.mark.parametrize("head", ["mlp", "linear"])
def test_predict_normalizes_targets_and_uses_fallback_for_new_ones(small_corpus, workspace, head):
    posts = make_labelled_frame(small_corpus)
    config = TEXT | {"head": head, "epochs": 1}
    posts["target"] = np.where(posts.index % 2, "Tram Lines", "Taxes")
    model = fit(posts, config, workspace, calibrate=False)
    model_without_target = fit(posts.drop(columns="target"), config, workspace, calibrate=False)
    respelled = posts.assign(target=posts["target"].str.lower().str.replace(" ", "  "))
    np.testing.assert_array_equal(
        predict_probabilities(model, respelled), predict_probabilities(model, posts)
    )
    new = pd.concat([posts[:30].assign(target="Wolves"), posts[30:]])
    assert predict(model, new).attrs["new_targets"] == {"posts": 30, "targets": 1}
    np.testing.assert_allclose(
        predict_probabilities(model, new)[:30],
        predict_probabilities(model_without_target, new)[:30],
        atol=1e-5,
    )


def test_predict_matches_screen_names_case_insensitively(small_corpus, tmp_path):
    posts = make_labelled_frame(small_corpus).assign(
        author=[f"User{row % 40}" for row in range(214)]
    )
    (tmp_path / "e.csv").write_text(
        "source,target\n" + "".join(f"user{n},hub{n % 3}\n" for n in range(40))
    )
    model = (
        StanceClassifier({"head": "linear", "graph": "netmf"}, tmp_path / "e.csv").fit(posts).model_
    )
    predictions = predict(model, posts.assign(author=posts["author"].str.upper()))
    assert predictions.attrs["authors"] == {"stored": 40, "from_edges": 0, "unknown": 0}
    np.testing.assert_array_equal(predictions[LABELS], predict_probabilities(model, posts))


@pytest.mark.slow
def test_plugin_fallback_is_selected_saved_and_used(workspace, tmp_path):
    (tmp_path / "plugin.py").write_text(PLUGIN)
    (tmp_path / "space.toml").write_text(
        'plugins = ["plugin.py"]\n[space]\nhead = "linear"\nuse_unigram = true\nbadge = 1'
    )
    rng = np.random.default_rng(0)
    is_verified = np.arange(120) % 2
    posts = pd.DataFrame(
        {
            "author": [
                f"{'verified' if flag else 'user'}{i}" for i, flag in enumerate(is_verified)
            ],
            "text": [" ".join(f"word{n}" for n in rng.integers(40, size=6)) for _ in is_verified],
            "label": np.array(LABELS)[is_verified],
        }
    )
    study = sweep(posts, tmp_path / "space.toml", 1, workspace=workspace)
    selection = study.confirmation
    assert selection.expected > 0.95 > 0.7 > selection.fallback_scores["no_badge"]
    fit(posts, study).save(tmp_path / "model")
    model = load_model(tmp_path / "model", trust_code=True)
    posts.loc[:9, "author"] = ""
    predictions = model.predict_posts(PostCollection.from_data(posts).posts)
    patterns = [predictions.patterns[index] for index in predictions.pattern_indices]
    assert patterns == [{"no_badge"}] * 10 + [set()] * 110
    assert predictions.labels[10:].tolist() == is_verified[10:].tolist()
