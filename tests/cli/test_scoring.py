from pathlib import Path

import pytest

GOLD_CSV = "text,label\na,AGAINST\nb,FAVOR\nc,NONE\n"


def test_score_matches_predictions_by_id(cli):
    Path("gold.csv").write_text(GOLD_CSV)
    Path("p.tsv").write_text("3\tFAVOR\n2\tFAVOR\n1\tAGAINST\n")
    assert cli("score", "gold.csv", "p.tsv", "--json")["f_avg"] == pytest.approx((1 + 2 / 3) / 2)


def test_score_with_missing_prediction_names_its_id(cli):
    Path("gold.csv").write_text(GOLD_CSV)
    Path("p.tsv").write_text("1\tAGAINST\n2\tFAVOR\n")
    assert "'3'" in cli("score", "gold.csv", "p.tsv", exit_code=2)


def test_score_with_split_column_uses_only_test_rows(cli):
    Path("all.csv").write_text("text,label,split\na,AGAINST,train\nb,FAVOR,train\nc,NONE,test\n")
    Path("p.tsv").write_text("1\tAGAINST\n2\tFAVOR\n3\tFAVOR\n")
    scores = cli("score", "all.csv", "p.tsv", "--json")
    assert (scores["accuracy"], scores["rows"], scores["unscored"]) == (0, 1, 2)
