"""Training loops for a `Network` and for a classifier head alone, and early stopping."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stance_sweep.core.arrays import Array
from stance_sweep.core.records import TrialConfig
from stance_sweep.models.family import DivergedError, LearningCurve, TrainingData
from stance_sweep.models.neural.layers import Head, Network


def train_with_early_stopping(
    run_epoch: Callable[[int], Array],
    config: TrialConfig,
    training: TrainingData,
    validation_indices: Array,
    epoch_limit: float = math.inf,
) -> LearningCurve:
    """Call `run_epoch(epoch)`, which returns validation probabilities, until the score plateaus.

    On a few hundred posts, a model can predict a single class for many epochs before it improves.
    Such epochs do not count towards `patience` or, after the first, towards `epoch_limit`.
    """
    curve = LearningCurve()
    for epoch in range(config["epochs"]):
        probabilities = run_epoch(epoch)
        if not np.isfinite(probabilities).all():
            raise _make_diverged_error(config)
        curve.record_epoch(training.metric, training.labels[validation_indices], probabilities)
        epoch_count = epoch + 1
        if epoch_count - max(curve.best_epoch, curve.last_one_class_epoch) >= config["patience"]:
            break
        if epoch_count - max(curve.last_one_class_epoch - 1, 0) >= epoch_limit:
            break
    return curve


class _BatchOptimizer:
    """AdamW on the weighted cross-entropy of a module's logits."""

    def __init__(
        self, module: nn.Module, config: TrialConfig, training: TrainingData, device: str
    ) -> None:
        self.config = config
        self.labels = torch.tensor(training.labels, device=device)
        sample_weights = training.compute_sample_weights(config)
        self.sample_weights = torch.tensor(sample_weights, dtype=torch.float32, device=device)
        self.optimizer = torch.optim.AdamW(
            module.parameters(),
            lr=config["learning_rate"],
            weight_decay=config["weight_decay"],
            fused=True,
        )

    def run_step(self, logits: Tensor, row_indices: Array) -> None:
        losses = F.cross_entropy(logits, self.labels[row_indices], reduction="none")
        loss = losses @ self.sample_weights[row_indices] / len(row_indices)
        if not loss.isfinite():
            raise _make_diverged_error(self.config)
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()


class Trainer:
    """Trains a whole network, one epoch at a time."""

    def __init__(self, network: Network, training: TrainingData) -> None:
        self.network = network
        self.training = training
        self.rng = np.random.default_rng(network.config["seed"])
        self.optimizer = _BatchOptimizer(network, network.config, training, network.device)
        network.head.mask_absent_classes(training)

    def run_epoch(self) -> Array:
        """Train for one epoch, and return the row indices in training order."""
        lengths = None
        if self.network.branches.buckets_by_length:
            lengths = self.network.get_lengths(np.arange(len(self.training.labels)))
        batches = self.training.sample_batches(self.network.config["batch_size"], self.rng, lengths)
        self.network.train()
        for row_indices in batches:
            self.optimizer.run_step(self.network(row_indices), row_indices)
        return np.concatenate(batches)


class HeadTrainer:
    """Trains the two linear layers of a classifier head on fixed inputs, on the CPU."""

    def __init__(self, head: Head, config: TrialConfig, training: TrainingData) -> None:
        self.head = head
        self.batch_size = config["batch_size"]
        self.optimizer = _BatchOptimizer(head, config, training, "cpu")

    @torch.enable_grad()
    def run_epoch(self, matrices: Sequence[Array], order: Array) -> None:
        """Train on the rows of the concatenated `matrices`, in `order`."""
        self.head.train()
        for start in range(0, len(order), self.batch_size):
            row_indices = order[start : start + self.batch_size].copy()  # `order` may be read-only
            inputs = [torch.from_numpy(matrix[row_indices]) for matrix in matrices]
            self.optimizer.run_step(self.head.compute_logits(inputs), row_indices)


def _make_diverged_error(config: TrialConfig) -> DivergedError:
    return DivergedError(
        f"the loss became NaN; try a lower learning_rate than {config['learning_rate']:g}"
    )
