"""Inductive embedding: vectors for authors who were not in the graph at training time.

The known authors that have an edge and a vector are the `sources`. A new author's result does not
depend on which other new authors are requested.
"""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.sparse.csgraph import connected_components, dijkstra

from stance_sweep.core.arrays import Array, normalize_rows
from stance_sweep.data.corpus import Interactions
from stance_sweep.graph.adjacency import (
    Matrix,
    build_transition_matrix,
    count_relations,
    extract_subgraph,
    find_core_nodes,
    get_degrees,
)

COLUMN_CHUNK_SIZE = 32
NODE_CHUNK_SIZE = 32768
RIDGE_PENALTY = 0.1

# (graph, sources, the sources' vectors, nodes) -> a vector for each of the nodes.
type _InductiveMethod = Callable[[Matrix, Array, Array, Array], Array]


def embed_by_regression(
    interactions: Interactions,
    known_ids: Sequence[str],
    known_vectors: Array,
    new_ids: Sequence[str],
    friends_only: bool = False,
) -> Array:
    """Return a unit vector for each of `new_ids`, or zeros if it has no path to a known author.

    A ridge regression, fitted on `known_vectors`, predicts it from random-walk co-occurrences.
    """
    return _embed_new_ids(
        _regress_nodes, interactions, known_ids, known_vectors, new_ids, friends_only
    )


def embed_by_neighbour_mean(
    interactions: Interactions,
    known_ids: Sequence[str],
    known_vectors: Array,
    new_ids: Sequence[str],
    friends_only: bool = False,
) -> Array:
    """Return a unit vector for each of `new_ids`, or zeros if it has no path to a known author.

    It is a weighted mean of the nearby `known_vectors`, rescaled to their variance.
    """
    return _embed_new_ids(
        _average_neighbours, interactions, known_ids, known_vectors, new_ids, friends_only
    )


def _embed_new_ids(
    embed_nodes: _InductiveMethod,
    interactions: Interactions,
    known_ids: Sequence[str],
    known_vectors: Array,
    new_ids: Sequence[str],
    friends_only: bool,
) -> Array:
    new_vectors = np.zeros((len(new_ids), known_vectors.shape[1]), np.float32)
    nodes = interactions.nodes.get_indexer(list(new_ids))
    in_graph = nodes >= 0
    if not in_graph.any():
        return new_vectors
    graph = count_relations(interactions, friends_only)
    known_nodes = interactions.nodes.get_indexer(list(known_ids))
    is_source = np.isin(known_nodes, np.flatnonzero(get_degrees(graph))) & known_vectors.any(axis=1)
    if is_source.any():
        source_vectors = known_vectors[is_source].astype(np.float32)
        new_vectors[in_graph] = embed_nodes(
            graph, known_nodes[is_source], source_vectors, nodes[in_graph]
        )
    return new_vectors


def _regress_nodes(graph: Matrix, sources: Array, vectors: Array, nodes: Array) -> Array:
    """Embed `nodes` by regression or, if too distant from `sources`, by the neighbour mean."""
    new_vectors = np.zeros((len(nodes), vectors.shape[1]), np.float32)
    _, components = connected_components(graph, directed=False)
    is_connected = np.isin(components, components[sources])
    reachable = np.flatnonzero(is_connected[nodes])
    if not len(reachable):
        return new_vectors
    core = find_core_nodes(graph, sources)
    core = core[is_connected[core]]
    # Every walk from a leaf goes through its only neighbour, which therefore represents it.
    proxies = nodes[reachable]
    proxies = np.where(np.isin(proxies, core), proxies, graph.indices[graph.indptr[proxies]])
    new_vectors[reachable] = _regress_on_walks(
        extract_subgraph(graph, core),
        np.searchsorted(core, sources),
        vectors,
        np.searchsorted(core, proxies),
    )
    distant = reachable[~new_vectors[reachable].any(axis=1)]
    if len(distant):
        new_vectors[distant] = _average_neighbours(graph, sources, vectors, nodes[distant])
    return new_vectors


def _regress_on_walks(graph: Matrix, sources: Array, vectors: Array, nodes: Array) -> Array:
    """Regress `vectors` on NetMF's rows. Return zeros for `nodes` whose row is all zero."""
    from stance_sweep.graph import netmf  # numba is slow to import, and only this method needs it

    order = np.argsort(sources)
    sample, contexts = netmf.sample_block(graph, sources[order], np.random.default_rng(0))
    sample_vectors = vectors[order[np.searchsorted(sources[order], sample)]]
    chunks = []
    for start in range(0, len(nodes), NODE_CHUNK_SIZE):
        row_nodes = np.concatenate([sample, nodes[start : start + NODE_CHUNK_SIZE]])
        block = np.hstack(list(netmf.compute_log_cooccurrence(graph, row_nodes, contexts)))
        has_context = block[len(sample) :].any(axis=1, keepdims=True)
        block -= block[: len(sample)].mean(axis=0)
        block = normalize_rows(block)
        predicted = _predict_ridge(block[: len(sample)], sample_vectors, block[len(sample) :])
        chunks.append(normalize_rows(predicted) * has_context)
    return np.vstack(chunks)


def _predict_ridge(features: Array, vectors: Array, new_features: Array) -> Array:
    """Return ridge predictions for `new_features`, rescaled to the variance of `vectors`.

    Predictions shrink towards the mean, where a classifier sees no stance. The leave-one-out
    predictions for `features` measure the shrinkage.
    """
    feature_mean = features.mean(axis=0)
    vector_mean = vectors.mean(axis=0)
    if len(vectors) == 1:
        return np.tile(vector_mean, (len(new_features), 1))
    centred = features - feature_mean
    u, singular_values, vt = np.linalg.svd(centred, full_matrices=False)
    inverse_values = singular_values / (singular_values**2 + RIDGE_PENALTY)
    targets = vectors - vector_mean
    weights = vt.T @ (inverse_values[:, None] * (u.T @ targets))
    leverage = u**2 @ (inverse_values * singular_values) + 1 / len(vectors)
    leave_one_out = targets - (targets - centred @ weights) / (1 - leverage[:, None])
    scale = np.sqrt(targets.var(axis=0).sum() / max(leave_one_out.var(axis=0).sum(), 1e-12))
    return vector_mean + scale * (new_features - feature_mean) @ weights


def _average_neighbours(graph: Matrix, sources: Array, vectors: Array, nodes: Array) -> Array:
    new_vectors = np.zeros((len(nodes), vectors.shape[1]), np.float32)
    smoother = _NeighbourSmoother(graph, sources)
    is_reachable = np.isin(nodes, smoother.reachable_nodes)
    all_means = smoother.compute_means(vectors, np.concatenate([sources, nodes[is_reachable]]))
    source_means, means = np.split(all_means, [len(sources)])
    new_vectors[is_reachable] = _match_moments(means, vectors, source_means, smoother.self_weights)
    norms = np.linalg.norm(new_vectors, axis=1, keepdims=True)
    return np.divide(new_vectors, norms, out=new_vectors, where=norms > 0)


class _NeighbourSmoother:
    """Computes weighted means of the sources' vectors, for every node with a path to a source.

    A source's weight is the probability that a walk visits it within two steps, divided by its
    degree so that hubs do not dominate. A more distant node takes the mean of those neighbours that
    are closer to a source.
    """

    def __init__(self, graph: Matrix, sources: Array) -> None:
        self._sources = sources
        self._transitions = build_transition_matrix(graph)
        self._source_weights = 1 / graph[sources].sum(axis=1)[:, None]
        self._total_weights = self._propagate_two_steps(self._source_weights)
        return_probabilities = (self._transitions[sources] * self._transitions[:, sources].T).sum(
            axis=1
        )
        # The weight of each source's vector in the mean for that same source.
        self.self_weights = (
            return_probabilities[:, None] * self._source_weights / self._total_weights[sources]
        )
        distances = dijkstra(graph, indices=sources, unweighted=True, min_only=True)
        self.reachable_nodes = np.flatnonzero(np.isfinite(distances))
        self._distant_layers = []
        for distance in range(3, int(distances[self.reachable_nodes].max()) + 1):
            nodes = np.flatnonzero(distances == distance)
            inward_edges = graph[nodes]
            inward_edges.data[distances[inward_edges.indices] >= distance] = 0
            inward_edges.eliminate_zeros()
            self._distant_layers.append((nodes, build_transition_matrix(inward_edges)))

    def compute_means(self, vectors: Array, nodes: Array) -> Array:
        """Return the mean of the sources' `vectors` for each of `nodes`."""
        chunks = []
        for start in range(0, vectors.shape[1], COLUMN_CHUNK_SIZE):
            columns = vectors[:, start : start + COLUMN_CHUNK_SIZE]
            means = self._propagate_two_steps(columns * self._source_weights)
            np.divide(means, self._total_weights, out=means, where=self._total_weights > 0)
            for layer_nodes, transitions in self._distant_layers:
                means[layer_nodes] = transitions @ means
            chunks.append(means[nodes])
        return np.hstack(chunks)

    def _propagate_two_steps(self, values: Array) -> Array:
        one_step = self._transitions[:, self._sources] @ values
        return one_step + self._transitions @ one_step


def _match_moments(means: Array, vectors: Array, source_means: Array, self_weights: Array) -> Array:
    """Shift and scale `means` to the mean and the variance of the sources' `vectors`.

    In a dense graph all means are nearly equal. The sources' leave-one-out means, which follow from
    `source_means` and `self_weights`, measure the shrinkage.
    """
    has_other_sources = self_weights[:, 0] < 0.999
    vectors = vectors[has_other_sources]
    self_weights = self_weights[has_other_sources]
    leave_one_out = (source_means[has_other_sources] - self_weights * vectors) / (1 - self_weights)
    if len(leave_one_out) < 2 or leave_one_out.var(axis=0).sum() < 1e-6:
        return means
    scale = np.sqrt(vectors.var(axis=0).sum() / leave_one_out.var(axis=0).sum())
    return vectors.mean(axis=0) + scale * (means - leave_one_out.mean(axis=0))
