"""The registry of text encoders, with the paper's four (its section 4)."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import nn

from stance_sweep.core.registry import Registry
from stance_sweep.models.neural.convolution import build_cnn1d, build_cnn2d
from stance_sweep.models.neural.recurrent import AttentionLstm, BiLstm


@dataclass(frozen=True)
class Encoder:
    """`build(vector size, max_tokens)` returns a module that maps `Tokens` to [posts, `width`].

    `microseconds` is the approximate cost of training on one token, for time estimates. With
    `wants_like_lengths`, training batches are bucketed by length.
    """

    build: Callable[[int, int], nn.Module]
    microseconds: float = 10
    wants_like_lengths: bool = False


ENCODERS: Registry[Encoder] = Registry("encoder")
ENCODERS["cnn1d"] = Encoder(build_cnn1d, microseconds=1)
ENCODERS["cnn2d"] = Encoder(build_cnn2d, microseconds=1)
ENCODERS["bilstm"] = Encoder(BiLstm, microseconds=6, wants_like_lengths=True)
ENCODERS["attlstm"] = Encoder(AttentionLstm, microseconds=18, wants_like_lengths=True)
