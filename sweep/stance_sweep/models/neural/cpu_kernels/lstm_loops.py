"""One direction of an LSTM layer as compiled loops, over packed rows of float32 or bfloat16.

Gates, cells and accumulators are always float32. The gates are in PyTorch's order: input, forget,
candidate, output. Direction 0 reads left to right, and direction 1 right to left.
"""

from typing import Any

import numpy as np

from stance_sweep.core.arrays import Array
from stance_sweep.core.jit import njit
from stance_sweep.models.neural.cpu_kernels.int16 import QuantizedMatrix, multiply_rows
from stance_sweep.models.neural.cpu_kernels.packing import Packing
from stance_sweep.models.neural.cpu_kernels.tiles import (
    TILE_ROWS,
    cast_to_element,
    cast_to_float32,
    kernel,
)

_ONE = np.float32(1)
_HALF = np.float32(0.5)
_TANH_SATURATION = np.float32(6.29)
# Numerator and denominator of the approximation of tanh(x) / x, as polynomials in x * x.
_P = tuple(np.array([1, 990, 135135, 4729725, 34459425], np.float32))
_Q = tuple(np.array([45, 13860, 945945, 16216200, 34459425], np.float32))


@njit(inline="always")
def approximate_tanh(x: Any) -> Any:
    """Evaluate Lambert's continued fraction, within 1e-5. Unlike libm's tanh, it vectorises."""
    x = min(max(x, -_TANH_SATURATION), _TANH_SATURATION)
    square = x * x
    numerator = (((_P[0] * square + _P[1]) * square + _P[2]) * square + _P[3]) * square + _P[4]
    denominator = (((_Q[0] * square + _Q[1]) * square + _Q[2]) * square + _Q[3]) * square + _Q[4]
    return x * numerator / denominator


@kernel
def run_forward(
    projections: Array,
    ids: Array,
    bias: Array,
    weight_hh: Array | QuantizedMatrix,
    packing: Packing,
    direction: int,
    states: Array,
    previous_states: Array,
) -> tuple[Array, Array]:
    """Fill this direction's half of `states`. Return each row's gates and previous cell.

    The input of row r is `projections[ids[r]]`. `previous_states` must be zero on entry, and
    receives the hidden state that each row starts from. `weight_hh` is packed or quantized.
    """
    position_count = len(packing.batch_sizes)
    post_count = len(packing.order)
    hidden_size = previous_states.shape[1]
    gates = np.empty((packing.token_count, 4 * hidden_size), np.float32)
    previous_cells = np.empty((packing.token_count, hidden_size), np.float32)
    cells = np.zeros((post_count, hidden_size), np.float32)
    recurrent_terms = np.empty((post_count + TILE_ROWS, 4 * hidden_size), np.float32)
    # sigmoid(x) = tanh(x / 2) / 2 + 1 / 2, so one loop computes all four gates.
    scale = np.full(4 * hidden_size, _HALF)
    scale[2 * hidden_size : 3 * hidden_size] = _ONE
    for step in range(position_count):
        t = position_count - 1 - step if direction else step
        next_t = t - 1 if direction else t + 1
        offset = packing.offsets[t]
        multiply_rows(previous_states[offset:], packing.batch_sizes[t], weight_hh, recurrent_terms)
        for post in range(packing.batch_sizes[t]):
            row = offset + post
            gate = gates[row]
            projection = projections[ids[row]]
            recurrent_term = recurrent_terms[post]
            for k in range(4 * hidden_size):
                preactivation = recurrent_term[k] + cast_to_float32(projection[k]) + bias[k]
                gate[k] = scale[k] * approximate_tanh(scale[k] * preactivation) + (_ONE - scale[k])
            forget_gate = gate[hidden_size:]
            candidate = gate[2 * hidden_size :]
            output_gate = gate[3 * hidden_size :]
            previous_cell = previous_cells[row]
            cell = cells[post]
            state = states[row, direction * hidden_size :]
            for k in range(hidden_size):
                previous_cell[k] = cell[k]
                cell[k] = forget_gate[k] * cell[k] + gate[k] * candidate[k]
            for k in range(hidden_size):
                state[k] = cast_to_element(output_gate[k] * approximate_tanh(cell[k]), states)
            if step + 1 < position_count and post < packing.batch_sizes[next_t]:
                next_input = previous_states[packing.offsets[next_t] + post]
                for k in range(hidden_size):
                    next_input[k] = state[k]
    return gates, previous_cells


@kernel
def run_backward(
    grad_states: Array,
    gates: Array,
    previous_cells: Array,
    weight_hh: Array | QuantizedMatrix,
    packing: Packing,
    direction: int,
    grad_gates: Array,
) -> Array:
    """Fill `grad_gates`, the gradient of the preactivations. Return the gradient of the bias."""
    position_count = len(packing.batch_sizes)
    post_count = len(packing.order)
    hidden_size = previous_cells.shape[1]
    grad_recurrent = np.zeros((post_count + TILE_ROWS, hidden_size), np.float32)
    grad_cells = np.zeros((post_count, hidden_size), np.float32)
    grad_bias = np.zeros(4 * hidden_size, np.float32)
    grad_row = np.empty(4 * hidden_size, np.float32)
    # Creating a view for each row would cost as much as its arithmetic, so index whole arrays.
    gate = gates.reshape(-1, 4, hidden_size)
    grad_gate = grad_row.reshape(4, hidden_size)
    grad_outputs = grad_states.reshape(-1, 2, hidden_size)
    for step in range(position_count):
        t = step if direction else position_count - 1 - step
        offset = packing.offsets[t]
        batch_size = packing.batch_sizes[t]
        for post in range(batch_size):
            row = offset + post
            for k in range(hidden_size):
                input_gate, forget_gate = gate[row, 0, k], gate[row, 1, k]
                candidate, output_gate = gate[row, 2, k], gate[row, 3, k]
                cell = forget_gate * previous_cells[row, k] + input_gate * candidate
                cell_tanh = approximate_tanh(cell)
                grad_output = cast_to_float32(grad_outputs[row, direction, k])
                grad_tanh = (grad_output + grad_recurrent[post, k]) * output_gate
                grad_gate[3, k] = grad_tanh * cell_tanh * (_ONE - output_gate)
                grad_cells[post, k] += grad_tanh * (_ONE - cell_tanh * cell_tanh)
            for k in range(hidden_size):
                grad_candidate = grad_cells[post, k] * gate[row, 0, k]
                candidate = gate[row, 2, k]
                grad_gate[0, k] = grad_candidate * candidate * (_ONE - gate[row, 0, k])
                grad_gate[2, k] = grad_candidate * (_ONE - candidate * candidate)
            for k in range(hidden_size):
                grad_cells[post, k] *= gate[row, 1, k]
                grad_gate[1, k] = (
                    grad_cells[post, k] * previous_cells[row, k] * (_ONE - gate[row, 1, k])
                )
            for k in range(4 * hidden_size):
                grad_bias[k] += grad_row[k]
                grad_gates[row, k] = cast_to_element(grad_row[k], grad_gates)
        multiply_rows(grad_gates[offset:], batch_size, weight_hh, grad_recurrent)
        grad_recurrent[batch_size:] = 0  # the last tile also writes rows of inactive posts
    return grad_bias


@kernel
def sum_rows_by_id(rows: Array, ids: Array, id_count: int) -> Array:
    sums = np.zeros((id_count, rows.shape[1]), np.float32)
    for index in range(len(ids)):
        total = sums[ids[index]]
        row = rows[index]
        for k in range(len(total)):
            total[k] += cast_to_float32(row[k])
    return sums
