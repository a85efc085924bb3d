import numpy as np
import pandas as pd
import pytest

from builders import LABELS
from stance_sweep.analysis.label_errors import find_label_errors, select_uncertain_posts
from stance_sweep.data.corpus import Corpus


def make_posts(texts, **columns):
    ids = [str(index) for index in range(len(texts))]
    return pd.DataFrame({"id": ids, "text": texts, "author": "", "target": ""} | columns)


def select_posts(training_labels, k):
    """Select among posts of increasing margin, given 10 labelled authors with 2 posts each."""
    texts = ["RT @x: known post!", "one", "One.", "two", "three", "four", "confident"]
    posts = make_posts(texts, author=["a", "b", "c", "b", "u0", "d", "e"])
    first_class = np.array([0.5, 0.51, 0.52, 0.53, 0.55, 0.6, 0.9])
    probabilities = np.column_stack([first_class, 1 - first_class, np.zeros(len(texts))])
    authors = [f"u{index // 2}" for index in range(20)]
    labelled = make_posts(["known post"] * 20, author=authors, label=training_labels)
    return select_uncertain_posts(posts, probabilities, Corpus("c", labelled), k)


@pytest.mark.parametrize(
    ("include_uncertain", "expected"), [(False, ["d", "c"]), (True, ["d", "c", "e"])]
)
def test_find_label_errors_sorts_by_gold_probability(include_uncertain, expected):
    probabilities = np.array([[8, 1, 1], [1, 8, 1], [1, 8.5, 0.5], [0.1, 9, 0.9], [3, 6, 1]]) / 10
    posts = make_posts(list("abcde"), label=[0, 1, 0, 0, 0])
    errors = find_label_errors(posts, probabilities, LABELS, include_uncertain)
    assert errors["text"].tolist() == expected


def test_select_uncertain_posts_excludes_near_duplicates():
    assert select_posts([0, 1] * 10, 3)["text"].tolist() == ["one", "two", "three"]


def test_select_uncertain_posts_with_one_label_per_author_excludes_repeated_authors():
    selected = select_posts([0, 0, 1, 1] * 5, 2)
    assert selected["text"].tolist() == ["one", "four"]
    assert selected.loc[1, ["label", "or", "margin"]].tolist() == [*LABELS[:2], pytest.approx(0.2)]
