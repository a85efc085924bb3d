"""Scores of systems on the same posts, with intervals and paired tests, overall and by group."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit

from stance_sweep.core.arrays import Array
from stance_sweep.core.errors import UserError
from stance_sweep.core.metrics import Metric
from stance_sweep.ensemble.intervals import CONFIDENCE_LEVEL, LabelledRows

MAX_GROUPS = 1000
# These four are keys in JSON and values in DataFrames.
ALL_GROUPS = "(all)"
BLANK_GROUP = "(none)"
ENSEMBLE_SYSTEM = "the pick"
BASELINE_SYSTEM = "the baseline"

# One system's scores, `interval` and counts, under their JSON keys. Each system but the first also
# has `gain`, `gain_interval` and `p_value`.
type SystemScores = dict[str, Any]


@dataclass(frozen=True)
class Comparison:
    """The scores of one or more systems on the same posts.

    Attributes:
        metric: The metric of the intervals and tests.
        group_type: What the bootstrap resamples, such as "author".
        overall: The scores on all posts, by system name.
        by: The name of the grouping column, if any.
        groups: The scores by group value, then by system name.
        notes: Warnings to show with the scores.
    """

    metric: Metric
    group_type: str
    overall: dict[str, SystemScores]
    by: str | None
    groups: dict[str, dict[str, SystemScores]]
    notes: list[str]

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON form: one system's scores at the top level, or several in `systems`."""
        systems = {
            name: scores | {"by": {value: group[name] for value, group in self.groups.items()}}
            for name, scores in self.overall.items()
        }
        document = next(iter(systems.values())) if len(systems) == 1 else {"systems": systems}
        return document | {
            "metric": self.metric.name,
            "classes": list(self.metric.classes.names),
            "unit": self.group_type,
            "notes": self.notes,
        }

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each group and system, the overall scores first."""
        return pd.DataFrame(
            {"group": group, "system": name, **_flatten_scores(scores)}
            for group, systems in [(ALL_GROUPS, self.overall), *self.groups.items()]
            for name, scores in systems.items()
        )


def compare_systems(
    rows: LabelledRows,
    group_type: str,
    predicted_labels: Mapping[str, Array],
    groups: pd.Series | None = None,
    notes: Sequence[str] | None = None,
) -> Comparison:
    """Score each system on `rows`, and test the first against each of the others.

    The overall tests are one Bonferroni family, and the tests of all the groups are another.

    Args:
        rows: The gold labels and their resampling groups.
        group_type: What those resampling groups are, such as "author".
        predicted_labels: Each system's class indices, by system name.
        groups: A value for each row, to score each value's rows separately.
        notes: Warnings to show with the scores.
    """
    stacked_labels = np.stack(list(predicted_labels.values()))
    comparison_count = len(predicted_labels) - 1
    by = None if groups is None else str(groups.name)
    indices_by_value = (
        {} if groups is None else groups.groupby(groups.replace("", BLANK_GROUP)).indices
    )
    if len(indices_by_value) > MAX_GROUPS:
        raise UserError(
            f"{by} has {len(indices_by_value):,} distinct values, and the maximum is "
            f"{MAX_GROUPS:,}. Group by another column."
        )

    def score_rows(row_indices: Any, test_count: int) -> dict[str, SystemScores]:
        scores = _score_systems(rows[row_indices], stacked_labels[:, row_indices], test_count)
        return dict(zip(predicted_labels, scores, strict=True))

    group_scores = {
        str(value): score_rows(row_indices, comparison_count * len(indices_by_value))
        for value, row_indices in sorted(indices_by_value.items())
    }
    overall_scores = score_rows(slice(None), comparison_count)
    return Comparison(rows.metric, group_type, overall_scores, by, group_scores, list(notes or []))


def _flatten_scores(scores: SystemScores) -> dict[str, Any]:
    """Split each interval of `scores` into `low` and `high`, and drop the confusion matrix."""
    row = {}
    for key, value in scores.items():
        if key.endswith("interval"):
            prefix = key.removesuffix("interval")
            row[f"{prefix}low"], row[f"{prefix}high"] = value
        elif key != "confusion":
            row[key] = value
    return row


def _score_systems(
    rows: LabelledRows, predicted_labels: Array, test_count: int
) -> list[SystemScores]:
    """Score `predicted_labels`, of shape [systems, rows], correcting for `test_count` tests."""
    metric = rows.metric
    group_count = len(np.unique(rows.group_ids))
    intervals = rows.compute_intervals(predicted_labels)
    systems: list[SystemScores] = [
        {
            "rows": len(labels),
            "units": group_count,
            "score": metric(rows.gold, labels),
            "interval": interval.tolist(),
            **metric.compute_scores(rows.gold, labels),
            "confusion": metric.compute_confusion_matrix(rows.gold, labels).tolist(),
        }
        for labels, interval in zip(predicted_labels, intervals, strict=True)
    ]
    if test_count:
        gains, intervals = rows.compute_gains(predicted_labels[0], predicted_labels[1:], test_count)
        for scores, gain, interval in zip(systems[1:], gains, intervals, strict=True):
            p_value = _compute_p_value(gain, interval[1] - gain, group_count - 1, test_count)
            scores |= {"gain": float(gain), "gain_interval": interval.tolist(), "p_value": p_value}
    return systems


def _compute_p_value(gain: float, margin: float, degrees_of_freedom: int, test_count: int) -> float:
    """Return the two-sided p-value of `gain` from its interval's `margin`, so that they agree."""
    if not degrees_of_freedom or not gain:
        return 1.0
    quantile = 1 - (1 - CONFIDENCE_LEVEL) / 2 / test_count
    standard_error = margin / stdtrit(degrees_of_freedom, quantile)
    if standard_error > 1e-6:
        one_sided = stdtr(degrees_of_freedom, -abs(gain) / standard_error)
    else:  # With zero variance, use a sign test: every group has the same sign.
        one_sided = 0.5 ** (degrees_of_freedom + 1)
    return min(1.0, float(2 * one_sided * test_count))
