"""Products of a CSR matrix with a dense matrix of a few columns, one for each class.

They are nearly all of the cost of fitting a linear model. SciPy's loop is designed for many
columns, and with so few spends most of its time on loop overhead.
"""

from typing import Any

import numpy as np
import scipy.sparse as sp
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from stance_sweep.core.arrays import Array
from stance_sweep.core.jit import njit

_LANE_COUNT = 4
# Independent accumulators for each row, so that no addition waits for the previous one.
_ACCUMULATOR_COUNT = 8
_intrinsic: Any = intrinsic  # its declared type includes the typing context as an argument


def multiply_csr(matrix: sp.csr_array, dense: Array, transpose: bool = False) -> Array:
    """Return `matrix @ dense`, or `matrix.T @ dense` with `transpose`. Both must be float32."""
    loop = _scatter_rows if transpose else _gather_rows
    row_count = matrix.shape[1] if transpose else matrix.shape[0]
    column_count = dense.shape[1]
    products = []
    for start in range(0, column_count, _LANE_COUNT):
        padded = np.zeros((len(dense), _LANE_COUNT), np.float32)
        padded[:, : column_count - start] = dense[:, start : start + _LANE_COUNT]
        products.append(np.zeros((row_count, _LANE_COUNT), np.float32))
        loop(matrix.indptr, matrix.indices, matrix.data, padded, products[-1])
    return np.hstack(products)[:, :column_count]


@_intrinsic
def _add_scaled_row(_: Any, out: Any, out_row: Any, scale: Any, dense: Any, dense_row: Any) -> Any:
    """Compute `out[out_row] += scale * dense[dense_row]`. numba vectorises no loop this short."""

    def generate_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector_type = ir.VectorType(ir.FloatType(), _LANE_COUNT)
        zero = ir.IntType(32)(0)

        def get_row_pointer(array_type: Any, array: Any, row: Any) -> Any:
            data = context.make_array(array_type)(context, builder, array).data
            return builder.gep(builder.bitcast(data, vector_type.as_pointer()), [row])

        target = get_row_pointer(out, *args[:2])
        source = builder.load(get_row_pointer(dense, *args[3:]), align=4)
        first_lane = builder.insert_element(vector_type(None), args[2], zero)
        shuffle_mask = ir.VectorType(zero.type, _LANE_COUNT)(None)
        broadcast = builder.shuffle_vector(first_lane, first_lane, shuffle_mask)
        total = builder.fadd(builder.load(target, align=4), builder.fmul(broadcast, source))
        builder.store(total, target, align=4)

    return types.void(out, types.intp, types.float32, dense, types.intp), generate_ir


@njit(cache=True, nogil=True)
def _gather_rows(indptr: Array, indices: Array, data: Array, dense: Array, out: Array) -> None:
    accumulators = np.empty((_ACCUMULATOR_COUNT, _LANE_COUNT), np.float32)
    for row in range(len(indptr) - 1):
        accumulators[:] = 0
        for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            accumulator = entry % np.uint64(_ACCUMULATOR_COUNT)
            _add_scaled_row(accumulators, accumulator, data[entry], dense, indices[entry])
        for index in range(_ACCUMULATOR_COUNT):
            _add_scaled_row(out, row, 1, accumulators, index)


@njit(cache=True, nogil=True)
def _scatter_rows(indptr: Array, indices: Array, data: Array, dense: Array, out: Array) -> None:
    for row in range(len(indptr) - 1):
        for entry in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            _add_scaled_row(out, indices[entry], data[entry], dense, row)
