import numpy as np

from graph.toy_graphs import make_interactions
from stance_sweep.graph.adjacency import count_relations, find_core_nodes

GRAPH = make_interactions(friend="a-b b-a c-c", retweet="a-b a-b c-b", reply="b-a")


def test_count_relations_ignores_repeats_directions_and_self_loops():
    assert count_relations(GRAPH).toarray().tolist() == [[0, 3, 0], [3, 0, 1], [0, 1, 0]]


def test_count_relations_directed_keeps_directions():
    counts = count_relations(GRAPH, directed=True)
    assert counts.toarray().tolist() == [[0, 2, 0], [2, 0, 0], [0, 1, 0]]


def test_count_relations_friends_only_keeps_only_friends():
    counts = count_relations(GRAPH, friends_only=True)
    assert counts.toarray().tolist() == [[0, 3, 0], [3, 0, 0], [0, 0, 0]]
    assert count_relations(make_interactions(reply="a-b"), friends_only=True).nnz == 0


def test_find_core_nodes_keeps_query_leaves_and_their_last_neighbour():
    graph = make_interactions(friend="a-m b-m a-leaf c-x c-y star-s1 star-s2")
    query_nodes = graph.nodes.get_indexer(["a", "b", "c"])
    core = find_core_nodes(count_relations(graph), np.sort(query_nodes))
    assert graph.nodes[core].tolist() == ["a", "b", "c", "m", "x"]
