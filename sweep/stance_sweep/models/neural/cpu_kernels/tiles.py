"""Matrix products with pre-packed weights, for use inside compiled loops.

A recurrence multiplies a few rows by the same weights at every position. BLAS would repack the
weights on each call and has no bfloat16. Here a tile of the result is accumulated in vector
registers, which requires LLVM intrinsics.

Operands are read as 32-bit words: one float32, two bfloat16 values (as uint32) or two int16 values
(as int32). The two are adjacent along the reduction axis.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import config, types
from numba.core import cgutils, codegen
from numba.extending import intrinsic

from stance_sweep.core.arrays import Array
from stance_sweep.core.jit import njit

kernel = njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
_intrinsic: Any = intrinsic  # its declared type includes the typing context as an argument

_CONFIGURED_FEATURES = config.CPU_FEATURES  # type: ignore[attr-defined]
_FEATURE_FLAGS = (
    codegen.get_host_cpu_features() if _CONFIGURED_FEATURES is None else _CONFIGURED_FEATURES
)
CPU_FEATURES = {flag[1:] for flag in _FEATURE_FLAGS.split(",") if flag.startswith("+")}
# A tile has enough accumulators to saturate the FMA units, and few enough to stay in registers.
TILE_ROWS = 4
TILE_COLUMNS = 64 if "avx512f" in CPU_FEATURES else 16
_LANE_COUNT = 16 if "avx512f" in CPU_FEATURES else 8
_WORDS_PER_CACHE_LINE = 16
_I32 = ir.IntType(32)
_F32 = ir.FloatType()
_I32_VECTOR = ir.VectorType(_I32, _LANE_COUNT)
_F32_VECTOR = ir.VectorType(_F32, _LANE_COUNT)
_I16_VECTOR = ir.VectorType(ir.IntType(16), 2 * _LANE_COUNT)


def pack_weights(weights: Array) -> Array:
    """Pack `weights`, which are words or bfloat16 (uint16), for `multiply_tiles`."""
    if weights.dtype == np.uint16 and weights.flags.f_contiguous:
        weights = weights.T.view(np.uint32).T
    elif weights.dtype == np.uint16:
        weights = weights[1::2].astype(np.uint32) << 16 | weights[::2]
    row_count, column_count = weights.shape
    packed = allocate_words(row_count, column_count, weights.dtype)
    packed[:, :column_count] = weights
    return packed


def allocate_words(row_count: int, column_count: int, dtype: Any) -> Array:
    """Align rows to cache lines and pad them by one, or a column would map to one cache set."""
    if column_count % TILE_COLUMNS:
        raise ValueError(f"weights needs a multiple of {TILE_COLUMNS} columns, got {column_count}")
    size = row_count * (column_count + _WORDS_PER_CACHE_LINE)
    buffer = np.empty(size + _WORDS_PER_CACHE_LINE, dtype)
    aligned_start = -buffer.ctypes.data // 4 % _WORDS_PER_CACHE_LINE
    return buffer[aligned_start : aligned_start + size].reshape(row_count, -1)


@kernel
def multiply_tiles(rows: Array, start: int, stop: int, weights: Array, out: Array) -> None:
    """Set `out[start:stop] = rows[start:stop] @ weights`, with `stop` rounded up to a tile."""
    for column in range(0, out.shape[1], TILE_COLUMNS):
        for row in range(start, stop, TILE_ROWS):
            _compute_tile(rows, weights, out, row, column)


@_intrinsic
def cast_to_float32(_: Any, value: Any) -> Any:
    """Convert `value`, a float32 or a bfloat16 stored as uint16, to float32."""

    def generate_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if value == types.float32:
            return args[0]
        return builder.bitcast(builder.shl(builder.zext(args[0], _I32), _I32(16)), _F32)

    return types.float32(value), generate_ir


@_intrinsic
def cast_to_element(_: Any, value: Any, array: Any) -> Any:
    """Round the float32 `value` to the element type of `array`."""

    def generate_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if array.dtype == types.float32:
            return args[0]
        rounded = builder.add(builder.bitcast(args[0], _I32), _I32(0x8000))
        return builder.trunc(builder.lshr(rounded, _I32(16)), ir.IntType(16))

    return array.dtype(types.float32, array), generate_ir


@_intrinsic
def _compute_tile(_: Any, rows: Any, weights: Any, out: Any, row: Any, column: Any) -> Any:
    """Compute the tile of `out` whose top left corner is at `row` and `column`."""
    sum_type = _I32_VECTOR if weights.dtype == types.int32 else _F32_VECTOR

    def generate_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        left, right, result = (
            context.make_array(array_type)(context, builder, value)
            for array_type, value in zip(signature.args[:3], args, strict=False)
        )
        first_row, first_column = args[3:]
        intp = first_row.type

        def get_pointer(array: Any, i: Any, j: Any, pointee_type: Any) -> Any:
            row_stride, column_stride = cgutils.unpack_tuple(builder, array.strides)
            if array is not left or rows.layout == "C":
                column_stride = intp(4)  # a constant simplifies the addressing
            byte_offset = builder.add(builder.mul(i, row_stride), builder.mul(j, column_stride))
            data = builder.bitcast(array.data, ir.IntType(8).as_pointer())
            return builder.bitcast(builder.gep(data, [byte_offset]), pointee_type.as_pointer())

        tile_rows = [builder.add(first_row, intp(i)) for i in range(TILE_ROWS)]
        tile_columns = [
            builder.add(first_column, intp(j)) for j in range(0, TILE_COLUMNS, _LANE_COUNT)
        ]
        accumulators = [
            [cgutils.alloca_once_value(builder, sum_type(None)) for _ in tile_columns]
            for _ in tile_rows
        ]
        with cgutils.for_range(builder, builder.extract_value(right.shape, 0)) as loop:
            vectors = [
                builder.load(get_pointer(right, loop.index, j, _I32_VECTOR), align=4)
                for j in tile_columns
            ]
            for i, row_accumulators in zip(tile_rows, accumulators, strict=True):
                word = builder.load(get_pointer(left, i, loop.index, _I32), align=4)
                first_lane = builder.insert_element(_I32_VECTOR(None), word, _I32(0))
                broadcast = builder.shuffle_vector(first_lane, first_lane, _I32_VECTOR(None))
                for accumulator, vector in zip(row_accumulators, vectors, strict=True):
                    total = builder.load(accumulator)
                    total = _emit_multiply_add(builder, weights.dtype, total, broadcast, vector)
                    builder.store(total, accumulator)
        for i, row_accumulators in zip(tile_rows, accumulators, strict=True):
            for j, accumulator in zip(tile_columns, row_accumulators, strict=True):
                total = builder.load(accumulator)
                if sum_type is _I32_VECTOR:
                    total = builder.sitofp(total, _F32_VECTOR)
                builder.store(total, get_pointer(result, i, j, _F32_VECTOR), 4)

    return types.void(rows, weights, out, types.intp, types.intp), generate_ir


def _emit_multiply_add(builder: Any, word_type: Any, total: Any, *factors: Any) -> Any:
    if word_type == types.uint32:
        name = "llvm.x86.avx512bf16.dpbf16ps.512"
        operands = [total, *factors]
    elif word_type == types.int32:
        name = "llvm.x86.avx2.pmadd.wd"
        operands = [builder.bitcast(factor, _I16_VECTOR) for factor in factors]
    else:
        name = f"llvm.fmuladd.v{_LANE_COUNT}f32"
        operands = [*(builder.bitcast(factor, _F32_VECTOR) for factor in factors), total]
    function_type = ir.FunctionType(total.type, [operand.type for operand in operands])
    function = cgutils.get_or_insert_function(builder.module, function_type, name)
    result = builder.call(function, operands)
    return builder.add(total, result) if word_type == types.int32 else result
