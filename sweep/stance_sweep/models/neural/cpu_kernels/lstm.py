"""Stacked bidirectional LSTMs over frozen token vectors, on packed rows.

Most of the first layer's cost is its input projection. Each distinct token of a batch is projected
once, no gradient is computed for the vectors, and padding is skipped.
"""

from itertools import batched
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from stance_sweep.core.arrays import Array
from stance_sweep.features.tokens import Tokens
from stance_sweep.models.neural.cpu_kernels import lstm_loops
from stance_sweep.models.neural.cpu_kernels.int16 import quantize_matrix
from stance_sweep.models.neural.cpu_kernels.matmul import multiply_transposed
from stance_sweep.models.neural.cpu_kernels.packing import (
    Packing,
    allocate_packed_rows,
    pack_tokens,
)
from stance_sweep.models.neural.cpu_kernels.precision import (
    get_compute_dtype,
    should_use_int16,
    to_numpy,
)
from stance_sweep.models.neural.cpu_kernels.tiles import TILE_ROWS, pack_weights


def run_packed_lstms(
    forward_layers: nn.ModuleList, reverse_layers: nn.ModuleList, tokens: Tokens
) -> tuple[Tensor, Packing]:
    """Run `tokens` through two stacks of `nn.LSTM`. Return the packed top states and the layout."""
    packing, vectors, ids = pack_tokens(tokens)
    states = vectors.to(get_compute_dtype(forward_layers.training))
    use_int16 = should_use_int16(forward_layers.training)
    layers = zip(forward_layers, reverse_layers, strict=True)
    for depth, (forward_lstm, reverse_lstm) in enumerate(layers):
        parameters = (*forward_lstm.parameters(), *reverse_lstm.parameters())
        states = _LstmLayer.apply(states, None if depth else ids, packing, use_int16, *parameters)
    return states, packing


class _SavedDirection(NamedTuple):
    """What the backward pass needs from the forward pass of one direction."""

    weight_ih: Tensor
    weight_hh: Tensor
    previous_states: Tensor
    gates: Array
    previous_cells: Array


class _LstmLayer(torch.autograd.Function):
    """Both directions of one layer. With `ids`, `inputs` are the distinct tokens' vectors."""

    @staticmethod
    def forward(
        ctx: Any,
        inputs: Tensor,
        ids: Array | None,
        packing: Packing,
        use_int16: bool,
        *parameters: Tensor,
    ) -> Tensor:
        dtype = inputs.dtype
        hidden_size = parameters[1].shape[1]
        input_indices = np.arange(packing.token_count) if ids is None else ids
        states = allocate_packed_rows(packing, 2 * hidden_size, dtype)
        ctx.inputs = inputs.detach()
        ctx.use_int16 = use_int16
        ctx.pack_weights = quantize_matrix if use_int16 else pack_weights
        ctx.ids = ids
        ctx.packing = packing
        ctx.directions = []
        for direction, lstm_parameters in enumerate(batched(parameters, 4, strict=True)):
            weight_ih, weight_hh, bias_ih, bias_hh = (tensor.detach() for tensor in lstm_parameters)
            weight_ih = weight_ih.to(dtype)
            weight_hh = weight_hh.to(dtype)
            previous_states = torch.zeros(packing.row_count + TILE_ROWS, hidden_size, dtype=dtype)
            gates, previous_cells = lstm_loops.run_forward(
                to_numpy(multiply_transposed(ctx.inputs, weight_ih, ctx.use_int16)),
                input_indices,
                (bias_ih + bias_hh).numpy(),
                ctx.pack_weights(to_numpy(weight_hh).T),
                packing,
                direction,
                to_numpy(states),
                to_numpy(previous_states),
            )
            previous_states = previous_states[: packing.row_count]
            ctx.directions.append(
                _SavedDirection(weight_ih, weight_hh, previous_states, gates, previous_cells)
            )
        return states

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        inputs = ctx.inputs
        packing = ctx.packing
        grad_states = to_numpy(grad.contiguous())
        grad_inputs = None
        grad_parameters = []
        for direction, saved in enumerate(ctx.directions):
            grad_gates = allocate_packed_rows(
                packing, len(saved.weight_ih), inputs.dtype, extra_row_count=TILE_ROWS
            )
            grad_bias = lstm_loops.run_backward(
                grad_states,
                saved.gates,
                saved.previous_cells,
                ctx.pack_weights(to_numpy(saved.weight_hh)),
                packing,
                direction,
                to_numpy(grad_gates),
            )
            grad_gates = grad_gates[: packing.row_count]
            grad_weight_hh = multiply_transposed(
                grad_gates.T, saved.previous_states.T, ctx.use_int16
            )
            if ctx.ids is None:
                term = multiply_transposed(grad_gates, saved.weight_ih.T, ctx.use_int16)
                grad_inputs = term if grad_inputs is None else grad_inputs.add_(term)
            else:
                sums = lstm_loops.sum_rows_by_id(to_numpy(grad_gates), ctx.ids, len(inputs))
                grad_gates = torch.from_numpy(sums).to(inputs.dtype)
            grad_weight_ih = multiply_transposed(grad_gates.T, inputs.T, ctx.use_int16)
            # Equal gradients for bias_ih and bias_hh, in separate memory.
            grad_biases = (torch.tensor(grad_bias), torch.from_numpy(grad_bias))
            grad_parameters += [grad_weight_ih, grad_weight_hh, *grad_biases]
        return grad_inputs, None, None, None, *grad_parameters
