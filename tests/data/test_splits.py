from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from builders import LABELS
from stance_sweep.core.errors import UserError
from stance_sweep.data.readers.load import build_corpus_from_frame
from stance_sweep.data.splits import Splitter


def make_posts(row_count=600, author_count=200):
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "text": [f"text {number}" for number in range(row_count)],
            "user": rng.integers(author_count, size=row_count).astype(str),
            "label": rng.choice(LABELS, row_count, p=[0.6, 0.3, 0.1]),
            "target": rng.choice(["tax", "war"], row_count, p=[0.8, 0.2]),
        }
    )


def make_folds(corpus, fold_count, seed):
    return Splitter("author", seed, fold_count).create_splits(corpus).folds


def make_validation_split(corpus, method, seed):
    return Splitter(method, seed).create_splits(corpus).validation


def find_shared_values(corpus, split, column):
    values = corpus.train[column].str.lower()
    return set(values[split.train_indices]) & set(values[split.validation_indices]) - {""}


def test_folds_are_stratified_by_label_and_target():
    corpus = build_corpus_from_frame(make_posts())
    totals = corpus.train.value_counts(["label", "target"])
    for split in make_folds(corpus, 5, seed=0):
        validation = corpus.train.iloc[split.validation_indices].value_counts(["label", "target"])
        assert (validation - totals / 5).abs().max(skipna=False) <= 3
        assert sorted([*split.train_indices, *split.validation_indices]) == list(range(600))


def test_splits_depend_on_seed():
    corpus = build_corpus_from_frame(make_posts())
    validation = make_validation_split(corpus, "author", 3).validation_indices
    np.testing.assert_array_equal(validation, make_folds(corpus, 5, 3)[0].validation_indices)
    assert validation.dtype == np.int64
    assert (
        len(
            np.intersect1d(
                validation, make_validation_split(corpus, "author", 4).validation_indices
            )
        )
        < len(validation) / 2
    )


def test_tweet_split_separates_duplicates_but_not_authors():
    frame = make_posts()
    corpus = build_corpus_from_frame(
        pd.concat([frame, frame.assign(text=frame["text"].str.upper())])
    )
    split = make_validation_split(corpus, "tweet", 0)
    assert find_shared_values(corpus, split, "author")
    assert not find_shared_values(corpus, split, "text")
    assert len(split.validation_indices) == pytest.approx(240, abs=6)


def test_group_ids_link_authors_through_duplicates():
    frame = make_posts(author_count=600)
    frame.loc[:4, ["user", "text"]] = [["a", "x"], ["b", "X"], ["b", "y"], ["nan", "p"], ["", "q"]]
    group_ids = Splitter().create_splits(build_corpus_from_frame(frame)).group_ids
    assert group_ids[0] == group_ids[1] == group_ids[2]
    assert len({group_ids[2], group_ids[3], group_ids[4]}) == 3


def test_folds_stay_balanced_with_viral_text():
    frame = make_posts()
    frame.loc[::4, "text"] = "the slogan"
    corpus = build_corpus_from_frame(frame)
    for split in make_folds(corpus, 5, 0):
        assert len(split.validation_indices) == pytest.approx(120, abs=10)
        assert len(split.train_indices) > 330
        assert not find_shared_values(corpus, split, "text") | find_shared_values(
            corpus, split, "author"
        )


@pytest.mark.parametrize("seed", range(8))
def test_validation_split_excludes_dominant_author(seed):
    frame = make_posts()
    frame.loc[:299, "user"] = "prolific"
    assert (
        len(
            make_validation_split(build_corpus_from_frame(frame), "author", seed).validation_indices
        )
        < 130
    )


def test_splits_never_train_on_dev_texts():
    frame = make_posts()
    frame.loc[0, "text"] = "TEXT 599"
    corpus = build_corpus_from_frame(frame)
    corpus = replace(corpus, train=corpus.train.assign(dev=np.arange(600) >= 500))
    split = make_validation_split(corpus, "dev", 0)
    assert (split.train_indices.tolist(), split.validation_indices.tolist()) == (
        [*range(1, 500)],
        [*range(500, 600)],
    )
    for other in [make_validation_split(corpus, "tweet", 0), *make_folds(corpus, 3, 0)]:
        assert set(other.train_indices) <= set(split.train_indices)


@pytest.mark.parametrize(
    ("frame", "method", "message"),
    [
        (make_posts(author_count=3), "author", "only 3 groups"),
        (make_posts().assign(label="FAVOR"), "tweet", "needs two labels"),
        (make_posts().assign(target="one"), "target", "two targets"),
        (make_posts(), "dev", "no dev file"),
        (make_posts(), "autor", "Did you mean 'author'"),
    ],
)
def test_create_splits_rejects_impossible_method(frame, method, message):
    with pytest.raises(UserError, match=message):
        make_validation_split(build_corpus_from_frame(frame), method, 0)


@pytest.mark.slow
@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(st.integers(80, 2000), st.integers(20, 200), st.integers(0, 99), st.integers(2, 6))
def test_folds_share_no_text_or_author(text_count, author_count, seed, fold_count):
    frame = make_posts(150, author_count)
    frame["text"] = np.random.default_rng(seed).integers(text_count, size=150).astype(str)
    frame.loc[::7, "user"] = ""
    corpus = build_corpus_from_frame(frame)
    splits = make_folds(corpus, fold_count, seed)
    assert sorted(np.concatenate([split.validation_indices for split in splits])) == list(
        range(150)
    )
    for split in splits:
        assert not find_shared_values(corpus, split, "text") | find_shared_values(
            corpus, split, "author"
        )
