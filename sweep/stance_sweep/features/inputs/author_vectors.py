"""Each author's graph embedding and communities."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from stance_sweep.core.arrays import (
    Array,
    Arrays,
    compute_digest,
    normalize_rows,
    pack_json,
    unpack_json,
)
from stance_sweep.core.hyperparameter import Hyperparameter
from stance_sweep.core.missing_inputs import MISSING_GRAPH
from stance_sweep.core.records import Params, TrialConfig, Value, is_enabled
from stance_sweep.data.corpus import Corpus, Interactions
from stance_sweep.features.components import FeatureComponents
from stance_sweep.features.dependencies import CorpusSize, Cost, FeatureDependency
from stance_sweep.features.fallbacks import Fallback, has_enough_isolated_authors
from stance_sweep.features.feature_groups import FeatureGroup
from stance_sweep.features.inputs.base import WEIGHT, VectorInput
from stance_sweep.features.pipeline import FeaturePipeline
from stance_sweep.graph.inductive import embed_by_neighbour_mean, embed_by_regression
from stance_sweep.graph.methods import (
    EDGE_RULES,
    GRAPH_METHODS,
    GraphEmbeddingConfig,
    compute_node_embeddings,
)

# A saved model names its method, so that its labels stay the same in later releases.
_INDUCTIVE_METHODS = {"means": embed_by_neighbour_mean, "regression": embed_by_regression}
_METHOD = Hyperparameter("none", choices=["none", *GRAPH_METHODS])
_MAX_COMMUNITIES = 256


def _find_unlinked_posts(features: FeaturePipeline, configs: Iterable[TrialConfig]) -> Array:
    """Return a mask of the posts whose author has no edge to a part of the graph with vectors."""
    embeddings = {
        embedding for config in configs for embedding in AUTHOR_VECTORS.list_embeddings(config)
    }
    if not embeddings:
        return ~features.store.interactions.has_edges(features.posts["author"])
    has_vector = [
        AUTHOR_VECTORS.fit_transform(features, embedding=embedding)["values"].any(1)
        for embedding in embeddings
    ]
    return ~np.logical_or.reduce(has_vector)[features.author_indices]


def _find_unlinked_training_posts(corpus: Corpus) -> Array:
    return ~corpus.has_edges & (not has_enough_isolated_authors(corpus))


GRAPH_FALLBACK = Fallback(
    MISSING_GRAPH, "the graph", "edges", _find_unlinked_posts, _find_unlinked_training_posts
)


def _uses_node2vec(params: Params) -> bool:
    return "node2vec" in (params["graph"], params.get("second_graph"))


class AuthorVectors(VectorInput):
    """One or two embeddings of the interaction graph."""

    name = "graph"
    switches = ("graph", "second_graph")
    disabled_value = "none"
    hyperparameters: Mapping[str, Hyperparameter] = {
        "second_graph": _METHOD,
        "graph_edges": Hyperparameter("all", choices=EDGE_RULES),
        "node2vec_p": Hyperparameter(GraphEmbeddingConfig.p, _uses_node2vec, low=0.01, high=100),
        "node2vec_q": Hyperparameter(GraphEmbeddingConfig.q, _uses_node2vec, low=0.01, high=100),
        "graph_weight": WEIGHT,
    }
    modality = "graph"
    required_column = "graph"
    fallback = GRAPH_FALLBACK
    ablation_name = "author vector"
    covering_groups = (("graph", "graph_edges"),)
    column_priority = 0
    # The node embeddings are cached instead: all splits share them.
    is_cached = False

    def create_switch(self, components: FeatureComponents) -> Hyperparameter:
        return _METHOD

    def get_description_templates(self, params: Params) -> list[str]:
        return [
            f"author vectors from the interaction graph by {{{name}}}"
            for name in self.switches
            if is_enabled(params, name)
        ]

    def normalize_params(self, params: Params) -> Params:
        other_params = {name: value for name, value in params.items() if name not in self.switches}
        return other_params | {self.name: self._list_methods(params)}

    def get_required_column(self, name: str, value: Value) -> str | None:
        if name == "graph_edges" and value == "friends":
            return "friend"
        return super().get_required_column(name, value)

    def list_embeddings(self, config: TrialConfig) -> list[GraphEmbeddingConfig]:
        """Return the distinct embeddings that `config` enables, in column order."""
        return [
            GraphEmbeddingConfig(
                method, config["graph_edges"], config["node2vec_p"], config["node2vec_q"]
            )
            if method == "node2vec"
            else GraphEmbeddingConfig(method, config["graph_edges"])
            for method in self._list_methods(config.params)
        ]

    def get_dependencies(self, config: TrialConfig) -> list[FeatureDependency]:
        return [GraphDependency(embedding) for embedding in self.list_embeddings(config)]

    def get_state_name(self, embedding: GraphEmbeddingConfig) -> str:
        return f"authors {embedding.name}"

    def fit(self, features: FeaturePipeline, embedding: GraphEmbeddingConfig) -> Arrays:
        """Return unit vectors of the known authors, centred on the training authors."""
        graph = features.store.interactions
        author_ids = _list_graph_authors(features)
        key = [graph.digest, compute_digest(author_ids.tolist()), embedding.name]
        raw_vectors = features.store.get_or_compute(
            "nodes",
            [key, GRAPH_METHODS[embedding.method].version],
            lambda: {"raw": compute_node_embeddings(graph, author_ids.tolist(), embedding)},
        )["raw"]
        vectors = normalize_rows(raw_vectors)
        has_vector = raw_vectors.any(1)
        is_training = has_vector & author_ids.isin(features.training.table["author"])
        if is_training.sum() > 1:
            vectors[has_vector] -= vectors[is_training].mean(0)
        return {
            "ids": pack_json(author_ids.tolist()),
            "vectors": normalize_rows(vectors),
            "fold_in": pack_json("regression"),
        }

    def transform(
        self, features: FeaturePipeline, state: Arrays, embedding: GraphEmbeddingConfig
    ) -> Array:
        """Return a vector for each of `features.author_ids`; zero for an unlinked author."""
        return _look_up_vectors(
            features.author_ids,
            unpack_json(state["ids"]),
            state["vectors"],
            features.store.interactions,
            _INDUCTIVE_METHODS[unpack_json(state["fold_in"])],
            friends_only=embedding.edges == "friends",
        )

    def get_feature_groups(
        self, features: FeaturePipeline, config: TrialConfig
    ) -> list[FeatureGroup]:
        return [
            FeatureGroup(
                self.fit_transform(features, embedding=embedding)["values"],
                features.author_indices,
                config["graph_weight"],
                is_per_author=True,
                is_unit_norm=True,
            )
            for embedding in self.list_embeddings(config)
        ]

    def _list_methods(self, params: Params) -> list[str]:
        return sorted({params[name] for name in self.switches if is_enabled(params, name)})


AUTHOR_VECTORS = AuthorVectors()


@dataclass(frozen=True)
class GraphDependency(FeatureDependency):
    embedding: GraphEmbeddingConfig

    priority = 1

    def __str__(self) -> str:
        return f"the graph embedding {self.embedding.name}"

    def build_feature(self, features: FeaturePipeline) -> None:
        AUTHOR_VECTORS.get_state(features, embedding=self.embedding)

    def estimate_cost(self, size: CorpusSize, components: FeatureComponents) -> Cost:
        edges_per_second = 80_000 if self.embedding.method == "netmf" else 20_000
        return Cost(fixed=1 + size.edge_count / edges_per_second)


def fit_communities(features: FeaturePipeline, relation: str) -> Arrays:
    """Return the state that holds each known author's community in the graph of `relation`."""
    graph = features.store.interactions

    def assign_communities(author_ids: pd.Index) -> Arrays:
        from stance_sweep.graph.communities import detect_communities

        communities = detect_communities(graph, relation)[graph.nodes.get_indexer(author_ids)]
        return {"ids": pack_json(author_ids.tolist()), "of": communities}

    def fit_state() -> Arrays:
        author_ids = _list_graph_authors(features)
        key = [graph.digest, compute_digest(author_ids.tolist()), relation]
        return features.store.get_or_compute(
            "communities", key, lambda: assign_communities(author_ids)
        )

    return features.store.get_or_fit(f"communities {relation}", fit_state)


def find_communities(features: FeaturePipeline, relation: str) -> Array:
    """Return each post's community, or -1 where its author is not in the graph of `relation`."""
    state = fit_communities(features, relation)
    communities, sizes = np.unique(state["of"][state["of"] >= 0], return_counts=True)
    largest = communities[np.argsort(-sizes, kind="stable")[:_MAX_COMMUNITIES]]
    one_hot = (state["of"][:, None] == largest).astype(np.float32)
    graph = features.store.interactions
    subgraph = Interactions(graph.nodes, {relation: graph.relations[relation]})
    memberships = _look_up_vectors(
        features.author_ids, unpack_json(state["ids"]), one_hot, subgraph, embed_by_neighbour_mean
    )
    best_indices = np.column_stack([np.zeros(len(memberships)), memberships]).argmax(1)
    return np.append(-1, largest)[best_indices][features.author_indices]


def _list_graph_authors(features: FeaturePipeline) -> pd.Index:
    """Return the sorted authors of the known posts who are nodes of the graph."""
    author_ids = pd.Index(features.training.known_posts["author"].unique()).sort_values()
    return author_ids[features.store.interactions.nodes.get_indexer(author_ids) >= 0]


def _look_up_vectors(
    author_ids: pd.Index,
    known_ids: list[str],
    known_vectors: Array,
    graph: Interactions,
    embed_inductively: Callable[..., Array],
    friends_only: bool = False,
) -> Array:
    """Return a vector for each of `author_ids`. One not in `known_ids` is embedded inductively."""
    indices = pd.Index(known_ids, dtype="str").get_indexer(author_ids)
    is_known = indices >= 0
    vectors = np.empty((len(author_ids), known_vectors.shape[1]), np.float32)
    vectors[is_known] = known_vectors[indices[is_known]]
    new_ids = author_ids[~is_known].tolist()
    vectors[~is_known] = embed_inductively(graph, known_ids, known_vectors, new_ids, friends_only)
    return vectors
