"""Time and memory optimizations for the sparse design matrix of the linear family."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp

from stance_sweep.core.arrays import Array
from stance_sweep.models.neural.backend import should_use_cpu_kernels
from stance_sweep.models.neural.cpu_kernels.sparse import multiply_csr

# With fewer stored entries, loading the kernels or chunking costs more than it saves.
_NNZ_THRESHOLD = 2_000_000
_CHUNK_COUNT = 8


class FastProductCsrArray(sp.csr_array):
    """A `csr_array` whose products with dense matrices use the CPU kernels, for scikit-learn."""

    def __matmul__(self, other: Any) -> Any:
        if not self._can_use_kernel(other, axis=0, size=self.shape[1]):
            return super().__matmul__(other)
        return multiply_csr(self, other)

    def __rmatmul__(self, other: Any) -> Any:
        if not self._can_use_kernel(other, axis=1, size=self.shape[0]):
            return super().__rmatmul__(other)
        return multiply_csr(self, other.T, transpose=True).T

    def _can_use_kernel(self, other: Any, axis: int, size: int) -> bool:
        return (
            isinstance(other, np.ndarray)
            and other.ndim == 2
            and other.shape[axis] == size
            and self.dtype == other.dtype == np.float32
            and self.nnz >= _NNZ_THRESHOLD
            and should_use_cpu_kernels("cpu")
        )


def hstack_rows(matrices: Sequence[sp.sparray], row_indices: Array) -> sp.csr_array:
    """Return `sp.hstack(matrices, "csr")[row_indices]`, without a temporary copy of the whole."""
    max_nnz = sum(matrix.nnz for matrix in matrices) * np.bincount(row_indices).max(initial=0)
    # Pages that are never written use no physical memory.
    data = np.empty(max_nnz, np.result_type(*(matrix.dtype for matrix in matrices)))
    indices = np.empty(max_nnz, sp.get_index_dtype(maxval=max_nnz))
    indptr = np.zeros(len(row_indices) + 1, indices.dtype)
    row_count = 0
    chunk_count = _CHUNK_COUNT if max_nnz >= _NNZ_THRESHOLD else 1
    for chunk_indices in np.array_split(row_indices, chunk_count):
        chunk = sp.hstack([matrix[chunk_indices].tocsr() for matrix in matrices], format="csr")
        start = indptr[row_count]
        data[start : start + chunk.nnz] = chunk.data
        indices[start : start + chunk.nnz] = chunk.indices
        indptr[row_count : row_count + len(chunk.indptr)] = start + chunk.indptr
        row_count += len(chunk_indices)
    nnz = indptr[-1]
    return sp.csr_array((data[:nnz], indices[:nnz], indptr), (row_count, chunk.shape[1]))
