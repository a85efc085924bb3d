"""A table as its file stores it, before any column has a role."""

import json
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from stance_sweep.data.readers.schema import normalize_label, normalize_name

# Large tables are converted in batches, so that all rows never exist as Python objects at once.
BATCH_ROWS = 50_000
_SAMPLE_ROWS = 2000


@dataclass(frozen=True, eq=False)
class RawTable:
    """`cells` has one column for each name in `header`, and is indexed from 1.

    `index_name` says what that index counts: "line", "row" or "record". `path` is None for a
    user's DataFrame. `drop_empty_rows` is false where rows are identified by their position.
    """

    path: Path | None
    index_name: str
    header: list[str]
    cells: pd.DataFrame
    drop_empty_rows: bool = True
    is_headerless: bool = False

    @classmethod
    def from_frame(cls, frame: pd.DataFrame, path: Path | None = None) -> Self:
        """Wrap `frame`. A named index becomes a column."""
        drop_index = frame.index.name is None or frame.index.name in frame.columns
        frame = frame.reset_index(drop=drop_index)
        header = [str(name).strip() for name in frame.columns]
        cells = frame.set_axis(frame.index + 1)
        return cls(path, "row", header, cells, drop_empty_rows=path is not None)

    @property
    def name(self) -> str:
        return str(self.path or "the DataFrame")

    @property
    def file_name(self) -> str:
        return Path(self.name).name

    @cached_property
    def samples(self) -> list[pd.Series]:
        """Each column's non-empty values in evenly spaced rows."""
        sample = replace(self, cells=self.cells.iloc[:: 1 + len(self.cells) // _SAMPLE_ROWS])
        columns = map(sample.get_column, range(len(self.header)))
        return [column[column.ne("")] for column in columns]

    def get_column(self, index: int) -> pd.Series:
        """Return column `index` as strings."""
        if not len(self.cells):
            return pd.Series([], dtype="str")
        return to_strings(self.cells.iloc[:, index])

    def find_index(self, name: str) -> int | None:
        """Return the index of the column called `name`, ignoring case and punctuation."""
        keys = list(map(normalize_name, self.header))
        key = normalize_name(name)
        return keys.index(key) if key in keys else None

    def filter_rows(self, allowed_values: dict[str, list[str]]) -> Self:
        """Keep the rows with an allowed value in each listed column that the table has."""
        table = self
        for name, values in allowed_values.items():
            if (index := self.find_index(name)) is not None:
                keys = table.get_column(index).map(normalize_label)
                is_allowed = keys.isin(list(map(normalize_label, values)))
                table = replace(table, cells=table.cells[is_allowed])
        return table


def to_strings(column: pd.Series) -> pd.Series:
    """Convert a column of any dtype to stripped strings, with "" for missing values."""
    if column.dtype != "str":
        column = pd.Series(map(_format_cell, column.astype(object)), column.index, dtype="str")
    return column.fillna("").str.strip()


def _format_cell(value: Any) -> str:
    if isinstance(value, list | tuple | np.ndarray):
        is_nested = any(isinstance(item, dict | list | tuple | np.ndarray) for item in value)
        value = _dump_json(list(value)) if is_nested else " ".join(map(str, value))
    elif isinstance(value, dict):
        value = _dump_json(value)
    if pd.isna(value) is True:
        return ""
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        return str(int(value))
    # A lone surrogate, left where a tweet was truncated, cannot be encoded as UTF-8.
    return str(value).encode(errors="replace").decode().replace("\r\n", "\n")


def _dump_json(value: Any) -> str:
    def convert_item(item: Any) -> Any:
        return item.tolist() if isinstance(item, np.ndarray | np.generic) else str(item)

    return json.dumps(value, ensure_ascii=False, skipkeys=True, default=convert_item)
