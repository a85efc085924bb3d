"""Commands that analyse a study's out-of-fold predictions."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import stance_sweep as ss
from builders import LABELS, make_labelled_frame
from stance_sweep import Study, UserError

SPACE = '[space]\nhead = "linear"\nuse_unigram = true\nl2 = [0.1, 1]\nseed = [1, 2]'

pytestmark = pytest.mark.slow


@pytest.fixture
def posts(cli, small_corpus):
    """Run the study `a`, and return its posts: two targets, and ids that look like formulas."""
    posts = make_labelled_frame(small_corpus)
    posts = posts.assign(id="=" + posts.index.astype(str), target=["<b>", "war"] * 107)
    Path("data").mkdir()
    posts.assign(site=posts.index % 3).to_csv("data/train.csv", index=False)
    small_corpus.test[["id", "author", "text"]].to_csv("data/test.csv", index=False)
    Path("a.toml").write_text(SPACE)
    cli("run", "data", "--space", "a.toml", "--trials", 4, "--study", "a")
    return posts


def test_out_of_fold_outputs_agree_with_selection(cli, posts):
    selection = cli("confirm", "--json")
    for path in ("o.csv", "o.jsonl", "o.parquet"):
        cli("predictions", "--out", path)
        assert cli("score", "data/train.csv", path, "--json")["f_avg"] == selection["expected"]
    table = pd.read_csv("o.csv")
    assert list(table) == ["id", "fold", "gold", "label", *(f"p_{name}" for name in LABELS)]
    assert table["id"].equals("'" + posts["id"])
    assert table.groupby(posts["author"])["fold"].nunique().max() == 1
    np.testing.assert_allclose(table.filter(like="p_").sum(axis=1), 1, atol=1e-5)

    cli("predictions", "--baseline", "--out", "b.csv")
    for second_system in ([], ["b.csv"]):
        systems = cli("compare", "a", *second_system, "--by", "site", "--json")["systems"]
        _, baseline = systems.values()
        assert baseline["score"] == selection["baseline"]
        assert baseline["gain_interval"] == pytest.approx(selection["gain_interval"])
        assert list(baseline["by"]) == ["0", "1", "2"]

    errors = cli("mistakes", "--all", "--json")
    assert len(errors) == (table["gold"] != table["label"]).sum() > len(Study().mistakes()) > 0
    assert posts.set_index("id").loc[errors[0]["id"], "text"] == errors[0]["text"]
    leaderboard = cli("top")
    assert " ± " in leaderboard
    assert "seed=" not in leaderboard
    paragraph = cli("methods")
    for fact in (f"{selection['expected']:.3f} on 214 posts", "4 configurations", "by author"):
        assert fact in paragraph
    assert "graph" not in paragraph


def test_report_with_model_lists_label_errors_and_uncertain_posts(cli, posts):
    cli("fit", "data", "--out", "model")
    uncertain_posts = cli("label-next", "--model", "model", "--json")
    assert uncertain_posts == ss.label_next(Study()).to_dict("records")
    assert len(uncertain_posts) == 20
    cli("report", "--model", "model", "--out", "r.html")
    page = Path("r.html").read_text()
    for post_id in [uncertain_posts[0]["id"], *Study().mistakes()["id"]]:
        assert f"id <bdi>{post_id}</bdi>" in page
    assert "<b>" not in page
    assert "&lt;b&gt;" in page
    assert "Akiba" in page


def test_baseline_labels_every_test_post(cli, posts):
    cli("baseline", "--out", "b.tsv")
    assert len(Path("b.tsv").read_text().splitlines()) == 111


def test_compare_accepts_only_same_posts(cli, posts):
    first = Study()
    space = {"head": "linear", "use_chargrams": True}
    second = ss.sweep(posts.drop(columns="id")[::-1][:150], space, 1, study="b")
    assert ss.studies()["study"].tolist() == ["a", "b"]
    assert "stance-sweep compare" in cli("studies")
    table = ss.compare(first, second)
    assert table["rows"].tolist() == [150, 150]
    assert table["score"][1] == second.confirmation.expected
    assert ss.compare(first, posts[["id", "label"]][:40])["score"][1] == 1
    assert ss.compare(first, posts[["text", "target", "label"]][::-1])["score"][1] == 1
    invalid_predictions = {
        "ids or texts": posts[["text", "label"]].assign(text="another post"),
        "test posts": pd.DataFrame({"id": ["9"], "label": ["NONE"]}),
        "no id column": posts[["label"]][:40],
    }
    for message, predictions in invalid_predictions.items():
        with pytest.raises(UserError, match=message):
            ss.compare(first, predictions)
    assert "unknown study or file 'c'" in cli("compare", "a", "c", exit_code=2)


def test_changed_labels_fail_mistakes_but_not_report(cli, posts):
    posts.assign(label=np.roll(posts["label"], 1)).to_csv("data/train.csv", index=False)
    assert "has changed" in cli("mistakes", exit_code=2)
    cli("report", "--out", "r.html")
    assert "has changed" in Path("r.html").read_text()
