"""DeepWalk (Perozzi et al. 2014) and node2vec (Grover and Leskovec 2016)."""

import numpy as np

from stance_sweep.core.arrays import Array
from stance_sweep.graph.adjacency import Matrix, prune_leaves
from stance_sweep.graph.skipgram import train_skipgram
from stance_sweep.graph.walks import WALK_LENGTH, Walker, get_walks_per_node

WINDOW = 10
STEPS_PER_EDGE = 20


def train_deepwalk(
    graph: Matrix, query_nodes: Array, rng: np.random.Generator, p: float = 1.0, q: float = 1.0
) -> Array:
    """Return skip-gram vectors of `query_nodes`, from walks that start there.

    `p` and `q` are node2vec's return and in-out parameters. p = q = 1 is DeepWalk.
    """
    graph, query_nodes = prune_leaves(graph, query_nodes)
    walker = Walker(graph, p, q)
    # A fixed number of walks for each author would leave a dense graph mostly unvisited.
    min_walk_count = STEPS_PER_EDGE * (graph.nnz // 2) // (WALK_LENGTH * len(query_nodes))
    starts = np.repeat(query_nodes, max(get_walks_per_node(len(query_nodes)), min_walk_count))
    vectors = train_skipgram(
        lambda batch: walker.sample_walks(batch, WALK_LENGTH, rng),
        starts,
        graph.sum(axis=1),
        WINDOW,
        rng,
    )
    return vectors[query_nodes]
