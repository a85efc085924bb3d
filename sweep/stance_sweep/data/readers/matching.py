"""Match the rows of a system's predictions to the gold rows."""

from dataclasses import replace

import numpy as np
import pandas as pd

from stance_sweep.core.arrays import Array
from stance_sweep.core.errors import UserError
from stance_sweep.data.deduplication import normalize_text
from stance_sweep.data.readers.label_sets import LabelSet

NO_MATCH = -1


def match_rows(gold: LabelSet, system: LabelSet) -> tuple[Array, str]:
    """Return each gold row's index in `system.rows`, or NO_MATCH, and the key: "id" or "text".

    Rows match by id. Row numbers identify a post only within one file, so they are checked against
    the texts and targets where both sides have them.
    """
    gold_ids, system_ids = gold.rows["id"], system.rows["id"]
    keys = _get_text_keys(gold, system) if _is_numbered(gold) or _is_numbered(system) else None
    if keys is not None:
        gold_keys, system_keys = keys
        indices = _find_first_matches(gold_ids, system_ids)
        is_matched = indices != NO_MATCH
        is_same_text = is_matched & (gold_keys.to_numpy() == system_keys.to_numpy()[indices])
        # Ids from 1 up may be real ids, with some texts preprocessed on one side.
        has_real_ids = (
            gold.has_id_column
            and system.has_id_column
            and 2 * is_same_text.sum() > is_matched.sum()
            and not gold_keys[is_matched & ~is_same_text].isin(system_keys).any()
        )
        if not (is_same_text.all() or has_real_ids):
            return _match_keys(gold_keys, system_keys, system.rows, system.name, "text"), "text"
    return _match_keys(gold_ids, system_ids, system.rows, system.name, "id"), "id"


def get_labels_by_id(ids: pd.Series, rows: pd.DataFrame, file_name: str) -> Array:
    indices = _match_keys(ids, rows["id"], rows, file_name, "id")
    require_matched_keys(indices, ids, file_name, "id")
    return rows["label"].to_numpy(np.int64)[indices]


def require_matched_keys(indices: Array, keys: pd.Series, file_name: str, key_name: str) -> None:
    if len(missing := keys[indices == NO_MATCH]):
        hint = "Every gold post needs one label."
        if key_name == "text":
            hint = "Its rows cannot be matched by position. Give both files the posts' ids."
        raise UserError(
            f"{file_name} lacks {len(missing):,} of the {key_name}s, such as "
            f"{missing.iloc[0][:60]!r}. {hint}"
        )


def _is_numbered(source: LabelSet) -> bool:
    """Return whether the ids may be row numbers, as predict writes for posts that have no ids."""
    ids = source.rows["id"]
    return not source.has_id_column or bool(ids.str.isdigit().all() and ids.eq("1").any())


def _get_text_keys(gold: LabelSet, system: LabelSet) -> tuple[pd.Series, pd.Series] | None:
    # A submission has no texts, and its ids are those of the test file in the gold directory.
    if gold.tables and gold.posts is not None and system.rows["id"].isin(gold.posts["id"]).all():
        system = replace(system, posts=gold.posts)

    def get_keys(role: str) -> list[pd.Series]:
        columns = (source.find_column(role, source.rows["id"]) for source in (gold, system))
        return [column.map(normalize_text) for column in columns if column is not None]

    if len(texts := get_keys("text")) < 2:
        return None
    if len(targets := get_keys("target")) == 2:
        return texts[0] + "\t" + targets[0], texts[1] + "\t" + targets[1]
    return texts[0], texts[1]


def _match_keys(
    gold_keys: pd.Series, system_keys: pd.Series, rows: pd.DataFrame, file_name: str, key_name: str
) -> Array:
    if gold_keys.tolist() == system_keys.tolist():  # only the order distinguishes repeated keys
        return np.arange(len(gold_keys))
    pairs = pd.DataFrame({"key": system_keys, "label": rows["label"]})
    distinct = pairs[pairs["key"].isin(gold_keys)].drop_duplicates()["key"]
    if len(ambiguous := distinct[distinct.duplicated()]):
        raise UserError(
            f"{file_name} has two labels for {len(ambiguous):,} of the {key_name}s, such as "
            f"{ambiguous.iloc[0][:60]!r}. Give each post the same unique id in both files."
        )
    return _find_first_matches(gold_keys, system_keys)


def _find_first_matches(keys: pd.Series, candidates: pd.Series) -> Array:
    first_indices = np.flatnonzero(~candidates.duplicated())
    indices = pd.Index(candidates.iloc[first_indices]).get_indexer(pd.Index(keys))
    return np.where(indices == NO_MATCH, NO_MATCH, first_indices[indices])
