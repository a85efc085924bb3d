"""Skip-gram vectors trained on the corpus, deterministic across processes."""

import sys
from collections import Counter
from typing import Any

import numpy as np

from stance_sweep.features.word_vectors import NgramHasher, Subwords, WordVectors

# gensim's defaults (5 epochs from a rate of 0.025) suit millions of sentences, and leave the
# vectors of a few thousand tweets almost untrained. These were chosen on held-out folds.
LEARNING_RATE = 0.1
TOKEN_BUDGET = 1_000_000  # over all epochs, so that a larger corpus gets fewer of them
MIN_EPOCHS = 2
MAX_EPOCHS = 15
WINDOW = 5
# A word seen once is treated as unseen, so training rows have unseen words as held-out rows do.
MIN_COUNT = 2
# fastText's own 2,000,000 buckets would take 2.4 GB at 300 dimensions.
HASHER = NgramHasher(min_length=3, max_length=6, bucket_count=200_000, lower_case=True)


def train_word2vec(documents: list[list[str]], size: int) -> WordVectors:
    from gensim.models import Word2Vec

    if not any(documents):
        return _make_empty_vectors(size)
    trained = Word2Vec(**_build_gensim_arguments(documents, size)).wv
    return WordVectors(trained.index_to_key, trained.vectors)


def train_fasttext(documents: list[list[str]], size: int) -> WordVectors:
    from gensim.models import FastText

    if not any(documents):
        return _make_empty_vectors(size)
    trained = FastText(
        min_n=HASHER.min_length,
        max_n=HASHER.max_length,
        bucket=HASHER.bucket_count,
        **_build_gensim_arguments(documents, size),
    ).wv
    # The other buckets still hold their random initial values.
    buckets = np.unique(np.concatenate(trained.buckets_word)).astype(np.int64)
    subwords = Subwords(HASHER, buckets, trained.vectors_ngrams[buckets])
    return WordVectors(trained.index_to_key, trained.vectors, subwords)


def get_epoch_count(token_count: int) -> int:
    return min(max(round(TOKEN_BUDGET / token_count), MIN_EPOCHS), MAX_EPOCHS)


def _build_gensim_arguments(documents: list[list[str]], size: int) -> dict[str, Any]:
    sentences = [[sys.intern(token.lower()) for token in document] for document in documents]
    counts = Counter(token for sentence in sentences for token in sentence)
    return {
        "sentences": sentences,
        "vector_size": size,
        "sg": 1,
        "window": WINDOW,
        "alpha": LEARNING_RATE,
        "epochs": get_epoch_count(counts.total()),
        "min_count": min(MIN_COUNT, max(counts.values())),  # gensim rejects an empty vocabulary
        "seed": 1,
        "workers": 1,  # more threads would make the result non-deterministic
    }


def _make_empty_vectors(size: int) -> WordVectors:
    return WordVectors([], np.zeros((0, size), np.float32))
