"""One training epoch of a classifier head on fixed inputs, as a single compiled loop.

PyTorch's overhead is several times the cost of a head's small matrix products. Heads are trained
one at a time, so that their weights and optimizer state stay in the CPU cache. Loops are explicit,
since numba is slow to compile array expressions.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stance_sweep.core.arrays import Array
from stance_sweep.core.jit import njit
from stance_sweep.core.records import TrialConfig
from stance_sweep.models.family import TrainingData
from stance_sweep.models.neural.layers import Head

# The defaults of torch.optim.AdamW.
_BETA1 = 0.9
_BETA2 = 0.999
_EPSILON = 1e-8

_kernel = njit(cache=True, nogil=True, fastmath=True, error_model="numpy")


class _Parameter(NamedTuple):
    """A matrix with its gradient and AdamW's moments. A bias is a matrix of one row."""

    value: Array
    grad: Array
    first_moment: Array
    second_moment: Array


class _Hyperparameters(NamedTuple):
    batch_size: int
    learning_rate: float
    weight_decay: float


class CompiledHeadTrainer:
    """The compiled equivalent of `training.HeadTrainer`. It updates the head's weights in place."""

    def __init__(self, head: Head, config: TrialConfig, training: TrainingData) -> None:
        self.dropout = head.dropout
        self.labels = training.labels.astype(np.int64)
        self.sample_weights = training.compute_sample_weights(config)
        self.hyperparameters = _Hyperparameters(
            config["batch_size"], float(config["learning_rate"]), float(config["weight_decay"])
        )
        tensors = (*head.hidden_layer.parameters(), *head.output_layer.parameters())
        values = [np.atleast_2d(tensor.detach().numpy()) for tensor in tensors]
        self.parameters = tuple(
            _Parameter(value, *np.zeros((3, *value.shape), value.dtype)) for value in values
        )
        self.step_count = 0

    def run_epoch(self, matrices: Sequence[Array], order: Array) -> None:
        """Train on the rows of the concatenated `matrices`, in `order`."""
        batch_count = -(-len(order) // self.hyperparameters.batch_size)
        _run_epoch(
            self.parameters,
            self.hyperparameters,
            tuple(matrices),
            order,
            self.labels,
            self.sample_weights,
            self.dropout.mask_buffer.numpy(),
            self.dropout.sample_offsets((batch_count, 2)),
            self.step_count,
        )
        self.step_count += batch_count


@_kernel
def _run_epoch(
    parameters: tuple,
    hyperparameters: _Hyperparameters,
    matrices: tuple,
    order: Array,
    labels: Array,
    sample_weights: Array,
    mask_buffer: Array,
    mask_offsets: Array,
    step_count: int,
) -> None:
    hidden_weight, hidden_bias, output_weight, output_bias = parameters
    batch_size, learning_rate, weight_decay = hyperparameters
    for batch in range(len(mask_offsets)):
        row_indices = order[batch * batch_size : (batch + 1) * batch_size]
        input_mask = mask_buffer[mask_offsets[batch, 0] :]
        hidden_mask = mask_buffer[mask_offsets[batch, 1] :]
        inputs = _gather_inputs(matrices, row_indices, hidden_weight.value.shape[1], input_mask)
        hidden = _apply_linear(inputs, hidden_weight, hidden_bias)
        _apply_relu_dropout(hidden, hidden, hidden_mask)
        grad_logits = _apply_linear(hidden, output_weight, output_bias)
        for index, row in enumerate(row_indices):
            weight = sample_weights[row] / len(row_indices)
            _to_loss_gradient(grad_logits[index], labels[row], weight)
        grad_hidden = grad_logits @ output_weight.value
        _apply_relu_dropout(grad_hidden, hidden, hidden_mask)
        _compute_linear_gradients(grad_logits, hidden, output_weight, output_bias)
        _compute_linear_gradients(grad_hidden, inputs, hidden_weight, hidden_bias)
        for parameter in parameters:
            _apply_adamw(parameter, learning_rate, weight_decay, step_count + batch + 1)


@_kernel
def _gather_inputs(matrices: tuple, row_indices: Array, width: int, dropout_mask: Array) -> Array:
    inputs = np.empty(len(row_indices) * width, np.float32)
    offset = 0
    for row in row_indices:
        for matrix in matrices:
            source = matrix[row]
            mask = dropout_mask[offset:]
            target = inputs[offset:]
            for k in range(len(source)):
                target[k] = source[k] * mask[k]
            offset += len(source)
    return inputs.reshape(len(row_indices), width)


@_kernel
def _apply_linear(inputs: Array, weight: _Parameter, bias: _Parameter) -> Array:
    outputs = inputs @ weight.value.T
    for row in range(len(outputs)):
        for k in range(outputs.shape[1]):
            outputs[row, k] += bias.value[0, k]
    return outputs


@_kernel
def _compute_linear_gradients(
    grad_outputs: Array, inputs: Array, weight: _Parameter, bias: _Parameter
) -> None:
    np.dot(grad_outputs.T, inputs, weight.grad)
    np.dot(np.ones((1, len(grad_outputs)), np.float32), grad_outputs, bias.grad)


@_kernel
def _apply_relu_dropout(values: Array, hidden: Array, mask: Array) -> None:
    """Mask `values` in place: `hidden` in the forward pass, its gradient in the backward pass."""
    flat_values = values.reshape(-1)
    flat_hidden = hidden.reshape(-1)
    for k in range(len(flat_values)):
        flat_values[k] *= mask[k] * np.float32(flat_hidden[k] > 0)


@_kernel
def _to_loss_gradient(logits: Array, label: int, weight: float) -> None:
    """Replace `logits` by the gradient of their cross-entropy, scaled by `weight`."""
    max_logit = max(logits)
    total = 0.0
    for k in range(len(logits)):
        logits[k] = np.exp(logits[k] - max_logit)
        total += logits[k]
    for k in range(len(logits)):
        logits[k] = weight * (logits[k] / total - (k == label))


@_kernel
def _apply_adamw(
    parameter: _Parameter, learning_rate: float, weight_decay: float, step: int
) -> None:
    value = parameter.value.reshape(-1)
    grad = parameter.grad.reshape(-1)
    first_moment = parameter.first_moment.reshape(-1)
    second_moment = parameter.second_moment.reshape(-1)
    bias_correction = np.sqrt(1 - _BETA2**step)
    step_size = np.float32(learning_rate * bias_correction / (1 - _BETA1**step))
    epsilon = np.float32(_EPSILON * bias_correction)
    decay_factor = np.float32(1 - learning_rate * weight_decay)
    for k in range(len(value)):
        first = first_moment[k] + np.float32(1 - _BETA1) * (grad[k] - first_moment[k])
        second = second_moment[k] + np.float32(1 - _BETA2) * (grad[k] * grad[k] - second_moment[k])
        first_moment[k] = first
        second_moment[k] = second
        value[k] = decay_factor * value[k] - step_size * first / (np.sqrt(second) + epsilon)
