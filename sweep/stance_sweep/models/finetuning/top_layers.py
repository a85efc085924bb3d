"""An encoder whose top layers train on the cached activations of the frozen layers below."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from stance_sweep.core.arrays import Array, Arrays, add_prefix
from stance_sweep.features import encoder_optimizations, hub
from stance_sweep.features.precision import get_fastest_dtype
from stance_sweep.features.pretrained_model import (
    TOKEN_ID,
    TokenBatch,
    get_hidden_states,
    pad_sequences,
    pool_top_layer,
)
from stance_sweep.features.sources import ModelSource

# For each post, its subword tokens and the output of the frozen layers.
type EncodedPosts = Sequence[tuple[Array, Array]]


class TopLayers(nn.Module):
    """The top `tuned_layer_count` layers of an encoder, and a linear classifier head.

    If the cached activations do not reproduce the full model's output, the frozen layers run
    instead. Dropout stays off: sampling its masks is slow on a CPU.
    """

    def __init__(
        self, source: ModelSource, tuned_layer_count: int, initial_bias: Array, device: str
    ) -> None:
        super().__init__()
        self.network = network = hub.load_network(source.model, source.key)
        self._device = device
        self._cached_states = torch.empty(0)
        with hub.translate_load_errors(source.model):
            layers = _list_layers(network)
            frozen_layers = nn.ModuleList(layers[:-tuned_layer_count])
            self._bypass_frozen_layers(frozen_layers, tuned_layer_count)
            hidden_size = _make_probe(network).run_network(network).last_hidden_state.shape[-1]
        encoder_optimizations.cast_network(network, torch.float32)
        encoder_optimizations.trim_relative_positions(network)
        nn.ModuleList(layers[-tuned_layer_count:]).requires_grad_(True)
        self.head_weight = nn.Parameter(torch.zeros(len(initial_bias), 2 * hidden_size))
        self.head_bias = nn.Parameter(torch.tensor(initial_bias))
        self.to(device)

    def forward(self, posts: EncodedPosts) -> Tensor:
        """Return logits as [posts, classes]."""
        subwords, activations = zip(*posts, strict=True)
        batch = TokenBatch.from_subwords(subwords, self.network)
        self._cached_states = pad_sequences(activations).to(self._device, torch.float32)
        dtype = get_fastest_dtype(self._device)
        with torch.autocast(batch.mask.device.type, dtype, enabled=dtype != torch.float32):
            states = batch.run_network(self.network).last_hidden_state
        return compute_logits(pool_top_layer(batch, [states]), self.head_weight, self.head_bias)

    def export_weights(self) -> Arrays:
        """Return the trainable parameters. Those of the encoder keep their Hugging Face names."""
        tuned_weights = {
            name: parameter.numpy(force=True)
            for name, parameter in self.network.named_parameters()
            if parameter.requires_grad
        }
        return {
            **add_prefix("network", tuned_weights),
            "head.weight": self.head_weight.numpy(force=True),
            "head.bias": self.head_bias.numpy(force=True),
        }

    def _bypass_frozen_layers(self, frozen: nn.ModuleList, tuned_layer_count: int) -> None:
        """Make `frozen` return the cached states and free its weights, if no output changes."""
        modules = [module for layer in frozen for module in layer.children()]
        returns_tuple = {}
        probe = _make_probe(self.network)

        def record_output_type(module: nn.Module, _: Any, output: Any) -> None:
            returns_tuple[module] = not torch.is_tensor(output)

        with ExitStack() as hooks:
            for module in modules:
                hooks.enter_context(module.register_forward_hook(record_output_type))
            expected = probe.run_network(self.network, output_hidden_states=True)
        frozen_output = get_hidden_states(expected, tuned_layer_count)[-1]
        self._cached_states = frozen_output * probe.mask[..., None]
        for module, is_tuple in returns_tuple.items():
            module.forward = partial(self._get_cached_states, is_tuple)
        actual = probe.run_network(self.network).last_hidden_state
        is_token = probe.mask.bool()
        if torch.allclose(actual[is_token], expected.last_hidden_state[is_token], atol=1e-5):
            for module in frozen.modules():
                for name, _ in list(module.named_parameters(recurse=False)):
                    setattr(module, name, None)
        else:
            for module in returns_tuple:
                del module.forward

    def _get_cached_states(self, is_tuple: bool, *_: Any, **__: Any) -> Any:
        return (self._cached_states, None) if is_tuple else self._cached_states


def compute_logits(vectors: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Classify `vectors` from `pool_top_layer`. Layer norm gives every encoder the same scale."""
    return nn.functional.layer_norm(vectors, vectors.shape[-1:]).flatten(1) @ weight.T + bias


def _make_probe(network: Any) -> TokenBatch:
    """Return two sequences of distinct tokens, one of them padded."""
    subwords = np.zeros((7, 3), int)
    subwords[:, TOKEN_ID] = np.arange(10, 17)
    return TokenBatch.from_subwords([subwords, subwords[3:]], network)


def _list_layers(network: Any) -> list[nn.ModuleList]:
    """Return the modules of each layer, from the bottom.

    XLM and FlauBERT keep attention, feed-forward and normalisation modules in parallel lists.
    A model that shares one layer, as ALBERT does, has only that one.
    """
    lists = [module for module in network.modules() if isinstance(module, nn.ModuleList)]
    nested = {inner for outer in lists for child in outer for inner in child.modules()}
    layer_count = network.config.num_hidden_layers
    stacks = [stack for stack in lists if len(stack) == layer_count and stack not in nested]
    return [nn.ModuleList(layer) for layer in zip(*stacks or [lists[0][:1]], strict=True)]
