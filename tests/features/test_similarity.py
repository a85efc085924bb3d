import numpy as np
import pytest
from scipy.spatial.distance import pdist
from sklearn.decomposition import PCA
from sklearn.metrics.pairwise import cosine_similarity

from stance_sweep.features.similarity import SimilarityMap, fit_similarity_map
from stance_sweep.features.word_vectors import WordVectors

WORDS = [f"w{number}" for number in range(60)]
TABLE = np.random.default_rng(0).normal(0.5, 1, (60, 12)).astype(np.float32)
VECTORS = WordVectors(WORDS, TABLE)


def compute_cosine_matrix(vocabulary_size):
    return cosine_similarity(TABLE.astype(float), TABLE[:vocabulary_size].astype(float))


@pytest.mark.parametrize(("vocabulary_size", "component_count"), [(40, 5), (40, 12), (7, 6)])
def test_transform_matches_pca_of_the_cosine_matrix(vocabulary_size, component_count):
    cosines = compute_cosine_matrix(vocabulary_size)
    expected = (
        PCA(component_count, svd_solver="full").fit(cosines[:vocabulary_size]).transform(cosines)
    )
    scores = fit_similarity_map(VECTORS, WORDS[:vocabulary_size]).transform(TABLE, component_count)
    assert scores.dtype == np.float32
    np.testing.assert_allclose(scores * np.sign((scores * expected).sum(0)), expected, atol=1e-5)


@pytest.mark.parametrize("vocabulary_size", [40, 7, 1])
def test_transform_with_all_components_preserves_distances(vocabulary_size):
    scores = fit_similarity_map(VECTORS, WORDS[:vocabulary_size]).transform(TABLE, None)
    assert scores.shape == TABLE.shape
    np.testing.assert_allclose(
        pdist(scores), pdist(compute_cosine_matrix(vocabulary_size)), atol=1e-5
    )


@pytest.mark.parametrize(("vocabulary_size", "rank"), [(40, 12), (7, 7), (0, 0)])
def test_transform_returns_zeros_beyond_the_rank(vocabulary_size, rank):
    scores = fit_similarity_map(VECTORS, WORDS[:vocabulary_size]).transform(TABLE, 20)
    assert scores.any(0).tolist() == [True] * rank + [False] * (20 - rank)


def test_fit_similarity_map_ignores_unknown_words():
    table = VECTORS.look_up_tokens(["w1", "unknown"])
    scores = fit_similarity_map(VECTORS, ["unknown", *reversed(WORDS), "w1"]).transform(table, 4)
    assert scores.any(1).tolist() == [True, False]
    np.testing.assert_array_equal(scores, fit_similarity_map(VECTORS, WORDS).transform(table, 4))


def test_fit_similarity_map_makes_each_largest_entry_positive():
    projection = fit_similarity_map(VECTORS, WORDS).projection
    np.testing.assert_array_equal(projection.max(0), np.abs(projection).max(0))


def test_similarity_map_round_trips_through_arrays():
    fitted = fit_similarity_map(VECTORS, WORDS)
    restored = SimilarityMap.from_arrays(fitted.to_arrays())
    np.testing.assert_array_equal(restored.transform(TABLE, 3), fitted.transform(TABLE, 3))
