from dataclasses import replace

import numpy as np
import pytest

from builders import make_context
from stance_sweep.features.blocks import BLOCKS
from stance_sweep.models.family import DivergedError, Fidelity
from stance_sweep.training.evaluator import Evaluator

pytestmark = pytest.mark.slow

ALL_INPUTS = {
    "embedding": "word2vec100",
    "similarity": "pca",
    "similarity_source": "word2vec100",
    "similarity_pca": 10,
    "graph": "netmf",
    "frequency_pca": 20,
    "epochs": 2,
    **{f"use_{name}": True for name in BLOCKS},
}


def replace_posts(evaluator, posts):
    """Return an evaluator of `posts`, with the same splits if the row count is the same."""
    corpus = replace(evaluator.corpus, train=posts)
    if len(posts) != len(evaluator.posts):
        return Evaluator(make_context(corpus))
    return Evaluator(replace(evaluator.context, corpus=corpus))


def screen_configs(evaluator, configs):
    tasks = [evaluator.context.make_validation_task(config) for config in configs]
    return evaluator.evaluate_tasks(tasks, Fidelity.LOW)


def test_evaluate_tasks_fidelity_does_not_depend_on_batch_size(evaluator, make_config):
    configs = [make_config(use_length=True, epochs=12, patience=12, seed=seed) for seed in (1, 2)]
    tasks = [evaluator.context.make_validation_task(config) for config in configs]
    for task, result in zip(tasks, evaluator.evaluate_tasks(tasks, Fidelity.FULL), strict=True):
        assert not result.screened
        expected = evaluator.evaluate_config(task.config)
        np.testing.assert_array_equal(result.probabilities, expected.probabilities)
    [single] = screen_configs(evaluator, configs[:1])
    assert single.screened
    assert single.learning_curve == screen_configs(evaluator, configs)[0].learning_curve


@pytest.mark.parametrize("encoder", ["cnn1d", "cnn2d", "bilstm", "attlstm"])
def test_evaluate_config_is_deterministic_and_reports_the_best_epoch(
    evaluator, make_config, encoder
):
    config = make_config(**ALL_INPUTS, encoder=encoder, frequency_encoder="cnn2d")
    first, second = evaluator.evaluate_config(config), evaluator.evaluate_config(config)
    np.testing.assert_array_equal(first.probabilities, second.probabilities)
    gold = evaluator.labels[evaluator.splits.validation.validation_indices]
    assert first.scores == evaluator.context.metric.compute_scores(
        gold, first.probabilities.argmax(1)
    )
    assert first.score == max(first.learning_curve) == first.learning_curve[first.best_epoch - 1]
    assert not first.screened


def test_early_stopping_waits_while_only_one_class_is_predicted(evaluator, make_config):
    result = evaluator.evaluate_config(make_config(embedding="word2vec100", patience=2))
    assert len(set(result.learning_curve[:3])) == 1
    assert result.score > result.learning_curve[0] + 0.1
    group = [make_config(embedding="word2vec100", use_length=on, seed=1) for on in (False, True)]
    assert all(
        len(set(screened.learning_curve)) > 2 for screened in screen_configs(evaluator, group)
    )


@pytest.mark.parametrize("family", ["mlp", "linear", "kernel"])
def test_fit_task_ignores_validation_rows(evaluator, make_config, family):
    config = make_config(**ALL_INPUTS, head=family, weighting="class")
    split = evaluator.splits.validation
    posts = evaluator.corpus.train.copy()
    posts.loc[split.validation_indices, ["text", "label", "retweet_count", "target"]] = [
        "new #words !!",
        2,
        9e9,
        "t",
    ]

    task = evaluator.context.make_refit_task(config, 2, split.train_indices)
    original = evaluator.fit_task(task)
    altered = replace_posts(evaluator, posts).fit_task(task)
    for name, weights in original.items():
        np.testing.assert_allclose(altered[name], weights, atol=1e-4)


def test_predict_each_epoch_ignores_validation_labels(evaluator, make_config):
    task = evaluator.context.make_fold_task(make_config(use_unigram=True, frequency_pca=20), 1, 2)
    original = evaluator.predict_each_epoch(task)
    evaluator.labels = evaluator.labels.copy()
    evaluator.labels[task.split.validation_indices] = 0
    np.testing.assert_array_equal(evaluator.predict_each_epoch(task), original)


def test_context_has_no_test_posts(evaluator, small_corpus):
    assert small_corpus.test is not None
    assert evaluator.corpus.test is None
    assert evaluator.context.test_posts is None


def test_evaluate_config_is_the_same_without_a_cache(evaluator, make_config):
    config = make_config(**ALL_INPUTS)
    uncached = Evaluator(replace(evaluator.context, cache_directory=None))
    expected = uncached.evaluate_config(config).probabilities
    np.testing.assert_array_equal(evaluator.evaluate_config(config).probabilities, expected)


def test_early_stopping_ends_after_patience_epochs(evaluator, make_config):
    result = evaluator.evaluate_config(make_config(graph="netmf", epochs=200, patience=2))
    assert len(result.learning_curve) == result.best_epoch + 2


def test_screened_configs_keep_their_own_features(evaluator, make_config):
    shared = {"embedding": "word2vec100", "epochs": 12, "learning_rate": 0.01}
    text, social = screen_configs(
        evaluator, [make_config(**shared), make_config(**shared, graph="netmf")]
    )
    assert text.screened and social.screened
    assert len(social.learning_curve) == 4
    assert social.score > text.score + 0.05


def test_evaluate_config_raises_on_divergence(evaluator, make_config):
    with pytest.raises(DivergedError):
        evaluator.evaluate_config(make_config(use_length=True, learning_rate=1e30))


@pytest.mark.parametrize("family", ["mlp", "linear", "kernel"])
def test_evaluate_config_with_an_absent_class(evaluator, make_config, family):
    posts = evaluator.corpus.train.query("label < 2").reset_index(drop=True)
    result = replace_posts(evaluator, posts).evaluate_config(
        make_config(head=family, graph="netmf")
    )
    assert result.score > 0.5  # no constant prediction reaches this
    assert not result.probabilities[:, 2].any()


@pytest.mark.filterwarnings("ignore:Initializing zero-element")
def test_evaluate_config_with_an_empty_block(evaluator, make_config):
    posts = evaluator.corpus.train.assign(text=evaluator.corpus.train["text"].str.replace("#", ""))
    config = make_config(use_hashtags=True, frequency_encoder="cnn2d", epochs=1)
    assert np.isfinite(replace_posts(evaluator, posts).evaluate_config(config).probabilities).all()


@pytest.mark.parametrize("family", ["mlp", "linear", "kernel"])
def test_evaluate_config_learns_opposite_word_meanings_per_target(evaluator, make_config, family):
    rows = np.arange(len(evaluator.labels))
    posts = evaluator.corpus.train.assign(
        text=[f"{['good', 'bad'][row % 2]} n{row}" for row in rows],
        target=np.where(rows // 2 % 2, "cats", "dogs"),
        label=rows % 2 ^ rows // 2 % 2,
    )
    config = make_config(head=family, use_unigram=True, learning_rate=0.01)
    assert replace_posts(evaluator, posts).evaluate_config(config).score == 1
