"""The paper's similarity vectors: a word described by its cosine with every training word.

For unit word vectors U the cosine matrix is U Uᵀ, and a word u has the row u Uᵀ. With R Rᵀ = Uᵀ U,
the short vector u R has the same lengths and angles as that row. So the rows' PCA is the PCA of
U R, and the vocabulary x vocabulary matrix is never built.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from stance_sweep.core.arrays import Array, Arrays, normalize_rows
from stance_sweep.features.word_vectors import WordVectors

# An eigenvalue of Uᵀ U this far below the largest is float32 rounding error.
RANK_TOLERANCE = 1e-12


@dataclass(frozen=True, eq=False)
class SimilarityMap:
    mean: Array  # [d], the training vocabulary's mean unit vector
    projection: Array  # [d, d], largest variance first, zero columns beyond the rank

    def transform(self, word_matrix: Array, component_count: int | None) -> Array:
        """Return the first `component_count` PCA scores of each word's similarity vector.

        Zero rows of `word_matrix` stay zero. With `component_count=None` all d components are kept,
        which is a rotation of the centred raw vector.
        """
        projection = self.projection[:, :component_count]
        has_vector = word_matrix.any(1)
        width = len(self.mean) if component_count is None else component_count
        scores = np.zeros((len(word_matrix), width), np.float32)
        centred = normalize_rows(word_matrix[has_vector].astype(float)) - self.mean
        scores[has_vector, : projection.shape[1]] = centred @ projection
        return scores

    def to_arrays(self) -> Arrays:
        return {"mean": self.mean, "projection": self.projection}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        return cls(arrays["mean"], arrays["projection"])


def fit_similarity_map(vectors: WordVectors, vocabulary: Sequence[str]) -> SimilarityMap:
    """Fit on the training `vocabulary`, ignoring words that have no vector in `vectors`."""
    table = vectors.look_up_tokens(sorted(set(vocabulary)))
    unit_vectors = normalize_rows(table[table.any(1)].astype(float))
    projection = np.zeros((vectors.size, vectors.size))
    if not len(unit_vectors):
        return SimilarityMap(np.zeros(vectors.size), projection)

    mean = unit_vectors.mean(0)
    gram = unit_vectors.T @ unit_vectors
    eigenvalues, eigenvectors = np.linalg.eigh(gram)
    is_nonzero = eigenvalues > RANK_TOLERANCE * eigenvalues[-1]
    root = eigenvectors[:, is_nonzero] * np.sqrt(eigenvalues[is_nonzero])
    covariance = gram / len(unit_vectors) - np.outer(mean, mean)
    components = root @ np.linalg.eigh(root.T @ covariance @ root).eigenvectors[:, ::-1]
    # LAPACK builds differ in the signs that they return.
    largest_entries = components[np.abs(components).argmax(0), np.arange(components.shape[1])]
    projection[:, : components.shape[1]] = components * np.sign(largest_entries)
    return SimilarityMap(mean, projection)
