"""Comparing a study's out-of-fold predictions with another study's, or with a file."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from stance_sweep.analysis.out_of_fold_posts import OutOfFoldPosts
from stance_sweep.analysis.scoring import Comparison, compare_systems
from stance_sweep.analysis.system_scoring import make_distinct_names
from stance_sweep.core.arrays import Array
from stance_sweep.core.errors import UserError
from stance_sweep.core.metrics import Metric
from stance_sweep.data.readers import label_sets
from stance_sweep.data.readers.label_sets import LabelSet, LabelSource
from stance_sweep.data.readers.layout import find_layout
from stance_sweep.data.readers.matching import NO_MATCH, match_rows
from stance_sweep.data.readers.reader import DatasetReader


@dataclass(frozen=True)
class StudyPredictions:
    name: str
    out_of_fold_posts: OutOfFoldPosts


type System = StudyPredictions | LabelSource


def compare_study(
    first: System,
    second: System | None,
    by: str | None,
    metric_name: str | None,
    list_notes: Callable[[OutOfFoldPosts], list[str]],
) -> Comparison:
    """Test `first` against `second`, or against its baseline, on the posts that both predict.

    The first study of the two is the reference, which supplies the posts and the gold labels.
    `list_notes` returns the notes on those posts.
    """
    study = first if isinstance(first, StudyPredictions) else second
    if not isinstance(study, StudyPredictions):
        raise UserError(
            "one of the two must be a study: see stance-sweep studies. To compare files, run "
            "stance-sweep score GOLD FILE FILE."
        )
    reference = study.out_of_fold_posts
    metric = Metric.from_classes(reference.metric.classes, metric_name or reference.metric.name)
    reference = replace(reference, metric=metric)
    groups = _read_column(reference, by) if by else None
    notes = list_notes(reference)
    if second is None:
        return reference.compare_with_baseline(groups, notes)

    systems = [first, second]
    names = make_distinct_names(
        [
            f"{system.name}.study" if isinstance(system, StudyPredictions) else system
            for system in systems
        ]
    )
    group_type = reference.splits.group_type
    predicted_labels = {}
    for name, system in zip(names, systems, strict=True):
        if not isinstance(system, StudyPredictions):
            predicted_labels[name] = _align_file_labels(reference, system)
            notes.append(f"This is fair only if {name} never trained on a post that it predicts.")
            continue
        predicted_labels[name] = _align_study_labels(reference, system)
        if (other_group_type := system.out_of_fold_posts.splits.group_type) != group_type:
            notes.append(
                f"The folds of {study.name} are grouped by {group_type}, and those of {name} by "
                f"{other_group_type}, so the two did not have the same task."
            )
    is_shared = np.all([labels != NO_MATCH for labels in predicted_labels.values()], axis=0)
    if not is_shared.all():
        notes.append(
            f"Only {is_shared.sum():,} of the {len(is_shared):,} posts are predicted by both."
        )
    return compare_systems(
        reference.labelled_rows[is_shared],
        group_type,
        {name: labels[is_shared] for name, labels in predicted_labels.items()},
        None if groups is None else groups[is_shared],
        notes,
    )


def _read_column(reference: OutOfFoldPosts, name: str) -> pd.Series:
    """Return the column `name` of the out-of-fold posts, or else of the study's data files."""
    corpus = reference.corpus
    classes = reference.metric.classes
    posts = reference.posts.assign(**reference.to_frame()[["fold", "gold"]])
    posts = posts.drop(columns=["label", "dev"])
    sources = [LabelSet("", posts, classes, posts=posts)]
    if corpus.path and Path(corpus.path).exists():
        reader = DatasetReader(find_layout(corpus.path, "train"))
        tables = reader.read_split("train") + reader.read_split("dev")
        sources.append(LabelSet("", posts, classes, tables))
    ids = label_sets.unescape_formulas(posts["id"])
    return label_sets.require_column(name, [(source, ids) for source in sources]).rename(name)


def _align_study_labels(reference: OutOfFoldPosts, study: StudyPredictions) -> Array:
    """Return the label that `study` predicts for each post of `reference`, or NO_MATCH.

    Posts match by text, target and author, because ids may be row numbers.
    """
    other = study.out_of_fold_posts
    shared_inputs = reference.corpus.available_inputs & other.corpus.available_inputs
    columns = ["text", *({"target", "author"} & shared_inputs)]
    indices = _build_post_keys(other, columns).get_indexer(_build_post_keys(reference, columns))
    is_shared = indices != NO_MATCH
    if not is_shared.any() or other.metric.classes != reference.metric.classes:
        raise UserError(
            f"the study {study.name!r} is on other posts or classes ({other.corpus.title}, not "
            f"{reference.corpus.title}). Compare studies of the same data."
        )
    is_conflict = other.labelled_rows.gold[indices] != reference.labelled_rows.gold
    if conflict_count := is_conflict[is_shared].sum():
        raise UserError(
            f"the two studies have different gold labels for {conflict_count:,} posts. To use the "
            f"first one's, write the predictions of {study.name!r} to a file, and compare with it."
        )
    predicted_labels = other.predictions.ensemble_probabilities.argmax(1)
    return np.where(is_shared, predicted_labels[indices], NO_MATCH)


def _build_post_keys(out_of_fold_posts: OutOfFoldPosts, columns: list[str]) -> pd.Index:
    """Return a unique key for each post: its `columns`, and its occurrence number among equals."""
    posts = out_of_fold_posts.corpus.train
    keys = posts[columns].assign(occurrence=posts.groupby(columns).cumcount())
    return pd.MultiIndex.from_frame(keys)[out_of_fold_posts.predictions.row_indices]


def _align_file_labels(reference: OutOfFoldPosts, source: LabelSource) -> Array:
    """Return the label in `source` for each post of `reference`, or NO_MATCH."""
    corpus = reference.corpus
    classes = reference.metric.classes
    row_indices = reference.predictions.row_indices
    ids = label_sets.unescape_formulas(corpus.train["id"])
    headers = next((file.columns for file in corpus.sources if file.role == "train"), {})
    system = label_sets.read_predictions(source, classes, headers)
    if unknown_labels := system.classes.names[len(classes) :]:
        raise UserError(
            f"{system.name} has labels that the study lacks, such as {unknown_labels[0]!r}. Use "
            f"only {', '.join(classes.names)}."
        )
    predicted_labels = system.rows["label"].to_numpy(np.int64)
    has_text = system.find_column("text", system.rows["id"]) is not None
    if not (system.has_id_column or has_text):
        if len(system.rows) != len(ids):
            raise UserError(
                f"{system.name} has no id column, nor a row for each labelled post. Add ids."
            )
        return predicted_labels[row_indices]
    gold_rows = pd.DataFrame({"id": ids, "label": corpus.train["label"]})
    gold = LabelSet(corpus.title, gold_rows, classes, posts=corpus.train)
    indices = match_rows(gold, system)[0][row_indices]
    # Where posts have no ids, training and test rows are both numbered from 1.
    has_test_ids = (
        corpus.test is not None
        and corpus.test["id"].tolist() == system.rows["id"].tolist() != ids.tolist()
    )
    if (indices == NO_MATCH).all() or (has_test_ids and not has_text):
        raise UserError(
            f"the ids or texts in {system.name} are not those of the study's labelled posts, such "
            f"as id {ids.iloc[0]!r}. For predictions of test posts, run stance-sweep score."
        )
    return np.where(indices == NO_MATCH, NO_MATCH, predicted_labels[indices])
