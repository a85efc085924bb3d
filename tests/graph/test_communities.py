from functools import partial
from itertools import combinations

import networkx as nx
import numpy as np

from graph.toy_graphs import make_interactions, make_two_communities
from stance_sweep.graph.communities import detect_communities


def test_detect_communities_finds_cliques_of_one_relation():
    cliques = [*combinations("abcde", 2), *combinations("fghi", 2), ("e", "f"), ("y", "y")]
    graph = make_interactions(friend=cliques, reply="a-z")
    assert detect_communities(graph, "friend").tolist() == [0] * 5 + [1] * 4 + [-1, -1]
    assert detect_communities(graph, "reply").tolist() == [0] + [-1] * 9 + [0]


def test_detect_communities_with_missing_or_empty_relation_assigns_none():
    graph = make_interactions(friend="a-b", quote="a-a")
    assert (
        detect_communities(graph, "reply").tolist()
        == detect_communities(graph, "quote").tolist()
        == [-1, -1]
    )


def test_detect_communities_is_deterministic_and_matches_reference_modularity():
    graph, _, _ = make_two_communities(author_count=100, account_count=300)
    labels = detect_communities(graph, "retweet")
    assert np.array_equal(labels, detect_communities(graph, "retweet"))
    edges = graph.relations["retweet"]
    network = nx.Graph(zip(edges.source.tolist(), edges.target.tolist(), strict=True))
    communities = [
        set(np.flatnonzero(labels == label).tolist()) for label in range(labels.max() + 1)
    ]
    reference = nx.community.louvain_communities(network, seed=0)
    modularity = partial(nx.community.modularity, network)
    assert modularity(communities) > modularity(reference) - 0.01
