import numpy as np
import pandas as pd

from data.samples import list_edges
from stance_sweep.data.corpus import Edges, Interactions


def make_graph(nodes, **relations):
    """Return a graph over the letters of `nodes`. Each edge is (source, target, weight)."""
    index = pd.Index(list(nodes))
    edges = {}
    for name, rows in relations.items():
        sources, targets, weights = zip(*rows, strict=True)
        edges[name] = Edges(*map(index.get_indexer, (sources, targets)), np.float32(weights))
    return Interactions(index, edges)


FIRST = make_graph("bd", friend=[("d", "b", 1), ("b", "d", 3)], reply=[("b", "d", 1)])
SECOND = make_graph("Bbd", friend=[("b", "d", 2), ("B", "d", 1), ("B", "d", 1)])


def test_merge_is_sorted_and_independent_of_order():
    merged = Interactions.merge_graphs([FIRST, SECOND])
    assert merged.nodes.tolist() == ["B", "b", "d"]
    assert merged.edge_count == 6
    assert merged.digest == Interactions.merge_graphs([SECOND, Interactions(), FIRST]).digest


def test_drop_repeated_edges_keeps_largest_weight():
    merged = Interactions.merge_graphs([FIRST, SECOND]).drop_repeated_edges()
    assert list_edges(merged, "friend") == [("B", "d", 1), ("b", "d", 3), ("d", "b", 1)]
    assert list_edges(merged, "reply") == [("b", "d", 1)]
