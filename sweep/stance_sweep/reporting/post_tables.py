"""Tables of individual posts and terms, for the terminal and the report."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

import pandas as pd

from stance_sweep.reporting.tables import ResultTable

if TYPE_CHECKING:
    from stance_sweep.analysis.out_of_fold_posts import OutOfFoldPosts

_MAX_TEXT_LENGTH = 400


def describe_excluded_rows(out_of_fold: OutOfFoldPosts) -> list[str]:
    """Say which labelled rows the predictions of `out_of_fold` exclude, if any."""
    if out_of_fold.is_dev_only:
        return ["The estimate is from the dev file's rows alone: the training labels differ."]
    if row_count := out_of_fold.excluded_row_count:
        return [
            f"The {row_count:,} validation rows that chose the candidates are excluded. To include "
            "them, run stance-sweep confirm without -k."
        ]
    return []


def build_label_errors_table(
    label_errors: pd.DataFrame, k: int, include_uncertain: bool = False
) -> ResultTable:
    """Format the first `k` of `label_errors`, which were found with `include_uncertain`."""
    posts = label_errors.head(k)

    def format_labels(label_column: str, probability_column: str) -> list[str]:
        pairs = zip(posts[label_column], posts[probability_column], strict=True)
        return [f"{label} ({probability:.1%})" for label, probability in pairs]

    columns = {
        "labelled": format_labels("gold", "gold_probability"),
        "predicted": format_labels("label", "probability"),
    }
    subject = "Misclassified posts" if include_uncertain else "Suspected label errors"
    title = f"{subject}: {len(label_errors):,}"
    if k < len(label_errors):
        title += f", of which the first {k:,}"
    note = (
        "Each prediction is out-of-fold, and the least probable label is first. Read them: some "
        "are wrong labels, and others are only hard. Changing labels to agree with a model raises "
        "its score without making it better."
    )
    return _build_posts_table(title, posts, columns, note)


def build_uncertain_posts_table(posts: pd.DataFrame) -> ResultTable:
    """Format `posts`, from `select_uncertain_posts`."""
    note = (
        "Uncertainty sampling: the model is least certain of these, and none is a near duplicate "
        "of a labelled post. Add them to the training file and remove them from any test set: "
        "they are not a random sample, so they cannot score a model."
    )
    columns = {"either": posts["label"], "or": posts["or"]}
    return _build_posts_table(f"The {len(posts):,} posts to label next", posts, columns, note)


def build_discriminative_terms_table(terms: pd.DataFrame) -> ResultTable:
    """Format `terms`, from `find_discriminative_terms`, with a row for each class and kind."""
    rows = [
        [str(class_name), f"{kind}s", ", ".join(group["marker"])]
        for (class_name, kind), group in terms.groupby(["class", "kind"], sort=False)
    ]
    rows.sort(key=lambda row: row[0])
    note = "No word or account is significantly more frequent in one class."
    if rows:
        note = (
            "Significantly more frequent in that class than in the others, within each target, "
            "with each author counted once. They describe the labelled posts, not the model's "
            "weights."
        )
    return ResultTable("Discriminative terms", ["class", "kind", "strongest first"], rows, [note])


def _build_posts_table(
    title: str, posts: pd.DataFrame, columns: Mapping[str, Iterable[str]], note: str
) -> ResultTable:
    """Return `columns` between the non-empty identifying columns of `posts` and their text."""
    identifiers = {
        name: posts[name] for name in ("id", "author", "target") if posts[name].ne("").any()
    }
    texts = [" ".join(text[:_MAX_TEXT_LENGTH].split()) for text in posts["text"]]
    return ResultTable.from_columns(title, {**identifiers, **columns, "text": texts}, [note])
