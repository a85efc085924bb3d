"""The recurrent text encoders: stacked bidirectional LSTMs over frozen token vectors."""

from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from stance_sweep.features.tokens import Tokens
from stance_sweep.models.neural.backend import should_use_cpu_kernels
from stance_sweep.models.neural.cpu_kernels.lstm import run_packed_lstms
from stance_sweep.models.neural.cpu_kernels.packing import Packing
from stance_sweep.models.neural.cpu_kernels.pooling import pool_max_and_mean, pool_with_attention


class BidirectionalLstms(nn.Module):
    """One bidirectional layer for each of `hidden_sizes`."""

    STORED_NAMES: ClassVar = {"forward_layers": "ahead", "reverse_layers": "back"}

    def __init__(self, input_size: int, *hidden_sizes: int) -> None:
        super().__init__()
        input_sizes = [input_size, *(2 * size for size in hidden_sizes[:-1])]
        self.forward_layers = nn.ModuleList(map(nn.LSTM, input_sizes, hidden_sizes, strict=True))
        self.reverse_layers = nn.ModuleList(map(nn.LSTM, input_sizes, hidden_sizes, strict=True))

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def forward(self, tokens: Tokens) -> tuple[Tensor, Tensor]:
        """Return the top states as [positions, posts, width], and a mask that is False for padding.

        The reverse direction reads each post reversed within its length, so in both directions
        padding comes last and never affects a token's state.
        """
        mask = tokens.mask.T
        position, post = np.indices(mask.shape)
        mirrored = np.where(mask, tokens.lengths - 1 - position, position)
        permutation = torch.from_numpy(mirrored * mask.shape[1] + post).flatten().to(self.device)

        def reverse_posts(states: Tensor) -> Tensor:
            return states.flatten(0, 1).index_select(0, permutation).view(states.shape)

        states = tokens.vectors(self.device).transpose(0, 1).contiguous()
        for forward_lstm, reverse_lstm in zip(
            self.forward_layers, self.reverse_layers, strict=True
        ):
            forward_states, _ = forward_lstm(states)
            reverse_states, _ = reverse_lstm(reverse_posts(states))
            states = torch.cat([forward_states, reverse_posts(reverse_states)], 2)
        return states, torch.from_numpy(mask).to(self.device)[..., None]

    def compute_packed_states(self, tokens: Tokens) -> tuple[Tensor, Packing]:
        """Return the same states from the CPU kernels, without padding."""
        return run_packed_lstms(self.forward_layers, self.reverse_layers, tokens)


class BiLstm(nn.Module):
    """64 units for each direction, then max pooling concatenated with mean pooling."""

    STORED_NAMES: ClassVar = {"lstms": "lstms"}
    width = 256

    def __init__(self, input_size: int, max_tokens: int) -> None:
        super().__init__()
        self.lstms = BidirectionalLstms(input_size, 64)

    def forward(self, tokens: Tokens) -> Tensor:
        if should_use_cpu_kernels(self.lstms.device):
            return pool_max_and_mean(*self.lstms.compute_packed_states(tokens))
        states, mask = self.lstms(tokens)
        maxima = (states - 2 * ~mask).max(0).values  # states lie in (-1, 1)
        return torch.cat([maxima, (states * mask).sum(0) / mask.sum(0)], 1)


class AttentionLstm(nn.Module):
    """64 then 128 units for each direction, then the attention of Yang et al. (2016)."""

    STORED_NAMES: ClassVar = {"lstms": "lstms", "key": "key", "query": "query"}
    width = 256

    def __init__(self, input_size: int, max_tokens: int) -> None:
        super().__init__()
        self.lstms = BidirectionalLstms(input_size, 64, 128)
        self.key = nn.Linear(256, 256)
        self.query = nn.Linear(256, 1, bias=False)

    def forward(self, tokens: Tokens) -> Tensor:
        if should_use_cpu_kernels(self.lstms.device):
            return pool_with_attention(
                *self.lstms.compute_packed_states(tokens), self.key, self.query
            )
        states, mask = self.lstms(tokens)
        scores = self.query(self.key(states).tanh()).masked_fill(~mask, -torch.inf)
        return (scores.softmax(0) * states).sum(0)
