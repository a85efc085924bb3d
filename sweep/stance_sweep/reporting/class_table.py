"""Per-class precision, recall and F1, with the confusion matrix."""

from collections.abc import Sequence

import numpy as np

from stance_sweep.core.metrics import Metric, compute_class_f1
from stance_sweep.reporting.tables import ResultTable

# A larger confusion matrix is too wide for a terminal or a page, and is omitted.
_MAX_CONFUSION_COLUMNS = 8


def build_classes_table(
    title: str, confusion: Sequence[Sequence[int]], metric: Metric
) -> ResultTable:
    """Return a row for each class. `confusion` has shape [gold class, predicted class]."""
    matrix = np.array(confusion)
    class_names = metric.classes.names
    true_positives = matrix.diagonal()
    gold_counts = matrix.sum(1)
    predicted_counts = matrix.sum(0)
    scores = {
        "precision": true_positives / predicted_counts.clip(1),
        "recall": true_positives / gold_counts.clip(1),
        "F1": compute_class_f1(np.stack([true_positives, gold_counts, predicted_counts])),
    }
    columns = {"labelled": list(class_names)}
    for heading, values in scores.items():
        columns[heading] = [f"{value:.3f}" for value in values]
    if len(class_names) <= _MAX_CONFUSION_COLUMNS:
        for name, counts in zip(class_names, matrix.T, strict=True):
            columns[f"as {name}"] = [f"{count:,}" for count in counts]
    return ResultTable.from_columns(title, columns, [])
