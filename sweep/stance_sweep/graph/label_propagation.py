"""Label propagation with local and global consistency (Zhou et al. 2004)."""

import numpy as np
from scipy import sparse

from stance_sweep.core.arrays import Array
from stance_sweep.graph.adjacency import Matrix

ITERATION_COUNT = 10
# The weight of the neighbours' scores against a node's seed.
ALPHA = 0.8


def propagate_labels(graph: Matrix, seeds: Array) -> Array:
    """Return the scores from propagating `seeds` [nodes, columns] over the symmetric `graph`."""
    scale = sparse.diags_array(graph.sum(1).clip(1e-9) ** -0.5)
    normalized_graph = Matrix(scale @ graph @ scale, dtype=np.float32)
    scores = seeds
    for _ in range(ITERATION_COUNT):
        scores = ALPHA * (normalized_graph @ scores) + (1 - ALPHA) * seeds
    return scores
