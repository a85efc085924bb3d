import numpy as np

from graph.toy_graphs import make_random_graph
from stance_sweep.graph import netmf

GRAPH = make_random_graph(70, 0.1)


def compute_reference_matrix():
    weights = GRAPH.toarray().astype(float)
    weighted_degrees = weights.sum(axis=1)
    transitions = weights / weighted_degrees[:, None]
    powers = [np.linalg.matrix_power(transitions, r) for r in range(1, netmf.WINDOW + 1)]
    return np.log1p(np.mean(powers, axis=0) * weighted_degrees.sum() / weighted_degrees)


def test_compute_log_cooccurrence_matches_dense_matrix_powers():
    rows, columns = np.arange(0, 70, 3), np.arange(5, 70)
    block = np.hstack(list(netmf.compute_log_cooccurrence(GRAPH, rows, columns)))
    np.testing.assert_allclose(block, compute_reference_matrix()[rows][:, columns], rtol=1e-4)


def test_compute_netmf_preserves_inner_products():
    query_nodes = np.arange(0, 70, 2)
    vectors = netmf.compute_netmf(GRAPH, query_nodes, 64, np.random.default_rng(0))
    rows = compute_reference_matrix()[query_nodes]
    np.testing.assert_allclose(vectors @ vectors.T, rows @ rows.T, rtol=1e-3)


def test_compute_netmf_with_sampled_rows_preserves_inner_products(monkeypatch):
    monkeypatch.setattr(netmf, "MAX_ROWS", 60)
    vectors = netmf.compute_netmf(GRAPH, np.arange(70), 64, np.random.default_rng(0))
    np.testing.assert_allclose(
        vectors @ vectors.T, compute_reference_matrix() @ compute_reference_matrix().T, rtol=0.01
    )
