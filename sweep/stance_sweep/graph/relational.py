"""Relational embeddings (Fernández de Landa and Agerri 2022): predict a target from its source."""

import numpy as np

from stance_sweep.core.arrays import Array
from stance_sweep.graph.adjacency import Matrix, extract_subgraph, find_core_nodes
from stance_sweep.graph.skipgram import SkipGram

NEGATIVE_COUNT = 5
LEARNING_RATE = 0.05
EPOCHS = 20
# A small graph needs more epochs to converge, but a tiny one gains nothing from them.
MIN_STEPS = 1_000_000
MAX_EPOCHS = 200
PAIRS_PER_BATCH = 1 << 16


def train_relational_embeddings(
    directed_graph: Matrix, query_nodes: Array, rng: np.random.Generator
) -> Array:
    """Return vectors of `query_nodes` that predict both their out- and their in-neighbours.

    Without the second task, an author who is only ever retweeted would learn nothing.
    """
    core = find_core_nodes(directed_graph + directed_graph.T, query_nodes)
    pairs = extract_subgraph(directed_graph, core).tocoo()
    node_count = len(core)
    source, target = (np.repeat(end, pairs.data.astype(np.int64)) for end in pairs.coords)
    nodes = np.concatenate([source, target], dtype=np.int32)
    contexts = np.concatenate([target, source + node_count], dtype=np.int32)
    model = SkipGram(node_count, np.bincount(contexts), rng)
    epochs = min(max(EPOCHS, MIN_STEPS // len(nodes)), MAX_EPOCHS)
    for epoch in range(epochs):
        order = rng.permutation(len(nodes))
        for start in range(0, len(order), PAIRS_PER_BATCH):
            batch = order[start : start + PAIRS_PER_BATCH]
            learning_rate = LEARNING_RATE * (1 - (epoch + start / len(order)) / epochs)
            model.train_on_pairs(nodes[batch], contexts[batch], NEGATIVE_COUNT, learning_rate)
    return model.inputs[np.searchsorted(core, query_nodes)]
