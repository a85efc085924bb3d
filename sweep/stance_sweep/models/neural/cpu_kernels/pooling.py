"""Pooling of an LSTM's packed states into one float32 row for each post, as compiled loops."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from stance_sweep.core.arrays import Array
from stance_sweep.models.neural.cpu_kernels.lstm_loops import approximate_tanh
from stance_sweep.models.neural.cpu_kernels.matmul import multiply_transposed
from stance_sweep.models.neural.cpu_kernels.packing import Packing, allocate_packed_rows
from stance_sweep.models.neural.cpu_kernels.precision import should_use_int16, to_numpy
from stance_sweep.models.neural.cpu_kernels.tiles import cast_to_element, cast_to_float32, kernel

_ONE = np.float32(1)


def pool_max_and_mean(states: Tensor, packing: Packing) -> Tensor:
    """Return the maximum of each post's `states`, concatenated with their mean."""
    return _MaxAndMean.apply(states, packing)


def pool_with_attention(
    states: Tensor, packing: Packing, key: nn.Linear, query: nn.Linear
) -> Tensor:
    """Return each post's `states`, weighted by the softmax of `query(key(states).tanh())`."""
    use_int16 = should_use_int16(key.training)
    return _Attention.apply(states, key.weight, key.bias, query.weight, packing, use_int16)


class _MaxAndMean(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, states: Tensor, packing: Packing) -> Tensor:
        ctx.packing = packing
        ctx.dtype = states.dtype
        pooled, ctx.argmax = _pool_max_and_mean_forward(to_numpy(states), packing)
        return torch.from_numpy(pooled)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        grad_states = allocate_packed_rows(ctx.packing, ctx.argmax.shape[1], ctx.dtype)
        _pool_max_and_mean_backward(
            grad.contiguous().numpy(), ctx.argmax, ctx.packing, to_numpy(grad_states)
        )
        return grad_states, None


@kernel
def _pool_max_and_mean_forward(states: Array, packing: Packing) -> tuple[Array, Array]:
    width = states.shape[1]
    pooled = np.zeros((len(packing.order), 2 * width), np.float32)
    argmax = np.zeros((len(packing.order), width), np.int32)
    for rank, post in enumerate(packing.order):
        maximum = pooled[post]
        mean = pooled[post, width:]
        post_argmax = argmax[post]
        inverse_length = _ONE / np.float32(packing.lengths[post])
        maximum[:width] = -2  # states lie in (-1, 1)
        for t in range(packing.lengths[post]):
            state = states[packing.offsets[t] + rank]
            for k in range(width):  # branch-free, so that it vectorises
                is_larger = cast_to_float32(state[k]) > maximum[k]
                post_argmax[k] = max(post_argmax[k], np.int32(t * is_larger))
            for k in range(width):
                maximum[k] = max(maximum[k], cast_to_float32(state[k]))
            for k in range(width):
                mean[k] += inverse_length * cast_to_float32(state[k])
    return pooled, argmax


@kernel
def _pool_max_and_mean_backward(
    grad_pooled: Array, argmax: Array, packing: Packing, grad_states: Array
) -> None:
    width = grad_states.shape[1]
    for rank, post in enumerate(packing.order):
        grad_max = grad_pooled[post]
        grad_mean = grad_pooled[post, width:]
        post_argmax = argmax[post]
        inverse_length = _ONE / np.float32(packing.lengths[post])
        for t in range(packing.lengths[post]):
            grad_state = grad_states[packing.offsets[t] + rank]
            for k in range(width):
                grad = inverse_length * grad_mean[k] + np.float32(post_argmax[k] == t) * grad_max[k]
                grad_state[k] = cast_to_element(grad, grad_states)


class _AttentionInputs(NamedTuple):
    """`keys` are the states multiplied by the key weights, before `bias` and tanh."""

    states: Array
    keys: Array
    bias: Array
    query: Array


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        states: Tensor,
        key_weight: Tensor,
        key_bias: Tensor,
        query: Tensor,
        packing: Packing,
        use_int16: bool,
    ) -> Tensor:
        ctx.use_int16 = use_int16
        ctx.states = states.detach()
        ctx.key_weight = key_weight.detach().to(states.dtype)
        ctx.packing = packing
        ctx.inputs = _AttentionInputs(
            states=to_numpy(ctx.states),
            keys=to_numpy(multiply_transposed(ctx.states, ctx.key_weight, ctx.use_int16)),
            bias=key_bias.detach().numpy(),
            query=query.detach()[0].numpy(),
        )
        ctx.pooled, ctx.weights = _compute_attention(ctx.inputs, packing)
        return torch.tensor(ctx.pooled)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        key_size, state_size = ctx.key_weight.shape
        grad_states = allocate_packed_rows(ctx.packing, state_size, ctx.states.dtype)
        grad_keys = allocate_packed_rows(ctx.packing, key_size, ctx.states.dtype)
        grad_bias, grad_query = _compute_attention_gradients(
            grad.contiguous().numpy(),
            ctx.inputs,
            ctx.pooled,
            ctx.weights,
            ctx.packing,
            to_numpy(grad_states),
            to_numpy(grad_keys),
        )
        grad_states += multiply_transposed(grad_keys, ctx.key_weight.T, ctx.use_int16)
        return (
            grad_states,
            multiply_transposed(grad_keys.T, ctx.states.T, ctx.use_int16),
            torch.from_numpy(grad_bias),
            torch.from_numpy(grad_query)[None],
            None,
            None,
        )


@kernel
def _compute_attention(inputs: _AttentionInputs, packing: Packing) -> tuple[Array, Array]:
    """Return the weighted sums, and each row's attention weight."""
    states, keys, bias, query = inputs
    pooled = np.zeros((len(packing.order), states.shape[1]), np.float32)
    weights = np.empty(packing.token_count, np.float32)
    for row in range(packing.token_count):
        key = keys[row]
        score = np.float32(0)
        for k in range(len(query)):
            score += query[k] * approximate_tanh(cast_to_float32(key[k]) + bias[k])
        weights[row] = score
    for rank, post in enumerate(packing.order):
        offsets = packing.offsets[: packing.lengths[post]]
        max_score = weights[rank]
        for offset in offsets:
            max_score = max(max_score, weights[offset + rank])
        total = np.float32(0)
        for offset in offsets:
            weights[offset + rank] = np.exp(weights[offset + rank] - max_score)
            total += weights[offset + rank]
        for offset in offsets:
            weights[offset + rank] /= total
            weight = weights[offset + rank]
            state = states[offset + rank]
            output = pooled[post]
            for k in range(len(output)):
                output[k] += weight * cast_to_float32(state[k])
    return pooled, weights


@kernel
def _compute_attention_gradients(
    grad_pooled: Array,
    inputs: _AttentionInputs,
    pooled: Array,
    weights: Array,
    packing: Packing,
    grad_states: Array,
    grad_keys: Array,
) -> tuple[Array, Array]:
    """Fill `grad_keys` and `grad_states`, and return the gradients of the bias and the query.

    `grad_states` excludes the part that flows through the keys.
    """
    states, keys, bias, query = inputs
    grad_bias = np.zeros_like(bias)
    grad_query = np.zeros_like(query)
    for t, batch_size in enumerate(packing.batch_sizes):
        for rank in range(batch_size):
            row = packing.offsets[t] + rank
            post = packing.order[rank]
            output, grad_output = pooled[post], grad_pooled[post]
            state, grad_state = states[row], grad_states[row]
            key, grad_key = keys[row], grad_keys[row]
            weight = weights[row]
            grad_score = np.float32(0)
            for k in range(len(grad_output)):
                grad_score += weight * grad_output[k] * (cast_to_float32(state[k]) - output[k])
                grad_state[k] = cast_to_element(weight * grad_output[k], grad_states)
            for k in range(len(query)):
                activation = approximate_tanh(cast_to_float32(key[k]) + bias[k])
                grad = grad_score * query[k] * (_ONE - activation * activation)
                grad_query[k] += grad_score * activation
                grad_bias[k] += grad
                grad_key[k] = cast_to_element(grad, grad_keys)
    return grad_bias, grad_query
