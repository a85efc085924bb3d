import subprocess
import sys

import numpy as np
import pytest

from graph.toy_graphs import (
    compute_nearest_neighbour_accuracy,
    make_interactions,
    make_two_communities,
)
from stance_sweep.core.errors import UserError
from stance_sweep.data.corpus import Interactions
from stance_sweep.graph.methods import GRAPH_METHODS, GraphEmbeddingConfig, compute_node_embeddings

METHODS = ["deepwalk", "node2vec", "struc2vec", "netmf", "relational"]
GRAPH, AUTHORS, COMMUNITIES = make_two_communities()


@pytest.mark.parametrize("method", ["deepwalk", "node2vec", "netmf", "relational"])
def test_embeddings_separate_communities(method):
    vectors = compute_node_embeddings(GRAPH, AUTHORS, GraphEmbeddingConfig(method))
    assert compute_nearest_neighbour_accuracy(vectors, COMMUNITIES) >= 0.95


def test_relational_embeds_nodes_without_out_edges():
    accounts = [node for node in GRAPH.nodes if node.startswith("account")]
    vectors = compute_node_embeddings(GRAPH, accounts, GraphEmbeddingConfig("relational"))
    assert (
        compute_nearest_neighbour_accuracy(vectors, np.array([name[7] for name in accounts])) >= 0.9
    )


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.slow
def test_embeddings_depend_on_seed_but_not_on_id_order(method):
    config = GraphEmbeddingConfig(method)
    vectors = compute_node_embeddings(GRAPH, AUTHORS, config, seed=1)
    shuffled = compute_node_embeddings(
        GRAPH, [*AUTHORS[::-1], "stranger", AUTHORS[0]], config, seed=1
    )
    assert vectors.dtype == np.float32
    assert vectors.shape == (len(AUTHORS), GRAPH_METHODS[method].dimensions)
    np.testing.assert_array_equal(shuffled, [*vectors[::-1], 0 * vectors[0], vectors[0]])
    assert not np.array_equal(vectors, compute_node_embeddings(GRAPH, AUTHORS, config, seed=2))


def test_p_and_q_affect_only_node2vec():
    def embed(method, **bias):
        return compute_node_embeddings(GRAPH, AUTHORS, GraphEmbeddingConfig(method, **bias))

    np.testing.assert_array_equal(embed("deepwalk", q=4), embed("node2vec", p=1, q=1))
    assert not np.array_equal(embed("deepwalk"), embed("node2vec"))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("graph", "node_ids", "has_vector"),
    [
        (Interactions(), ["a"], [False]),
        (make_interactions(friend="a-b"), [], []),
        (make_interactions(friend="a-b"), ["x"], [False]),
        (make_interactions(friend="a-b"), ["a", "b"], [True, True]),
        (make_interactions(friend="a-b"), ["b"], [True]),
        (make_interactions(friend="a-a b-b"), ["a", "b"], [False, False]),
        (make_interactions(friend="a-a b-c b-d s-t s-u"), ["a", "b"], [False, True]),
    ],
)
def test_embeddings_of_degenerate_graphs_are_finite(method, graph, node_ids, has_vector):
    vectors = compute_node_embeddings(graph, node_ids, GraphEmbeddingConfig(method))
    assert np.isfinite(vectors).all()
    assert vectors.any(axis=1).tolist() == has_vector


@pytest.mark.parametrize("method", METHODS)
def test_embeddings_with_friend_edges_are_zero_for_author_without_friends(method):
    graph = make_interactions(friend="a-b", retweet="c-a b-a")
    vectors = compute_node_embeddings(
        graph, ["a", "b", "c"], GraphEmbeddingConfig(method, edges="friends")
    )
    assert vectors.any(axis=1).tolist() == [True, True, False]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "deepwolk"}, "Did you mean 'deepwalk'"),
        ({"method": "netmf", "edges": "friend"}, "Did you mean 'friends'"),
        ({"method": "node2vec", "p": 0}, "p must be .* got 0"),
        ({"method": "node2vec", "q": float("nan")}, "q must be .* got nan"),
    ],
)
def test_embeddings_reject_invalid_config(options, message):
    with pytest.raises(UserError, match=message):
        compute_node_embeddings(GRAPH, AUTHORS, GraphEmbeddingConfig(**options))


def test_methods_module_imports_no_heavy_library():
    code = "import sys, stance_sweep.graph.methods; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numba", "scipy", "sklearn", "pandas", "sknetwork"} & set(loaded)
