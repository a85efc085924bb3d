"""struc2vec (Ribeiro et al. 2017): nodes are close if they are structurally equivalent.

Only the query nodes are compared and walked over; their rings reach into the whole graph.
"""

import numpy as np

from stance_sweep.core.arrays import Array
from stance_sweep.core.jit import njit
from stance_sweep.graph.adjacency import Matrix, get_degrees
from stance_sweep.graph.rings import compute_structural_distances
from stance_sweep.graph.skipgram import train_skipgram
from stance_sweep.graph.walks import WALK_LENGTH, get_walks_per_node

STAY_PROBABILITY = 0.3
WINDOW = 5


def train_struc2vec(graph: Matrix, query_nodes: Array, rng: np.random.Generator) -> Array:
    """Return a vector for each of `query_nodes`. Each is compared with those of similar degree."""
    degrees = get_degrees(graph)
    order = np.lexsort(((graph[query_nodes] > 0) @ degrees, degrees[query_nodes]))
    peers = list_nearest_indices(len(query_nodes))
    walker = LayerWalker(peers, compute_structural_distances(graph, query_nodes[order], peers))
    starts = np.repeat(np.arange(len(query_nodes)), get_walks_per_node(len(query_nodes)))
    vectors = train_skipgram(
        lambda batch: walker.sample_walks(batch, WALK_LENGTH, rng),
        starts,
        np.ones(len(query_nodes)),
        WINDOW,
        rng,
    )
    return vectors[np.argsort(order)]


def list_nearest_indices(count: int) -> Array:
    """Return, for each index below `count`, the 2 * log2(count) other indices nearest to it."""
    if count == 1:
        return np.zeros((1, 1), np.int32)  # a single node is its own peer
    width = min(2 * int(np.ceil(np.log2(count))), count - 1)
    indices = np.arange(count, dtype=np.int32)[:, None]
    peers = np.clip(indices - width // 2, 0, count - 1 - width) + np.arange(width, dtype=np.int32)
    return peers + (peers >= indices)


class LayerWalker:
    """Walks on the multilayer graph, in which layer k links peers by exp(-distance to ring k)."""

    def __init__(self, peers: Array, distances: Array) -> None:
        self.peers = peers
        self.cumulative = np.zeros_like(distances)
        self.up_weights = np.zeros(distances.shape[:2], np.float32)
        has_peers = np.isfinite(distances.min(axis=2))
        for layer, distance in enumerate(distances):
            finite_distances = distance[has_peers[layer]]
            # Weights are taken relative to a node's nearest peer, as exp(-distance) underflows.
            totals = np.exp(finite_distances.min(axis=1, keepdims=True) - finite_distances).cumsum(
                axis=1
            )
            self.cumulative[layer, has_peers[layer]] = totals / totals[:, -1:]
            if layer + 1 < len(distances):
                # A node with many close peers in this layer moves up to distinguish them.
                weight = np.exp(-distance)
                close_peer_counts = (weight > weight[np.isfinite(distance)].mean()).sum(axis=1)
                self.up_weights[layer] = np.log(close_peer_counts + np.e) * has_peers[layer + 1]

    def sample_walks(self, starts: Array, length: int, rng: np.random.Generator) -> Array:
        walks = np.empty((len(starts), length), np.int32)
        walks[:, 0] = starts
        _continue_walks(walks, self.peers, self.cumulative, self.up_weights, rng)
        return walks


@njit(cache=True, nogil=True)
def _continue_walks(
    walks: Array, peers: Array, cumulative: Array, up_weights: Array, rng: np.random.Generator
) -> None:
    for walk in walks:
        layer = 0
        for step in range(1, len(walk)):
            node = walk[step - 1]
            while rng.random() >= STAY_PROBABILITY:
                up, down = up_weights[layer, node], min(layer, 1)
                if rng.random() * (up + down) < up:
                    layer += 1
                else:
                    layer -= down
            choice = np.searchsorted(cumulative[layer, node], rng.random(), side="right")
            walk[step] = peers[node, choice]
