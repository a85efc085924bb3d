from functools import cache
from itertools import groupby

import numpy as np
import pytest
from scipy.sparse.csgraph import shortest_path

from graph.toy_graphs import (
    compute_nearest_neighbour_accuracy,
    make_interactions,
    make_random_graph,
)
from stance_sweep.graph import rings
from stance_sweep.graph.adjacency import get_degrees
from stance_sweep.graph.methods import GraphEmbeddingConfig, compute_node_embeddings
from stance_sweep.graph.struc2vec import STAY_PROBABILITY, LayerWalker, list_nearest_indices


def compute_reference_dtw(a, b):
    @cache
    def compute_cost(i, j):
        if i < 0 or j < 0:
            return 0 if i == j else np.inf
        (x, m), (y, n) = a[i], b[j]
        cost = (max(x, y) / min(x, y) - 1) * max(m, n)
        return cost + min(
            compute_cost(i - 1, j), compute_cost(i, j - 1), compute_cost(i - 1, j - 1)
        )

    return compute_cost(len(a) - 1, len(b) - 1) if a and b else np.inf


def test_compute_structural_distances_matches_reference_dtw():
    graph = make_random_graph(24, 0.08)
    degrees = get_degrees(graph)
    hop_counts = shortest_path(graph, unweighted=True)
    assert degrees.max() <= 10, "larger degrees would share a level"
    nodes = np.arange(0, 24, 2)
    peers = list_nearest_indices(12)
    distances = rings.compute_structural_distances(graph, nodes, peers)

    def get_ring_degrees(node, radius):
        sequence = sorted(degrees[hop_counts[node] == radius])
        return [(value, len(list(run))) for value, run in groupby(sequence)]

    expected = [
        [
            [
                compute_reference_dtw(
                    get_ring_degrees(node, radius), get_ring_degrees(nodes[peer], radius)
                )
                for peer in row
            ]
            for node, row in zip(nodes, peers, strict=True)
        ]
        for radius in range(len(distances))
    ]
    assert len(distances) >= 4 and np.isinf(distances).any()
    np.testing.assert_allclose(distances, np.cumsum(expected, axis=0), rtol=1e-5)


def test_compute_structural_distances_stops_at_max_edge_visits(monkeypatch):
    graph = make_random_graph(24, 0.08)
    monkeypatch.setattr(rings, "MAX_EDGE_VISITS", graph.nnz + 1)
    assert (
        len(rings.compute_structural_distances(graph, np.arange(24), list_nearest_indices(24))) == 2
    )


@pytest.mark.parametrize("count", [2, 3, 9, 100])
def test_list_nearest_indices_returns_nearest_others(count):
    for index, peers in enumerate(list_nearest_indices(count)):
        gaps = np.sort(np.abs(np.arange(count) - index))[1 : len(peers) + 1]
        assert sorted(np.abs(peers - index)) == gaps.tolist()


def test_layer_walker_mixes_layers_as_in_paper():
    peers = list_nearest_indices(3)
    lower, upper = np.array([0.0, 1.0]), np.array([903.0, 901.0])
    distances = np.array([[lower] * 3, [upper] * 3], np.float32)
    walks = LayerWalker(peers, distances).sample_walks(
        np.zeros(50_000), 2, np.random.default_rng(0)
    )
    # With two layers every move changes layer, so the step is taken below after an even number.
    lower_probability = STAY_PROBABILITY / (1 - (1 - STAY_PROBABILITY) ** 2)
    expected = lower_probability / (1 + np.exp(-1)) + (1 - lower_probability) / (1 + np.exp(2))
    assert np.mean(walks[:, 1] == 1) == pytest.approx(expected, abs=0.01)


@pytest.mark.slow
def test_struc2vec_groups_structural_roles_across_components():
    pairs = [(f"hub{star}", f"spoke{star}_{i}") for star in range(12) for i in range(4)]
    pairs += [(spoke, spoke.replace("spoke", "tip")) for _, spoke in pairs]
    graph = make_interactions(friend=pairs)
    vectors = compute_node_embeddings(graph, graph.nodes, GraphEmbeddingConfig("struc2vec"))
    assert (
        compute_nearest_neighbour_accuracy(vectors, np.array([node[0] for node in graph.nodes]))
        > 0.95
    )
