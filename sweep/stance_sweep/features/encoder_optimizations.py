"""Patches to a Hugging Face encoder that save time or memory without changing its output."""

from functools import partial
from typing import Any

import torch
from torch import Tensor


def cast_network(network: Any, dtype: torch.dtype) -> None:
    """Cast `network` to `dtype`, except the embedding table, whose output is cast instead.

    The table holds most of the weights and few of its rows are read, so it stays memory-mapped.
    """
    embeddings = network.get_input_embeddings()
    table = embeddings.weight
    embeddings.weight = None
    network.to(dtype)
    embeddings.weight = table
    embeddings.register_forward_hook(lambda _, __, vectors: vectors.to(dtype))


def use_onednn(network: Any) -> None:
    """Run frozen float32 linear layers in oneDNN: MKL, the default, is half as fast on AMD CPUs."""

    def forward(layer: torch.nn.Linear, inputs: Tensor) -> Tensor:
        return torch.nn.functional.linear(inputs.to_mkldnn(), layer.weight, layer.bias).to_dense()

    if torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available():
        for layer in network.modules():
            if type(layer) is torch.nn.Linear:
                layer.forward = partial(forward, layer)  # type: ignore[method-assign]


def trim_relative_positions(network: Any) -> None:
    """Restrict DeBERTa's 512 relative positions to the distances that occur in each batch."""
    for attention in network.modules():
        if type(attention).__name__ == "DisentangledSelfAttention" and all(
            hasattr(attention, name) for name in ("pos_ebd_size", "disentangled_attention_bias")
        ):
            attention.disentangled_attention_bias = partial(_compute_trimmed_bias, attention)


def _compute_trimmed_bias(
    attention: Any, query: Tensor, key: Tensor, distances: Tensor, embeddings: Tensor, scale: int
) -> Tensor:
    full_span = attention.pos_ebd_size
    span = min(full_span, query.shape[-2])
    # Threads share the layer, so the shorter span is set on a shallow copy.
    trimmed = object.__new__(type(attention))
    trimmed.__dict__.update(vars(attention), pos_ebd_size=span)
    embeddings = embeddings[full_span - span : full_span + span]
    return type(attention).disentangled_attention_bias(
        trimmed, query, key, distances, embeddings, scale
    )
