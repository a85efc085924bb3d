"""Posts to predict, with the input columns that are copied to the output."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd
import pyarrow as pa

from stance_sweep.core.errors import UserError, make_unknown_name_error
from stance_sweep.data.corpus import Corpus, Interactions
from stance_sweep.data.readers.columns import find_columns
from stance_sweep.data.readers.corpus_builder import build_prediction_posts
from stance_sweep.data.readers.layout import find_layout
from stance_sweep.data.readers.load import (
    STRICT_ROLES,
    DataSource,
    build_table_from_frame,
    enable_verbatim,
    reload_verbatim,
)
from stance_sweep.data.readers.manifest import Manifest
from stance_sweep.data.readers.posts import parse_posts
from stance_sweep.data.readers.raw_table import to_strings
from stance_sweep.data.readers.reader import DatasetReader, select_split
from stance_sweep.data.readers.schema import POSTS, TRAINING_POSTS, normalize_name
from stance_sweep.data.readers.table import Table

type TextSource = pd.DataFrame | pd.Series | list[str]

MONTH_COLUMN = "month"
# Added to the name of an input column that would collide with an output column.
_INPUT_PREFIX = "input_"


@dataclass(frozen=True, eq=False)
class PostCollection:
    """`input_columns` are the input's columns except its id, under their original names.

    `input_roles` are the roles that those columns have. `warnings` describe what was not read.
    """

    posts: pd.DataFrame
    interactions: Interactions
    input_columns: pd.DataFrame = field(default_factory=pd.DataFrame)
    input_roles: frozenset[str] = frozenset()
    warnings: tuple[str, ...] = ()

    @classmethod
    def from_data(
        cls, data: DataSource | TextSource | PostCollection, verbatim: bool = False
    ) -> PostCollection:
        """Read the test posts of a directory or a Corpus, or every post of any other `data`.

        `verbatim` keeps markup and placeholders, which models before 0.4.0 were trained on.
        """
        if isinstance(data, PostCollection):
            return data
        if isinstance(data, Corpus):
            data = reload_verbatim(data) if verbatim else data
            if data.test is None:
                raise UserError(
                    f"{data.title} has no test posts. Give a file or a DataFrame to label."
                )
            return cls(data.test, data.interactions)
        if isinstance(data, Path | str):
            collection = cls._from_path(data, verbatim)
            # Arrow would concatenate the chunks of the text column again on every row selection.
            texts = pa.table(collection.posts[["text"]]).combine_chunks()[0]
            collection.posts["text"] = texts.to_pandas()
            pa.default_memory_pool().release_unused()  # reading leaves twice the file's size
            return collection
        table = build_table_from_frame(to_frame(data), POSTS, STRICT_ROLES, verbatim)
        return cls._from_tables([table], parse_posts(table).reset_index(drop=True), Interactions())

    @classmethod
    def from_test_split(cls, corpus: Corpus, data: DataSource) -> PostCollection:
        """Return the test posts of `corpus`, which was loaded from `data`."""
        if isinstance(data, Corpus) or corpus.test is None:
            return cls.from_data(corpus)
        if isinstance(data, pd.DataFrame):
            table = select_split(build_table_from_frame(data, TRAINING_POSTS), "test")
            tables = [table] if table else []
        else:
            tables = DatasetReader(find_layout(data, "train")).read_test_tables()
        return cls._from_tables(tables, corpus.test, corpus.interactions)

    @classmethod
    def _from_path(cls, path: Path | str, verbatim: bool) -> PostCollection:
        layout = find_layout(path, "test")
        layout = enable_verbatim(layout) if verbatim else layout
        reader = DatasetReader(layout, strict_roles=("id",))
        posts, interactions = build_prediction_posts(reader)
        return cls._from_tables(reader.read_prediction_tables(), posts, interactions)

    @classmethod
    def _from_tables(
        cls, tables: list[Table], posts: pd.DataFrame, interactions: Interactions
    ) -> PostCollection:
        columns = pd.concat(map(_extract_input_columns, tables), ignore_index=True)
        roles = frozenset(role for table in tables for role in table.headers)
        return cls(posts, interactions, columns, roles, tuple(map(str, tables[0].warnings)))

    def get_extra_columns(self, reserved_names: Sequence[str]) -> pd.DataFrame:
        """Return `input_columns` and those from side files, renamed to avoid `reserved_names`.

        Columns that would be read back as the id or the label are renamed too.
        """
        excluded_names = {"id", *self.input_roles, *self.input_columns}
        side_columns = {
            name: column
            for name, column in self.posts.items()
            if name not in excluded_names and (column.notna() & column.ne("")).any()
        }
        frame = pd.concat([self.input_columns, pd.DataFrame(side_columns)], axis=1)
        header = list(frame)
        reserved_keys = set(map(normalize_name, reserved_names))
        for role in ("id", "label"):
            indices = find_columns(header, role, POSTS, Manifest())
            reserved_keys |= {normalize_name(header[index]) for index in indices}
        names = [
            _INPUT_PREFIX + name if normalize_name(name) in reserved_keys else name
            for name in header
        ]
        return frame.set_axis(_deduplicate_names(names), axis=1)

    def get_group_values(self, by: str) -> pd.Series:
        """Return each post's value in column `by`, or its month, with "" where it has none."""
        key = normalize_name(by)
        for frame in (self.input_columns, self.posts):
            if by in frame:
                return to_strings(frame[by])
            for name in frame:
                if key and normalize_name(name) == key:
                    return to_strings(frame[name])
        if key != MONTH_COLUMN:
            raise make_unknown_name_error("column", by, [*self.get_extra_columns([]), MONTH_COLUMN])
        if (dates := self.posts["created_at"]).isna().all():
            hints = self.warnings or ["Add a created_at column, or group by another."]
            raise UserError(" ".join(["the posts have no dates to give their months.", *hints]))
        return dates.dt.to_period("M").astype("str").fillna("")


def to_frame(posts: TextSource) -> pd.DataFrame:
    return posts if isinstance(posts, pd.DataFrame) else pd.DataFrame({"text": list(posts)})


def _extract_input_columns(table: Table) -> pd.DataFrame:
    """Return the raw columns except the id. Typed numbers and dates keep their dtype."""
    header = table.raw.header
    id_index = header.index(table.headers["id"]) if "id" in table else None
    columns = {}
    for index, (_, column) in enumerate(table.raw.cells.items()):
        if not column.index.equals(table.cells.index):
            column = column.loc[table.cells.index]
        if column.dtype != "str" and column.dtype.kind not in "biufM":
            column = to_strings(column)
        if index != id_index and (header[index] or to_strings(column).ne("").any()):
            columns[index] = column
    names = _deduplicate_names([header[index] or f"column_{index + 1}" for index in columns])
    return pd.DataFrame(columns, table.cells.index, copy=False).set_axis(names, axis=1)


def _deduplicate_names(names: Sequence[str]) -> list[str]:
    """Append underscores to repeated `names` until all are distinct."""
    distinct: dict[str, None] = {}
    for name in names:
        while name in distinct:
            name += "_"
        distinct[name] = None
    return list(distinct)
