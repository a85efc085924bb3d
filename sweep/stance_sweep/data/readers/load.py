"""Entry points: load a Corpus, gold labels or a graph from a directory, a file or a DataFrame."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from stance_sweep.core.arrays import Array
from stance_sweep.core.classes import Classes
from stance_sweep.core.errors import UserError
from stance_sweep.data.corpus import RELATIONS, Corpus, Interactions
from stance_sweep.data.readers import schema
from stance_sweep.data.readers.columns import find_columns
from stance_sweep.data.readers.corpus_builder import (
    build_corpus,
    build_corpus_from_table,
    build_graph,
)
from stance_sweep.data.readers.labels import build_label_frame, infer_classes
from stance_sweep.data.readers.layout import Layout, find_layout, infer_role_from_name
from stance_sweep.data.readers.manifest import Manifest
from stance_sweep.data.readers.posts import mark_lost_texts, parse_posts
from stance_sweep.data.readers.raw_table import RawTable
from stance_sweep.data.readers.reader import DatasetReader
from stance_sweep.data.readers.table import Table

type DataSource = Corpus | pd.DataFrame | Path | str

# For callers that print no warnings, where dropping one of these columns would go unnoticed.
STRICT_ROLES = ("id", *schema.EDGES.roles)


def load_data(data: DataSource) -> Corpus:
    """Read a corpus.

    Args:
        data: A directory, one labelled file or a DataFrame.
    """
    if isinstance(data, pd.DataFrame):
        table = _require_rows(build_table_from_frame(data, schema.TRAINING_POSTS))
        return build_corpus_from_table(table, "data", None)
    return data if isinstance(data, Corpus) else load_corpus(data)


def load_corpus(path: Path | str, verbatim: bool = False) -> Corpus:
    """Read a directory or one labelled file. The result has no test labels."""
    layout = find_layout(path, "train")
    return build_corpus(DatasetReader(enable_verbatim(layout) if verbatim else layout))


def enable_verbatim(layout: Layout) -> Layout:
    """Return `layout` as if its dataset.toml had `verbatim = true`."""
    return replace(layout, manifest=layout.manifest.model_copy(update={"verbatim": True}))


def reload_verbatim(corpus: Corpus) -> Corpus:
    """Return `corpus` with markup and placeholders kept, as studies before 0.4.0 stored it.

    A corpus that is not the unmodified content of `corpus.path` is returned unchanged.
    """
    if corpus.path is None or not Path(corpus.path).exists():
        return corpus
    try:
        current = load_corpus(corpus.path)
    except UserError:  # the files changed, or `corpus` was already read verbatim
        return corpus
    if current.digests != corpus.digests:
        return corpus
    verbatim = load_corpus(corpus.path, verbatim=True)
    is_same_test = current.test is not None and current.test.equals(corpus.test)
    test = verbatim.test if is_same_test else corpus.test
    return replace(corpus, train=verbatim.train, test=test, interactions=verbatim.interactions)


def load_gold(path: Path | str, classes: Classes) -> pd.DataFrame | None:
    """Return the test rows' `id` and `label` (an index in `classes`), or None if unlabelled."""
    tables = DatasetReader(find_layout(path, "train")).read_gold_tables()
    return build_label_frame(tables, classes) if tables else None


def load_label_tables(source: pd.DataFrame | Path | str) -> tuple[list[Table], Classes]:
    """Return the gold tables of `source` and their classes, with any training classes first."""
    if isinstance(source, pd.DataFrame):
        tables = [_require_rows(build_table_from_frame(source, schema.LABELS_ONLY, STRICT_ROLES))]
        return tables, infer_classes(tables)
    layout = find_layout(source, "gold")
    reader = DatasetReader(layout, STRICT_ROLES)
    if not (tables := reader.read_gold_tables()):
        raise UserError(
            f"{layout.path}: no test labels. Add TEST-GOLD.csv (tweet_id, label), or give the "
            "path of a labelled file."
        )
    header = list(reader.sources[0].samples)
    if layout.path.is_file() and all(
        find_columns(header, role, schema.TRAINING_POSTS, layout.manifest)
        for role in ("text", "split")
    ):
        # The file may contain the training rows too, which must not be scored.
        training_reader = DatasetReader(find_layout(source, "train"), STRICT_ROLES)
        tables = training_reader.read_gold_tables() or tables
    training_classes = reader.read_training_classes() if reader.has_training_file else None
    return tables, infer_classes(tables, training_classes)


def load_graph(path: Path | str) -> Interactions:
    """Read the edge files of a directory, ignoring its other files, or read one edge file."""
    layout = find_layout(path, "friend")
    if layout.path.is_dir():
        return build_graph(DatasetReader(layout, STRICT_ROLES))
    return read_edges(path)


def read_edges(path: Path | str) -> Interactions:
    """Read one edge file, as the relation in its name, or else as `friend`."""
    layout = find_layout(path, "friend")
    if layout.path.is_dir():
        raise UserError(f"{layout.path} is a directory. Give the path of one edge file.")
    if (role := infer_role_from_name(layout.path)) in RELATIONS:
        layout = replace(layout, files_by_role={role: [layout.path]})
    interactions = build_graph(DatasetReader(layout, STRICT_ROLES))
    if not interactions.relations:
        raise UserError(f"{layout.path} has no edges. Each row needs a source and a target.")
    return interactions


def build_corpus_from_frame(
    frame: pd.DataFrame, name: str = "data", classes: Classes | None = None
) -> Corpus:
    """Build a Corpus from the rows that `mark_training_rows` marks, ignoring any split column."""
    table = _require_rows(build_table_from_frame(frame, schema.LABELLED_POSTS))
    return build_corpus_from_table(table, name, classes)


def mark_training_rows(frame: pd.DataFrame) -> Array:
    """Mark the rows of `frame` that train: all but those whose text is a placeholder."""
    table = build_table_from_frame(frame, schema.LABELLED_POSTS)
    return ~mark_lost_texts(table, parse_posts(table)).to_numpy()


def find_label_columns(frame: pd.DataFrame) -> list[Any]:
    """Return the names of the columns of `frame` that would be read as the label."""
    header = [str(name) for name in frame.columns]
    return list(frame.columns[find_columns(header, "label", schema.LABELLED_POSTS, Manifest())])


def build_table_from_frame(
    frame: pd.DataFrame,
    table_schema: schema.TableSchema,
    strict_roles: tuple[str, ...] = (),
    verbatim: bool = False,
) -> Table:
    # pandas converts an id column with missing values to floats, which the caller can avoid.
    strict_roles = (*strict_roles, "author")
    manifest = Manifest(verbatim=verbatim)
    return Table.from_raw(RawTable.from_frame(frame), table_schema, manifest, [], strict_roles)


def _require_rows(table: Table) -> Table:
    if table.cells.empty:
        raise UserError(f"{table.name} has no rows. Add the data.")
    return table
