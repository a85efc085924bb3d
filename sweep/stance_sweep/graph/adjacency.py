"""The interaction graph as a sparse matrix."""

from typing import TypeAlias

import numpy as np
from scipy import sparse

from stance_sweep.core.arrays import Array
from stance_sweep.data.corpus import Edges, Interactions

Matrix: TypeAlias = sparse.csr_array  # noqa: UP040  (a `type` alias cannot be called)


def build_relation_matrix(edges: Edges, node_count: int, directed: bool = False) -> Matrix:
    """Return the binary adjacency matrix of `edges`, without self-loops."""
    is_proper = edges.source != edges.target
    source = edges.source[is_proper]
    target = edges.target[is_proper]
    if not directed:
        source, target = np.concatenate([source, target]), np.concatenate([target, source])
    pairs = Matrix(
        (np.ones(len(source), np.float32), (source, target)), shape=(node_count, node_count)
    )
    pairs.data[:] = 1
    return pairs


def count_relations(
    interactions: Interactions, friends_only: bool = False, directed: bool = False
) -> Matrix:
    """Return the number of relations between each pair of nodes, with sorted column indices."""
    node_count = len(interactions.nodes)
    counts = friends = Matrix((node_count, node_count), dtype=np.float32)
    for edges in interactions.relations.values():
        counts = counts + build_relation_matrix(edges, node_count, directed)
    if friends_only:
        if "friend" in interactions.relations:
            friends = build_relation_matrix(interactions.relations["friend"], node_count)
        counts = counts * friends
    counts.sort_indices()
    return counts


def build_weighted_adjacency(interactions: Interactions, self_loops: bool) -> Matrix:
    """Return log(1 + weight) in both directions, summed over relations.

    With `self_loops`, 1 is added from each node to itself. Without, the diagonal is empty.
    The matrix has one extra, isolated node, which represents unknown ids.
    """
    node_count = len(interactions.nodes) + 1
    links = Matrix((node_count, node_count), dtype=np.float32)
    for source, target, weight in interactions.relations.values():
        links = links + Matrix((np.log1p(weight), (source, target)), shape=(node_count, node_count))
    links = links + links.T
    diagonal = np.arange(node_count) < node_count - 1 if self_loops else -links.diagonal()
    return Matrix(links + sparse.diags_array(diagonal, dtype=np.float32))


def get_degrees(graph: Matrix) -> Array:
    """Return each node's number of neighbours."""
    return np.diff(graph.indptr)


def has_edges(graph: Matrix) -> Array:
    """Return a mask of the nodes that are the source or the target of an edge."""
    has_edge = get_degrees(graph) > 0
    has_edge[graph.indices] = True
    return has_edge


def extract_subgraph(graph: Matrix, nodes: Array) -> Matrix:
    subgraph = graph[nodes][:, nodes]
    subgraph.sort_indices()
    return subgraph


def find_core_nodes(graph: Matrix, query_nodes: Array) -> Array:
    """Return the sorted nodes of `graph`, without the leaves that are not `query_nodes`.

    A walk that enters a leaf can only return. A query node whose neighbours are all leaves keeps
    one of them, so that every node kept still has an edge.
    """
    is_kept = get_degrees(graph) > 1
    is_kept[query_nodes] = True
    disconnected = query_nodes[graph[query_nodes] @ is_kept == 0]
    is_kept[graph.indices[graph.indptr[disconnected]]] = True
    return np.flatnonzero(is_kept & (graph @ is_kept > 0))


def prune_leaves(graph: Matrix, query_nodes: Array) -> tuple[Matrix, Array]:
    """Return the subgraph on `find_core_nodes`, and the indices of `query_nodes` in it."""
    nodes = find_core_nodes(graph, query_nodes)
    return extract_subgraph(graph, nodes), np.searchsorted(nodes, query_nodes)


def build_transition_matrix(graph: Matrix) -> Matrix:
    """Return the row-stochastic transition matrix of a random walk on `graph`."""
    transitions = graph.copy()
    transitions.data /= np.repeat(graph.sum(axis=1), get_degrees(graph))
    return transitions
