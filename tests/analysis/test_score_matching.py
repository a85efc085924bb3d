"""Which files `score` takes for gold, and how it pairs their rows with the predictions'."""

import shutil

import pandas as pd
import pytest

from builders import LABELS
from stance_sweep import UserError, score
from stance_sweep.core.output_files import OutputFile
from stance_sweep.reporting.prediction_files import write_predictions


@pytest.fixture
def posts():
    rows = [(f"p{index}", f"post number {index}", LABELS[index % 3]) for index in range(12)]
    return pd.DataFrame(rows, columns=["id", "text", "label"])


@pytest.fixture
def data_directory(tmp_path, posts):
    (directory := tmp_path / "data").mkdir()
    for name in ("train.csv", "test.csv"):
        posts.to_csv(directory / name, index=False)
    return directory


def save_predictions(table, path):
    write_predictions(table, OutputFile(path, "predict"))
    return path


@pytest.mark.parametrize("name", ["test_labels.csv", "gold.tsv", "test_scored.csv"])
def test_score_ignores_predictions_named_like_gold(data_directory, posts, name):
    path = save_predictions(posts.assign(label="NONE"), data_directory / name)
    assert score(data_directory, path)["accuracy"] == pytest.approx(1 / 3)
    with pytest.raises(UserError, match="not gold labels"):
        score(path, path)


def test_score_rejects_copied_predictions_as_gold(data_directory, posts, tmp_path):
    submission = save_predictions(posts, tmp_path / "out.tsv")
    shutil.copy(submission, data_directory / "gold.tsv")
    table = posts.assign(**{f"p_{name}": 1 / 3 for name in LABELS})
    for gold in (data_directory, table):
        with pytest.raises(UserError, match="not gold labels"):
            score(gold, submission)


def test_score_maps_only_predictions_that_are_not_class_names(data_directory, posts):
    (data_directory / "dataset.toml").write_text(
        '[labels]\nFAVOR = "AGAINST"\nAGAINST = "FAVOR"\nunrelated = "NONE"'
    )
    class_names = posts.replace({"FAVOR": "AGAINST", "AGAINST": "FAVOR"})
    for table in (class_names, posts.replace("NONE", "unrelated")):
        table.to_csv(path := data_directory / "predictions.csv", index=False)
        assert score(data_directory, path)["accuracy"] == 1


@pytest.mark.parametrize("gold_columns", [["text", "label"], ["id", "text", "label"]])
@pytest.mark.parametrize("has_row_numbers", [False, True])
def test_score_matches_rows_without_ids_by_text(posts, gold_columns, has_row_numbers):
    predictions = posts[::-1].drop(columns="id").assign(site=["a"] * 4 + ["b"] * 8)
    if has_row_numbers:
        predictions["id"] = range(1, 13)
    result = score(posts[gold_columns][:9], predictions, by="site")
    assert (result["accuracy"], result["unscored"], result["by"]["a"]["rows"]) == (1, 3, 1)


def test_score_matches_a_submission_through_the_test_files_texts(data_directory, posts):
    posts[["text"]].to_csv(data_directory / "test.csv", index=False)
    posts[["text", "label"]][::-1].to_csv(data_directory / "gold.csv", index=False)
    submission = posts[["label"]].assign(id=range(1, 13))
    assert score(data_directory, submission)["accuracy"] == 1


def test_score_distinguishes_repeated_texts_by_target_or_position():
    gold = pd.DataFrame({"text": ["same", "same", "other"], "target": list("aba"), "label": LABELS})
    assert score(gold, gold.iloc[[1, 0, 2]])["accuracy"] == 1
    without_targets = gold.drop(columns="target")
    assert score(without_targets, without_targets)["accuracy"] == 1
    with pytest.raises(UserError, match="two labels"):
        score(without_targets, without_targets[::-1])


def test_score_rejects_other_texts_only_without_ids(posts):
    translated = posts.assign(text="translation of " + posts["text"])
    assert score(posts, translated)["accuracy"] == 1
    with pytest.raises(UserError, match="lacks 12 of the texts"):
        score(posts.drop(columns="id"), translated.drop(columns="id"))


def test_score_rejects_disjoint_label_sets(posts):
    predictions = posts.assign(label=[0, 1, 2] * 4)
    with pytest.raises(UserError, match="none in common"):
        score(posts.assign(label=-1), predictions)
    assert score(posts.assign(label=["0.0", "1.0", "2.0"] * 4), predictions)["accuracy"] == 1
    assert score(posts.assign(label="FAVOR"), posts.assign(label="NONE"))["accuracy"] == 0


def test_score_skips_only_unpredicted_posts_without_text(posts):
    predictions = posts.assign(label=posts["label"].mask(posts.index < 2))
    gold = posts.assign(text=posts["text"].mask(posts.index < 2, ""))
    assert score(gold, predictions)["rows"] == 10
    with pytest.raises(UserError, match="lacks 2"):
        score(posts, predictions)


def test_score_rejects_gold_whose_ids_are_all_unknown(data_directory, posts):
    posts[["label"]].assign(id="x" + posts["id"]).to_csv(data_directory / "gold.csv", index=False)
    with pytest.raises(UserError, match="lacks 12"):
        score(data_directory, posts)


def test_score_resamples_groups_together_with_authors():
    index = pd.RangeIndex(240)
    gold = pd.DataFrame({"id": index, "label": "FAVOR", "thread_id": index // 6})
    by_thread = score(gold, gold)
    assert (by_thread["unit"], by_thread["units"]) == ("group", 40)
    # Each author posts in two threads.
    gold["author"] = (index // 12).astype(str) + "-" + (index % 6).astype(str)
    assert score(gold, gold)["units"] == 20
