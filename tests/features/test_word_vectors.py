import numpy as np
import pytest
from gensim.models.fasttext import ft_ngram_hashes

from stance_sweep.features.word_vectors import NgramHasher, Subwords, WordVectors, compute_coverage


def make_numbered_vectors(*words):
    """Return one-dimensional vectors that identify `words`: 1 for the first, and so on."""
    return WordVectors(list(words), np.arange(1, len(words) + 1, dtype=np.float32)[:, None])


def make_subword_vectors(lower_case):
    hasher = NgramHasher(3, 4, 10_000, lower_case)
    buckets = np.unique(hasher.hash_word("sardine"))
    table = np.random.default_rng(0).normal(size=(len(buckets), 4)).astype(np.float32)
    return WordVectors(["mare"], np.ones((1, 4), np.float32), Subwords(hasher, buckets, table))


@pytest.mark.parametrize(
    ("token", "expected"),
    [
        ("Roma", 1),
        ("roma", 2),
        ("ROMA", 2),
        ("salvini", 3),
        ("SALVINI", 4),
        ("#Roma", 1),
        ("#salvini", 3),
        ("#Sardine", 5),
        ("sardine", 6),
        ("@roma", 0),
        ("#", 0),
        ("", 0),
    ],
)
def test_look_up_tokens_tries_spellings_and_casings_in_order(token, expected):
    vectors = make_numbered_vectors(
        "Roma", "roma", "Salvini", "SALVINI", "#sardine", "Sardine", "Roma"
    )
    assert vectors.look_up_tokens([token]).tolist() == [[expected]]


def test_look_up_tokens_of_no_tokens_keeps_the_width():
    actual = make_numbered_vectors("a").look_up_tokens([])
    assert (actual.shape, actual.dtype) == ((0, 1), np.float32)


@pytest.mark.parametrize("word", ["", "a", "sardine", "perché", "#año", "🐟🐟", "日本語"])
@pytest.mark.parametrize("lengths", [(3, 6), (1, 2), (5, 5)])
def test_hash_word_matches_gensim(word, lengths):
    hasher = NgramHasher(*lengths, 2_000_000, lower_case=False)
    assert hasher.hash_word(word) == ft_ngram_hashes(word, *lengths, 2_000_000)


def test_look_up_tokens_of_an_unseen_word_averages_its_stored_ngrams():
    vectors = make_subword_vectors(lower_case=True)
    table = vectors.subwords
    vector_by_bucket = dict(zip(table.buckets.tolist(), table.vectors, strict=True))
    stored_ngrams = [
        vector_by_bucket[bucket]
        for bucket in ft_ngram_hashes("sardina", 3, 4, 10_000)
        if bucket in vector_by_bucket
    ]
    actual = vectors.look_up_tokens(["sardina", "#Sardina", "xyz", "mare"])
    np.testing.assert_allclose(actual[:2], [np.mean(stored_ngrams, 0)] * 2, rtol=1e-6)
    assert actual[2:].tolist() == [[0] * 4, [1] * 4]


def test_look_up_tokens_in_a_cased_model_hashes_the_word_as_written():
    actual = make_subword_vectors(lower_case=False).look_up_tokens(["sardine", "SARDINE"])
    assert actual.any(1).tolist() == [True, False]


@pytest.mark.parametrize(
    "vectors",
    [make_numbered_vectors("mare", "più"), make_subword_vectors(True), make_numbered_vectors()],
)
def test_word_vectors_round_trip_through_read_only_memory_maps(vectors, tmp_path):
    mapped = {}
    for name, array in vectors.to_arrays().items():
        np.save(tmp_path / f"{name}.npy", array, allow_pickle=False)
        mapped[name] = np.load(tmp_path / f"{name}.npy", mmap_mode="r")
    restored = WordVectors.from_arrays(mapped)
    tokens = ["Mare", "più", "sardina", "xyz"]
    assert restored.vectors is mapped["vectors"]
    np.testing.assert_array_equal(restored.look_up_tokens(tokens), vectors.look_up_tokens(tokens))


def test_compute_coverage_counts_token_occurrences():
    assert compute_coverage(make_numbered_vectors("a"), iter(["a", "A", "#a", "b"])) == 0.75
    assert compute_coverage(make_subword_vectors(True), ["sardina", "xyz"]) == 0.5
    assert compute_coverage(make_numbered_vectors("a"), []) == 0
