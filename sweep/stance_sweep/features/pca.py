"""PCA over any subset of sparse blocks, without concatenating or densifying them.

The PCA is fitted in dual form, by subspace iteration on the centred Gram matrix of the training
rows, which is the sum of the blocks' Gram matrices. A block multiplies through its cached Gram
matrix where that is cheaper, and otherwise through its sparse rows, so the cost on a large corpus
is linear in rows.

Stored keys of a fitted PCA: `mixture` (dual coefficients) or `loadings`, `offset` (the scores of
the mean) and `spread` (the standard deviation of each component).
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from scipy.linalg import eigh

from stance_sweep.core.arrays import Array, Arrays
from stance_sweep.core.jit import njit

_ITERATIONS = 4
_OVERSAMPLING = 10
_MERGED_PER_COMPONENT = 2
_MAX_GRAM_ROWS = 6000
_GRAM_CHUNK_SIZE = 128
# Dense products do about this many multiplications in the time that sparse ones take for one entry.
_DENSE_SPEEDUP = 30


@dataclass(frozen=True)
class TrainingBlock:
    """The training rows of one block, and their Gram matrix if it is cached."""

    matrix: sp.csc_array
    gram: Array | None = None


def should_cache_gram(training: sp.csc_array) -> bool:
    row_count = training.shape[0]
    return row_count <= _MAX_GRAM_ROWS and training.nnz * _DENSE_SPEEDUP > row_count * row_count


def compute_gram(training: sp.csc_array) -> Array:
    row_count = training.shape[0]
    gram = np.empty((row_count, row_count), np.float32)
    for start in range(0, row_count, _GRAM_CHUNK_SIZE):
        selector = np.eye(row_count, min(_GRAM_CHUNK_SIZE, row_count - start), -start, np.float32)
        columns = np.zeros_like(selector)
        _add_product(training, training, selector, columns)
        gram[:, start : start + _GRAM_CHUNK_SIZE] = columns
    return gram


def fit_pca(blocks: Sequence[TrainingBlock], component_count: int) -> Arrays:
    """Fit up to `component_count` principal components, as weighted sums of the training rows."""
    row_count = blocks[0].matrix.shape[0]

    def multiply_by_gram(vectors: Array) -> Array:
        vectors = np.ascontiguousarray(vectors - vectors.mean(0))
        product = np.zeros_like(vectors)
        for block in blocks:
            if block.gram is None:
                _add_product(block.matrix, block.matrix, vectors, product)
            else:
                product += block.gram @ vectors
        return product - product.mean(0)

    component_count = min(component_count, sum(block.matrix.shape[1] for block in blocks))
    basis_shape = (row_count, component_count + _OVERSAMPLING)
    basis = np.random.default_rng(0).standard_normal(basis_shape, np.float32)
    for _ in range(_ITERATIONS):
        basis = _orthonormalize_columns(multiply_by_gram(basis))
    projected_gram = (basis.T @ multiply_by_gram(basis)).astype(np.float64)
    eigenvalues, eigenvectors = np.linalg.eigh(projected_gram)
    order = _select_top_eigenvalues(eigenvalues, component_count)
    coefficients = basis @ (eigenvectors[:, order] / np.sqrt(eigenvalues[order]))
    coefficients = np.ascontiguousarray(coefficients - coefficients.mean(0), np.float32)
    products_with_mean = sum(block.matrix @ block.matrix.mean(0) for block in blocks)
    return {
        "mixture": coefficients,
        "offset": (products_with_mean @ coefficients).astype(np.float32),
        "spread": np.sqrt(eigenvalues[order] / row_count).astype(np.float32),
    }


def apply_pca(
    fitted: Arrays, training: Sequence[sp.csc_array], new: Sequence[sp.csc_array]
) -> Array:
    """Return the scores of the `new` blocks under the PCA `fitted` on the `training` blocks."""
    scores = np.tile(-fitted["offset"], (new[0].shape[0], 1))
    for training_block, new_block in zip(training, new, strict=True):
        _add_product(new_block, training_block, fitted["mixture"], scores)
    return scores


def convert_to_loadings(fitted: Arrays, training: Sequence[sp.csc_array]) -> Arrays:
    """Return the PCA `fitted` in primal form, which needs no `training` rows to be applied.

    The loadings are unit vectors with a row for each term. float16 halves their size.
    """
    loadings = np.vstack([(block.T @ fitted["mixture"]).astype(np.float16) for block in training])
    return {"loadings": loadings, "offset": fitted["offset"], "spread": fitted["spread"]}


def apply_loadings(fitted: Arrays, new: Sequence[sp.csc_array]) -> Array:
    """Return the scores of the `new` blocks under a result of `convert_to_loadings`."""
    scores = np.tile(-fitted["offset"], (new[0].shape[0], 1))
    block_ends = np.cumsum([block.shape[1] for block in new])
    for block, loadings in zip(new, np.split(fitted["loadings"], block_ends[:-1]), strict=True):
        used_columns = np.flatnonzero(np.diff(block.indptr))
        scores += block[:, used_columns] @ loadings[used_columns].astype(np.float32)
    return scores


def merge_pcas(
    blocks: Sequence[Arrays], train_indices: Array, component_count: int
) -> tuple[Array, Array]:
    """Approximate the scores and standard deviations of the joint PCA from each block's PCA.

    A block's `scores` have a row for each component, by decreasing variance. Only the top
    components of all blocks are merged, so the cost does not grow with the blocks' widths.
    """
    deviations = np.concatenate([block["spread"] for block in blocks])
    threshold = np.sort(deviations)[-_MERGED_PER_COMPONENT * component_count :].min(initial=np.inf)
    scores = np.vstack(
        [block["scores"][: (block["spread"] >= threshold).sum()] for block in blocks]
    )
    train_scores = scores[:, train_indices]
    covariance = train_scores @ train_scores.T / len(train_indices)
    variances, eigenvectors = eigh(covariance, driver="evd", check_finite=False)
    order = _select_top_eigenvalues(variances, component_count)
    return scores.T @ eigenvectors[:, order], np.sqrt(variances[order])


def _orthonormalize_columns(vectors: Array) -> Array:
    """Return an orthonormal basis of the numerical column space of `vectors`."""
    vectors = vectors.astype(np.float64)
    eigenvalues, eigenvectors = np.linalg.eigh(vectors.T @ vectors)
    is_nonzero = eigenvalues > max(eigenvalues.max(initial=0) * 1e-11, 1e-12)
    whitening = eigenvectors[:, is_nonzero] / np.sqrt(eigenvalues[is_nonzero])
    return (vectors @ whitening).astype(np.float32)


def _select_top_eigenvalues(eigenvalues: Array, count: int) -> Array:
    """Return the indices of the `count` largest `eigenvalues` that are not numerically zero."""
    order = np.argsort(-eigenvalues)[:count]
    return order[eigenvalues[order] > eigenvalues.max(initial=0) * 1e-5]


def _add_product(new: sp.csc_array, training: sp.csc_array, vectors: Array, out: Array) -> None:
    """Compute `out += new @ (training.T @ vectors)`."""
    _add_product_by_column(
        (new.indptr, new.indices, new.data),
        (training.indptr, training.indices, training.data),
        vectors,
        out,
    )


@njit(cache=True, nogil=True, fastmath=True)
def _add_product_by_column(new: tuple, training: tuple, vectors: Array, out: Array) -> None:
    """Process one column at a time, so that the intermediate result stays in the CPU cache."""
    new_indptr, new_indices, new_data = new
    indptr, indices, data = training
    loading = np.empty(vectors.shape[1], np.float32)
    for column in range(len(indptr) - 1):
        loading[:] = 0
        for entry in range(indptr[column], indptr[column + 1]):
            row, value = indices[entry], data[entry]
            for k in range(len(loading)):
                loading[k] += value * vectors[row, k]
        for entry in range(new_indptr[column], new_indptr[column + 1]):
            row, value = new_indices[entry], new_data[entry]
            for k in range(len(loading)):
                out[row, k] += value * loading[k]
