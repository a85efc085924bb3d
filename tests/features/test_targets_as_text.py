import gc
import shutil
import weakref

import numpy as np
import pandas as pd
import pytest

from builders import LABELS, make_context
from stance_sweep import UserError, auto, fit, load_data, load_model, predict, sweep
from stance_sweep.data.splits import Splitter
from stance_sweep.features import encoding_cache, sources
from stance_sweep.features.inputs.pretrained import PAIR_VECTORS
from stance_sweep.features.pretrained_model import PretrainedModel
from stance_sweep.search.restriction import resolve_split, restrict_space
from stance_sweep.search.space_files import load_space
from stance_sweep.training.evaluator import Evaluator
from stance_sweep.workflows import budget
from tiny_bert import write_tiny_bert

pytest.importorskip("transformers")


def make_posts(targets, posts_per_target=4, seed=0):
    """A post that starts with ones is NONE. Other labels are in the target's first letters."""
    rng = np.random.default_rng(seed)
    rows = []
    for index in targets:
        for is_none in rng.random(posts_per_target) < 0.3:
            prefix = "1 1 1 " if is_none else ""
            text = prefix + "".join(rng.choice(list("klmnop"), 8))
            rows.append(
                (text, f"{'xy'[index % 2] * 6} {index}", LABELS[2 if is_none else index % 2])
            )
    return pd.DataFrame(rows, columns=["text", "target", "label"])


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return write_tiny_bert(tmp_path_factory.mktemp("bert"), layers=2)


@pytest.fixture
def encoded_counts(monkeypatch):
    """The number of posts in each call to an encoder."""
    counts = []
    encode_subwords = PretrainedModel.encode_subwords

    def record_call(model, subwords, pooling):
        counts.append(len(subwords))
        return encode_subwords(model, subwords, pooling)

    monkeypatch.setattr(PretrainedModel, "encode_subwords", record_call)
    return counts


def write_space(tmp_path, model, entries):
    (path := tmp_path / "s.toml").write_text(
        f"[embeddings.tiny]\nmodel = '{model}'\n[space]\n{entries}"
    )
    return path


@pytest.mark.parametrize(
    "entries",
    [
        'head = "kernel"\npair = "tiny"',
        'head = "linear"\npair = "tiny"',
        'head = "mlp"\npair = "tiny"\nepochs = 4\nlearning_rate = 0.01',
        'head = "finetune"\nbackbone = "tiny"\ntuned_layers = 1\ntuning_epochs = 8\n'
        'tuning_rate = 0.03\nhypothesis = "claim"',
    ],
)
@pytest.mark.slow
def test_saved_model_labels_new_targets_for_every_family(entries, tiny, workspace, tmp_path):
    encoder_directory = shutil.copytree(tiny, tmp_path / "bert")
    space = write_space(tmp_path, encoder_directory, f'{entries}\nsplit = "target"')
    train = make_posts(range(45), 3)
    test = make_posts(range(45, 60), seed=1)
    study = sweep(train, space, 1, workspace=workspace)
    assert study.confirmation.expected > 0.8
    fit(train, study).save(tmp_path / "model")
    shutil.rmtree(encoder_directory)
    predictions = predict(load_model(tmp_path / "model"), test.drop(columns="label"))
    assert (predictions["label"] == test["label"]).mean() > 0.8


@pytest.mark.parametrize("head", ["kernel", "linear", "mlp"])
def test_finished_job_frees_pipeline_without_garbage_collection(
    head, tiny, workspace, tmp_path, monkeypatch
):
    live_pipelines = weakref.WeakSet()
    make_pipeline = Evaluator.make_pipeline

    def track_pipeline(*args, **kwargs):
        pipeline = make_pipeline(*args, **kwargs)
        live_pipelines.add(pipeline)
        return pipeline

    monkeypatch.setattr(Evaluator, "make_pipeline", track_pipeline)
    space = write_space(tmp_path, tiny, f'head = "{head}"\npair = "tiny"\nuse_unigram = true')
    gc.disable()
    try:
        study = sweep(make_posts(range(20)), space, 1, workspace=workspace, confirm=False)
        assert study.top() and not live_pipelines
    finally:
        gc.enable()


def test_encoding_cache_serves_repeats_and_most_of_a_subset(
    tiny, workspace, tmp_path, encoded_counts, monkeypatch
):
    monkeypatch.setattr(encoding_cache, "MEAN_CHUNK_SIZE", 16)
    space = write_space(tmp_path, tiny, 'head = "kernel"\npair = "tiny"\npair_weight = [1, 2]')
    posts = make_posts(range(45), 3)
    sweep(posts, space, 2, workspace=workspace, confirm=False)
    assert sum(encoded_counts) == len(posts)
    sweep(posts[3:], space, 1, study="fewer", workspace=workspace, confirm=False)
    assert sum(encoded_counts) < 1.4 * len(posts)


def test_pair_vectors_ignore_validation_posts(tiny, tmp_path):
    space = load_space(write_space(tmp_path, tiny, 'pair = "tiny"'))
    config = space.declarations.build_config({"pair": "tiny"})
    posts = make_posts(range(30), 3)

    def compute_vectors(table):
        evaluator = Evaluator(make_context(load_data(table), None, space.declarations))
        [group] = PAIR_VECTORS.get_feature_groups(evaluator.make_pipeline(np.arange(60)), config)
        return group.to_matrix()[:60]

    changed = posts.assign(text=posts["text"].where(posts.index < 60, posts["text"] + " 1 2 3"))
    before = compute_vectors(posts)
    after = compute_vectors(changed)
    np.testing.assert_allclose(before @ before.T, after @ after.T, atol=0.05)


def test_pair_input_fills_empty_targets_with_only_training_target(tiny, tmp_path):
    posts = make_posts(range(12)).assign(target="the sea")
    space = write_space(tmp_path, tiny, 'head = "kernel"\npair = "tiny"')
    model = fit(posts, space, tmp_path, calibrate=False)
    text_only = predict(model, posts["text"])
    np.testing.assert_array_equal(text_only[LABELS], predict(model, posts)[LABELS])
    assert not text_only.attrs["missing"]


def test_finetuned_model_reports_missing_targets(tiny, tmp_path):
    entries = 'head = "finetune"\nbackbone = "tiny"\ntuning_epochs = 1\nsplit = "target"'
    space = write_space(tmp_path, tiny, entries)
    posts = make_posts(range(12))
    for targets, missing in [(posts["target"], ["target"]), ("the sea", []), ("", [])]:
        model = fit(posts.assign(target=targets), space, tmp_path, calibrate=False)
        predictions = predict(model, posts["text"])
        assert predictions.attrs["missing"] == missing and predictions[LABELS].std().min() > 0
    with pytest.raises(UserError, match="but no backbone"):
        fit(posts, {"head": "finetune"}, tmp_path)


def test_tokenize_pairs_is_equal_for_slow_tokenizer(tiny, monkeypatch):
    model = PretrainedModel(str(tiny))
    pairs = [("a post", "its target")]
    expected = model.tokenize_pairs(pairs, 64)
    monkeypatch.setattr(type(model._tokenizer), "is_fast", False)
    np.testing.assert_array_equal(model.tokenize_pairs(pairs, 64), expected)


def test_splitter_avoids_target_folds_when_posts_repeat_across_targets(tmp_path):
    posts = make_posts([0], 30)
    train = pd.concat([posts.assign(target=target) for target in "abc"])
    test = posts.assign(target="d")
    assert Splitter.from_corpus(write_corpus(tmp_path, train=train, test=test)).method == "author"


def test_initial_trials_are_dropped_with_their_pair_encoder(small_corpus):
    space = restrict_space(load_space("extended"), small_corpus, 200, lambda _: None)
    assert space.get_initial_params()[0]["text_weight"] == 1
    assert all(params.get("text_weight") != 0.2 for params in space.get_initial_params())


def write_corpus(tmp_path, **files):
    for name, table in files.items():
        table.to_csv(tmp_path / f"{name}.csv", index=False)
    return load_data(tmp_path)


@pytest.mark.parametrize(
    ("role", "first_target", "method", "group_type"),
    [
        ("test", 30, "target", "target"),
        ("test", 0, "author", "post"),
        ("dev", 30, "dev", "target"),
        ("dev", 0, "dev", "post"),
    ],
)
def test_resolve_split_groups_by_target_when_targets_are_new(
    tmp_path, role, first_target, method, group_type
):
    new_posts = make_posts(range(first_target, first_target + 9), seed=1)
    corpus = write_corpus(tmp_path, train=make_posts(range(30), 3), **{role: new_posts})
    space = resolve_split(load_space({"use_unigram": True}), corpus)
    assert space.splitter == Splitter(method)
    assert space.splitter.create_splits(corpus).group_type == group_type
    assert space.get_bounds("by_target") == (group_type != "target",)


def test_sweep_starts_new_study_when_test_file_has_new_targets(tmp_path, workspace):
    space = {"head": "linear", "use_unigram": True}
    train = make_posts(range(30), 3)
    first = sweep(write_corpus(tmp_path, train=train), space, 1, workspace=workspace, confirm=False)
    corpus = write_corpus(tmp_path, test=make_posts(range(30, 39), seed=1))
    second = sweep(corpus, space, 1, workspace=workspace, confirm=False)
    assert first.name != second.name
    assert (first.record.group_type, second.record.group_type) == ("post", "target")


@pytest.mark.parametrize(
    ("target", "hypothesis"),
    [
        ("Climate Change is a Real Concern", "topic"),
        ("Обязательная вакцинация детей", "topic"),
        ("新冠疫苗强制接种", "topic"),
        ("The ministry published a picture from a video game", "claim"),
        ("这款混合动力汽车的燃油经济性非常高", "claim"),
    ],
)
def test_resolve_split_selects_hypothesis_from_targets(target, hypothesis):
    corpus = load_data(make_posts(range(9)).assign(target=target))
    assert resolve_split(load_space({"pair": "mdeberta"}), corpus).get_bounds("hypothesis") == (
        hypothesis,
    )


def test_pair_input_without_targets_raises_with_fix(small_corpus, tiny, tmp_path):
    with pytest.raises(UserError, match=r"dataset\.toml: target = "):
        fit(small_corpus, write_space(tmp_path, tiny, 'pair = "tiny"'), tmp_path)


@pytest.mark.slow
def test_auto_selects_first_encoder_within_budget(tiny, workspace, tmp_path, monkeypatch):
    for name in ("deberta_large", "mdeberta", "mpnet", "minilm"):
        monkeypatch.setitem(sources.SOURCES, name, sources.ModelSource(name, relative_cost=1e4))
    monkeypatch.setitem(sources.SOURCES, "deberta", sources.ModelSource(str(tiny), "a"))
    monkeypatch.setattr(budget, "MAX_TRIALS_PER_MINUTE", 0.1)
    corpus = write_corpus(tmp_path, train=make_posts(range(45), 3), test=make_posts(range(45, 54)))
    short_run = auto(corpus, tmp_path / "out", 1e-4, study="hurried", workspace=workspace)
    reasons = [item.reason for item in short_run.study.confirmation.unfinished]
    assert any("deberta " in reason for reason in reasons), reasons
    long_run = auto(corpus, tmp_path / "out", 20, workspace=workspace)
    assert {trial.config["pair"] for trial in long_run.study.store.get_trials()} == {"deberta"}
    assert not any("deberta " in item.reason for item in long_run.study.confirmation.unfinished)
    assert (long_run.predictions["label"] == make_posts(range(45, 54))["label"]).mean() > 0.8


@pytest.mark.parametrize("head", ["linear", "kernel"])
def test_model_size_grows_sublinearly_with_target_count(head, tmp_path):
    def count_weights(target_count):
        posts = make_posts(range(300), 1).assign(
            target=[f"t{index // 3 % target_count}" for index in range(300)]
        )
        model = fit(posts, {"head": head, "use_chargrams": True}, tmp_path, calibrate=False)
        return sum(array.size for array in model.member_arrays[model.members[0].key].values())

    assert count_weights(50) < 4 * count_weights(2)
