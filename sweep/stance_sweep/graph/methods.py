"""The registry of graph embedding methods.

A method imports its module when it runs, so that listing the methods imports no heavy library.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from stance_sweep.core.arrays import Array
from stance_sweep.core.errors import UserError, make_unknown_name_error
from stance_sweep.core.registry import Registry

if TYPE_CHECKING:
    from stance_sweep.data.corpus import Interactions
    from stance_sweep.graph.adjacency import Matrix

EDGE_RULES = ("all", "friends")


@dataclass(frozen=True)
class GraphEmbeddingConfig:
    """A method's options. `edges="friends"` keeps only friends; `p` and `q` are node2vec's."""

    method: str
    edges: str = "all"
    p: float = 1.0
    q: float = 0.5

    def __post_init__(self) -> None:
        if self.edges not in EDGE_RULES:
            raise make_unknown_name_error("edge rule", self.edges, EDGE_RULES)
        for name, value in (("p", self.p), ("q", self.q)):
            if not 0 < value < math.inf:
                raise UserError(f"node2vec's {name} must be finite and above 0, got {value}.")

    @property
    def name(self) -> str:
        """The stored name. It omits defaults, so that a new field does not rename saved state."""
        defaults = GraphEmbeddingConfig(self.method).to_dict().items()
        changed = (item for item in self.to_dict().items() if item not in defaults)
        return " ".join([self.method, *(f"{key}={value}" for key, value in changed)])

    def to_dict(self) -> dict[str, str | float]:
        """Return the options under the keys that saved models use."""
        return {"edges": self.edges, "p": self.p, "q": self.q}


type EmbeddingFunction = Callable[[Matrix, Array, GraphEmbeddingConfig, np.random.Generator], Array]


@dataclass(frozen=True)
class GraphMethod:
    """`embed_nodes(graph, query_nodes, config, rng)` returns a row for each query node.

    The query nodes are sorted and distinct, and have edges. Increment `version` if the rows change.
    """

    embed_nodes: EmbeddingFunction
    version: int
    dimensions: int
    directed: bool


GRAPH_METHODS: Registry[GraphMethod] = Registry("graph method")


def register_graph_method(
    name: str, version: int, dimensions: int = 128, directed: bool = False
) -> Callable[[EmbeddingFunction], EmbeddingFunction]:
    def register_function(embed_nodes: EmbeddingFunction) -> EmbeddingFunction:
        GRAPH_METHODS[name] = GraphMethod(embed_nodes, version, dimensions, directed)
        return embed_nodes

    return register_function


@register_graph_method("deepwalk", version=3)
def _embed_deepwalk(
    graph: Matrix, query_nodes: Array, _: GraphEmbeddingConfig, rng: np.random.Generator
) -> Array:
    from stance_sweep.graph.deepwalk import train_deepwalk

    return train_deepwalk(graph, query_nodes, rng)


@register_graph_method("node2vec", version=3)
def _embed_node2vec(
    graph: Matrix, query_nodes: Array, config: GraphEmbeddingConfig, rng: np.random.Generator
) -> Array:
    from stance_sweep.graph.deepwalk import train_deepwalk

    return train_deepwalk(graph, query_nodes, rng, config.p, config.q)


@register_graph_method("struc2vec", version=3)
def _embed_struc2vec(
    graph: Matrix, query_nodes: Array, _: GraphEmbeddingConfig, rng: np.random.Generator
) -> Array:
    from stance_sweep.graph.struc2vec import train_struc2vec

    return train_struc2vec(graph, query_nodes, rng)


@register_graph_method("netmf", version=3, dimensions=64)
def _embed_netmf(
    graph: Matrix, query_nodes: Array, _: GraphEmbeddingConfig, rng: np.random.Generator
) -> Array:
    from stance_sweep.graph.netmf import compute_netmf

    return compute_netmf(graph, query_nodes, GRAPH_METHODS["netmf"].dimensions, rng)


@register_graph_method("relational", version=3, directed=True)
def _embed_relational(
    graph: Matrix, query_nodes: Array, _: GraphEmbeddingConfig, rng: np.random.Generator
) -> Array:
    from stance_sweep.graph.relational import train_relational_embeddings

    return train_relational_embeddings(graph, query_nodes, rng)


def compute_node_embeddings(
    interactions: Interactions, node_ids: Sequence[str], config: GraphEmbeddingConfig, seed: int = 0
) -> Array:
    """Return an unnormalised float32 vector for each of `node_ids`; zeros for an isolated node."""
    from threadpoolctl import threadpool_limits

    from stance_sweep.graph.adjacency import count_relations, has_edges

    method = GRAPH_METHODS[config.method]
    graph = count_relations(interactions, config.edges == "friends", method.directed)
    node_indices = interactions.nodes.get_indexer(list(node_ids))
    has_edge = np.isin(node_indices, np.flatnonzero(has_edges(graph)))
    if not has_edge.any():
        return np.zeros((len(node_indices), method.dimensions), np.float32)
    query_nodes = np.unique(node_indices[has_edge])
    with threadpool_limits(1):
        embeddings = method.embed_nodes(graph, query_nodes, config, np.random.default_rng(seed))
    vectors = embeddings[np.searchsorted(query_nodes, node_indices) * has_edge]
    vectors[~has_edge] = 0
    return vectors
