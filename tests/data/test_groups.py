from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from builders import LABELS
from stance_sweep import load_data, sweep
from stance_sweep.data.splits import DataSplits, Splitter
from stance_sweep.data.validation import validate_corpus

ROW_COUNT = 600


def make_posts(thread_count=40, author_count=450):
    """Return synthetic posts whose words identify the thread, with one random label per thread."""
    rng = np.random.default_rng(0)
    threads = np.arange(ROW_COUNT) * thread_count // ROW_COUNT
    return pd.DataFrame(
        {
            "text": [f"post{row} topic{thread}" for row, thread in enumerate(threads)],
            "thread_id": [f"thread{thread}" for thread in threads],
            "user_id": [f"user{user}" for user in rng.integers(author_count, size=ROW_COUNT)],
            "target": [f"target{target}" for target in (np.arange(ROW_COUNT) + 7) // 130],
            "label": rng.choice(LABELS, thread_count)[threads],
        }
    )


def load_with_dev_rows(posts, is_dev):
    corpus = load_data(posts)
    return replace(corpus, train=corpus.train.assign(dev=is_dev))


def has_overlap(column, splits):
    return any(
        set(column[split.train_indices]) & set(column[split.validation_indices]) - {""}
        for split in splits
    )


@pytest.mark.parametrize("method", ["author", "tweet", "target", "dev"])
def test_splits_separate_groups_and_authors(method):
    posts = make_posts()
    posts.loc[::11, "thread_id"] = ""
    corpus = load_with_dev_rows(posts, np.arange(ROW_COUNT) >= 500)
    data_splits = DataSplits.from_dict(Splitter(method).create_splits(corpus).to_dict())
    splits = [data_splits.validation, *data_splits.folds]
    assert not has_overlap(posts["thread_id"], splits)
    assert not has_overlap(posts["user_id"], data_splits.folds)
    assert has_overlap(posts["user_id"], [data_splits.validation]) == (method == "tweet")
    assert min(len(split.train_indices) for split in splits) > 250


def test_splits_use_part_of_dev_when_it_spans_all_groups():
    posts = make_posts()
    corpus = load_with_dev_rows(posts, np.arange(ROW_COUNT) % 5 == 0)
    split = Splitter("dev").create_splits(corpus).validation
    assert not has_overlap(posts["thread_id"], [split])
    assert corpus.train["dev"][split.validation_indices].all() and len(split.train_indices) > 300


def test_splits_group_by_author_when_groups_are_small():
    posts = make_posts(thread_count=400, author_count=20)
    data_splits = Splitter().create_splits(load_data(posts))
    assert data_splits.group_type == "author"
    assert not any(has_overlap(posts[name], data_splits.folds) for name in ("thread_id", "user_id"))


def test_splits_separate_only_groups_when_authors_span_all():
    posts = make_posts(thread_count=10, author_count=8)
    corpus = load_data(posts)
    assert not has_overlap(posts["thread_id"], Splitter().create_splits(corpus).folds)
    assert "separate groups but not authors" in " ".join(validate_corpus(corpus).warnings)


@pytest.mark.parametrize(("thread_count", "fold_count"), [(1, 5), (3, 3)])
def test_splits_reduce_fold_count_with_few_groups(thread_count, fold_count):
    posts = make_posts(thread_count).assign(label=LABELS * (ROW_COUNT // 3))
    assert len(Splitter().create_splits(load_data(posts)).folds) == fold_count


def test_validate_corpus_warns_when_groups_cannot_be_separated():
    posts = make_posts(2).assign(label=np.repeat(LABELS[:2], ROW_COUNT // 2))
    assert "groups cross the folds" in " ".join(validate_corpus(load_data(posts)).warnings)


@pytest.mark.slow
def test_estimated_score_is_near_chance_with_random_thread_labels(workspace):
    corpus = load_data(make_posts().drop(columns=["user_id", "target"]))
    study = sweep(corpus, {"head": "linear", "use_unigram": True}, 1, workspace=workspace)
    assert study.confirmation.expected < 0.5
    assert study.record.group_type == "group" and validate_corpus(corpus).group_count == 40
    assert len(np.unique(study.load_out_of_fold_posts().labelled_rows.group_ids)) == 40
