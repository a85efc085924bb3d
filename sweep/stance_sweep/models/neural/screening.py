"""Low-fidelity evaluation: each text branch is trained once, and its activations are cached.

A configuration then trains only its classifier head, on those activations.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from stance_sweep.core.arrays import Array, Arrays, compute_digest
from stance_sweep.core.records import TrialConfig
from stance_sweep.features.tokens import Tokens
from stance_sweep.models.family import LearningCurve, TrainingData
from stance_sweep.models.neural.backend import should_use_cpu_kernels
from stance_sweep.models.neural.cpu_kernels.head_training import CompiledHeadTrainer
from stance_sweep.models.neural.encoders import Encoder
from stance_sweep.models.neural.layers import Head, Network, NetworkInputs, fork_torch_rng
from stance_sweep.models.neural.training import HeadTrainer, Trainer, train_with_early_stopping

# Every branch is trained under this head, so that its activations depend on no trial's head.
_BRANCH_HEAD_PARAMS = {"hidden": 100, "dropout": 0.2, "weighting": "none", "patience": 3, "seed": 0}
# Weight decay is treated as 0 if learning_rate * weight_decay is below this.
_MIN_DECAY_PER_STEP = 1e-5


def get_low_fidelity_epochs(config: TrialConfig) -> int:
    """Return a third of the epochs of `config`, and at least 3: enough to rank it."""
    return max(3, -(-config["epochs"] // 3))


def round_branch_rates(config: TrialConfig) -> tuple[float, float]:
    """Round learning_rate and weight_decay to one digit, so that nearby values share a branch."""
    learning_rate = float(f"{config['learning_rate']:.0e}")
    weight_decay = float(f"{config['weight_decay']:.0e}")
    if learning_rate * weight_decay < _MIN_DECAY_PER_STEP:
        weight_decay = 0.0
    return learning_rate, weight_decay


def make_branch_config(config: TrialConfig) -> TrialConfig:
    """Return the configuration that the text branches of `config` are trained with."""
    learning_rate, weight_decay = round_branch_rates(config)
    return TrialConfig(
        {
            **{name: config[name] for name in ("encoder", "max_tokens", "batch_size")},
            **_BRANCH_HEAD_PARAMS,
            "learning_rate": learning_rate,
            "weight_decay": weight_decay,
            # The largest value of epochs that has the same number of low-fidelity epochs.
            "epochs": 3 * get_low_fidelity_epochs(config),
        }
    )


def compute_activations_key(
    config: TrialConfig, tokens: Tokens, training: TrainingData, validation_indices: Array
) -> str:
    """Return a digest of everything that `compute_branch_activations` depends on."""
    return compute_digest(
        *np.array_split(tokens.table, 64),  # hashing copies each array, so keep them small
        tokens.ids,
        tokens.lengths,
        training.labels,
        training.row_indices,
        validation_indices,
        config.fingerprint,
        training.metric.name,
        training.class_count,
        training.device,
        should_use_cpu_kernels(training.device),
    )


def compute_branch_activations(
    config: TrialConfig,
    tokens: Tokens,
    encoder: Encoder,
    training: TrainingData,
    validation_indices: Array,
) -> Arrays:
    """Train one branch. Return each epoch's row order (`orders`) and activations (`0`, `1`, ...).

    A training row's activations come from its training batch, as in joint training with a head.
    A validation row's come from the end of the epoch.
    """
    post_count = len(training.labels)
    inputs = NetworkInputs(np.zeros((post_count, 0), np.float32), [tokens])
    network = Network(config, inputs, encoder, training.class_count, training.device)
    trainer = Trainer(network, training)
    orders = []
    activations: list[Array] = []

    def store_activations(_: torch.nn.Module, args: tuple[Array], outputs: list[Tensor]) -> None:
        [row_indices] = args
        activations[-1][row_indices] = outputs[0].numpy(force=True)

    def run_epoch(_: int) -> Array:
        activations.append(np.zeros((post_count, network.branches.width), np.float32))
        orders.append(trainer.run_epoch())
        return network.predict_probabilities(validation_indices)

    network.branches.register_forward_hook(store_activations)
    train_with_early_stopping(
        run_epoch, config, training, validation_indices, get_low_fidelity_epochs(config)
    )
    by_epoch = {str(epoch): matrix for epoch, matrix in enumerate(activations)}
    return {"orders": np.stack(orders), **by_epoch}


@torch.no_grad()
def screen_head(
    config: TrialConfig,
    inputs: NetworkInputs,
    branch_activations: Sequence[Arrays],
    training: TrainingData,
    validation_indices: Array,
) -> LearningCurve:
    """Train the head of `config` on the CPU, on results of `compute_branch_activations`.

    Epochs beyond a branch's last reuse that epoch's activations. A convolution over the principal
    components keeps its initial weights, which a few epochs would barely change.
    """
    text_width = sum(branch["0"].shape[1] for branch in branch_activations)
    with fork_torch_rng(config["seed"]):
        head = Head(config, inputs, text_width, training.class_count).eval()
    head.mask_absent_classes(training)
    trainer_class = CompiledHeadTrainer if should_use_cpu_kernels("cpu") else HeadTrainer
    trainer = trainer_class(head, config, training)
    orders = branch_activations[0]["orders"]
    dense_features = head.encode_dense_features(head.dense_features).numpy()

    def run_epoch(epoch: int) -> Array:
        matrices = [
            branch[str(min(epoch, len(branch["orders"]) - 1))] for branch in branch_activations
        ]
        matrices.append(dense_features)
        trainer.run_epoch(matrices, orders[epoch % len(orders)])
        validation_inputs = [torch.from_numpy(matrix[validation_indices]) for matrix in matrices]
        return head.eval().compute_logits(validation_inputs).softmax(1).numpy()

    return train_with_early_stopping(
        run_epoch, config, training, validation_indices, get_low_fidelity_epochs(config)
    )
