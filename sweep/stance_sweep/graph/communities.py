"""Modularity communities, for the four community feature blocks."""

import numpy as np
from scipy import sparse

from stance_sweep.core.arrays import Array
from stance_sweep.data.corpus import Interactions
from stance_sweep.graph.adjacency import (
    Matrix,
    build_relation_matrix,
    extract_subgraph,
    get_degrees,
    has_edges,
)


def detect_communities(interactions: Interactions, relation: str) -> Array:
    """Return each node's Louvain community in one relation's undirected graph, largest first.

    A node that the relation does not link to another gets -1.
    """
    labels = np.full(len(interactions.nodes), -1, np.int32)
    if relation not in interactions.relations:
        return labels
    graph = build_relation_matrix(interactions.relations[relation], len(labels))
    nodes = np.flatnonzero(has_edges(graph))
    if len(nodes):
        graph = extract_subgraph(graph, nodes)
        community_of_node = _run_louvain(graph, _merge_leaves(graph))
        order = np.argsort(-np.bincount(community_of_node), kind="stable")
        labels[nodes] = np.argsort(order)[community_of_node]
    return labels


def _merge_leaves(graph: Matrix) -> Array:
    """Return each node's supernode. At maximal modularity, a leaf is with its only neighbour."""
    nodes = np.arange(graph.shape[0])
    neighbours = graph.indices[graph.indptr[:-1]]
    is_leaf = get_degrees(graph) == 1
    is_merged = is_leaf & (~is_leaf[neighbours] | (neighbours < nodes))
    roots = np.flatnonzero(~is_merged)
    # Numbering by degree keeps the hubs together in memory, which saves a third of the time.
    supernodes = np.empty(len(nodes), np.int32)
    supernodes[roots[np.argsort(get_degrees(graph)[roots], kind="stable")]] = np.arange(len(roots))
    return supernodes[np.where(is_merged, neighbours, nodes)]


def _run_louvain(graph: Matrix, supernodes: Array) -> Array:
    import networkit

    edges = sparse.triu(graph, format="coo")
    supernode_count = supernodes.max() + 1
    ends = supernodes[edges.row], supernodes[edges.col]
    pairs = np.minimum(*ends), np.maximum(*ends)
    merged = Matrix((np.ones(edges.nnz), pairs), shape=(supernode_count, supernode_count)).tocoo()
    network = networkit.GraphFromCoo(
        (merged.data, (merged.col.astype(np.uint64), merged.row.astype(np.uint64))),
        n=supernode_count,
        weighted=True,
    )
    thread_count = networkit.getMaxNumberOfThreads()
    networkit.setNumberOfThreads(1)  # with more threads, the result is not deterministic
    try:
        louvain = networkit.community.PLM(network, refine=True, par="none", maxIter=1)
        return np.array(louvain.run().getPartition().getVector())[supernodes]
    finally:
        networkit.setNumberOfThreads(thread_count)
