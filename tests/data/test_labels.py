"""Class inference, and columns that leak the label."""

import numpy as np
import pandas as pd
import pytest

from data.samples import read_labels, write_files
from stance_sweep.core.classes import STANCES, Classes
from stance_sweep.core.errors import UserError
from stance_sweep.data.readers.label_sets import read_predictions
from stance_sweep.data.readers.load import build_corpus_from_frame, load_corpus
from stance_sweep.data.readers.schema import normalize_label
from stance_sweep.data.validation import validate_corpus


def make_csv(labels):
    return "text,label\n" + "".join(f"post {n},{label}\n" for n, label in enumerate(labels))


def load_with_labels(directory, labels, manifest="", **files):
    return load_corpus(
        write_files(directory, {"train.csv": make_csv(labels), "dataset.toml": manifest, **files})
    )


@pytest.mark.parametrize(
    ("labels", "names", "indices"),
    [
        ("pro,Anti", STANCES.names, [1, 0]),
        ("support,deny,query,comment", ("comment", "deny", "query", "support"), [3, 1, 2, 0]),
        ("not sure,Not  Sure,Not Sure,Not Sure,agree", ("agree", "Not Sure"), [1, 1, 1, 1, 0]),
        ("1,-1,0", ("-1", "0", "1"), [2, 0, 1]),
        ("Unfavorable,Favorable,Neutral", ("Favorable", "Neutral", "Unfavorable"), [2, 0, 1]),
    ],
)
def test_infer_classes_from_labels(labels, names, indices, tmp_path):
    corpus = load_with_labels(tmp_path, labels.split(","))
    assert (corpus.classes.names, corpus.labels.tolist()) == (names, indices)
    assert any("used as they are" in warning for warning in corpus.warnings) == (
        names != STANCES.names
    )
    assert tuple(validate_corpus(corpus).label_counts) == names


@pytest.mark.parametrize(
    ("expected", "spellings"),
    [
        ("0", "0E-01 0E-10 -0.0 0,00 0e+00"),
        ("1", "+1 1. 1,0 10E-01 1.000000000000000000e+00"),
        ("-0.5", "-0.50 \u22120,5 -5.0E-01"),
        ("10", "10.0 1e1 1.0E+01"),
    ],
)
def test_normalize_label_compares_numbers_by_value(expected, spellings):
    assert set(map(normalize_label, spellings.split())) == {expected}


@pytest.mark.parametrize("label", ["01", "100", "1,000", "1.2.0", "1e999999999", "inf"])
def test_normalize_label_keeps_codes(label):
    assert normalize_label(label) == label


def test_infer_classes_spans_train_and_dev(tmp_path):
    corpus = load_with_labels(
        tmp_path, "bc", **{"dev.csv": make_csv("aC"), "test.csv": make_csv("cd")}
    )
    assert (corpus.classes.names, corpus.labels.tolist()) == (("a", "b", "C"), [1, 2, 0, 2])
    gold, classes = read_labels(tmp_path)
    assert (classes.names, gold["label"].tolist()) == (("a", "b", "C", "d"), [2, 3])


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["agains", "FAVOR", "NONE"], 'agains = "AGAINST"'),
        (["AGAINST", "FAVOR"] * 3 + ["unfavor"], 'unfavor = "skip"'),
        (["AGAINST", "FAVOR", "unrelated"], "Declare them as classes"),
        (["yes", "no", ""], '"" = "skip"'),
        (["yes", "Yes"], "only one class"),
        (range(51), "51 different values.*limit is 50"),
    ],
)
def test_load_corpus_rejects_invalid_labels(labels, message, tmp_path):
    with pytest.raises(UserError, match=message):
        load_with_labels(tmp_path, labels)


@pytest.mark.parametrize("outliers", [["10"], ["0.5"], ["Total"], ["#DIV/0!"] * 3, ["#REF!"] * 3])
def test_load_corpus_rejects_totals_and_spreadsheet_errors(outliers, tmp_path):
    labels = [0, 1] * 10 + outliers
    with pytest.raises(UserError, match=f"line 22: .* none of 0, 1: '{outliers[0]}'"):
        load_with_labels(tmp_path, labels)
    assert len(load_with_labels(tmp_path, labels, f"classes = {[0, 1, outliers[0]]}").classes) == 3


@pytest.mark.parametrize("rare", [["2"], ["-1"], ["9", "9"], ["unsure", "unsure"]])
def test_load_corpus_keeps_rare_class_among_codes(rare, tmp_path):
    assert set(load_with_labels(tmp_path, [0, 1] * 10 + rare).classes.names) == {"0", "1", rare[0]}


def test_load_corpus_applies_declared_classes_and_skip(tmp_path):
    manifest = 'classes = ["FAVOR", "AGAINST", "agains"]\n[labels]\nx = "agains"\n"?" = "skip"'
    corpus = load_with_labels(tmp_path, ["against", "?", "favour", "agains", "X"], manifest)
    assert corpus.classes.names == ("FAVOR", "AGAINST", "agains")
    assert corpus.train[["id", "label"]].to_numpy().tolist() == [
        ["1", 1],
        ["3", 0],
        ["4", 2],
        ["5", 2],
    ]


def test_read_predictions_appends_new_classes(tmp_path):
    file = write_files(tmp_path, {"run.tsv": "ab\tquery\ncd\tsupport\n"}) / "run.tsv"
    predictions = read_predictions(file, Classes(("Support", "deny")))
    assert predictions.classes.names == ("Support", "deny", "query")
    assert predictions.rows.to_numpy().tolist() == [["ab", 2], ["cd", 0]]
    with pytest.raises(UserError, match="'query'"):
        read_predictions(file, STANCES)


def make_frame(count=300):
    labels = np.random.default_rng(0).integers(3, size=count)
    return pd.DataFrame({"text": [f"post {n}" for n in range(count)], "label": labels})


@pytest.mark.parametrize("noisy_count", [0, 1, 20])
@pytest.mark.parametrize("column", ["target", "created_at", "retweet_count"])
def test_leaking_column_is_cleared(column, noisy_count):
    frame = make_frame()
    code = (frame["label"] + (frame.index < noisy_count)) % 3
    offsets = code * 1000 + frame.index
    values = {
        "target": code,
        "retweet_count": offsets,
        "created_at": pd.Timestamp(2020, 1, 1) + pd.to_timedelta(offsets, "h"),
    }
    corpus = build_corpus_from_frame(frame.assign(**{column: values[column]}))
    assert column not in corpus.available_inputs
    assert f"The {column} column leaks the label" in corpus.warnings[-1]


def test_non_leaking_columns_are_kept():
    frame = make_frame().sort_values("label")
    author = np.arange(300) // 5
    frame = frame.assign(
        label=author % 3,
        user=author,
        emoji=[chr(0x1F400 + number) for number in author],
        target=[f"claim {n}" for n in range(300)],
        retweet_count=author * 7,
    )
    corpus = build_corpus_from_frame(frame)
    assert {"target", "bio_emoji", "retweet_count"} <= corpus.available_inputs
    assert "Each author has one label" in "".join(validate_corpus(corpus).format_lines())


def test_validate_corpus_counts_unseen_targets(tmp_path):
    files = {
        "train.csv": "text,target,label\na,The Tram,pro\nb,The Tram,con\n",
        "test.csv": "text,target\nc,the  tram\nd,Bus\ne,bus\nf,\n",
    }
    report = validate_corpus(load_corpus(write_files(tmp_path, files)))
    assert (report.unseen_target_count, report.test_rows_with_unseen_target) == (1, 2)
