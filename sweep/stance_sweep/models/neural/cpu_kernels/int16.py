"""Products of float32 matrices through int16, which AVX2 multiplies twice as fast.

Each row on the left and each column on the right is scaled to one norm, and rounded. By the
Cauchy-Schwarz inequality no sum then overflows int32, and the error is a tenth of bfloat16's.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import overload, register_jitable

from stance_sweep.core.arrays import Array
from stance_sweep.core.jit import njit
from stance_sweep.models.neural.cpu_kernels.tiles import (
    TILE_COLUMNS,
    TILE_ROWS,
    allocate_words,
    kernel,
    multiply_tiles,
    pack_weights,
)

# This many rows stay in the CPU cache while all columns are multiplied.
_BLOCK_ROWS = 16
_QUANTIZED_NORM = np.float32(32_000)
_MIN_SQUARED_NORM = np.float32(1e-30)


class QuantizedMatrix(NamedTuple):
    """A matrix as 32-bit `words` of two int16 values, with each column's scale."""

    words: Array
    scales: Array


@register_jitable
def _round_up_size(size: int, multiple: int) -> int:
    return size + -size % multiple


@njit(fastmath=False, error_model="numpy")  # a fastmath square root would turn NaN into zero
def _compute_scale_and_inverse(squared_norm: Any) -> tuple[Any, Any]:
    return np.sqrt(squared_norm) / _QUANTIZED_NORM, _QUANTIZED_NORM / np.sqrt(squared_norm)


@kernel
def _quantize_rows(values: Array, row_count: int) -> tuple[Array, Array]:
    """Return the words and the scales of `values`, padded to `row_count` rows."""
    width = values.shape[1]
    quantized = np.zeros((row_count, _round_up_size(width, 2)), np.int16)
    scales = np.zeros(row_count, np.float32)
    for index in range(len(values)):
        row = values[index]
        target = quantized[index]
        squared_norm = _MIN_SQUARED_NORM
        for k in range(width):
            squared_norm += row[k] * row[k]
        scales[index], inverse = _compute_scale_and_inverse(squared_norm)
        for k in range(width):
            target[k] = np.int32(np.rint(row[k] * inverse))
    return quantized.view(np.int32), scales


@kernel
def _quantize_columns(values: Array, words: Array) -> Array:
    """Fill `words` from `values`, and return the scale of each column."""
    height, width = values.shape
    squared_norms = np.full(words.shape[1], _MIN_SQUARED_NORM)
    for index in range(height):
        row = values[index]
        for k in range(width):
            squared_norms[k] += row[k] * row[k]
    scales = np.empty_like(squared_norms)
    inverses = np.empty_like(squared_norms)
    for k in range(len(squared_norms)):
        scales[k], inverses[k] = _compute_scale_and_inverse(squared_norms[k])
    zero_row = np.zeros(width, np.float32)
    for index in range(0, height, 2):
        first = values[index]
        second = values[index + 1] if index + 1 < height else zero_row
        target = words[index // 2]
        for k in range(width):
            low = np.int32(np.rint(first[k] * inverses[k]))
            target[k] = low & 0xFFFF | np.int32(np.rint(second[k] * inverses[k])) << 16
    return scales


@kernel
def _multiply_words(words: Array, row_scales: Array, right: QuantizedMatrix, out: Array) -> None:
    column_scales = right.scales
    for start in range(0, len(row_scales), _BLOCK_ROWS):
        stop = min(start + _BLOCK_ROWS, len(row_scales))
        multiply_tiles(words, start, stop, right.words, out)
        for index in range(start, stop):
            row = out[index]
            row_scale = row_scales[index]
            for k in range(len(column_scales)):
                row[k] *= row_scale * column_scales[k]


def quantize_matrix(matrix: Array) -> QuantizedMatrix:
    width = _round_up_size(matrix.shape[1], TILE_COLUMNS)
    if matrix.flags.c_contiguous:
        words = allocate_words(_round_up_size(len(matrix), 2) // 2, width, np.int32)
        return QuantizedMatrix(words, _quantize_columns(matrix, words)[:width])
    words, scales = _quantize_rows(np.ascontiguousarray(matrix.T), width)
    return QuantizedMatrix(pack_weights(words.T), scales)


def multiply_quantized(left: Array, right: Array) -> Array:
    """Return `left @ right`. Either may be transposed."""
    if left.flags.c_contiguous:
        words, row_scales = _quantize_rows(left, _round_up_size(len(left), TILE_ROWS))
    else:
        words, row_scales = quantize_matrix(left.T)
        words = words.T
    columns = quantize_matrix(right)
    out = np.empty((len(row_scales), len(columns.scales)), np.float32)
    _multiply_words(words, row_scales, columns, out)
    return np.ascontiguousarray(out[: len(left), : right.shape[1]])


def multiply_rows(rows: Array, row_count: int, weights: Any, out: Array) -> None:
    """Call `multiply_tiles` from a compiled loop, with packed or quantized `weights`."""


@overload(multiply_rows)
def _select_implementation(rows: Any, row_count: Any, weights: Any, out: Any) -> Any:
    def multiply_floats(rows: Any, row_count: Any, weights: Any, out: Any) -> Any:
        multiply_tiles(rows, 0, row_count, weights, out)

    def multiply_integers(rows: Any, row_count: Any, weights: Any, out: Any) -> Any:
        words, row_scales = _quantize_rows(rows[:row_count], _round_up_size(row_count, TILE_ROWS))
        _multiply_words(words, row_scales, weights, out)

    return multiply_floats if isinstance(weights, types.Array) else multiply_integers
