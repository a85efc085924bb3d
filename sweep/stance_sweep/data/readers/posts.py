"""Convert a Table to a DataFrame of posts, and fill in metadata from tweet and user files."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from stance_sweep.data.readers import parsers
from stance_sweep.data.readers.dates import DATETIME_DTYPE, parse_dates
from stance_sweep.data.readers.edges import normalize_screen_names
from stance_sweep.data.readers.problems import Problem
from stance_sweep.data.readers.raw_table import BATCH_ROWS
from stance_sweep.data.readers.table import Table


class _OptionalColumn(NamedTuple):
    parser: Callable[[Table], pd.Series]
    missing_value: object = ""
    dtype: str = "str"


_OPTIONAL_COLUMNS = {
    "author": _OptionalColumn(parsers.parse_authors),
    "group": _OptionalColumn(parsers.parse_groups),
    "target": _OptionalColumn(parsers.parse_targets),
    "bio_emoji": _OptionalColumn(parsers.parse_emoji),
    "created_at": _OptionalColumn(parse_dates, pd.NaT, DATETIME_DTYPE),
    "retweet_count": _OptionalColumn(
        partial(parsers.parse_numbers, role="retweet_count", is_integer=True), np.nan, "float"
    ),
}


class SideFile(NamedTuple):
    """A tweet or user file. `metadata` is indexed by the posts' `key` column: id or author."""

    file_name: str
    key: str
    metadata: pd.DataFrame

    @classmethod
    def from_table(cls, table: Table, key: str) -> Self:
        """Parse `table`. If a key repeats, its first row is used."""
        metadata = pd.DataFrame(_parse_optional_columns(table, exclude=key), table.cells.index)
        metadata.index = pd.Index(normalize_screen_names(parsers.parse_ids(table, key)))
        if key == "id" and "author" in metadata:
            # An id with several authors, as in a file of several channels, identifies no post.
            repeated = metadata["author"][metadata.index.duplicated(keep=False)]
            author_counts = repeated.groupby(level=0).nunique()
            metadata = metadata.drop(author_counts.index[author_counts > 1])
        metadata = metadata[~metadata.index.duplicated() & (metadata.index != "")]
        return cls(table.file_name, key, metadata)


def parse_posts(table: Table, side_files: Sequence[SideFile] = ()) -> pd.DataFrame:
    """Return every row of `table` with the columns of a Corpus, except `label` and `dev`.

    `side_files` fill in missing values only.
    """
    columns = {"id": parsers.parse_post_ids(table), "text": _parse_texts_in_batches(table)}
    columns |= {name: make_empty_column(name, table.cells.index) for name in _OPTIONAL_COLUMNS}
    columns |= _parse_optional_columns(table)
    if default_target := table.manifest.target:
        columns["target"] = columns["target"].replace("", default_target)
    posts = pd.DataFrame(columns)
    for side_file in side_files:
        posts = _fill_missing_values(table, posts, side_file)
    return posts


def mark_lost_texts(table: Table, posts: pd.DataFrame) -> pd.Series:
    """Mark the `posts` whose cell in `table` has only a placeholder or markup.

    An empty cell is not marked: it may be a post with only an image.
    """
    return posts["text"].eq("") & table.cells["text"][posts.index].ne("")


def make_empty_column(name: str, index: pd.Index) -> pd.Series:
    """Return the optional column `name` with every value missing."""
    column = _OPTIONAL_COLUMNS[name]
    return pd.Series(column.missing_value, index, column.dtype)


def _fill_missing_values(table: Table, posts: pd.DataFrame, side_file: SideFile) -> pd.DataFrame:
    keys = normalize_screen_names(posts[side_file.key])
    # Without an id column the ids are row numbers, which would match a tweet file by chance.
    has_key = side_file.key == "author" or "id" in table
    if not (has_key and keys.isin(side_file.metadata.index).any()):
        message = f"{side_file.file_name} matches no {side_file.key} in {table.file_name}."
        table.warnings.append(Problem(f"{message} Do both use the same ids?"))
        return posts
    matches = side_file.metadata.reindex(keys).set_axis(posts.index)
    columns = {
        name: posts[name].mask((posts[name].isna() | posts[name].eq("")) & values.notna(), values)
        for name, values in matches.items()
    }
    return posts.assign(**columns)


def _parse_texts_in_batches(table: Table) -> pd.Series:
    """Bound the memory: pandas normalises through Python strings of up to four times the size."""
    starts = range(0, max(len(table.cells), 1), BATCH_ROWS)
    batches = (table.cells.iloc[start : start + BATCH_ROWS] for start in starts)
    return pd.concat(parsers.parse_texts(replace(table, cells=cells)) for cells in batches)


def _parse_optional_columns(table: Table, exclude: str = "") -> dict[str, pd.Series]:
    return {
        name: values
        for name, column in _OPTIONAL_COLUMNS.items()
        if name != exclude
        and (values := table.parse_optional_column(name, column.parser)) is not None
    }
