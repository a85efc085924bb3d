"""Inputs from an author's neighbours in the graph: which accounts they are, and their labels."""

import zlib
from collections.abc import Mapping

import numpy as np
import pandas as pd
import scipy.sparse as sp

from stance_sweep.core.arrays import (
    Array,
    Arrays,
    add_prefix,
    extract_prefix,
    normalize_rows,
    pack_json,
    unpack_json,
)
from stance_sweep.core.records import TrialConfig
from stance_sweep.data.corpus import Interactions
from stance_sweep.features import profiles
from stance_sweep.features.blocks import pack_sparse, unpack_sparse
from stance_sweep.features.feature_groups import BlockInteraction, FeatureGroup
from stance_sweep.features.inputs.author_vectors import AUTHOR_VECTORS, GRAPH_FALLBACK
from stance_sweep.features.inputs.base import VectorInput
from stance_sweep.features.inputs.blocks import get_block
from stance_sweep.features.pipeline import FeaturePipeline
from stance_sweep.graph.adjacency import build_weighted_adjacency, count_relations
from stance_sweep.graph.label_propagation import propagate_labels

# The name of the fitted state that holds each training author's labels.
NEIGHBOUR_LABELS_STATE = "neighbour labels"
_MENTIONS_WEIGHT = 0.3
_ISOLATION_INDICATOR_WEIGHT = 0.5
# A training author's neighbour labels come only from the authors of the other folds.
_LABEL_FOLD_COUNT = 5


class Accounts(VectorInput):
    """The TF-IDF of the accounts that an author interacts with, and of those that a post mentions.

    The author's own account is excluded: the weight of that column would encode their label.
    """

    name = "accounts"
    modality = "graph"
    required_column = "graph"
    fallback = GRAPH_FALLBACK
    description = "the accounts that the author interacts with"

    def get_state_name(self) -> str:
        return "accounts"

    def fit(self, features: FeaturePipeline) -> Arrays:
        graph = features.store.interactions
        author_ids = pd.Index(features.training.table["author"].unique())
        counts = _count_interactions(graph, author_ids, np.arange(len(graph.nodes)))
        idf = profiles.compute_idf(counts)
        kept_indices = np.flatnonzero(idf)
        terms = profiles.apply_idf(counts[:, kept_indices], idf[kept_indices])
        return {
            "accounts": pack_json(graph.nodes[kept_indices].tolist()),
            "weights": idf[kept_indices],
            "axes": profiles.fit_principal_components(terms),
        }

    def transform(self, features: FeaturePipeline, state: Arrays) -> Arrays:
        """Return each author's TF-IDF as `terms`, and its principal components as `axes`."""
        graph = features.store.interactions
        account_indices = graph.nodes.get_indexer(unpack_json(state["accounts"]))
        # Models of format 2 were trained with self-loops.
        self_loops = "self_loops" in state
        counts = _count_interactions(graph, features.author_ids, account_indices, self_loops)
        terms = profiles.apply_idf(counts, state["weights"])
        return {
            "axes": normalize_rows(terms @ state["axes"]),
            **add_prefix("terms", pack_sparse(sp.csc_array(terms))),
        }

    def get_feature_groups(
        self, features: FeaturePipeline, config: TrialConfig
    ) -> list[FeatureGroup]:
        terms = unpack_sparse(extract_prefix("terms", self.fit_transform(features)))
        mentions = get_block(features, "mentions")
        weight = config[self.name]
        return [
            FeatureGroup(terms, features.author_indices, weight, is_per_author=True),
            FeatureGroup.from_post_values(mentions, _MENTIONS_WEIGHT * weight),
        ]


ACCOUNTS = Accounts()


class AccountComponents(VectorInput):
    """The principal components of `Accounts`."""

    name = "account_axes"
    default_weight = 0.5
    parent_inputs = (Accounts.name,)
    modality = None
    description = ""
    is_cached = False
    is_per_author = True
    is_unit_norm = True

    def transform(self, features: FeaturePipeline, state: Arrays) -> Arrays:
        return {"values": ACCOUNTS.fit_transform(features)["axes"]}


class NeighbourLabels(VectorInput):
    """Label propagation from the training authors, cross-fitted so that none sees their own."""

    name = "neighbour_labels"
    modality = "graph"
    required_column = "graph"
    fallback = GRAPH_FALLBACK
    ablation_name = "neighbours' labels"
    description = "other authors' training labels propagated over the graph (Zhou et al. 2004)"
    references: Mapping[str, str] = {
        "Zhou et al. 2004": "Learning with Local and Global Consistency. NeurIPS"
    }
    unsaveable_reason = "that input would store each training author's label by account id"
    is_per_author = True

    def get_state_name(self) -> str:
        return NEIGHBOUR_LABELS_STATE

    def fit(self, features: FeaturePipeline) -> Arrays:
        """Return each training author's distribution of labels."""
        labels = features.training.labels
        author_indices, author_ids = pd.factorize(features.training.table["author"])
        counts = profiles.build_membership_matrix(author_indices) @ np.eye(labels.max() + 1)[labels]
        distributions = (counts / counts.sum(1, keepdims=True)).astype(np.float32)
        return {"authors": pack_json(author_ids.tolist()), "shares": distributions}

    def transform(self, features: FeaturePipeline, state: Arrays) -> Array:
        """Return each author's centred class scores; zero where no labelled author is near."""
        nodes = features.store.interactions.nodes
        adjacency = count_relations(features.store.interactions)
        author_ids = features.author_ids
        author_nodes = nodes.get_indexer(author_ids)
        labelled_ids = pd.Index(unpack_json(state["authors"]))
        labelled_nodes = nodes.get_indexer(labelled_ids)
        labelled_folds = _assign_folds(labelled_ids)
        author_folds = np.where(author_ids.isin(labelled_ids), _assign_folds(author_ids), -1)
        class_count = state["shares"].shape[1]
        received_mass, seeded_mass = np.zeros((2, len(author_ids), class_count))
        for fold in range(_LABEL_FOLD_COUNT):
            is_seed = (labelled_folds == fold) & (labelled_nodes >= 0)
            is_receiver = (author_folds != fold) & (author_nodes >= 0)
            seeds = np.zeros((len(nodes), class_count), np.float32)
            seeds[labelled_nodes[is_seed]] = state["shares"][is_seed]
            propagated = propagate_labels(adjacency, seeds)
            received_mass[is_receiver] += propagated[author_nodes[is_receiver]]
            seeded_mass[is_receiver] += seeds.sum(0)
        ratios = received_mass / seeded_mass.clip(1e-9)
        scores = ratios / ratios.sum(1, keepdims=True).clip(1e-30)
        return scores - scores.mean(1, keepdims=True)


class IsolatedAuthorText(VectorInput):
    """An indicator of authors without edges, and a separate copy of the blocks for their posts."""

    name = "edgeless_text"
    parent_inputs = (AUTHOR_VECTORS.name, Accounts.name, NeighbourLabels.name)
    modality = None
    description = ""
    is_cached = False
    relative_sparse_size = 0.5

    def transform(self, features: FeaturePipeline, state: Arrays) -> Array:
        return ~features.store.interactions.has_edges(features.posts["author"])

    def get_feature_groups(
        self, features: FeaturePipeline, config: TrialConfig
    ) -> list[FeatureGroup]:
        weight = _ISOLATION_INDICATOR_WEIGHT * config[self.name]
        return [FeatureGroup.from_post_values(self.fit_transform(features)["values"], weight)]

    def get_block_interactions(
        self, features: FeaturePipeline, config: TrialConfig
    ) -> list[BlockInteraction]:
        return [BlockInteraction(self.fit_transform(features)["values"][:, 0], config[self.name])]


def _count_interactions(
    graph: Interactions, author_ids: pd.Index, account_indices: Array, self_loops: bool = False
) -> sp.csr_array:
    # The last row stands for every id that is not in the graph.
    adjacency = build_weighted_adjacency(graph, self_loops)
    return adjacency[graph.nodes.get_indexer(author_ids)][:, account_indices]


def _assign_folds(author_ids: pd.Index) -> Array:
    hashes = [zlib.crc32(author_id.encode()) for author_id in author_ids]
    return np.array(hashes, int) % _LABEL_FOLD_COUNT
