from collections import Counter

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer

from stance_sweep.features.blocks import BLOCKS, fit_block, transform_block, unpack_sparse
from stance_sweep.features.term_counts import Ngrams, count_terms


class Posts:
    def __init__(self, **columns):
        self.table = pd.DataFrame(columns)

    def words(self):
        return [text.lower().split() for text in self.table["text"]]


def compute_scaled_rows(name, posts):
    block = BLOCKS[name]
    measurements = block.measure_posts(posts, is_training=True)
    row_indices = np.arange(len(posts.table))[::2]
    state = fit_block(block, measurements, row_indices)
    return unpack_sparse(transform_block(block, state, measurements))[row_indices]


def list_ngrams(symbols, min_length, max_length):
    sizes = range(min_length, max_length + 1)
    return [
        symbols[start : start + size] for size in sizes for start in range(len(symbols) - size + 1)
    ]


def list_word_chargrams(text, *sizes):
    return [ngram for word in text.lower().split() for ngram in list_ngrams(f" {word} ", *sizes)]


WORD_OPTIONS = {"token_pattern": r"\S+", "min_df": 2}
REFERENCE_VECTORIZERS = {
    "unigram": CountVectorizer(binary=True, **WORD_OPTIONS),
    "ngrams": CountVectorizer(binary=True, ngram_range=(1, 3), **WORD_OPTIONS),
    "tfidf_unigram": TfidfVectorizer(sublinear_tf=True, **WORD_OPTIONS),
    "chargrams": CountVectorizer(binary=True, analyzer="char", ngram_range=(2, 5), min_df=2),
    "tfidf_chargrams": TfidfVectorizer(
        sublinear_tf=True, analyzer=lambda text: list_word_chargrams(text, 2, 5), min_df=2
    ),
    "hashtags": CountVectorizer(binary=True, token_pattern=r"#\w+", min_df=2),
}


@pytest.mark.parametrize("name", REFERENCE_VECTORIZERS)
def test_term_blocks_equal_scikit_learn(name, small_corpus):
    texts = small_corpus.train["text"]
    block = BLOCKS[name]
    state = block.fit(block.measure_posts(Posts(text=texts), True), np.arange(150))
    actual = block.transform(state, block.measure_posts(Posts(text=texts[150:])))
    expected = REFERENCE_VECTORIZERS[name].fit(texts[:150]).transform(texts[150:])
    np.testing.assert_allclose(actual.toarray(), expected.toarray(), atol=1e-6)


@pytest.mark.parametrize("min_post_count", [1, 2])
@pytest.mark.parametrize("is_word_level", [False, True])
def test_count_terms_equals_explicit_ngram_counts(is_word_level, min_post_count, monkeypatch):
    monkeypatch.setattr("stance_sweep.features.term_counts._CHUNK_SIZE", 301)
    texts = ["", "a", "a" * 70_000, "a " * 300, "né \U0001f600\0\ud800 a a", "\U0001f600\0 né", ""]
    posts = [text.split() for text in texts] if is_word_level else texts
    separator = " " if is_word_level else ""
    counters = [Counter(map(separator.join, list_ngrams(post, 1, 3))) for post in posts]
    expected = sorted(
        term
        for term in set().union(*counters)
        if sum(term in counter for counter in counters) >= min_post_count
    )
    for documents in (Ngrams(posts, 1, 3), (post.elements() for post in counters)):
        terms, counts = count_terms(documents, min_post_count)
        assert terms == expected
        assert counts.toarray().tolist() == [[post[term] for term in terms] for post in counters]


def test_number_blocks_follow_shared_task_definitions():
    posts = Posts(text=["No, no!! #a #b ok?"])
    counts = {
        name: np.expm1(BLOCKS[name].numbers(posts)).ravel()
        for name in ("punctuation", "length", "hashtag_count")
    }
    assert counts["punctuation"] == pytest.approx([2, 1, 0, 1, 0, 4])
    assert counts["length"] == pytest.approx([18, 14 / 5, 5])
    assert counts["hashtag_count"] == pytest.approx([2])


def test_created_at_block_yields_hour_and_weekday():
    posts = Posts(created_at=pd.to_datetime(["2019-11-20 14:00:00", None]))
    assert list(BLOCKS["created_at"].terms(posts)) == [["hour 14", "day 2"], []]


@pytest.mark.parametrize("name", ["chargrams", "length", "retweet_count", "created_at"])
def test_fit_block_scales_training_rows_to_unit_variance(name, small_corpus):
    rows = compute_scaled_rows(name, Posts(**small_corpus.train))
    assert rows.toarray().var(0).sum() == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("name", ["hashtags", "unigram", "ngrams", "tfidf_chargrams", "length"])
def test_block_is_zero_for_empty_texts(name):
    assert not compute_scaled_rows(name, Posts(text=["", ""])).nnz
