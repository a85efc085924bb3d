"""Detect metadata columns that leak the label, so that no model receives them."""

import numpy as np
import pandas as pd

from stance_sweep.core.arrays import Array

# A column leaks if predicting from it makes under this fraction of the majority class's errors.
ERROR_RATIO_THRESHOLD = 0.25
# With fewer errors than this to remove, a column could reach the threshold by chance.
MIN_BASELINE_ERRORS = 10
# A value with fewer rows than this may have a single label by chance.
MIN_ROWS_PER_VALUE = 5
MAX_BINS = 100


def find_leaking_columns(train: pd.DataFrame) -> list[str]:
    """Return the optional columns of `train` that predict the labels of other authors."""
    dates = train["created_at"]
    features_by_column = {
        "target": [train["target"]],
        "bio_emoji": [train["bio_emoji"]],
        "retweet_count": [_bin_by_rank(train["retweet_count"])],
        "created_at": [_bin_by_rank(dates), dates.dt.hour, dates.dt.day_of_week],
    }
    labels = train["label"].to_numpy()
    # Each row is predicted without its author's other rows: one label per author is not a leak.
    has_author = train["author"].ne("") & (train["author"].nunique() >= MIN_ROWS_PER_VALUE)
    group_ids, _ = pd.factorize(("@" + train["author"]).where(has_author, train["text"]))
    names = [
        name
        for name, features in features_by_column.items()
        if any(_is_predictive(feature, labels, group_ids) for feature in features)
    ]
    label_counts = train.groupby("target")["label"].nunique()
    is_target_a_label = (
        label_counts.eq(1).all() and 1 < len(label_counts) <= len(train) / MIN_ROWS_PER_VALUE
    )
    return ["target", *names] if is_target_a_label and "target" not in names else names


def _bin_by_rank(column: pd.Series) -> pd.Series:
    """Return bins of about equal size. Equal values share a bin."""
    return column.rank(method="min") // max(MIN_ROWS_PER_VALUE, len(column) / MAX_BINS)


def _is_predictive(feature: pd.Series, labels: Array, group_ids: Array) -> bool:
    """Test a leave-one-group-out majority vote among the rows with the same `feature` value."""
    value_ids, unique_values = pd.factorize(feature, use_na_sentinel=False)
    class_sizes = np.bincount(labels)
    baseline_errors = len(labels) - class_sizes.max()
    if len(unique_values) < 2 or baseline_errors < MIN_BASELINE_ERRORS:
        return False
    pair_ids, _ = pd.factorize(value_ids * (group_ids.max() + 1) + group_ids)
    predicted_labels = np.zeros_like(labels)
    max_votes = np.full(len(labels), -1)
    for label in np.argsort(-class_sizes, kind="stable"):
        mask = labels == label
        votes = np.bincount(value_ids, mask)[value_ids] - np.bincount(pair_ids, mask)[pair_ids]
        predicted_labels[votes > max_votes] = label
        max_votes = np.maximum(max_votes, votes)
    return (predicted_labels != labels).sum() < ERROR_RATIO_THRESHOLD * baseline_errors
