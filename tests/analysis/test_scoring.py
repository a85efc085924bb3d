import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import f1_score

from builders import LABELS
from stance_sweep import UserError, score, score_table
from stance_sweep.analysis.system_scoring import score_systems
from stance_sweep.core.formatting import escape_formula
from stance_sweep.reporting.score_tables import build_score_tables


def make_gold(post_count, author_count=None):
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "id": [f"p{index}" for index in range(post_count)],
            "label": rng.choice(LABELS, post_count),
            "user_id": [f"u{index % (author_count or post_count)}" for index in range(post_count)],
            "Topic": rng.choice(["cats", "dogs"], post_count),
        }
    )


def make_predictions(gold, is_wrong):
    """Return the labels of `gold`, with another class where the mask `is_wrong` is true."""
    wrong_labels = gold["label"].map(dict(zip(LABELS, np.roll(LABELS, 1).tolist(), strict=True)))
    return pd.DataFrame({"id": gold["id"], "label": gold["label"].mask(is_wrong, wrong_labels)})


def test_score_by_group_uses_only_that_groups_rows():
    gold = make_gold(200)
    is_cats = gold["Topic"].eq("cats")
    predictions = make_predictions(gold, (gold.index % 3 == 0) & is_cats)
    expected = f1_score(gold["label"][is_cats], predictions["label"][is_cats], average="macro")
    result = score(gold, predictions[::-1], by="target")
    assert result["by"]["cats"]["macro_f1"] == pytest.approx(expected)
    assert result["by"]["cats"]["rows"] == is_cats.sum()
    assert result["by"]["dogs"]["f_avg"] == 1
    assert result["interval"][0] < result["f_avg"] < result["interval"][1]
    table = score_table(gold, predictions, by="topic", metric="macro_f1").set_index("group")
    assert table.loc["cats", "low"] < table.loc["cats", "score"] == pytest.approx(expected)
    with pytest.raises(UserError, match="Did you mean 'topic'"):
        score(gold, predictions, by="topik")


def test_score_with_authors_clusters_paired_test_by_author():
    gold = make_gold(200, author_count=10)
    systems = {"a": gold, "b": make_predictions(gold, gold["user_id"].eq("u0"))}
    by_author = score(gold, systems)
    without_authors = {name: table[["id", "label"]] for name, table in systems.items()}
    by_post = score(gold[["id", "label"]], without_authors)
    assert (by_author["unit"], by_post["unit"]) == ("author", "post")
    assert by_post["systems"]["b"]["p_value"] < 0.001
    assert by_author["systems"]["b"]["p_value"] > 0.2


@pytest.mark.slow
def test_score_table_p_values_are_calibrated_and_agree_with_intervals():
    gold = make_gold(240, author_count=60)
    rng = np.random.default_rng(0)
    systems = [make_predictions(gold, np.tile(rng.random(60) < 0.3, 4)) for _ in range(40)]
    p_values = pd.Series(
        score_table(gold, systems[start : start + 2])["p_value"][1] for start in range(0, 40, 2)
    )
    assert (p_values < 0.05).sum() <= 3
    assert 0.3 < p_values.mean() < 0.7
    table = score_table(gold, [systems[0], gold, *systems[1:4]], by="topic").dropna(subset="gain")
    is_significant = table["p_value"] < 0.05
    assert is_significant.equals(table["gain_low"] * table["gain_high"] > 0)
    assert 0 < is_significant.sum() < len(table)


@pytest.mark.parametrize("file_format", ["submission", "semeval", "csv", "jsonl", "parquet"])
def test_score_is_equal_for_every_file_format(file_format, tmp_path):
    gold = make_gold(30)
    gold.loc[:2, "id"] = ["=1+1", "@a", "-x"]
    predictions = make_predictions(gold, gold.index % 4 == 0)
    table = predictions.assign(
        p_AGAINST=0.5, Stance=gold["label"], tweet_id="7", site=gold["Topic"]
    )
    path = tmp_path / f"p.{file_format}"
    if file_format == "submission":
        predictions.to_csv(path := tmp_path / "p.tsv", sep="\t", header=False, index=False)
    elif file_format == "semeval":
        columns = {"ID": gold["id"], "Target": "t", "Tweet": "a, b", "Stance": predictions["label"]}
        pd.DataFrame(columns).to_csv(path := tmp_path / "p.txt", sep="\t", index=False)
    elif file_format == "csv":
        table.map(escape_formula).to_csv(path, index=False)
    elif file_format == "jsonl":
        table.to_json(path, orient="records", lines=True)
    else:
        table.to_parquet(path)
    assert score(gold[::-1], path)["accuracy"] == 22 / 30
    if file_format not in ("submission", "semeval"):
        assert score(gold, path, by="site")["by"] == score(gold, path, by="topic")["by"]


def test_score_reads_tab_separated_gold_with_space_in_column_name(tmp_path):
    path = tmp_path / "gold.txt"
    path.write_text("ID\tTweet\tStance\tOpinion towards\n1\ta b c\tNONE\tme\n")
    predictions = pd.DataFrame({"id": [1], "label": ["NONE"]})
    assert score(path, predictions, by="opinion towards")["by"]["me"]["accuracy"] == 1


def test_score_with_gold_and_prediction_columns_reads_predictions():
    gold = make_gold(8)
    predictions = make_predictions(gold, gold.index < 2)
    assert score(gold, gold.assign(prediction=predictions["label"]))["accuracy"] == 0.75
    assert score(gold, predictions.assign(gold=gold["label"]))["accuracy"] == 0.75


def test_score_with_partial_gold_requires_ids():
    gold = make_gold(20)
    predictions = make_predictions(gold, gold.index >= 10)
    for partial_gold in (gold[5:15], gold.assign(label=gold["label"][5:15])):
        result = score(partial_gold, predictions)
        assert (result["rows"], result["unscored"], result["accuracy"]) == (10, 10, 0.5)
    with pytest.raises(UserError, match="no id column"):
        score(gold[5:15][["label"]], predictions[["label"]])


def test_score_with_data_directory_resamples_its_test_authors(small_data, small_corpus):
    result = score(small_data, small_corpus.test[["id"]].assign(label="NONE"))
    assert (result["unit"], result["units"]) == ("author", small_corpus.test["author"].nunique())


def test_build_score_tables_escapes_names_and_notes_unpredicted_class():
    gold = make_gold(60).replace("cats", "[50% & _cats_]")
    systems = {"my_model": gold.replace("AGAINST", "NONE"), "b": gold}
    [table] = build_score_tables(score_systems(gold, systems, "topic", None), single_table=True)
    assert r"{[}50\% \& \_cats\_] & " in table.to_latex()
    assert r"1.000 $\pm$ 0.000" in table.to_latex()
    assert r"| \[50% & \_cats\_\] |" in table.to_markdown()
    assert "For dogs, my_model never predicts AGAINST" in table.to_markdown()
    assert "Over all posts, my_model is worse than b." in table.notes
