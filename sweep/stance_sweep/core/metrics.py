"""The metrics that a study can rank by, computed from label counts.

`counts` has the shape [..., 3, classes]: true positives, gold labels and predicted labels.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from stance_sweep.core.arrays import Array
from stance_sweep.core.classes import OPPOSED_STANCES, Classes
from stance_sweep.core.errors import UserError, make_unknown_name_error

# Every metric that applies to the classes, and `f1_<class>` for each class.
Scores = dict[str, float]


def compute_class_f1(counts: Array) -> Array:
    """Return the F1 of each class; 0 for one that is neither a gold nor a predicted label."""
    return 2 * counts[..., 0, :] / np.maximum(counts[..., 1:, :].sum(-2), 1e-12)


def _compute_f_avg(counts: Array, classes: Classes) -> Array:
    return compute_class_f1(counts)[..., list(classes.stance_indices)].mean(-1)


def _compute_macro_f1(counts: Array, classes: Classes) -> Array:
    """Average over the classes that occur as gold or predicted labels, as scikit-learn does."""
    return compute_class_f1(counts).sum(-1) / (counts[..., 1:, :].sum(-2) > 0).sum(-1).clip(1)


def _compute_accuracy(counts: Array, classes: Classes) -> Array:
    return counts[..., 0, :].sum(-1) / np.maximum(counts[..., 1, :].sum(-1), 1e-12)


@dataclass(frozen=True)
class MetricSpec:
    title: str
    description: str
    compute: Callable[[Array, Classes], Array]
    needs_stances: bool = False


# The first that applies to the classes is the default.
METRICS = {
    "f_avg": MetricSpec(
        "f-avg",
        f"the mean F1 of {' and '.join(OPPOSED_STANCES)}",
        _compute_f_avg,
        needs_stances=True,
    ),
    "macro_f1": MetricSpec("macro-F1", "the mean F1 of all classes", _compute_macro_f1),
    "accuracy": MetricSpec("accuracy", "the fraction of correct labels", _compute_accuracy),
}


def _list_applicable_metrics(classes: Classes) -> list[str]:
    has_stances = bool(classes.stance_indices)
    return [name for name, spec in METRICS.items() if has_stances or not spec.needs_stances]


@dataclass(frozen=True)
class Metric:
    """A callable that scores predicted labels against gold labels, both indices into `classes`."""

    name: str
    classes: Classes

    @classmethod
    def from_classes(cls, classes: Classes, name: str | None = None) -> Metric:
        """Return the metric `name`, or the default for `classes`."""
        applicable = _list_applicable_metrics(classes)
        if name is not None and name not in METRICS:
            raise make_unknown_name_error("metric", name, METRICS)
        if name is not None and name not in applicable:
            raise UserError(
                f"{name} is {METRICS[name].description}, but the classes here are "
                f"{', '.join(classes.names)}. Choose from: {', '.join(applicable)}."
            )
        return cls(name or applicable[0], classes)

    @property
    def title(self) -> str:
        return METRICS[self.name].title

    @property
    def definition(self) -> str:
        return f"{self.title} is {METRICS[self.name].description}."

    def __call__(self, gold: Array, predicted_labels: Array) -> float:
        return float(self.score_counts(self.count_labels(gold, predicted_labels)))

    def score_counts(self, counts: Array) -> Array:
        return METRICS[self.name].compute(counts, self.classes)

    def count_labels(self, gold: Array, predicted_labels: Array) -> Array:
        label_sets = (gold[gold == predicted_labels], gold, predicted_labels)
        return np.stack([np.bincount(labels, minlength=len(self.classes)) for labels in label_sets])

    def compute_confusion_matrix(self, gold: Array, predicted_labels: Array) -> Array:
        """Return counts with a row for each gold label and a column for each predicted label."""
        size = len(self.classes)
        cells = gold * size + predicted_labels
        return np.bincount(cells, minlength=size * size).reshape(size, size)

    def compute_scores(self, gold: Array, predicted_labels: Array) -> Scores:
        return self.compute_scores_from_counts(self.count_labels(gold, predicted_labels))

    def compute_scores_from_counts(self, counts: Array) -> Scores:
        names = _list_applicable_metrics(self.classes)
        overall = {name: float(METRICS[name].compute(counts, self.classes)) for name in names}
        class_f1 = zip(self.classes.names, compute_class_f1(counts).tolist(), strict=True)
        return overall | {f"f1_{name.lower()}": f1 for name, f1 in class_f1}
