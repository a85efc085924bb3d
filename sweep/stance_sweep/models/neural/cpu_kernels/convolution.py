"""Convolution, ReLU and max pooling over frozen token vectors, as one fused operation.

A batch repeats most of its words, so each distinct token is multiplied by all filter taps once, in
one matrix product. A window is then a sum of looked-up rows, and the backward pass visits only the
argmax window of each pool.
"""

from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from stance_sweep.core.arrays import Array
from stance_sweep.core.jit import njit
from stance_sweep.features.tokens import Tokens
from stance_sweep.models.neural.cpu_kernels.matmul import multiply_transposed
from stance_sweep.models.neural.cpu_kernels.packing import deduplicate_tokens
from stance_sweep.models.neural.cpu_kernels.precision import get_compute_dtype, should_use_int16


class ConvolutionModule(Protocol):
    """The attributes of `PooledConvolution` that the kernels read."""

    weight: nn.Parameter
    bias: nn.Parameter
    tap_offsets: Array
    pool_size: int
    pool_count: int
    training: bool


class _Layout(NamedTuple):
    """A batch and its pooling. Position t of a post adds `scales[t] * projections[ids[t]]`.

    Tap t of the filters is the columns from `tap_offsets[t]` to `tap_offsets[t + 1]`.
    """

    ids: Array
    scales: Array
    lengths: Array
    tap_offsets: Array
    pool_size: int
    pool_count: int


def convolve_tokens(module: ConvolutionModule, tokens: Tokens) -> Tensor:
    """Compute `module(tokens)`."""
    vectors, ids = deduplicate_tokens(tokens)
    layout = _make_layout(module, ids, np.ones(ids.shape, np.float32), tokens.lengths)
    vectors = vectors.to(get_compute_dtype(module.training))
    use_int16 = should_use_int16(module.training)
    return _PooledWindows.apply(module.weight, module.bias, vectors, layout, use_int16)


def convolve_scalars(module: ConvolutionModule, scalars: Tensor) -> Tensor:
    """Compute `module.encode_scalars(scalars)`, with each scalar as a multiple of the token [1]."""
    ids = np.zeros(scalars.shape, np.int64)
    lengths = np.full(len(scalars), scalars.shape[1])
    layout = _make_layout(module, ids, scalars.contiguous().numpy(), lengths)
    return _PooledWindows.apply(module.weight, module.bias, torch.ones(1, 1), layout, False)


def _make_layout(module: ConvolutionModule, ids: Array, scales: Array, lengths: Array) -> _Layout:
    lengths = lengths.astype(np.int64)
    return _Layout(ids, scales, lengths, module.tap_offsets, module.pool_size, module.pool_count)


class _PooledWindows(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, weight: Tensor, bias: Tensor, vectors: Tensor, layout: _Layout, use_int16: bool
    ) -> Tensor:
        ctx.use_int16 = use_int16
        ctx.vectors = vectors
        ctx.layout = layout
        projections = multiply_transposed(vectors, weight.detach().to(vectors.dtype), ctx.use_int16)
        pooled, ctx.argmax = _pool_windows_forward(
            projections.float().numpy(), bias.detach().numpy(), layout
        )
        return torch.from_numpy(pooled).flatten(1)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        grad_pooled = grad.contiguous().numpy().reshape(ctx.argmax.shape)
        grad_projections, grad_bias = _pool_windows_backward(
            grad_pooled, ctx.argmax, ctx.layout, len(ctx.vectors)
        )
        grad_weight = multiply_transposed(
            torch.from_numpy(grad_projections).to(ctx.vectors.dtype).T, ctx.vectors.T, ctx.use_int16
        )
        return grad_weight, torch.from_numpy(grad_bias), None, None, None


@njit(cache=True, nogil=True, fastmath=True)
def _pool_windows_forward(projections: Array, bias: Array, layout: _Layout) -> tuple[Array, Array]:
    """Return each pool's maximum, and the start of its window: -1 where the ReLU gives 0."""
    ids, scales, lengths, tap_offsets, pool_size, pool_count = layout
    pooled = np.zeros((len(ids), pool_count, len(bias)), np.float32)
    argmax = np.full(pooled.shape, -1, np.int32)
    window = np.empty_like(bias)
    for post in range(len(ids)):
        for start in range(lengths[post]):
            for k in range(len(bias)):
                window[k] = bias[k]
            for tap in range(min(len(tap_offsets) - 1, lengths[post] - start)):
                scale = scales[post, start + tap]
                terms = projections[ids[post, start + tap], tap_offsets[tap] : tap_offsets[tap + 1]]
                for k in range(len(terms)):
                    window[k] += scale * terms[k]
            pool_max = pooled[post, start // pool_size]
            pool_argmax = argmax[post, start // pool_size]
            for k in range(len(bias)):
                if window[k] > pool_max[k]:
                    pool_max[k] = window[k]
                    pool_argmax[k] = start
    return pooled, argmax


@njit(cache=True, nogil=True, fastmath=True)
def _pool_windows_backward(
    grad_pooled: Array, argmax: Array, layout: _Layout, vector_count: int
) -> tuple[Array, Array]:
    """Return the gradients of the projections and of the bias."""
    ids, scales, lengths, tap_offsets, _, pool_count = layout
    grad_projections = np.zeros((vector_count, tap_offsets[-1]), np.float32)
    grad_bias = np.zeros(argmax.shape[2], np.float32)
    for post in range(len(ids)):
        post_ids = ids[post]
        post_scales = scales[post]
        for pool in range(pool_count):
            for k in range(len(grad_bias)):
                start = argmax[post, pool, k]
                if start < 0:
                    continue
                grad = grad_pooled[post, pool, k]
                grad_bias[k] += grad
                for tap in range(min(len(tap_offsets) - 1, lengths[post] - start)):
                    column = tap_offsets[tap] + k
                    if column < tap_offsets[tap + 1]:
                        position = start + tap
                        grad_projections[post_ids[position], column] += grad * post_scales[position]
    return grad_projections, grad_bias
