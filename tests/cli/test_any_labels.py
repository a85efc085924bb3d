"""Classes that are not stances, other metrics, and other splits, from check to score."""

from pathlib import Path

import numpy as np
import optuna
import pandas as pd
import pytest
from sklearn.metrics import f1_score

from builders import make_labelled_frame
from stance_sweep import StanceClassifier, Study

SPACE = """[space]
head = ["mlp", "linear"]
use_unigram = true
frequency_pca = 20
learning_rate = 0.02
"""

pytestmark = pytest.mark.slow


def make_posts(class_names, row_count=250):
    """Return posts whose first word identifies their class 85% of the time."""
    rng = np.random.default_rng(0)
    labels = np.arange(row_count) % len(class_names)
    is_informative = rng.random(row_count) < 0.85
    words = np.where(is_informative, labels, rng.integers(len(class_names), size=row_count))
    texts = [f"w{word} x{rng.integers(30)} n{index}" for index, word in enumerate(words)]
    return pd.DataFrame({"text": texts, "label": np.array(class_names)[labels]})


@pytest.mark.parametrize(
    "class_names",
    [["Comment", "deny", "id", "=query"], ["ja", "nein"], [f"class {n:02}" for n in range(50)]],
    ids=["four", "two", "fifty"],
)
def test_commands_accept_any_classes(cli, class_names):
    posts = make_posts(class_names, max(250, 15 * len(class_names)))
    posts.to_csv("posts.csv", index=False)
    Path("s.toml").write_text(SPACE)
    assert set(cli("check", "posts.csv", "--json")["labels"]) == set(class_names)
    summary = cli("run", "posts.csv", "--space", "s.toml", "--trials", 2)
    selection = cli("confirm", "--json")
    assert selection["metric"] == "macro_f1"
    assert selection["expected"] > 0.7
    assert f"macro-F1: {selection['expected']:.3f}" in summary
    best_trial = cli("top", "--json")[0]
    assert "f_avg" not in best_trial
    assert {"accuracy", f"f1_{class_names[0].lower()}"} <= best_trial.keys()

    cli("effects")
    cli("report", "--out", "r.html")
    text = summary + cli("confirm") + cli("top") + Path("r.html").read_text()
    assert class_names[1] in text
    assert not any(phrase in text for phrase in ("by author", "f-avg", "FAVOR"))

    cli("fit", "posts.csv", "--out", "model")
    cli("predict", "model", "posts.csv", "--out", "p.tsv")
    predicted_labels = pd.read_csv("p.tsv", sep="\t", header=None)[1]
    expected = f1_score(posts["label"], predicted_labels, average="macro")
    assert cli("score", "posts.csv", "p.tsv", "--json")["macro_f1"] == pytest.approx(expected)


def test_classifier_accepts_integer_classes():
    posts = make_posts([7, 8, 9, 10])
    classifier = StanceClassifier({"head": "linear", "use_unigram": True})
    classifier.fit(posts["text"], posts["label"])
    assert classifier.classes_.tolist() == [7, 8, 9, 10]
    assert classifier.score(posts["text"], posts["label"]) > 0.8


def test_run_metric_option_ranks_study_and_its_exports(cli, small_data, linear_space):
    run = ("run", small_data, "--space", linear_space, "--trials", 2, "--no-confirm")
    cli(*run, "--metric", "accuracy", "--study", "a")
    best_trial = cli("top", "--json")[0]
    assert best_trial["score"] == best_trial["accuracy"] != best_trial["f_avg"]
    optuna_study = optuna.load_study(study_name="a", storage="sqlite:///storage/study.db")
    assert optuna_study.metric_names == ["accuracy"]
    assert optuna_study.best_value == best_trial["score"]
    error = cli(*run, "--metric", "macro_f1", "--study", "a", exit_code=2)
    assert "from accuracy to macro_f1" in error
    cli("run", small_data, "--space", Study().export("out")[0], "--trials", 1, "--no-confirm")
    assert cli("top", "--json")[0]["score"] == best_trial["score"]


def test_run_split_by_target_holds_out_and_resamples_whole_targets(cli, small_corpus):
    posts = make_labelled_frame(small_corpus)
    posts["target"] = np.array(["Trams", "trams ", "Taxes", "Wolves"])[posts.index % 4]
    posts.to_csv("posts.csv", index=False)
    Path("s.toml").write_text(SPACE + 'split = "target"')
    assert "new targets" in cli("run", "posts.csv", "--space", "s.toml", "--trials", 2)
    splits = Study().store.get_splits()
    assert splits.group_type == "target"
    targets = posts["target"].str.lower().str.strip()
    for ids in (splits.fold_ids, splits.group_ids):
        assert len(set(zip(ids, targets, strict=True))) == len(set(ids)) == 3
    assert not any(member.config["by_target"] for member in Study().confirmation.pick.members)


def test_confirm_with_one_scored_target_has_uninformative_interval(cli, small_corpus):
    posts = make_labelled_frame(small_corpus).assign(target=["Trams", "Taxes"] * 107)
    posts.to_csv("posts.csv", index=False)
    Path("s.toml").write_text(SPACE + 'split = "target"')
    cli("run", "posts.csv", "--space", "s.toml", "--trials", 2, "--no-confirm")
    selection = cli("confirm", "-k", 1, "--json")
    assert (selection["interval"], selection["verdict"]) == ([0, 1], "no better")


def test_fit_with_three_authors_split_by_post_writes_model(cli, small_corpus):
    posts = make_labelled_frame(small_corpus).assign(author=np.arange(214) % 3)
    posts.to_csv("posts.csv", index=False)
    Path("s.toml").write_text('[space]\nuse_length = true\nsplit = "tweet"')
    cli("run", "posts.csv", "--space", "s.toml", "--trials", 1)
    assert cli("compare", Study().name, "--json")["unit"] == "post"
    cli("fit", "posts.csv", "--out", "model")
    assert Path("model/model.json").exists()
