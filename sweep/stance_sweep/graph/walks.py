"""Random walks on a weighted graph: first order (DeepWalk) and second order (node2vec)."""

import numpy as np

from stance_sweep.core.arrays import Array
from stance_sweep.core.jit import njit
from stance_sweep.graph.adjacency import Matrix

WALK_LENGTH = 40
# After this many rejected proposals a step is drawn from the full distribution instead, which
# keeps extreme values of p and q from stalling a walk.
MAX_PROPOSALS = 32


def get_walks_per_node(node_count: int) -> int:
    """Return 20 walks a node: more if `node_count` is small, and fewer if it is very large."""
    if node_count <= 5_000:
        return 40
    return max(4, min(20, 3_000_000 // node_count))


class Walker:
    """Walks on a symmetric graph whose weights are small integers."""

    def __init__(self, graph: Matrix, p: float = 1.0, q: float = 1.0) -> None:
        # Listing a neighbour once per unit of weight turns a weighted draw into a uniform one.
        repeats = graph.data.astype(np.int64)
        self.neighbours = np.repeat(graph.indices, repeats).astype(np.int32)
        self.offsets = np.concatenate([[0], np.cumsum(repeats)])[graph.indptr]
        self.p = float(p)
        self.q = float(q)

    def sample_walks(self, starts: Array, length: int, rng: np.random.Generator) -> Array:
        """Return a walk of `length` nodes from each of `starts`, which must have an edge."""
        walks = np.empty((len(starts), length), np.int32)
        walks[:, 0] = starts
        _continue_walks(walks, self.offsets, self.neighbours, self.p, self.q, rng)
        return walks


@njit(cache=True, nogil=True)
def _continue_walks(
    walks: Array, offsets: Array, neighbours: Array, p: float, q: float, rng: np.random.Generator
) -> None:
    is_first_order = p == 1 and q == 1
    max_bias = max(1 / p, 1.0, 1 / q)
    min_bias = min(1 / p, 1.0, 1 / q)
    # All walks advance together, so that their cache misses overlap.
    for step in range(1, walks.shape[1]):
        for walk in range(len(walks)):
            current = walks[walk, step - 1]
            start = offsets[current]
            degree = offsets[current + 1] - start
            if is_first_order or step == 1:
                walks[walk, step] = neighbours[start + int(rng.random() * degree)]
                continue
            previous = walks[walk, step - 2]
            for _ in range(MAX_PROPOSALS):
                node = neighbours[start + int(rng.random() * degree)]
                threshold = rng.random() * max_bias
                if threshold < min_bias or threshold < _compute_search_bias(
                    offsets, neighbours, previous, node, p, q
                ):
                    break
            else:
                cumulative = np.empty(degree)
                total = 0.0
                for i in range(degree):
                    total += _compute_search_bias(
                        offsets, neighbours, previous, neighbours[start + i], p, q
                    )
                    cumulative[i] = total
                node = neighbours[start + np.searchsorted(cumulative, rng.random() * total)]
            walks[walk, step] = node


@njit(cache=True, nogil=True, inline="always")
def _compute_search_bias(
    offsets: Array, neighbours: Array, previous: int, node: int, p: float, q: float
) -> float:
    """Return node2vec's bias: 1/p, 1 or 1/q if `node` is 0, 1 or 2 steps from `previous`."""
    if node == previous:
        return 1 / p
    low, high = offsets[previous], offsets[previous + 1]
    while high - low > 1:
        middle = (low + high) // 2
        if neighbours[middle] <= node:
            low = middle
        else:
            high = middle
    return 1.0 if neighbours[low] == node else 1 / q
