"""The paper's network (its Figure 1): encoded text branches concatenated with dense features."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from stance_sweep.core.arrays import Array
from stance_sweep.core.records import TrialConfig
from stance_sweep.features.tokens import Tokens
from stance_sweep.models.family import ABSENT_CLASS_LOGIT, TrainingData
from stance_sweep.models.neural.convolution import build_cnn2d
from stance_sweep.models.neural.encoders import Encoder

_PREDICTION_BATCH_SIZE = 64


@dataclass(frozen=True)
class NetworkInputs:
    """One configuration's features, with a row for each post.

    `vectors` holds author, sentence and target vectors, `sequences` feed the text encoders, and
    `block_components` is the PCA of the blocks.
    """

    vectors: Array
    sequences: Sequence[Tokens] = ()
    block_components: Array | None = None


@contextmanager
def fork_torch_rng(seed: int) -> Iterator[None]:
    """Seed PyTorch's CPU generator with `seed`, and restore its state on exit."""
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        yield


class Dropout(nn.Module):
    """Dropout whose masks are slices, at random offsets, of one pregenerated buffer.

    Sampling a new mask costs more than the layer that follows it. The buffer also makes the masks
    identical on every device and backend.
    """

    mask_buffer: Tensor
    _OFFSET_COUNT = 1 << 16

    def __init__(self, rate: float, max_input_size: int, seed: int) -> None:
        super().__init__()
        self.rng = np.random.default_rng(seed)
        is_kept = self.rng.random(max_input_size + self._OFFSET_COUNT, np.float32) >= rate
        mask_buffer = torch.from_numpy(is_kept) / (1 - rate)
        self.register_buffer("mask_buffer", mask_buffer, persistent=False)

    def sample_offsets(self, shape: tuple[int, ...]) -> Array:
        """Return the offsets in `mask_buffer` of the next masks."""
        return self.rng.integers(self._OFFSET_COUNT, size=shape)

    def forward(self, values: Tensor) -> Tensor:
        if not self.training:
            return values
        offset = int(self.sample_offsets(()))
        return values * self.mask_buffer[offset : offset + values.numel()].view(values.shape)


class TextBranches(nn.Module):
    """One encoder for each token sequence: the same architecture, with separate weights."""

    STORED_NAMES: ClassVar = {"encoders": "encoders"}

    def __init__(self, config: TrialConfig, inputs: NetworkInputs, encoder: Encoder | None) -> None:
        super().__init__()
        self.sequences = inputs.sequences
        self.buckets_by_length = encoder is not None and encoder.wants_like_lengths
        modules: list[Any] = []
        if encoder is not None:
            modules = [
                encoder.build(tokens.table.shape[1], config["max_tokens"])
                for tokens in self.sequences
            ]
        self.encoders = nn.ModuleList(modules)
        self.width = sum(module.width for module in modules)

    def forward(self, row_indices: Array) -> list[Tensor]:
        pairs = zip(self.encoders, self.sequences, strict=True)
        return [encoder(tokens.take_rows(row_indices)) for encoder, tokens in pairs]


class Head(nn.Module):
    """The classifier head: concatenation, dropout, a ReLU layer, dropout, and the logits."""

    STORED_NAMES: ClassVar = {
        "convolution": "convolution",
        "hidden_layer": "dense",
        "output_layer": "output",
    }
    dense_features: Tensor

    def __init__(
        self, config: TrialConfig, inputs: NetworkInputs, text_width: int, class_count: int
    ) -> None:
        super().__init__()
        features = inputs.vectors
        self.component_count = 0
        if inputs.block_components is not None:
            features = np.hstack([inputs.block_components, features])
            self.component_count = inputs.block_components.shape[1]
        dense_features = torch.tensor(features, dtype=torch.float32)
        self.register_buffer("dense_features", dense_features, persistent=False)
        input_width = text_width + features.shape[1]
        self.convolution = None
        if self.component_count and config.is_enabled("frequency_encoder"):
            self.convolution = build_cnn2d(1, self.component_count)
            input_width += self.convolution.width - self.component_count
        batch_size = min(config["batch_size"], len(features))
        max_input_size = batch_size * max(input_width, config["hidden"])
        self.dropout = Dropout(config["dropout"], max_input_size, config["seed"])
        self.hidden_layer = nn.Linear(input_width, config["hidden"])
        self.output_layer = nn.Linear(config["hidden"], class_count)

    def forward(self, text_outputs: Sequence[Tensor], row_indices: Tensor) -> Tensor:
        features = self.dense_features.index_select(0, row_indices)
        return self.compute_logits([*text_outputs, self.encode_dense_features(features)])

    def encode_dense_features(self, features: Tensor) -> Tensor:
        """Apply the convolution, if there is one, to the principal components in `features`."""
        if self.convolution is None:
            return features
        encoded = self.convolution.encode_scalars(features[:, : self.component_count])
        return torch.cat([encoded, features[:, self.component_count :]], 1)

    def compute_logits(self, inputs: list[Tensor]) -> Tensor:
        hidden = self.hidden_layer(self.dropout(torch.cat(inputs, 1))).relu()
        return self.output_layer(self.dropout(hidden))

    @torch.no_grad()
    def mask_absent_classes(self, training: TrainingData) -> None:
        """Prevent the prediction of classes that have no row in `training`."""
        train_labels = training.labels[training.row_indices]
        absent_classes = np.setdiff1d(np.arange(training.class_count), train_labels)
        self.output_layer.bias[absent_classes] = ABSENT_CLASS_LOGIT


class Network(nn.Module):
    """Text branches and a classifier head. It holds its inputs, so a batch is row indices."""

    STORED_NAMES: ClassVar = {"branches": "branches", "head": "heads.0"}

    def __init__(
        self,
        config: TrialConfig,
        inputs: NetworkInputs,
        encoder: Encoder | None,
        class_count: int,
        device: str = "cpu",
    ) -> None:
        super().__init__()
        self.config = config
        self.device = device
        with fork_torch_rng(config["seed"]):
            self.branches = TextBranches(config, inputs, encoder)
            self.head = Head(config, inputs, self.branches.width, class_count)
        self.to(device)

    def forward(self, row_indices: Array) -> Tensor:
        """Return logits as [rows, classes]."""
        return self.head(self.branches(row_indices), torch.from_numpy(row_indices).to(self.device))

    def get_lengths(self, row_indices: Array) -> Array:
        sequences = self.branches.sequences
        return sequences[0].lengths[row_indices] if sequences else np.zeros(len(row_indices))

    @torch.no_grad()
    def predict_probabilities(self, row_indices: Array) -> Array:
        self.eval()
        order = np.argsort(self.get_lengths(row_indices), kind="stable")
        batch_starts = range(_PREDICTION_BATCH_SIZE, len(order), _PREDICTION_BATCH_SIZE)
        logits = torch.cat([self(batch) for batch in np.split(row_indices[order], batch_starts)])
        return logits.softmax(1).cpu().numpy()[np.argsort(order)]
