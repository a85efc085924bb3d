"""Select the key that joins two raw tables, and join them."""

from dataclasses import replace

import numpy as np
import pandas as pd

from stance_sweep.core.errors import UserError
from stance_sweep.data.readers.columns import find_columns
from stance_sweep.data.readers.manifest import Manifest
from stance_sweep.data.readers.problems import DataError, Problem, make_file_options
from stance_sweep.data.readers.raw_table import RawTable
from stance_sweep.data.readers.schema import POSTS

# Pairs of column indices: one in the left table, one in the right table.
type JoinKey = list[tuple[int, int]]


def find_join_key(
    left: RawTable, right: RawTable, left_manifest: Manifest, right_manifest: Manifest
) -> JoinKey:
    """Return a key that identifies one text in `right`. An empty key joins row by row."""
    key = _find_initial_key(left, right, left_manifest, right_manifest)
    if not key:
        if len(left.cells) != len(right.cells):
            raise UserError(
                f"{left.name} has {len(left.cells):,} rows and {right.file_name} has "
                f"{len(right.cells):,}. With no column in common, they must match row for row."
            )
        return key
    # Downloading a tweet twice changes its counts, so only a different text is a conflict.
    text_indices = find_columns(right.header, "text", POSTS, right_manifest)[:1]
    payload_indices = text_indices or _find_added_columns(left, right, key)
    label_indices = find_columns(left.header, "label", POSTS, left_manifest)
    target_indices = find_columns(left.header, "target", POSTS, left_manifest)
    # Extend the key with each shared column that distinguishes rows with the same key.
    for pair in _find_shared_columns(left, right).values():
        left_index, right_index = pair
        if pair in key or left_index in label_indices or right_index in payload_indices:
            continue
        left_keys, right_keys = _build_keys(left, right, key)
        is_conflict = _find_conflicts(right, right_keys, payload_indices)
        splits_right = (is_conflict & _find_conflicts(right, right_keys, [right_index])).any()
        # One post may be labelled for several targets, so the target does not identify it.
        splits_left = (
            left_index not in target_indices
            and _find_conflicts(left, left_keys, [left_index]).any()
        )
        if (splits_right or splits_left) and (
            left.get_column(left_index).isin(right.get_column(right_index)).any()
        ):
            key.append(pair)
    _require_unambiguous_key(left, right, key, payload_indices)
    return key


def join_tables(left: RawTable, right: RawTable, key: JoinKey) -> tuple[RawTable, np.ndarray]:
    """Left-join `right`. Return the result and a mask of the rows that have a match."""
    row_indices = np.arange(len(left.cells))
    if key:
        left_keys, right_keys = _build_keys(left, right, key)
        right_keys = right_keys.reset_index(drop=True).dropna().drop_duplicates()
        row_indices = np.append(right_keys.index, -1)[pd.Index(right_keys).get_indexer(left_keys)]
    column_indices = _find_added_columns(left, right, key)
    is_matched = row_indices >= 0
    added = right.cells.iloc[row_indices[is_matched], column_indices]
    added = added.set_axis(left.cells.index[is_matched]).reindex(left.cells.index)
    header = left.header + [right.header[index] for index in column_indices]
    return replace(left, header=header, cells=pd.concat([left.cells, added], axis=1)), is_matched


def _find_initial_key(
    left: RawTable, right: RawTable, left_manifest: Manifest, right_manifest: Manifest
) -> JoinKey:
    """Return the columns in `on`, or else the id columns, or else the only shared column."""
    shared = _find_shared_columns(left, right)
    if left_manifest.on:
        names = [
            left.header[index]
            for index in map(left.find_index, left_manifest.on)
            if index is not None
        ]
        key = [shared[name] for name in names if name in shared]
        if len(key) == len(left_manifest.on):
            return key
    else:
        left_ids = find_columns(left.header, "id", POSTS, left_manifest)
        right_ids = find_columns(right.header, "id", POSTS, right_manifest)
        if left_ids and right_ids:
            return [(left_ids[0], right_ids[0])]
        if len(shared) <= 1:
            return list(shared.values())
    message = (
        f"{left.name} and {right.name} have the columns {list(shared)} in common. Name those to "
        "join them by, as `on`."
    )
    fix = (
        make_file_options(left.path, join=right.file_name, on=next(iter(shared))) if shared else {}
    )
    raise DataError(Problem(message, fix))


def _require_unambiguous_key(
    left: RawTable, right: RawTable, key: JoinKey, payload_indices: list[int]
) -> None:
    left_keys, right_keys = _build_keys(left, right, key)
    is_conflict = _find_conflicts(right, right_keys, payload_indices) & right_keys.isin(left_keys)
    if is_conflict.any():
        lines = right_keys.index[right_keys.eq(right_keys[is_conflict].iloc[0])]
        values = ", ".join(
            f"{right.header[index]} {right.get_column(index)[lines[0]]!r}" for _, index in key
        )
        raise UserError(
            f"{right.name}, {right.index_name}s {', '.join(map(str, lines[:5]))}: {values} has "
            f"several different texts, so the join to {left.file_name} is ambiguous. Remove the "
            "wrong rows, or add a column that distinguishes them, such as the channel, to both "
            "files."
        )


def _find_shared_columns(left: RawTable, right: RawTable) -> dict[str, tuple[int, int]]:
    return {
        name: (left_index, right_index)
        for left_index, name in enumerate(left.header)
        if name and (right_index := right.find_index(name)) is not None
    }


def _find_added_columns(left: RawTable, right: RawTable, key: JoinKey) -> list[int]:
    key_indices = {index for _, index in key}
    return [
        index
        for index, name in enumerate(right.header)
        if left.find_index(name) is None and index not in key_indices
    ]


def _build_keys(left: RawTable, right: RawTable, key: JoinKey) -> list[pd.Series]:
    """Return each table's key as one string per row, missing where its first column is empty."""
    keys = []
    for table, indices in zip((left, right), zip(*key, strict=True), strict=True):
        first, *others = map(table.get_column, indices)
        keys.append((first.str.cat(others, sep="\x1f") if others else first).mask(first.eq("")))
    return keys


def _find_conflicts(table: RawTable, keys: pd.Series, column_indices: list[int]) -> pd.Series:
    """Mark the rows whose key also occurs with other non-empty values in `column_indices`."""
    is_repeated = keys.duplicated(keep=False) & keys.notna()
    is_conflict = pd.Series(False, keys.index)
    if not is_repeated.any():
        return is_conflict
    repeated = replace(table, cells=table.cells[is_repeated])
    for index in column_indices:
        values = repeated.get_column(index)
        counts = values.mask(values.eq("")).groupby(keys[is_repeated]).transform("nunique")
        is_conflict |= counts.gt(1).reindex(keys.index, fill_value=False)
    return is_conflict
