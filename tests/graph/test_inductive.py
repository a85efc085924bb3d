import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.model_selection import LeaveOneOut, cross_val_predict

from graph.toy_graphs import make_interactions, make_two_communities, standardize_vectors
from stance_sweep.core.arrays import normalize_rows
from stance_sweep.data.corpus import Interactions
from stance_sweep.graph import inductive
from stance_sweep.graph.adjacency import count_relations, prune_leaves
from stance_sweep.graph.inductive import embed_by_neighbour_mean, embed_by_regression
from stance_sweep.graph.methods import GraphEmbeddingConfig, compute_node_embeddings
from stance_sweep.graph.netmf import compute_log_cooccurrence

GRAPH, AUTHORS, COMMUNITIES = make_two_communities()
KNOWN, NEW = AUTHORS[:20], AUTHORS[20:]


@pytest.fixture(params=[embed_by_regression, embed_by_neighbour_mean])
def embed_inductively(request):
    return request.param


@pytest.mark.parametrize("method", ["deepwalk", "netmf"])
def test_inductive_embedding_finds_community_through_non_authors(method, embed_inductively):
    vectors = standardize_vectors(
        compute_node_embeddings(GRAPH, KNOWN, GraphEmbeddingConfig(method))
    )
    new_vectors = embed_inductively(GRAPH, KNOWN, vectors, NEW)
    np.testing.assert_allclose(np.linalg.norm(new_vectors, axis=1), 1, rtol=1e-5)
    assert (
        COMMUNITIES[(new_vectors @ vectors.T).argmax(axis=1)].tolist() == COMMUNITIES[20:].tolist()
    )


def test_embed_by_neighbour_mean_matches_dense_computation():
    vectors = standardize_vectors(np.random.default_rng(0).normal(size=(20, 40)))
    weights = count_relations(GRAPH).toarray()
    known = GRAPH.nodes.get_indexer(KNOWN)
    transitions = weights / weights.sum(axis=1, keepdims=True)
    source_weights = ((transitions + transitions @ transitions) / weights.sum(axis=1))[:, known]
    source_weights[known, np.arange(20)] = 0
    means = source_weights @ vectors / source_weights.sum(axis=1, keepdims=True).clip(1e-30)
    scale = np.sqrt(vectors.var(axis=0).sum() / means[known].var(axis=0).sum())
    expected = means[GRAPH.nodes.get_indexer(NEW)] - means[known].mean(axis=0)
    expected = vectors.mean(axis=0) + scale * expected
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    np.testing.assert_allclose(
        embed_by_neighbour_mean(GRAPH, KNOWN, vectors, NEW), expected, atol=1e-5
    )


def test_embed_by_regression_matches_scikit_learn(monkeypatch):
    monkeypatch.setattr(inductive, "NODE_CHUNK_SIZE", 7)
    vectors = standardize_vectors(np.random.default_rng(0).normal(size=(20, 40)))
    graph, authors = prune_leaves(count_relations(GRAPH), GRAPH.nodes.get_indexer(AUTHORS))
    rows = np.hstack(list(compute_log_cooccurrence(graph, authors, np.arange(graph.shape[0]))))
    known, new = np.split(normalize_rows(rows - rows[:20].mean(axis=0)), [20])
    ridge = Ridge(inductive.RIDGE_PENALTY)
    mean = vectors.mean(axis=0)
    leave_one_out = cross_val_predict(ridge, known, vectors, cv=LeaveOneOut())
    scale = np.sqrt(vectors.var(axis=0).sum() / leave_one_out.var(axis=0).sum())
    expected = normalize_rows(mean + scale * (ridge.fit(known, vectors).predict(new) - mean))
    new_vectors = embed_by_regression(GRAPH, KNOWN[::-1], vectors[::-1], NEW)
    np.testing.assert_allclose(new_vectors, expected, atol=1e-4)


def test_inductive_embedding_of_leaf_follows_its_neighbour(embed_inductively):
    leaves = make_interactions(friend=[("leaf0", NEW[0]), ("leaf1", NEW[1])])
    graph = Interactions.merge_graphs([GRAPH, leaves])
    new_vectors = embed_inductively(graph, KNOWN, np.eye(2)[COMMUNITIES[:20]], ["leaf0", "leaf1"])
    assert new_vectors.argmax(axis=1).tolist() == COMMUNITIES[20:22].tolist()


def test_inductive_embedding_with_shared_hubs_preserves_minority(embed_inductively):
    communities = np.arange(40) % 4 == 0
    pairs = [(author, f"celebrity{i}") for author in AUTHORS for i in range(30)]
    pairs += [
        (author, f"party{community}")
        for author, community in zip(AUTHORS, communities, strict=True)
    ]
    one_hot = np.eye(2, dtype=np.float32)[communities[:20].astype(int)]
    new_vectors = embed_inductively(make_interactions(friend=pairs), KNOWN, one_hot, NEW)
    assert new_vectors.argmax(axis=1).tolist() == communities[20:].tolist()


def test_inductive_embedding_is_independent_of_batch(embed_inductively):
    vectors = np.eye(2, dtype=np.float32)[COMMUNITIES[:20]]
    expected = [embed_inductively(GRAPH, KNOWN, vectors, [author])[0] for author in NEW]
    np.testing.assert_allclose(embed_inductively(GRAPH, KNOWN, vectors, NEW), expected, atol=1e-6)


def test_inductive_embedding_is_zero_only_without_path(embed_inductively):
    chain = " ".join(f"n{i}-n{i + 1}" for i in range(30))
    graph = make_interactions(friend=f"a-n0 {chain} blank-x p-q loop-loop")
    vectors = np.array([[0, 1], [0, 0], [1, 0]], np.float32)
    new_vectors = embed_inductively(
        graph, ["a", "blank", "gone"], vectors, ["n30", "x", "p", "loop", "stranger"]
    )
    assert new_vectors.tolist() == [[0, 1]] + [[0, 0]] * 4
    assert embed_inductively(Interactions(), ["a"], vectors[:1], ["b"]).tolist() == [[0, 0]]


def test_inductive_embedding_friends_only_ignores_other_edges(embed_inductively):
    graph = make_interactions(friend="a-b", retweet="c-a")
    new_vectors = embed_inductively(graph, ["a"], np.ones((1, 1)), ["b", "c"], friends_only=True)
    assert new_vectors.tolist() == [[1], [0]]
