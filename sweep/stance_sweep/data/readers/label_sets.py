"""Read gold labels and predictions for scoring, with the columns that scores are grouped by."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from stance_sweep.core.classes import STANCES, Classes
from stance_sweep.core.errors import UserError, make_unknown_name_error
from stance_sweep.core.formatting import escape_formula
from stance_sweep.core.output_files import is_generated
from stance_sweep.data.corpus import RELATIONS
from stance_sweep.data.readers import parsers
from stance_sweep.data.readers.columns import find_columns
from stance_sweep.data.readers.corpus_builder import build_prediction_posts
from stance_sweep.data.readers.formats import read_raw_table
from stance_sweep.data.readers.labels import build_label_frame, infer_classes
from stance_sweep.data.readers.layout import find_layout
from stance_sweep.data.readers.load import load_label_tables
from stance_sweep.data.readers.manifest import Manifest
from stance_sweep.data.readers.raw_table import RawTable, to_strings
from stance_sweep.data.readers.reader import DatasetReader
from stance_sweep.data.readers.schema import LABELS_ONLY, POSTS, normalize_label
from stance_sweep.data.readers.table import Table

type LabelSource = pd.DataFrame | Path | str

_POST_ROLES = ("text", "target", "author", "group")
_PARSERS_BY_ROLE = {
    "author": parsers.parse_authors,
    "group": parsers.parse_groups,
    "text": parsers.parse_texts,
}


@dataclass(frozen=True, eq=False)
class LabelSet:
    """`rows` has `id` and `label`. `tables` and `posts` have other columns for the same ids."""

    name: str
    rows: pd.DataFrame
    classes: Classes
    tables: Sequence[Table] = ()
    posts: pd.DataFrame | None = None

    @property
    def has_id_column(self) -> bool:
        return not self.tables or "id" in self.tables[0]

    def find_column(self, name: str, ids: pd.Series) -> pd.Series | None:
        """Return the values for `ids` in the column with header or role `name`, or None."""
        candidates = [_get_column_by_id(table, name) for table in self.tables]
        if self.posts is not None and name.lower() in self.posts:
            post_ids = unescape_formulas(self.posts["id"])
            candidates.append(to_strings(self.posts[name.lower()]).set_axis(post_ids))
        columns = [column for column in candidates if column is not None and column.ne("").any()]
        for column in columns:
            if column.index.equals(pd.Index(ids)):  # only the order distinguishes repeated ids
                return column.reset_index(drop=True)
        if not columns:
            return None
        values = pd.concat(columns)
        return values[~values.index.duplicated()].reindex(ids).fillna("").reset_index(drop=True)


def read_gold(source: LabelSource, prediction_sources: Iterable[LabelSource] = ()) -> LabelSet:
    """Read the labelled rows of `source`. For a directory, add the columns of its test file.

    Raise if `source` is a prediction file, by the output checksums beside `prediction_sources`.
    """
    tables, classes = load_label_tables(source)
    directories = {
        Path(path).expanduser().resolve().parent
        for path in prediction_sources
        if isinstance(path, Path | str)
    }
    for table in tables:
        _reject_predictions(table, directories)
    tables = [table.select_rows(~table.cells["label"].isin(("", "?"))) for table in tables]
    rows = _build_rows(tables, classes)
    if rows.empty:
        raise UserError(f"{tables[0].name} has no gold labels. Fill in its label column.")
    posts = None
    if (
        not isinstance(source, pd.DataFrame)
        and (layout := find_layout(source, "gold")).path.is_dir()
    ):
        files_by_role = {
            role: files for role, files in layout.files_by_role.items() if role not in RELATIONS
        }
        reader = DatasetReader(replace(layout, files_by_role=files_by_role))
        if test_tables := reader.read_test_tables():
            tables += test_tables
            posts, _ = build_prediction_posts(reader)
    return LabelSet(tables[0].name, rows, classes, tables, posts)


def read_predictions(
    source: LabelSource, classes: Classes, gold_headers: Mapping[str, str] | None = None
) -> LabelSet:
    """Read a submission, or any table with ids and labels. New classes are appended to `classes`.

    Columns that were copied from the posts keep the roles that `gold_headers` gives them.
    """
    manifest = Manifest()
    if isinstance(source, pd.DataFrame):
        raw = RawTable.from_frame(source)
    elif (layout := find_layout(source, "gold")).path.is_dir():
        raise UserError(
            f"{source} is a directory. Give a file of predictions, such as a submission."
        )
    else:
        if not is_generated(layout.path):  # dataset.toml describes the data, not our outputs
            manifest = layout.manifest.resolve_for_file(layout.path)
        raw = read_raw_table(layout.path, LABELS_ONLY, manifest)
    post_columns = {
        role: header
        for role, header in (gold_headers or {}).items()
        if role in _POST_ROLES and header in raw.header
    }
    columns = post_columns | manifest.columns | _find_prediction_columns(raw)
    manifest = manifest.model_copy(update={"columns": columns})
    table = Table.from_raw(raw, LABELS_ONLY, manifest, [], strict_roles=("id",))
    labels = unescape_formulas(table.cells["label"])
    # predict writes no label for a post with no text.
    table = replace(table, cells=table.cells.assign(label=labels)).select_rows(labels.ne(""))
    if table.cells.empty:
        raise UserError(f"{table.name} has no rows with a label. Add the predictions.")
    # [labels] maps the data's labels to class names, and must not be applied to those again.
    class_keys = set(map(normalize_label, manifest.classes or STANCES.names))
    if class_keys.issuperset(map(normalize_label, table.cells["label"].unique())):
        table = replace(table, manifest=manifest.model_copy(update={"labels": {}}))
    classes = infer_classes([table], classes)
    name = "the DataFrame of predictions" if raw.path is None else table.name
    return LabelSet(name, _build_rows([table], classes), classes, [table])


def require_column(name: str, id_sources: Sequence[tuple[LabelSet, pd.Series]]) -> pd.Series:
    """Return `find_first_column`, or raise an error that lists the available columns."""
    if (column := find_first_column(name, id_sources)) is not None:
        return column
    sources = [source for source, _ in id_sources]
    headers = [
        header for source in sources for table in source.tables for header in table.raw.header
    ]
    for posts in (source.posts for source in sources if source.posts is not None):
        headers += [header for header in posts if to_strings(posts[header]).ne("").any()]
    valid_names = dict.fromkeys(header.lower() for header in headers if header)
    if name.lower() in valid_names:
        raise UserError(f"the column {name!r} is empty. Group by another.")
    raise make_unknown_name_error("column", name, valid_names)


def find_first_column(
    name: str, id_sources: Iterable[tuple[LabelSet, pd.Series]]
) -> pd.Series | None:
    """Return column `name` from the first source that has it, for the ids paired with it."""
    columns = (source.find_column(name, ids) for source, ids in id_sources)
    return next((column for column in columns if column is not None), None)


def unescape_formulas(column: pd.Series) -> pd.Series:
    """Remove the apostrophe that `escape_formula` prepends to the values of `column`."""
    candidates = column[column.str.startswith("'")].unique()
    escaped = [text for text in candidates if escape_formula(text[1:]) == text]
    return column.mask(column.isin(escaped), column.str[1:]) if escaped else column


def _build_rows(tables: list[Table], classes: Classes) -> pd.DataFrame:
    rows = build_label_frame(tables, classes)
    return rows.assign(id=unescape_formulas(rows["id"]))


def _reject_predictions(gold: Table, directories: Iterable[Path]) -> None:
    if gold.path and is_generated(gold.path, directories):
        raise UserError(
            f"{gold.name} is identical to an output of stance-sweep, so it is not gold labels. "
            "Give the gold labels first, and the predictions after them."
        )
    probability_columns = "p_" + unescape_formulas(gold.cells["label"][gold.cells["label"].ne("")])
    is_prediction_table = (
        len(probability_columns) and probability_columns.isin(gold.raw.header).all()
    )
    if is_prediction_table and gold.headers["label"] == "label":
        raise UserError(
            f"{gold.name} is a table of predictions, not gold labels: it has a p_ column for each "
            "label. Give the gold labels first. If you corrected its labels by hand, delete the p_ "
            "columns."
        )


def _find_prediction_columns(raw: RawTable) -> dict[str, str]:
    """Return [columns] entries that select the prediction in a table that also has gold labels."""
    if "label" in raw.header and any(name.startswith("p_") for name in raw.header):
        return {role: role for role in ("id", "label") if role in raw.header}
    names = ["prediction", "predicted"]
    if any(raw.find_index(name) is not None for name in ("gold", "gold_label")):
        names.append("label")
    for name in names:
        if (index := raw.find_index(name)) is not None:
            return {"label": raw.header[index]}
    return {}


def _get_column_by_id(table: Table, name: str) -> pd.Series | None:
    """Return the column of `table` with role or header `name`, indexed by post id, or None."""
    role = name.lower()
    indices = []
    if role in POSTS.roles:
        indices = find_columns(table.raw.header, role, POSTS, table.manifest)
    index = indices[0] if indices else table.raw.find_index(name)
    if index is None:
        return None
    column = unescape_formulas(table.raw.get_column(index)[table.cells.index]).str.normalize("NFC")
    if parser := _PARSERS_BY_ROLE.get(role):
        cells = table.cells.assign(**{role: column})
        column = parser(replace(table, cells=cells, headers=table.headers | {role: name}))
    return column.set_axis(unescape_formulas(parsers.parse_post_ids(table)))
