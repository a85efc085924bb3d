"""struc2vec's distance: dynamic time warping between the degree sequences of two nodes' rings.

Ring k of a node is the set of nodes exactly k steps away. Its sorted degree sequence is held as a
count for each degree, the paper's first optimisation.
"""

import numpy as np

from stance_sweep.core.arrays import Array
from stance_sweep.core.jit import njit
from stance_sweep.graph.adjacency import Matrix, get_degrees

MAX_RINGS = 6
# Hubs put most of a large graph within three steps. A ring is left out, with those beyond it, if
# finding it for all nodes would follow more edges than this.
MAX_EDGE_VISITS = 2e9
# Degrees within this ratio may count as one, which keeps the sequences short.
DEGREE_RATIO = 1.1


def compute_structural_distances(graph: Matrix, nodes: Array, peers: Array) -> Array:
    """Return cumulative distances as [ring, node, peer]; infinite once either has no ring.

    `peers[i]` lists the indices in `nodes` that `nodes[i]` is compared with.
    """
    levels, node_levels = quantize_degrees(get_degrees(graph))
    total = np.zeros(peers.shape, np.float32)
    layers = []
    edge_visits = 0.0
    for radius in range(MAX_RINGS):
        counts = count_ring_degrees(graph.indptr, graph.indices, node_levels, nodes, radius)
        total = total + _compute_peer_distances(counts, levels, peers)
        if np.isinf(total).all():
            break
        layers.append(total)
        edge_visits += counts.sum(axis=0) @ levels
        if edge_visits > MAX_EDGE_VISITS:
            break
    return np.stack(layers)


def quantize_degrees(degrees: Array) -> tuple[Array, Array]:
    """Return the mean of each logarithmic bin of `degrees`, ascending, and each node's bin."""
    bins = np.round(np.log(np.maximum(degrees, 1)) / np.log(DEGREE_RATIO))
    _, node_levels, sizes = np.unique(bins, return_inverse=True, return_counts=True)
    return np.bincount(node_levels, np.maximum(degrees, 1)) / sizes, node_levels.astype(np.uint8)


@njit(cache=True, nogil=True)
def count_ring_degrees(
    indptr: Array, indices: Array, node_levels: Array, nodes: Array, radius: int
) -> Array:
    """Return [nodes, levels]: the count of each degree level exactly `radius` steps away."""
    counts = np.zeros((len(nodes), int(node_levels.max()) + 1), np.int32)
    visited_by = np.full(len(node_levels), -1, np.int32)
    queue = np.empty(len(node_levels), np.int32)
    for row, node in enumerate(nodes):
        queue[0] = node
        visited_by[node] = row
        start, end = 0, 1
        for _ in range(radius):
            ring_end = end
            for inner in queue[start:ring_end]:
                for outer in indices[indptr[inner] : indptr[inner + 1]]:
                    if visited_by[outer] != row:
                        visited_by[outer] = row
                        queue[end] = outer
                        end += 1
            start = ring_end
        for member in queue[start:end]:
            counts[row, node_levels[member]] += 1
    return counts


@njit(cache=True, nogil=True)
def _compute_peer_distances(counts: Array, levels: Array, peers: Array) -> Array:
    gaps = np.maximum(levels[:, None] / levels, levels / levels[:, None]) - 1
    distances = np.empty(peers.shape, np.float32)
    for node in range(len(peers)):
        for index, peer in enumerate(peers[node]):
            distances[node, index] = _compute_dtw_distance(counts[node], counts[peer], gaps)
    return distances


@njit(cache=True, nogil=True)
def _compute_dtw_distance(a: Array, b: Array, gaps: Array) -> float:
    """Return the cost of aligning `a` and `b`. Two levels cost their gap times the larger count."""
    columns = np.flatnonzero(b)
    if len(columns) == 0:
        return np.inf
    costs = np.full(len(columns), np.inf)
    corner = 0.0
    for i in range(len(a)):
        if a[i] == 0:
            continue
        diagonal = corner
        left = corner = np.inf
        for index, j in enumerate(columns):
            above = costs[index]
            left = gaps[i, j] * max(a[i], b[j]) + min(diagonal, above, left)
            diagonal = above
            costs[index] = left
    return costs[-1]
