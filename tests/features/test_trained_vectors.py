import json
import os
import subprocess
import sys

import numpy as np
import pytest

from stance_sweep.core.arrays import compute_digest
from stance_sweep.features.trained_vectors import get_epoch_count, train_fasttext, train_word2vec

TRAINERS = [train_word2vec, train_fasttext]
SEA = ["sardina", "acciuga", "tonno", "merluzzo", "orata", "spigola"]
TOWN = ["piazza", "comizio", "corteo", "sindaco", "partito", "voto"]


@pytest.fixture(scope="module")
def documents():
    rng = np.random.default_rng(0)
    return [rng.choice(topic, 8).tolist() for _ in range(150) for topic in (SEA, TOWN)]


def compute_cosines(vectors, left, right):
    a, b = (vectors.look_up_tokens(words) - vectors.vectors.mean(0) for words in (left, right))
    return a @ b.T / np.outer(np.linalg.norm(a, axis=1), np.linalg.norm(b, axis=1))


@pytest.mark.parametrize("train", TRAINERS)
def test_trainers_cluster_words_by_topic(train, documents):
    vectors = train(documents, 12)
    assert vectors.vectors.shape == (12, 12)
    assert (
        compute_cosines(vectors, SEA, SEA).min() > compute_cosines(vectors, SEA, TOWN).max() + 0.5
    )


def test_train_fasttext_embeds_an_unseen_word_from_subwords(documents):
    vectors = train_fasttext(documents, 12)
    assert (
        compute_cosines(vectors, ["Merluzzi"], SEA).min()
        > compute_cosines(vectors, ["Merluzzi"], TOWN).max()
    )
    assert not vectors.look_up_tokens(["qqqq"]).any()
    expected_buckets = {
        bucket for word in SEA + TOWN for bucket in vectors.subwords.hasher.hash_word(word)
    }
    assert vectors.subwords.buckets.tolist() == sorted(expected_buckets)


@pytest.mark.parametrize("train", TRAINERS)
def test_trainers_fold_case_and_drop_singletons(train):
    assert train([["Roma", "ROMA", "bella"]], 4).words == ["roma"]


@pytest.mark.parametrize("train", TRAINERS)
@pytest.mark.parametrize("tiny_documents", [[], [[], []], [["a"]], [["a"], [], ["b"]]])
def test_trainers_accept_empty_and_tiny_corpora(train, tiny_documents):
    matrix = train(tiny_documents, 5).look_up_tokens(["a"])
    assert matrix.shape == (1, 5)
    assert matrix.any() == any(tiny_documents)


def test_get_epoch_count_decreases_with_corpus_size():
    assert [get_epoch_count(token_count) for token_count in (1, 40_000, 200_000, 10**8)] == [
        15,
        15,
        5,
        2,
    ]


@pytest.mark.slow
def test_trainers_are_deterministic_across_processes(documents):
    script = """
import json, sys
from stance_sweep.core.arrays import compute_digest
from stance_sweep.features.trained_vectors import train_fasttext, train_word2vec
documents = json.load(sys.stdin)
for train in train_word2vec, train_fasttext:
    print(compute_digest(*train(documents, 8).to_arrays().values()))
"""
    subprocess_output = subprocess.check_output(
        [sys.executable, "-c", script],
        input=json.dumps(documents),
        env=os.environ | {"PYTHONHASHSEED": "12345"},
        text=True,
    )
    expected = [compute_digest(*train(documents, 8).to_arrays().values()) for train in TRAINERS]
    assert subprocess_output.split() == expected
