"""Stratified splits that keep each author or target, thread and set of duplicates on one side.

A group is a set of rows that is held out together. The corpus's `group` column, such as a thread
id, is one of the things that link rows into a group.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from stance_sweep.core.arrays import Array
from stance_sweep.core.errors import UserError, make_unknown_name_error
from stance_sweep.data.corpus import Corpus, has_distinct_groups
from stance_sweep.data.deduplication import (
    compute_duplicate_ids,
    compute_text_ids,
    find_components,
    normalize_text,
)

SPLIT_METHODS = ("author", "tweet", "dev", "target")

# Rows that are linked transitively form one group up to this fraction of all rows.
MAX_COMPONENT_FRACTION = 0.1
MIN_TARGETS = 3
# Retention is the fraction of a split's training rows that remain after excluding those that leak.
# Below PREFERRED_RETENTION another grouping is tried; below MIN_RETENTION authors may cross folds.
PREFERRED_RETENTION = 0.5
MIN_RETENTION = 0.2


@dataclass(frozen=True, eq=False)
class Split:
    """Sorted row indices into `corpus.train`. A row that would leak is on neither side."""

    train_indices: Array
    validation_indices: Array


@dataclass(frozen=True, eq=False)
class DataSplits:
    """A corpus's validation split and folds, as a study stores them. Arrays have one item per row.

    Folds hold out whole groups, and bootstrap intervals resample them. `group_type` is "author",
    "group", "target" or "post". Near duplicates have the same value in `duplicate_ids`.

    If the corpus has a group column, `excluded_indices` lists, for the validation split and then
    for each fold, the rows that may not train since they share it or an author with a held-out row.
    """

    group_type: str
    group_ids: Array
    duplicate_ids: Array
    fold_ids: Array
    is_validation: Array
    is_dev: Array
    excluded_indices: tuple[list[int], ...] = ()
    group_digest: str | None = None

    @cached_property
    def validation(self) -> Split:
        return self._make_split(self.is_validation, 0)

    @cached_property
    def folds(self) -> list[Split]:
        """The cross-validation splits, which hold out every row exactly once."""
        folds = range(self.fold_ids.max() + 1)
        return [self._make_split(self.fold_ids == fold, 1 + fold) for fold in folds]

    def to_dict(self) -> dict[str, Any]:
        """Return the stored form, whose keys are part of the study format."""
        document = {
            "unit": self.group_type,
            "units": self.group_ids.tolist(),
            "copies": self.duplicate_ids.tolist(),
            "fold_of_row": self.fold_ids.tolist(),
            "validates": self.is_validation.tolist(),
            "is_dev": self.is_dev.tolist(),
        }
        if self.group_digest:
            document |= {
                "excluded_rows": list(self.excluded_indices),
                "group_digest": self.group_digest,
            }
        return document

    @classmethod
    def from_dict(cls, document: Mapping[str, Any]) -> DataSplits:
        return cls(
            group_type=document["unit"],
            group_ids=np.array(document["units"]),
            duplicate_ids=np.array(document["copies"]),
            fold_ids=np.array(document["fold_of_row"]),
            is_validation=np.array(document["validates"]),
            is_dev=np.array(document["is_dev"]),
            excluded_indices=tuple(document.get("excluded_rows", ())),
            group_digest=document.get("group_digest"),
        )

    def _make_split(self, is_validation: Array, split_index: int) -> Split:
        is_train = ~np.isin(self.duplicate_ids, self.duplicate_ids[is_validation | self.is_dev])
        if self.excluded_indices:
            is_train[self.excluded_indices[split_index]] = False
        return Split(
            np.flatnonzero(is_train).astype(np.int64),
            np.flatnonzero(is_validation).astype(np.int64),
        )


class _Grouping(NamedTuple):
    group_type: str
    group_ids: Array


@dataclass(frozen=True)
class Splitter:
    """`method` validates on one fold by `author`, `tweet` or `target`, or on the `dev` file.

    Folds are by target for that method or with a dev file of new targets, and otherwise by author.
    No method puts a value of the group column on both sides.
    """

    method: str = "author"
    seed: int = 0
    fold_count: int = 5
    # False for a study of format 1, whose folds were never by target.
    infer_target_folds: bool = True

    @classmethod
    def from_corpus(cls, corpus: Corpus) -> Splitter:
        """Return the default: the dev file, else by target if most test targets are new."""
        if "dev" in corpus.available_inputs:
            return cls("dev")
        return cls("target" if _has_mostly_new_targets(corpus.test, corpus.train) else "author")

    def has_target_folds(self, corpus: Corpus) -> bool:
        is_dev = corpus.train["dev"].to_numpy(bool)
        return self.method == "target" or (
            self.method == "dev"
            and self.infer_target_folds
            and _has_mostly_new_targets(corpus.train[is_dev], corpus.train[~is_dev])
        )

    def create_splits(self, corpus: Corpus, duplicate_ids: Array | None = None) -> DataSplits:
        """Split `corpus`. `duplicate_ids` defaults to `compute_duplicate_ids` of its texts."""
        if self.method not in SPLIT_METHODS:
            raise make_unknown_name_error("split", self.method, SPLIT_METHODS)
        if self.method == "dev" and "dev" not in corpus.available_inputs:
            raise UserError(
                f'{corpus.title} has no dev file. Add one, such as dev.csv, or use split "author".'
            )
        if duplicate_ids is None:
            duplicate_ids = compute_duplicate_ids(corpus.train["text"])
        splits = self._split_by_group_column(corpus, duplicate_ids) if corpus.group_digest else None
        if splits is None:
            grouping = self._group_by_author_or_target(corpus, duplicate_ids)
            splits = self._build_splits(corpus, duplicate_ids, grouping, duplicate_ids)
        splits = replace(splits, group_digest=corpus.group_digest)
        require_trainable_split(corpus, splits.validation)
        return splits

    def _build_splits(
        self, corpus: Corpus, duplicate_ids: Array, grouping: _Grouping, post_group_ids: Array
    ) -> DataSplits:
        """Assign `grouping` to folds. The "tweet" method validates on `post_group_ids` instead."""
        group_type, group_ids = grouping
        fold_count = min(self.fold_count, group_ids.max() + 1)
        fold_ids = _assign_folds(corpus, group_ids, fold_count, self.seed)
        is_dev = corpus.train["dev"].to_numpy(bool)
        is_validation = is_dev if self.method == "dev" else fold_ids == 0
        if self.method == "tweet":
            fold_count = min(fold_count, post_group_ids.max() + 1)
            is_validation = _assign_folds(corpus, post_group_ids, fold_count, self.seed) == 0
        return DataSplits(group_type, group_ids, duplicate_ids, fold_ids, is_validation, is_dev)

    def _split_by_group_column(self, corpus: Corpus, duplicate_ids: Array) -> DataSplits | None:
        """Keep groups and authors on one side, or only groups if too few rows would remain.

        Authors who post in several groups can link most rows into one component. Folds are then by
        group, or failing that by author, and the rows that would leak are excluded from training.
        Return None if that leaves a split with fewer than two classes to train on.
        """

        def group_by_columns(columns: list[str]) -> _Grouping:
            return _Grouping(columns[0], _link_rows(corpus.train[columns], duplicate_ids))

        group_only = group_by_columns(["group"])
        if self.has_target_folds(corpus):
            fallback = self._group_by_author_or_target(corpus, duplicate_ids)
            groupings = [fallback]
        else:
            fallback = group_only
            groupings = [group_by_columns(["group", "author"])]
            if "author" in corpus.available_inputs:
                groupings.append(group_by_columns(["author", "group"]))

        def build_candidate(grouping: _Grouping, columns: list[str]) -> DataSplits:
            splits = self._build_splits(corpus, duplicate_ids, grouping, group_only.group_ids)
            return self._exclude_leaking_rows(corpus, splits, columns)

        candidates = []
        for grouping in groupings:
            candidates.append(build_candidate(grouping, ["group", "author"]))
            if _compute_retention(candidates[-1]) >= PREFERRED_RETENTION:
                break
        best = max(candidates, key=_compute_retention)
        if _compute_retention(best) < MIN_RETENTION:
            best = build_candidate(fallback, ["group"])
        is_trainable = all(
            len(np.unique(corpus.labels[split.train_indices])) > 1
            for split in (best.validation, *best.folds)
        )
        return best if is_trainable else None

    def _exclude_leaking_rows(
        self, corpus: Corpus, splits: DataSplits, columns: list[str]
    ) -> DataSplits:
        """Exclude from training the rows that share a value in `columns` with a held-out row."""

        def find_leaks(mask: Array, columns: list[str]) -> list[int]:
            return np.flatnonzero(find_linked_rows(corpus.train[columns], mask)).tolist()

        fold_ids = splits.fold_ids
        is_validation = splits.is_validation
        if self.method == "dev":
            is_excluded = find_linked_rows(corpus.train[columns], is_validation)[~is_validation]
            if 1 - is_excluded.mean() < PREFERRED_RETENTION:
                # The dev file was drawn from the training groups, so validate on one fold of it.
                largest_fold = np.bincount(fold_ids[is_validation]).argmax()
                is_validation = is_validation & (fold_ids == largest_fold)
        excluded_indices = (
            find_leaks(is_validation, ["group"] if self.method == "tweet" else columns),
            *(find_leaks(fold_ids == fold, columns) for fold in range(fold_ids.max() + 1)),
        )
        return replace(splits, is_validation=is_validation, excluded_indices=excluded_indices)

    def _group_by_author_or_target(self, corpus: Corpus, duplicate_ids: Array) -> _Grouping:
        if self.has_target_folds(corpus):
            group_ids = compute_group_ids(corpus.train["target"].map(normalize_text), duplicate_ids)
            if "target" not in corpus.available_inputs or not group_ids.any():
                raise UserError(
                    f'split "target" needs two targets or more, which {corpus.title} lacks. Add a '
                    'target column, or use split "author".'
                )
            return _Grouping("target", group_ids)
        group_type = "author" if "author" in corpus.available_inputs else "post"
        group_ids = compute_group_ids(corpus.train["author"], duplicate_ids)
        if self.method != "author" and group_ids.max() + 1 < self.fold_count:
            group_type = "post"
            group_ids = duplicate_ids
        if (group_count := group_ids.max() + 1) < self.fold_count:
            raise UserError(
                f"{corpus.title} is too small to split into {self.fold_count} folds: its "
                f"{len(group_ids)} rows make only {group_count} groups by author and text. Add "
                'rows, or, if a few authors wrote them all, use split "tweet".'
            )
        return _Grouping(group_type, group_ids)


def compute_group_ids(keys: pd.Series, duplicate_ids: Array) -> Array:
    """Group rows by `keys`, such as the author, merging keys that share a duplicate text.

    A much-duplicated text can link most keys into one group, too large for any fold. Such a group
    is divided by key again, and each split drops the training duplicates of its held-out texts.
    """
    return _link_rows(pd.DataFrame({"key": keys}), duplicate_ids)


def compute_resampling_groups(posts: pd.DataFrame, duplicate_ids: Array) -> tuple[str, Array]:
    """Return the group type and each row's group id, from the `author` and `group` columns."""
    if has_distinct_groups(posts["group"]):
        return "group", _link_rows(posts[["group", "author"]], duplicate_ids)
    group_type = "author" if posts["author"].ne("").any() else "post"
    return group_type, compute_group_ids(posts["author"], duplicate_ids)


def find_linked_rows(columns: pd.DataFrame, mask: Array) -> Array:
    """Mark the rows outside `mask` that share a non-empty value in `columns` with a row in it."""
    is_linked = np.zeros(len(columns), bool)
    for _, column in columns.items():
        is_linked |= (column.isin(column[mask].unique()) & column.ne("")).to_numpy(bool)
    return is_linked & ~mask


def require_trainable_split(corpus: Corpus, split: Split) -> None:
    if len(labels := np.unique(corpus.labels)) == 1:
        raise UserError(
            f"every row of {corpus.title} is labelled {corpus.classes.names[labels[0]]}, and "
            "training needs two labels. See that the right column is read as the label "
            "(stance-sweep check shows it), or add rows of another class."
        )
    validation_count = len(split.validation_indices)
    if not validation_count or len(np.unique(corpus.labels[split.train_indices])) < 2:
        raise UserError(
            f"{corpus.title} is too small to split: with {validation_count} rows held out, and the "
            f"rows that share their texts or groups removed, {len(split.train_indices)} rows "
            "remain for training. Both sides need rows, and training needs two labels. Add more "
            "distinct rows."
        )


def _link_rows(columns: pd.DataFrame, duplicate_ids: Array) -> Array:
    """Return each row's connected component, linking rows by `duplicate_ids` and `columns`.

    A component above MAX_COMPONENT_FRACTION is divided by each row's first non-empty column.
    """
    row_count, column_count = columns.shape
    # The graph has a node for each text and for each value of each column.
    node_count = (1 + column_count) * row_count
    nodes = duplicate_ids
    edge_targets = []
    for number, name in enumerate(reversed(columns.columns), 1):
        value_nodes = number * row_count + pd.factorize(columns[name])[0]
        nodes = np.where(columns[name].eq(""), nodes, value_nodes)
        edge_targets.append(nodes)
    edge_sources = np.tile(duplicate_ids, column_count)
    components = find_components(node_count, edge_sources, np.concatenate(edge_targets))
    components = components[duplicate_ids]
    is_too_large = np.bincount(components)[components] > MAX_COMPONENT_FRACTION * row_count
    return pd.factorize(np.where(is_too_large, node_count + nodes, components))[0].astype(np.int64)


def _compute_retention(splits: DataSplits) -> float:
    """Return the lowest fraction, over `splits`, of the possible training rows that remain."""
    return min(
        len(split.train_indices) / max(np.delete(~splits.is_dev, split.validation_indices).sum(), 1)
        for split in (splits.validation, *splits.folds)
    )


def _has_mostly_new_targets(posts: pd.DataFrame | None, train: pd.DataFrame) -> bool:
    """Return whether most `posts` have a target that `train` lacks, and `train` splits by target.

    It splits by target if it has several targets, and most texts and groups belong to only one.
    """
    targets = set(map(normalize_text, train["target"].unique())) - {""}
    if posts is None or len(targets) < MIN_TARGETS:
        return False
    if posts["target"].map(normalize_text).isin({*targets, ""}).mean() >= 0.5:
        return False
    text_ids = compute_text_ids(train["text"])
    target_ids = pd.Series(compute_group_ids(train["target"].map(normalize_text), text_ids))
    is_shared = target_ids.groupby(text_ids).transform("nunique").gt(1).to_numpy()
    if train["group"].nunique() > 1:
        target_counts = target_ids.groupby(train["group"].to_numpy()).transform("nunique")
        is_shared = is_shared | (target_counts.gt(1).to_numpy() & train["group"].ne("").to_numpy())
    return is_shared.mean() < 0.5


def _assign_folds(corpus: Corpus, group_ids: Array, fold_count: int, seed: int) -> Array:
    """Return each row's fold. Groups go, largest first, to the fold with the least of their strata.

    This is the method of scikit-learn's StratifiedGroupKFold, which is slow with many groups.
    """
    from scipy.sparse import csr_array

    group_sizes = np.bincount(group_ids)
    # Every row counts in three strata: all rows, its label, and its label within its target.
    labels = 1 + corpus.labels
    target_labels = labels + labels.max() * (1 + pd.factorize(corpus.train["target"])[0])
    strata = np.concatenate([np.zeros_like(labels), labels, target_labels])
    group_counts = csr_array((np.ones(len(strata)), (np.tile(group_ids, 3), strata)))
    fractions = group_counts.data / np.bincount(strata)[group_counts.indices]

    rng = np.random.default_rng(seed)
    # The jitter makes the folds of the largest groups depend on the seed.
    order = np.argsort(-group_sizes * rng.uniform(0.5, 1.5, len(group_sizes)), kind="stable")
    stratum_counts = np.zeros((group_counts.shape[1], fold_count))
    fold_of_group = np.empty(len(group_sizes), np.int64)
    offsets = group_counts.indptr.tolist()
    for group in order.tolist():
        entries = slice(offsets[group], offsets[group + 1])
        group_strata = group_counts.indices[entries]
        fold = (fractions[entries] @ stratum_counts[group_strata]).argmin()
        stratum_counts[group_strata, fold] += group_counts.data[entries]
        fold_of_group[group] = fold
    # Fold 0 is the validation split, so it must not be a fold that one large group overfills.
    permutation = rng.permutation(fold_count)
    largest_fold = stratum_counts[0].argmax()
    is_overfull = stratum_counts[0, largest_fold] > 1.25 * len(group_ids) / fold_count
    if permutation[largest_fold] == 0 and is_overfull:
        permutation = (permutation + 1) % fold_count
    return permutation[fold_of_group[group_ids]]
