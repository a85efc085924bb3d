"""Small synthetic graphs for the tests."""

import numpy as np
import pandas as pd

from stance_sweep.data.corpus import Edges, Interactions
from stance_sweep.graph.adjacency import Matrix


def make_interactions(**relations):
    """Build a graph from `relations`, each given as "a-b b-c" or as a list of pairs."""
    pairs = {
        name: [edge.split("-") for edge in edges.split()] if isinstance(edges, str) else edges
        for name, edges in relations.items()
    }
    ids = {node for edges in pairs.values() for edge in edges for node in edge}
    nodes = pd.Index(sorted(ids), dtype="str")

    def to_edges(edges):
        ends = (nodes.get_indexer(list(end)).astype(np.int32) for end in zip(*edges, strict=True))
        return Edges(*ends, np.ones(len(edges), np.float32))

    return Interactions(nodes, {name: to_edges(edges) for name, edges in pairs.items()})


def make_two_communities(author_count=40, account_count=30, seed=0):
    """Return a graph of mostly within-community retweets, the author ids and their labels."""
    rng = np.random.default_rng(seed)
    ids = [f"author{i}" for i in range(author_count)]
    communities = np.arange(author_count) % 2
    pairs = [
        (author, f"account{community ^ (rng.random() < 0.05)}_{rng.integers(account_count)}")
        for author, community in zip(ids, communities, strict=True)
        for _ in range(12)
    ]
    return make_interactions(retweet=pairs), ids, communities


def make_random_graph(size, density, seed=0):
    """Return a connected, symmetric graph with weights from 1 to 4."""
    rng = np.random.default_rng(seed)
    is_edge = np.triu(rng.random((size, size)) < density, 1) | np.eye(size, k=1, dtype=bool)
    weights = is_edge * rng.integers(1, 5, (size, size))
    return Matrix((weights + weights.T).astype(np.float32))


def standardize_vectors(vectors):
    centred = vectors - vectors.mean(axis=0)
    return centred / np.linalg.norm(centred, axis=1, keepdims=True)


def compute_nearest_neighbour_accuracy(vectors, labels):
    similarity = standardize_vectors(vectors) @ standardize_vectors(vectors).T
    np.fill_diagonal(similarity, -np.inf)
    return np.mean(labels[similarity.argmax(axis=1)] == labels)
