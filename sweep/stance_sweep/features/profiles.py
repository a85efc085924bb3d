"""TF-IDF profiles of authors, their principal components, and soft binning of numbers."""

import numpy as np
import scipy.sparse as sp

from stance_sweep.core.arrays import Array, normalize_rows

COMPONENT_COUNT = 32
BIN_COUNT = 48


def build_membership_matrix(
    group_ids: Array, weights: Array | None = None, min_group_count: int = 0
) -> sp.csr_array:
    """Return the [groups, rows] matrix that sums rows by `group_ids`, each times its weight."""
    row_count = len(group_ids)
    values = np.ones(row_count, np.float32) if weights is None else weights.astype(np.float32)
    shape = (max(min_group_count, group_ids.max(initial=-1) + 1), row_count)
    return sp.csr_array((values, (group_ids, np.arange(row_count))), shape=shape)


def compute_idf(counts: sp.csr_array) -> Array:
    """Return each column's inverse document frequency; zero if under two rows have the term."""
    document_counts = np.bincount(counts.indices, minlength=counts.shape[1])
    idf = 1 + np.log(max(counts.shape[0], 1) / document_counts.clip(1))
    return np.where(document_counts > 1, idf, 0).astype(np.float32)


def apply_idf(counts: sp.csr_array, idf: Array) -> sp.csr_array:
    """Return `counts` times `idf`, with each nonempty row scaled to length 1."""
    rows = sp.csr_array(counts @ sp.diags_array(idf))
    norms = np.sqrt(rows.power(2).sum(1)).clip(1e-12)
    return sp.csr_array(sp.diags_array(1 / norms) @ rows, dtype=np.float32)


def fit_principal_components(
    rows: sp.csr_array | Array, component_count: int = COMPONENT_COUNT
) -> Array:
    """Return a [columns, component_count] projection. Components beyond the rank are zero."""
    from sklearn.utils.extmath import randomized_svd

    projection = np.zeros((rows.shape[1], component_count), np.float32)
    if rows.size:
        rank = min(component_count, *rows.shape)
        _, singular_values, components = randomized_svd(rows, rank, n_iter=3, random_state=0)
        projection[:, : len(components)] = components.T * (singular_values > 1e-4)
    return projection


def encode_soft_bins(positions: Array, width: float) -> Array:
    """Return unit rows of Gaussian bins of `width` for `positions` in [0, 1]; zero for NaN."""
    distances = (positions[:, None] - np.linspace(0, 1, BIN_COUNT)) / width
    return normalize_rows(np.nan_to_num(np.exp(-np.square(distances)))).astype(np.float32)
