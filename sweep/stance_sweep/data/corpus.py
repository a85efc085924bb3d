"""The Corpus: labelled posts, test posts and the interaction graph."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from stance_sweep.core.arrays import Array, compute_digest
from stance_sweep.core.classes import STANCES, Classes
from stance_sweep.data.tokens import tokenize_text

RELATIONS = ("friend", "retweet", "quote", "reply")
_MIN_CLAIM_WORDS = 6
_MIN_CLAIM_SUBWORD_TOKENS = 10


def estimate_token_count(text: str) -> float:
    """Estimate the number of subword tokens in `text`, in any script."""
    return len(text.encode(errors="replace")) / 4


def format_title(name: str, synthetic: bool) -> str:
    return f"{name} (synthetic)" if synthetic else name


class Edges(NamedTuple):
    """One relation's edges. `source` and `target` are int32 indices into `Interactions.nodes`."""

    source: Array
    target: Array
    weight: Array


@dataclass(frozen=True, eq=False)
class Interactions:
    """The follow, retweet, quote and reply graphs. `nodes` has the sorted account ids."""

    nodes: pd.Index = field(default_factory=lambda: pd.Index([], dtype="str"))
    relations: dict[str, Edges] = field(default_factory=dict)

    @classmethod
    def merge_graphs(
        cls,
        graphs: Sequence[Interactions],
        rename_nodes: Callable[[pd.Series], pd.Series] | None = None,
    ) -> Interactions:
        """Return the union of `graphs`, with edges sorted by source, target and weight.

        `rename_nodes` maps the ids of all graphs to new ones. Nodes with the same id are merged.
        """
        if not graphs:
            return cls()
        ids = graphs[0].nodes.append([graph.nodes for graph in graphs[1:]]).to_series()
        codes, nodes = pd.factorize(rename_nodes(ids) if rename_nodes else ids, sort=True)
        offsets = np.cumsum([len(graph.nodes) for graph in graphs])[:-1]
        edge_lists: dict[str, list[Edges]] = {}
        for graph, indices in zip(graphs, np.split(codes.astype(np.int32), offsets), strict=True):
            for relation, (source, target, weight) in graph.relations.items():
                edges = Edges(indices[source], indices[target], weight)
                edge_lists.setdefault(relation, []).append(edges)
        relations = {}
        for relation, edge_list in edge_lists.items():
            source, target, weight = map(np.concatenate, zip(*edge_list, strict=True))
            # Sort, so that the order of a file's rows changes neither embeddings nor cache keys.
            order = np.lexsort((weight, source.astype(np.int64) * len(nodes) + target))
            relations[relation] = Edges(source[order], target[order], weight[order])
        return cls(nodes, relations)

    def drop_repeated_edges(self) -> Interactions:
        """Keep the largest weight of each repeated edge. The edges must be sorted by `merge`."""
        relations = {}
        for relation, (source, target, weight) in self.relations.items():
            is_last = np.ones(len(source), bool)
            is_last[:-1] = (source[:-1] != source[1:]) | (target[:-1] != target[1:])
            relations[relation] = Edges(source[is_last], target[is_last], weight[is_last])
        return Interactions(self.nodes, relations)

    @property
    def edge_count(self) -> int:
        return sum(len(edges.source) for edges in self.relations.values())

    def has_edges(self, ids: pd.Series) -> Array:
        """Mark the `ids` that have an edge to another node."""
        # The extra element is for the -1 that get_indexer returns for an unknown id.
        has_edge = np.zeros(len(self.nodes) + 1, bool)
        for source, target, _ in self.relations.values():
            has_edge[source[source != target]] = True
            has_edge[target[source != target]] = True
        return has_edge[self.nodes.get_indexer(ids)]

    @cached_property
    def digest(self) -> str:
        names = sorted(self.relations)
        columns = [column for name in names for column in self.relations[name]]
        return compute_digest(self.nodes.tolist(), names, *columns)


@dataclass(frozen=True)
class SourceFile:
    """A file that was read. `columns` maps each column role to its name in the file."""

    role: str
    file_name: str
    row_count: int
    columns: dict[str, str]
    # A sample value for every column name.
    samples: dict[str, str] = field(default_factory=dict)

    @property
    def unread_columns(self) -> list[str]:
        return [name for name in self.samples if name not in self.columns.values()]


@dataclass(frozen=True, eq=False)
class Corpus:
    """Labelled posts, unlabelled test posts and their authors' interactions.

    A table of posts has a RangeIndex and these columns: `id`, `text`, `author`, `group`, `target`
    and `bio_emoji` (strings, "" if unknown; emoji are separated by spaces), `created_at` (NaT if
    unknown) and `retweet_count` (NaN if unknown). `train` also has `label` (an index into
    `classes`) and `dev` (true for rows from a dev file). A Corpus has no test labels.
    """

    name: str
    train: pd.DataFrame
    test: pd.DataFrame | None = None
    interactions: Interactions = field(default_factory=Interactions)
    stop_words: frozenset[str] = frozenset()
    synthetic: bool = False
    classes: Classes = STANCES
    # Whether scripts without spaces are segmented into characters. A study stores this value.
    segment: bool = True
    path: str | None = None
    # The language of the texts, even if stop words are disabled.
    language: str | None = None
    # Used only by `check`.
    sources: tuple[SourceFile, ...] = ()
    warnings: tuple[str, ...] = ()
    unread_files: tuple[str, ...] = ()

    @property
    def title(self) -> str:
        return format_title(self.name, self.synthetic)

    @property
    def labels(self) -> Array:
        return self.train["label"].to_numpy(np.int64)

    @cached_property
    def available_inputs(self) -> frozenset[str]:
        """The optional columns and the relations that this corpus has values for."""
        posts = self.train
        string_columns = ("author", "group", "target", "bio_emoji")
        names = {name for name in string_columns if posts[name].ne("").any()}
        names |= {name for name in ("created_at", "retweet_count") if posts[name].notna().any()}
        if "author" in names and self.interactions.relations:
            names |= {"graph", *self.interactions.relations}
        if posts["dev"].any():
            names.add("dev")
        return frozenset(names)

    @cached_property
    def has_edges(self) -> Array:
        """A mask of the labelled posts whose author has an edge to another account."""
        return self.interactions.has_edges(self.train["author"])

    @cached_property
    def has_claim_targets(self) -> bool:
        """Whether the median target is as long as a sentence, not just the name of a topic."""
        targets = self.train["target"][self.train["target"].ne("")]
        sample = targets.tolist()[:: 1 + len(targets) // 1000] or [""]
        word_counts = [len(tokenize_text(target, False, frozenset())) for target in sample]
        token_counts = [estimate_token_count(target) for target in sample]
        return bool(
            np.median(word_counts) >= _MIN_CLAIM_WORDS
            and np.median(token_counts) >= _MIN_CLAIM_SUBWORD_TOKENS
        )

    @cached_property
    def digests(self) -> dict[str, str]:
        """A hash of each input of a sweep, which excludes the test posts.

        A study compares only the keys that it stored, so a later release can add more. Groups
        affect only the splits, so `DataSplits` stores `group_digest` instead.
        """
        posts = self.train.drop(columns="group")
        columns = {name: _hash_column(column) for name, column in posts.items()}
        return columns | {
            "classes": compute_digest(self.classes.names),
            "edges": self.interactions.digest,
        }

    @cached_property
    def group_digest(self) -> str | None:
        """A hash of which rows share a group, or None if no two do or all rows do."""
        groups = self.train["group"]
        if not has_distinct_groups(groups):
            return None
        return compute_digest(pd.factorize(groups.mask(groups.eq("")))[0].tolist())

    @cached_property
    def digest(self) -> str:
        # Plugins can read the group column, so cached features depend on it.
        groups = [_hash_column(self.train["group"])] if "group" in self.available_inputs else []
        return compute_digest(self.digests, sorted(self.stop_words), self.segment, *groups)

    def drop_test_posts(self) -> Corpus:
        return replace(self, test=None)


def has_distinct_groups(groups: pd.Series) -> bool:
    """Return whether some rows, but not all, share a non-empty value in `groups`."""
    return groups.nunique() > 1 and groups[groups.ne("")].duplicated().any()


def _hash_column(column: pd.Series) -> str:
    """Hash `column` as Python values, since pandas' representation changes between versions."""
    if column.dtype.kind == "M":
        return compute_digest(column.to_numpy("datetime64[us]").astype(np.int64).tolist())
    return compute_digest(column.tolist())
