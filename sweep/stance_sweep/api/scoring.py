"""Scoring and comparing predictions and studies."""

from typing import Any

import pandas as pd

from stance_sweep.analysis.scoring import Comparison
from stance_sweep.analysis.study_comparison import StudyPredictions, System, compare_study
from stance_sweep.analysis.system_scoring import PredictionSources, score_systems
from stance_sweep.api.study import Study
from stance_sweep.data.readers.label_sets import LabelSource
from stance_sweep.reporting.post_tables import describe_excluded_rows
from stance_sweep.reporting.study_list import list_study_rows
from stance_sweep.storage.workspace import DEFAULT_WORKSPACE, WorkspaceLike


def score(
    gold: LabelSource,
    predictions: PredictionSources,
    by: str | None = None,
    metric: str | None = None,
) -> dict[str, Any]:
    """Score predictions, which are matched to the gold labels by id, or else by text.

    Args:
        gold: A labelled file or DataFrame, or a data directory with test labels. It may cover only
            some of the posts.
        predictions: A submission, or a file or DataFrame with `id` and `label`. For several
            systems, a list of those, or a dict by name.
        by: A column of the gold or of the predictions, such as "target".
        metric: The metric of the intervals and tests. By default f_avg for stances, else macro_f1.

    Returns:
        `macro_f1`, `accuracy`, `f_avg` for stances, `f1_<class>` for each class, the metric's
        `score` and its 95% `interval`, `rows`, the `unscored` predictions that have no gold label,
        the `classes`, and the `confusion` matrix with a row per gold label. `by` has the same for
        each value of that column. Several systems are listed under `systems`, where all but the
        first also have the first one's `gain` over them, its `gain_interval` and a `p_value`.
    """
    return score_systems(gold, predictions, by, metric).to_dict()


def score_table(
    gold: LabelSource,
    predictions: PredictionSources,
    by: str | None = None,
    metric: str | None = None,
) -> pd.DataFrame:
    """Return the results of `score` with a row for each group and system.

    Args:
        gold: As for `score`.
        predictions: One system's, a list of several, or a dict by name.
        by: The column whose values are the groups. The group "(all)" comes first.
        metric: The metric of `score`, `low`, `high` and the tests.
    """
    return score_systems(gold, predictions, by, metric).to_frame()


def compare(
    a: Study | LabelSource,
    b: Study | LabelSource | None = None,
    by: str | None = None,
    metric: str | None = None,
) -> pd.DataFrame:
    """Score two systems on the labelled posts that both predict, with a paired test.

    Args:
        a: A `Study`, for the out-of-fold predictions of its selected ensemble.
        b: Another, or a file or DataFrame with `id` and `label` for all or some of the study's
            labelled posts, from a system that did not train on them. By default, the baseline.
        by: A column of the study's data, such as "target".
        metric: By default, the study's.

    Returns:
        The same columns as `score_table`. `gain` is that of `a` over `b`.
    """
    return build_comparison(a, b, by, metric).to_frame()


def studies(workspace: WorkspaceLike = DEFAULT_WORKSPACE) -> pd.DataFrame:
    """Return a row for each study, in the order of their last runs.

    Args:
        workspace: The `Workspace` that holds the studies, or its directory.
    """
    return pd.DataFrame(list_study_rows(workspace))


def build_comparison(
    a: Study | LabelSource, b: Study | LabelSource | None, by: str | None, metric: str | None
) -> Comparison:
    """Return the result of `compare` before its conversion to a DataFrame."""
    first = _load_system(a)
    second = None if b is None else _load_system(b)
    return compare_study(first, second, by, metric, describe_excluded_rows)


def _load_system(source: Study | LabelSource) -> System:
    if isinstance(source, Study):
        return StudyPredictions(source.name, source.load_out_of_fold_posts())
    return source
