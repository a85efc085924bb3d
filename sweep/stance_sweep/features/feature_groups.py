"""Weighted groups of feature columns, and feature augmentation by target (Daumé 2007)."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp

from stance_sweep.core.arrays import Array


class FeatureGroup(NamedTuple):
    """Columns whose row for a post is `values[row_indices[post]] * weight`.

    `values` are dense or sparse, and hold an author's row only once if `is_per_author`. With
    `is_unit_norm`, each row has length 1, or is zero where it is unknown. With `is_target_aware`,
    the values depend on the target, so they are not augmented by target.
    """

    values: Any
    row_indices: Array
    weight: float
    is_per_author: bool = False
    is_unit_norm: bool = False
    is_target_aware: bool = False

    @classmethod
    def from_post_values(cls, values: Any, weight: float) -> FeatureGroup:
        """Create a group from `values` that have one row for each post."""
        return cls(values, np.arange(values.shape[0]), weight)

    @property
    def is_sparse(self) -> bool:
        return sp.issparse(self.values)

    def select_posts(self, post_indices: Array) -> FeatureGroup:
        return self._replace(row_indices=self.row_indices[post_indices])

    def to_matrix(self) -> Any:
        """Return the weighted values, with one row for each post."""
        return self.values[self.row_indices] * np.float32(self.weight)


class BlockInteraction(NamedTuple):
    """A weighted copy of the blocks' columns that is zero outside the posts in `mask`."""

    mask: Array
    weight: float

    def apply_mask(self, columns: sp.sparray) -> sp.csr_array:
        """Return `columns` with the other rows empty. The caller applies `weight`."""
        return sp.diags_array(self.mask.astype(np.float32)).tocsr() @ columns.tocsr()


def augment_by_target(
    columns: sp.sparray, targets: Array, kept_columns: Array | None
) -> sp.csr_array:
    """Return a copy of `columns` for each of the one-hot `targets`, nonzero in its rows only.

    Only `kept_columns`, from `find_augmented_columns`, are returned. None keeps all of them.
    """
    row_indices, column_indices, values = _list_augmented_entries(columns, targets)
    width = columns.shape[1] * targets.shape[1]
    if kept_columns is not None:
        column_indices = pd.Index(kept_columns).get_indexer(column_indices)
        width = len(kept_columns)
    is_kept = column_indices >= 0
    coordinates = (row_indices[is_kept], column_indices[is_kept])
    return sp.csr_array((values[is_kept], coordinates), shape=(columns.shape[0], width))


def find_augmented_columns(columns: sp.sparray, targets: Array, row_indices: Array) -> Array:
    """Return the augmented columns that are nonzero in `row_indices`: at most one per entry."""
    if not targets.shape[1]:
        return np.zeros(0, np.int64)
    rows = columns.tocsr()[row_indices]
    _, column_indices, _ = _list_augmented_entries(rows, targets[row_indices])
    return np.unique(column_indices)


def _list_augmented_entries(columns: sp.sparray, targets: Array) -> tuple[Array, Array, Array]:
    """Return the row indices, column indices and values of the augmented matrix."""
    entries = columns.tocoo()
    target_indices = (targets @ np.arange(1, targets.shape[1] + 1)).astype(np.int64) - 1
    entry_targets = target_indices[entries.row]
    has_target = entry_targets >= 0
    column_indices = entries.col + columns.shape[1] * entry_targets
    return entries.row[has_target], column_indices[has_target], entries.data[has_target]
