"""Encoding posts with a frozen Hugging Face model, optionally paired with a hypothesis."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from stance_sweep.core.arrays import Array
from stance_sweep.features import encoder_optimizations, hub
from stance_sweep.features.precision import get_fastest_dtype
from stance_sweep.features.sources import MAX_TOKENS, Hardware, PoolingSpec, TextPair

CPU_BATCH_TOKENS = 1024
GPU_BATCH_TOKENS = 16_384
_DEFAULT_HARDWARE = Hardware()

# Column indices of a [tokens, 3] array of subword tokens.
TOKEN_ID, TOKEN_TYPE, IN_HYPOTHESIS = range(3)


class TokenBatch(NamedTuple):
    """Right-padded `subwords` as [texts, positions, 3], and an attention `mask`."""

    subwords: Tensor
    mask: Tensor

    @classmethod
    def from_subwords(cls, subwords: Sequence[Array], network: Any) -> TokenBatch:
        mask = pad_sequences([np.ones(len(text), np.int64) for text in subwords]).to(network.device)
        padded = pad_sequences(subwords).to(network.device, torch.int64)
        pad_token_id = getattr(network.config, "pad_token_id", 0) or 0
        padded[..., TOKEN_ID].masked_fill_(mask == 0, pad_token_id)
        return cls(padded, mask)

    def run_network(self, network: Any, **options: Any) -> Any:
        if (token_types := self.subwords[..., TOKEN_TYPE]).any():
            options["token_type_ids"] = token_types
        return network(input_ids=self.subwords[..., TOKEN_ID], attention_mask=self.mask, **options)


def pad_sequences(sequences: Sequence[Array]) -> Tensor:
    tensors = [torch.from_numpy(sequence) for sequence in sequences]
    return torch.nn.utils.rnn.pad_sequence(tensors, batch_first=True)


def get_hidden_states(output: Any, skipped_layers: int) -> list[Tensor]:
    """Return the embeddings and each layer's states, without the top `skipped_layers`."""
    states = [*output.hidden_states[:-1], output.last_hidden_state]
    return states[: max(len(states) - skipped_layers, 1)]


def pool_top_layer(batch: TokenBatch, states: Sequence[Tensor]) -> Tensor:
    """Return the last layer's first ([CLS]) state and its mean state, as [texts, 2, size]."""
    return torch.stack([states[-1][:, 0].float(), _compute_masked_mean(states[-1], batch.mask)], 1)


def _pool_text_pair(batch: TokenBatch, states: Sequence[Tensor]) -> Tensor:
    """Return the top [CLS] state, and the text's and hypothesis's means at two middle layers.

    The top state encodes the entailment decision; the middle layers retain the content.
    """
    hypothesis_mask = batch.subwords[..., IN_HYPOTHESIS]
    layer_count = len(states) - 1
    means = (
        _compute_masked_mean(states[layer_index], mask)
        for layer_index in (layer_count // 2, layer_count * 3 // 4)
        for mask in (batch.mask - hypothesis_mask, hypothesis_mask)
    )
    return torch.stack([states[-1][:, 0].float(), *means], 1)


def _compute_masked_mean(states: Tensor, mask: Tensor) -> Tensor:
    return (states.float() * mask[..., None]).sum(1) / mask.sum(1, keepdim=True).clip(1)


# Each maps the states of all layers to [texts, vectors, size].
POOLERS: dict[str, Callable[[TokenBatch, Sequence[Tensor]], Tensor]] = {
    "sentence": lambda batch, states: _compute_masked_mean(states[-1], batch.mask)[:, None],
    "pair": _pool_text_pair,
    "top": pool_top_layer,
    "tokens": lambda batch, states: states[-1],
}


class PretrainedModel:
    """A frozen encoder and its tokenizer, from the Hugging Face hub or a directory."""

    def __init__(
        self,
        name_or_path: str,
        revision: str = "",
        hardware: Hardware = _DEFAULT_HARDWARE,
        tuned_weights: Mapping[str, Array] | None = None,
    ) -> None:
        """Load the hub commit `revision`, and replace the parameters in `tuned_weights`."""
        self._network = network = hub.load_network(name_or_path, revision)
        self._tokenizer = hub.load_tokenizer(name_or_path, revision)
        self._hardware = hardware
        with hub.translate_load_errors(name_or_path):
            dtype = get_fastest_dtype(hardware.device)
            encoder_optimizations.cast_network(network, dtype)
            encoder_optimizations.trim_relative_positions(network)
            if dtype == torch.float32 and hardware.device == "cpu":
                encoder_optimizations.use_onednn(network)
            for name, weight in (tuned_weights or {}).items():
                network.get_parameter(name).data = torch.tensor(weight, dtype=dtype)
            network.to(hardware.device)
            # One forward pass verifies that the model is a text encoder.
            self._encode_batch(PoolingSpec("top"), self.tokenize_pairs([("a", "")], MAX_TOKENS))

    def tokenize_pairs(self, pairs: Sequence[TextPair], max_tokens: int) -> list[Array]:
        """Return each pair's subword tokens as [tokens, 3], special tokens included."""
        limit = self._tokenizer.model_max_length
        position_count = getattr(self._network.config, "max_position_embeddings", 0)
        if 0 < position_count < limit:
            limit = position_count - 2  # RoBERTa's positions start at 2
        return [self._tokenize_pair(*pair, min(max_tokens, limit)) for pair in pairs]

    def encode_subwords(self, subwords: Sequence[Array], pooling: PoolingSpec) -> list[Array]:
        """Return a float16 [vectors, size] array for each text in `subwords`.

        Each thread takes whole batches: intra-op threads would all wait for the slowest one.
        """
        hardware = self._hardware
        is_cpu = hardware.device == "cpu"
        lengths = np.array([len(text) for text in subwords])
        batches = list(_batch_by_length(lengths, CPU_BATCH_TOKENS if is_cpu else GPU_BATCH_TOKENS))
        encoded = [np.empty(0)] * len(subwords)
        original_thread_count = torch.get_num_threads()
        pool = ThreadPoolExecutor(
            hardware.threads if is_cpu else 1, initializer=torch.set_num_threads, initargs=(1,)
        )
        try:
            inputs = ([subwords[index] for index in indices] for indices in batches)
            outputs = pool.map(partial(self._encode_batch, pooling), inputs)
            for indices, output in zip(batches, outputs, strict=True):
                for index, vectors in zip(indices, output, strict=True):
                    is_padded = pooling.kind == "tokens"
                    encoded[index] = vectors[: lengths[index]] if is_padded else vectors
                hardware.observer.advance(len(indices))
        finally:
            pool.shutdown(cancel_futures=True)
            torch.set_num_threads(original_thread_count)
        return encoded

    def _tokenize_pair(self, text: str, hypothesis: str, max_tokens: int) -> Array:
        tokenizer = self._tokenizer
        encoding = tokenizer(text, hypothesis or None, truncation=True, max_length=max_tokens)
        # A tokenizer without special tokens returns no ids for an empty text.
        ids = encoding["input_ids"] or [tokenizer.unk_token_id or 0]
        subwords = np.zeros((len(ids), 3), np.int32)
        subwords[:, TOKEN_ID] = ids
        if hypothesis and getattr(self._network.config, "type_vocab_size", 0) > 1:
            subwords[:, TOKEN_TYPE] = encoding.get("token_type_ids", 0)
        if hypothesis and tokenizer.is_fast:
            subwords[:, IN_HYPOTHESIS] = [segment == 1 for segment in encoding.sequence_ids()]
        elif hypothesis:  # the hypothesis comes last, before one special token
            subwords[-1 - len(tokenizer.tokenize(hypothesis)) : -1, IN_HYPOTHESIS] = 1
        return subwords[:max_tokens]

    def _encode_batch(self, pooling: PoolingSpec, subwords: Sequence[Array]) -> Array:
        with torch.inference_mode():
            batch = TokenBatch.from_subwords(subwords, self._network)
            output = batch.run_network(self._network, output_hidden_states=True)
            states = get_hidden_states(output, pooling.skipped_layers)
            vectors = POOLERS[pooling.kind](batch, states)
            return vectors.to("cpu", torch.float16).nan_to_num().numpy()


def _batch_by_length(lengths: Array, batch_tokens: int) -> Iterator[Array]:
    """Yield indices into `lengths`, grouped by similar length to minimise padding."""
    order = np.argsort(-lengths, kind="stable")
    while len(order):
        batch_size = max(1, batch_tokens // lengths[order[0]])
        yield order[:batch_size]
        order = order[batch_size:]
