import numpy as np
import pytest

from graph.toy_graphs import make_random_graph
from stance_sweep.graph.walks import Walker

NODE_COUNT = 7
GRAPH = make_random_graph(NODE_COUNT, 0.4)
# The last two reject most proposals, so they reach the fallback to the full distribution.
BIASES = [(1, 1), (1, 0.5), (0.25, 4), (4, 0.25), (0.01, 1), (100, 0.02)]


def assert_walks_follow(get_probabilities, p, q):
    """Compare the walks with `get_probabilities(previous, current)`, the next-node distribution."""
    starts = np.repeat(np.arange(NODE_COUNT), 20_000)
    walks = Walker(GRAPH, p, q).sample_walks(starts, 4, np.random.default_rng(0))
    counts = np.zeros((NODE_COUNT,) * 3)
    for step in (0, 1):
        np.add.at(counts, tuple(walks[:, step : step + 3].T), 1)
    for previous, current in zip(*GRAPH.nonzero(), strict=True):
        observed = counts[previous, current]
        expected = get_probabilities(previous, current)
        error = np.sqrt(observed.sum() * expected * (1 - expected))
        assert observed.sum() > 1000
        assert (np.abs(observed - observed.sum() * expected) <= 5 * error + 1e-6).all()


@pytest.mark.parametrize(("p", "q"), BIASES)
def test_walker_matches_node2vec_formula(p, q):
    weights = GRAPH.toarray().astype(float)

    def get_probabilities(previous, current):
        bias = np.where(weights[previous] > 0, 1, 1 / q)
        bias[previous] = 1 / p
        return weights[current] * bias / (weights[current] @ bias)

    assert_walks_follow(get_probabilities, p, q)


@pytest.mark.parametrize(("p", "q"), BIASES)
def test_walker_matches_node2vec_package(p, q):
    node2vec = pytest.importorskip("node2vec")
    graph = pytest.importorskip("networkx").from_numpy_array(GRAPH.toarray().astype(float))
    tables = node2vec.Node2Vec(graph, num_walks=1, walk_length=2, p=p, q=q, quiet=True).d_graph

    def get_probabilities(previous, current):
        row = np.zeros(NODE_COUNT)
        row[tables[current]["neighbors"]] = tables[current]["probabilities"][previous]
        return row

    assert_walks_follow(get_probabilities, p, q)


def test_walker_first_step_ignores_p_and_q():
    walks = Walker(GRAPH, 0.1, 10).sample_walks(np.full(50_000, 3), 2, np.random.default_rng(0))
    weights = GRAPH.toarray()[3]
    frequencies = np.bincount(walks[:, 1], minlength=NODE_COUNT) / len(walks)
    np.testing.assert_allclose(frequencies, weights / weights.sum(), atol=0.01)
