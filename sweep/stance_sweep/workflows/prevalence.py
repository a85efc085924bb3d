"""Estimating class prevalence in a collection, overall and by group."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from stance_sweep.analysis.quantifier import Quantifier
from stance_sweep.analysis.scoring import MAX_GROUPS
from stance_sweep.core.arrays import Array
from stance_sweep.core.errors import UserError, make_unknown_name_error
from stance_sweep.data.readers.collection import MONTH_COLUMN, PostCollection
from stance_sweep.inference.model import Model
from stance_sweep.progress import Observer
from stance_sweep.workflows.prediction import measure_input_coverage

_UNITS = ("post", "author")
_GROUP_SEPARATOR = " / "


@dataclass(frozen=True, eq=False)
class CollectionPrevalence:
    """The public `table` of `shares`, with the objects that its notes are derived from."""

    table: pd.DataFrame
    model: Model
    posts: pd.DataFrame
    quantifier: Quantifier


def estimate_collection_prevalence(
    model: Model,
    collection: PostCollection,
    by: str | Sequence[str] | None,
    per: str,
    observer: Observer,
) -> CollectionPrevalence:
    """Estimate the prevalence in `collection`, and in each combination of the `by` columns.

    `per` is the unit that counts once: "post" or "author".
    """
    if per not in _UNITS:
        raise make_unknown_name_error("unit", per, _UNITS)
    if model.calibration is None:
        raise UserError(
            "the model is not calibrated, so its error rates are unknown and the prevalence cannot "
            "be corrected. Fit it again, from the same config or study, with --calibrate."
        )
    posts = collection.posts
    has_text = posts["text"].ne("").to_numpy()
    if not has_text.any():
        raise UserError("there are no posts with text to measure. Add the data.")
    if per == "author" and posts["author"].eq("").all():
        raise UserError("the posts have no authors. Add an author column, or count per post.")
    row_indices = np.flatnonzero(has_text)
    columns = list(dict.fromkeys(filter(None, [by] if isinstance(by, str) else by or [])))
    groups = _group_rows(collection, columns, row_indices) if columns else {}
    predictions = model.predict_posts(posts, collection.interactions, observer)
    quantifier = Quantifier(model.calibration, posts, predictions, per == "author")
    group_tables = [
        quantifier.estimate_prevalence(indices, model.classes.names)
        for indices in (row_indices, *groups.values())
    ]
    table = pd.concat(group_tables, ignore_index=True)

    def build_group_column(values: Iterable[str]) -> pd.Series:
        return pd.Series(pd.array([None, *values], "str").repeat(len(model.classes)))

    table.insert(0, "group", build_group_column(map(_format_group, groups)))
    if len(columns) > 1:
        for index, column in enumerate(columns):
            table[f"by_{column}"] = build_group_column(values[index] for values in groups)
    table.attrs = measure_input_coverage(model, collection) | {
        "by": _GROUP_SEPARATOR.join(columns) or None,
        "by_columns": columns,
        "per": per,
        "method": quantifier.method,
        "label_shift_p_value": quantifier.label_shift_p_value,
        "posts_without_text": int((~has_text).sum()),
        "has_authors": bool(posts["author"][has_text].ne("").all()),
    }
    return CollectionPrevalence(table, model, posts, quantifier)


def _group_rows(
    collection: PostCollection, columns: list[str], row_indices: Array
) -> dict[tuple[str, ...], Array]:
    """Split `row_indices` by each combination of values in `columns`, in sorted order."""
    values = [
        _to_sorted_categorical(collection.get_group_values(name).iloc[row_indices])
        for name in columns
    ]
    grouped = pd.Series(row_indices).groupby(values, observed=True)
    if grouped.ngroups > MAX_GROUPS:
        raise UserError(
            f"{_GROUP_SEPARATOR.join(columns)} has {grouped.ngroups:,} values, more than the limit "
            f"of {MAX_GROUPS:,} groups. Group by a coarser column, or by {MONTH_COLUMN}."
        )
    return {key: indices.to_numpy() for key, indices in grouped}


def _to_sorted_categorical(values: pd.Series) -> pd.Series:
    """Order numbers by value, and then text alphabetically."""
    distinct = sorted(values.unique())
    numbers = pd.to_numeric(pd.Series(distinct, distinct), errors="coerce")
    return pd.Series(pd.Categorical(values, numbers.sort_values(kind="stable").index))


def _format_group(values: tuple[str, ...]) -> str:
    """Join `values`, quoting any with the separator so that distinct groups get distinct names."""
    if len(values) == 1:
        return values[0]
    return _GROUP_SEPARATOR.join(
        json.dumps(value, ensure_ascii=False) if "/" in value or '"' in value else value
        for value in values
    )
