"""Skip-gram with negative sampling, single-threaded and deterministic.

The updates are word2vec's, reordered for cache locality: a centre node is updated against all its
contexts in one step, and a walk takes its negatives from one small pool. Walks are sampled in
batches, so memory does not grow with their number.
"""

from collections.abc import Callable

import numpy as np

from stance_sweep.core.arrays import Array
from stance_sweep.core.jit import njit

# A constant, so that the compiler unrolls the loops over a vector.
DIMENSIONS = 128
NOISE_POWER = 0.75
NEGATIVES_PER_CONTEXT = 5
NEGATIVES_PER_WALK = 64
WALK_LEARNING_RATE = 0.025
WALKS_PER_BATCH = 1024

SIGMOID_LIMIT = 8
SIGMOID_STEPS = 1024
SIGMOID = 1 / (
    1 + np.exp(-np.linspace(-SIGMOID_LIMIT, SIGMOID_LIMIT, SIGMOID_STEPS + 1, dtype="f4"))
)


class SkipGram:
    """An input vector for each node and an output vector for each context."""

    def __init__(self, node_count: int, context_frequency: Array, rng: np.random.Generator) -> None:
        self.rng = rng
        self.inputs = rng.random((node_count, DIMENSIONS), np.float32)
        self.inputs -= 0.5
        self.inputs /= DIMENSIONS
        self.outputs = np.zeros((len(context_frequency), DIMENSIONS), np.float32)
        weights = context_frequency.astype(np.float64) ** NOISE_POWER
        repeat_counts = np.ceil(weights * (16 / weights.mean())).astype(np.int64)
        self._noise = np.repeat(np.arange(len(weights), dtype=np.int32), repeat_counts)

    def sample_negatives(self, row_count: int, column_count: int) -> Array:
        """Return contexts drawn in proportion to their frequency to the power NOISE_POWER."""
        return self._noise[self.rng.integers(len(self._noise), size=(row_count, column_count))]

    def train_on_pairs(
        self, nodes: Array, contexts: Array, negative_count: int, learning_rate: float
    ) -> None:
        """Take one gradient step for each pair of `nodes` and `contexts`, in order."""
        targets = np.column_stack([contexts, self.sample_negatives(len(nodes), negative_count)])
        update_from_pairs(
            self.inputs, self.outputs, nodes, targets.astype(np.uint32), np.float32(learning_rate)
        )


def train_skipgram(
    sample_walks: Callable[[Array], Array],
    starts: Array,
    frequency: Array,
    window: int,
    rng: np.random.Generator,
) -> Array:
    """Return node vectors trained on one walk from each of `starts`, with linear rate decay."""
    model = SkipGram(len(frequency), frequency, rng)
    starts = rng.permutation(starts)
    for start in range(0, len(starts), WALKS_PER_BATCH):
        walks = sample_walks(starts[start : start + WALKS_PER_BATCH])
        learning_rates = WALK_LEARNING_RATE * (
            1 - np.arange(start, start + len(walks)) / len(starts)
        )
        spans = rng.integers(1, window + 1, walks.shape, np.int32)
        pools = model.sample_negatives(len(walks), NEGATIVES_PER_WALK)
        update_from_walks(
            model.inputs, model.outputs, walks, spans, pools, learning_rates.astype(np.float32)
        )
    return model.inputs


@njit(cache=True, nogil=True, fastmath=True)
def update_from_walks(
    inputs: Array, outputs: Array, walks: Array, spans: Array, pools: Array, learning_rates: Array
) -> None:
    """Train each position of `walks` to predict those within its span, against pooled negatives."""
    length = walks.shape[1]
    targets = np.empty(length * (1 + NEGATIVES_PER_CONTEXT), np.uint32)
    scratch = np.empty((3, max(len(targets), DIMENSIONS)), np.float32)
    for walk in range(len(walks)):
        pool_index = 0
        for position in range(length):
            span = spans[walk, position]
            positive_count = 0
            for other in range(max(0, position - span), min(length, position + span + 1)):
                if other != position:
                    targets[positive_count] = walks[walk, other]
                    positive_count += 1
            target_count = positive_count * (1 + NEGATIVES_PER_CONTEXT)
            for i in range(positive_count, target_count):
                targets[i] = pools[walk, pool_index]
                pool_index = pool_index + 1 if pool_index + 1 < pools.shape[1] else 0
            vector = inputs[walks[walk, position]]
            _apply_gradient_step(
                vector,
                outputs,
                targets[:target_count],
                positive_count,
                learning_rates[walk],
                scratch,
            )


@njit(cache=True, nogil=True, fastmath=True)
def update_from_pairs(
    inputs: Array, outputs: Array, nodes: Array, targets: Array, learning_rate: np.float32
) -> None:
    """Train each of `nodes` to predict the first of its row of `targets`, against the rest."""
    scratch = np.empty((3, max(targets.shape[1], DIMENSIONS)), np.float32)
    for pair, node in enumerate(nodes):
        _apply_gradient_step(inputs[node], outputs, targets[pair], 1, learning_rate, scratch)


@njit(cache=True, nogil=True, fastmath=True, inline="always")
def _apply_gradient_step(
    vector: Array,
    outputs: Array,
    targets: Array,
    positive_count: int,
    learning_rate: np.float32,
    scratch: Array,
) -> None:
    """Take one step on the logistic loss. The first `positive_count` targets are contexts."""
    original, update, errors = scratch[0], scratch[1], scratch[2]
    for d in range(DIMENSIONS):
        original[d] = vector[d]
        update[d] = 0
    for i in range(len(targets)):
        target = targets[i]
        score = np.float32(0)
        for d in range(DIMENSIONS):
            score += original[d] * outputs[target, d]
        table_index = (score + SIGMOID_LIMIT) * (SIGMOID_STEPS / (2 * SIGMOID_LIMIT)) + 0.5
        probability = SIGMOID[min(max(int(table_index), 0), SIGMOID_STEPS)]
        errors[i] = (np.float32(i < positive_count) - probability) * learning_rate
    for i in range(len(targets)):
        target = targets[i]
        error = errors[i]
        for d in range(DIMENSIONS):
            output = outputs[target, d]
            update[d] += error * output
            outputs[target, d] = output + error * original[d]
    for d in range(DIMENSIONS):
        vector[d] += update[d]
