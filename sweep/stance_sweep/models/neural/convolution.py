"""The convolutional text encoders: convolution, ReLU and max pooling over frozen token vectors."""

from typing import ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stance_sweep.core.arrays import Array
from stance_sweep.features.tokens import Tokens
from stance_sweep.models.neural.backend import should_use_cpu_kernels
from stance_sweep.models.neural.cpu_kernels.convolution import convolve_scalars, convolve_tokens

FILTER_COUNT = 32


class PooledConvolution(nn.Module):
    """32 filters for each kernel size, max-pooled over `pool_size` positions.

    A window starts at every token and reads zeros past the end of the post. `weight` is grouped by
    tap (position within the kernel): tap t of all filters that have one, largest kernel first, is
    the rows from `tap_offsets[t]` to `tap_offsets[t + 1]`.
    """

    STORED_NAMES: ClassVar = {"weight": "weight", "bias": "bias"}

    def __init__(
        self, input_size: int, kernel_sizes: tuple[int, ...], pool_size: int, max_length: int
    ) -> None:
        super().__init__()
        self.kernel_sizes = sorted(kernel_sizes, reverse=True)
        self.pool_size = pool_size
        self.pool_count = -(-max_length // pool_size)
        self.width = self.pool_count * len(kernel_sizes) * FILTER_COUNT
        kernel_sizes_by_tap = [
            [size for size in self.kernel_sizes if size > tap] for tap in range(max(kernel_sizes))
        ]
        self.tap_offsets = FILTER_COUNT * np.cumsum([0, *map(len, kernel_sizes_by_tap)])
        # Normal initialisation, with the variance of nn.Conv1d's default.
        taps = [
            torch.randn(FILTER_COUNT, input_size) / (3 * size * input_size) ** 0.5
            for sizes in kernel_sizes_by_tap
            for size in sizes
        ]
        self.weight = nn.Parameter(torch.cat(taps))
        self.bias = nn.Parameter(torch.zeros(len(kernel_sizes) * FILTER_COUNT))

    def forward(self, tokens: Tokens) -> Tensor:
        if should_use_cpu_kernels(self.weight.device):
            return convolve_tokens(self, tokens)
        return self._convolve_padded_vectors(tokens.vectors(self.weight.device), tokens.lengths)

    def encode_scalars(self, scalars: Tensor) -> Tensor:
        """Encode each row of `scalars` as a sequence of vectors of size 1."""
        if should_use_cpu_kernels(self.weight.device):
            return convolve_scalars(self, scalars)
        return self._convolve_padded_vectors(
            scalars[..., None], np.full(len(scalars), scalars.shape[1])
        )

    def _convolve_padded_vectors(self, vectors: Tensor, lengths: Array) -> Tensor:
        padded_length = self.pool_size * self.pool_count
        mask = torch.from_numpy(np.arange(padded_length) < lengths[:, None]).to(vectors.device)
        outputs = []
        for index, kernel_size in enumerate(self.kernel_sizes):
            filters = slice(index * FILTER_COUNT, (index + 1) * FILTER_COUNT)
            taps = [self.weight[offset:][filters] for offset in self.tap_offsets[:kernel_size]]
            padded = F.pad(vectors.mT, (0, padded_length + kernel_size - 1 - vectors.shape[1]))
            activations = F.conv1d(padded, torch.stack(taps, 2), self.bias[filters]).relu()
            outputs.append(F.max_pool1d(activations * mask[:, None], self.pool_size).mT)
        return torch.stack(outputs, 2).flatten(1)


def build_cnn1d(input_size: int, max_tokens: int) -> PooledConvolution:
    """Build filters over 5-grams, max-pooled in pairs of positions and flattened."""
    return PooledConvolution(input_size, (5,), pool_size=2, max_length=max_tokens)


def build_cnn2d(input_size: int, max_tokens: int) -> PooledConvolution:
    """Build filters over 1, 2, 3 and 5-grams, each max-pooled over the whole post."""
    return PooledConvolution(input_size, (1, 2, 3, 5), pool_size=max_tokens, max_length=max_tokens)
