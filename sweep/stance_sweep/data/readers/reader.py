"""Read the files of a Layout as tables: joined, filtered and split, recording what was read."""

from dataclasses import replace
from pathlib import Path

from stance_sweep.core.classes import Classes
from stance_sweep.core.errors import UserError
from stance_sweep.data.corpus import RELATIONS, SourceFile
from stance_sweep.data.readers import schema
from stance_sweep.data.readers.columns import find_columns
from stance_sweep.data.readers.formats import read_raw_table
from stance_sweep.data.readers.join import JoinKey, find_join_key, join_tables
from stance_sweep.data.readers.labels import infer_training_classes, is_skipped
from stance_sweep.data.readers.layout import Layout
from stance_sweep.data.readers.manifest import SKIP, Manifest
from stance_sweep.data.readers.problems import MANIFEST_NAME, DataError, Problem, collect_errors
from stance_sweep.data.readers.raw_table import RawTable
from stance_sweep.data.readers.schema import (
    SPLIT_NAMES,
    find_class,
    has_keyword,
    normalize_label,
    normalize_name,
)
from stance_sweep.data.readers.table import Table

# A test file is unlabelled if its label column has only these values.
_WITHHELD_LABELS = ("", "?", "-", "unknown", "nan")
# A test row is unlabelled if it has one of these labels and training does not.
_DUMMY_LABELS = ("-1", "-99", "-100", "-999", "unknown", "unlabeled", "unlabelled", "hidden")


class DatasetReader:
    """Reads each file once. An invalid optional column in `strict_roles` is an error."""

    def __init__(self, layout: Layout, strict_roles: tuple[str, ...] = ()) -> None:
        self.layout = layout
        self.strict_roles = strict_roles
        self.warnings: list[Problem] = []
        self._tables_by_role: dict[str, list[Table]] = {}
        self._sources: list[SourceFile] = []
        self._joined_sources: list[SourceFile] = []

    @property
    def sources(self) -> list[SourceFile]:
        """The files read so far. A joined file's columns are listed with the file that it joins."""
        joined_names = {source.file_name for source in self._joined_sources}
        sources = [source for source in self._sources if source.file_name not in joined_names]
        return sources + self._joined_sources

    @property
    def has_training_file(self) -> bool:
        return bool(self.layout.files_by_role.get("train"))

    def add_warning(self, message: str) -> None:
        self.warnings.append(Problem(message))

    def read_tables(self, role: str) -> list[Table]:
        """Return a table for each file of `role`. Row numbers continue across files, and in dev."""
        if role in self._tables_by_role:
            return self._tables_by_role[role]
        files = self.layout.require_files(role) if role == "train" else self.layout.get_files(role)
        tables: list[Table] = []
        errors: list[Problem] = []
        for file in files:
            with collect_errors(errors):
                tables.append(self._read_table(file, role))
        if errors:
            raise DataError(*errors)
        preceding_tables = self._tables_by_role.get("train", []) if role == "dev" else []
        row_offset = sum(len(table.cells) for table in preceding_tables)
        for table in tables:
            table.cells["row"] += row_offset
            row_offset += len(table.cells)
            self._sources.append(table.to_source_file(role))
        if role not in RELATIONS:  # edge tables are large, and are requested only once
            self._tables_by_role[role] = tables
        return tables

    def read_split(self, split: str) -> list[Table]:
        """Return the rows of `split`, from its files and from the training file's split column."""
        tables = [] if split == "train" else self.read_tables(split)
        if split == "test" and (tables or not self.has_training_file):
            return tables
        selections = (select_split(table, split) for table in self.read_tables("train"))
        return [*filter(None, selections), *tables]

    def read_test_tables(self) -> list[Table]:
        """Return the test rows, except those whose label is skipped and so cannot be scored."""
        return [
            table.select_rows(~is_skipped(table)) if _is_labelled(table) else table
            for table in self.read_split("test")
        ]

    def read_prediction_tables(self) -> list[Table]:
        """Return the rows to predict: a directory's test rows, or every row of a single file."""
        return self.read_test_tables() if self.layout.path.is_dir() else self.read_tables("test")

    def read_gold_tables(self) -> list[Table]:
        tables = self.read_tables("gold") or list(filter(_is_labelled, self.read_split("test")))
        return [table for table in map(self._drop_dummy_labels, tables) if len(table.cells)]

    def read_training_classes(self) -> Classes:
        return infer_training_classes(self.read_split("train") + self.read_split("dev"))

    def require_declared_names(self) -> None:
        """Raise if dataset.toml names a file or an optional column that does not exist."""
        manifest = self.layout.manifest
        file_names = {file.name.lower() for file in self.layout.list_unused_files()}
        file_names |= {source.file_name.lower() for source in self.sources}
        for name in manifest.table:
            if Path(name).name.lower() not in file_names:
                raise UserError(
                    f'{MANIFEST_NAME}: no file is read as [table."{name}"]. Correct it.'
                )
        for name, section in {"": manifest, **manifest.table}.items():
            sources = [
                source
                for source in self.sources
                if Path(name).name.lower() in ("", source.file_name.lower())
            ]
            keys = {normalize_name(header) for source in sources for header in source.samples}
            filter_columns = [("[keep]", column) for column in section.keep]
            for role, column in [*section.columns.items(), *filter_columns]:
                if sources and column and normalize_name(column) not in keys:
                    raise UserError(
                        f"{self.layout.path / MANIFEST_NAME}: no {name or 'file'} has the {role} "
                        f"column {column!r}. Correct the name, or remove the line."
                    )

    def _read_table(self, file: Path, role: str) -> Table:
        table_schema = schema.SCHEMAS_BY_FILE_ROLE[role]
        manifest = self.layout.manifest.resolve_for_file(file)
        joined_file = self.layout.joins.get(file)
        is_label_file = joined_file and has_keyword(file.name, schema.LABEL_FILE_KEYWORDS)
        raw = read_raw_table(file, schema.LABELS_ONLY if is_label_file else table_schema, manifest)
        if (
            not joined_file
            and role in SPLIT_NAMES
            and not find_columns(raw.header, "text", table_schema, manifest)
            and find_columns(raw.header, "id", table_schema, manifest)
        ):
            joined_file = next(iter(self.layout.get_files("tweets")), None)
        # Columns that are used without having a role, for `check` to list.
        used_indices = {f"[keep] {name}": raw.find_index(name) for name in manifest.keep}
        if joined_file:
            raw, key = self._join_file(raw, joined_file, manifest, keep_unmatched=role == "test")
            for number, (index, _) in enumerate(key, 1):
                used_indices["join key" if number == 1 else f"join key {number}"] = index
        filtered = raw.filter_rows(manifest.keep)
        if dropped_count := len(raw.cells) - len(filtered.cells):
            self.add_warning(f"{file.name}: rows left out by [keep]: {dropped_count:,}.")
        table = Table.from_raw(filtered, table_schema, manifest, self.warnings, self.strict_roles)
        table.headers.update(
            {use: raw.header[index] for use, index in used_indices.items() if index is not None}
        )
        if table.cells.empty and role in (*SPLIT_NAMES, "gold"):
            hint = "Add the data below it."
            if dropped_count:
                hint = "[keep] leaves none. Correct its values."
            raise UserError(f"{file} has a header but no rows. {hint}")
        return table

    def _join_file(
        self, left: RawTable, file: Path, left_manifest: Manifest, keep_unmatched: bool
    ) -> tuple[RawTable, JoinKey]:
        """Return `left` with the columns of `file`, and the key that joined them."""
        right_manifest = self.layout.manifest.resolve_for_file(file)
        right_schema = replace(schema.POSTS, max_rows=schema.TWEETS.max_rows)
        right = read_raw_table(file, right_schema, right_manifest)
        key = find_join_key(left, right, left_manifest, right_manifest)
        self._joined_sources.append(
            SourceFile(f"joined to {left.file_name}", file.name, len(right.cells), {})
        )
        if not len(left.cells) or not len(right.cells):
            return left, key
        joined, is_matched = join_tables(left, right, key)
        if is_matched.all():
            return joined, key
        key_names = " and ".join(left.header[index] for index, _ in key)
        subject = f"{left.file_name}: rows whose {key_names} has no text in {file.name}"
        if not is_matched.any():
            raise UserError(f"{subject}: all. Both must use the same ids.")
        outcome = "cannot be predicted" if keep_unmatched else "are left out"
        self.add_warning(f"{subject} {outcome}: {(~is_matched).sum():,}.")
        return joined if keep_unmatched else replace(joined, cells=joined.cells[is_matched]), key

    def _drop_dummy_labels(self, table: Table) -> Table:
        """Drop test rows whose label, such as -1, is a dummy value that training does not have."""
        column = table.cells["label"]
        labels = column.unique()
        is_constant = len(labels) == 1 and len(column) > 1
        candidates = [
            label for label in labels if is_constant or normalize_label(label) in _DUMMY_LABELS
        ]
        if not candidates or not self.has_training_file:
            return table
        class_names = self.read_training_classes().names
        dummies = [
            label
            for label in candidates
            if normalize_label(label) not in table.manifest.labels
            and find_class(label, class_names) is None
        ]
        is_dummy = column.isin(dummies)
        if dummies:
            self.add_warning(
                f"{table.file_name}: rows labelled {' or '.join(map(repr, dummies))}, which is "
                f"not a training class, count as unlabelled: {is_dummy.sum():,}."
            )
        return table.select_rows(~is_dummy)


def select_split(table: Table, split: str) -> Table | None:
    """Return the rows of a training `table` that its split column assigns to `split`, or None."""
    manifest = table.manifest
    splits_by_value = {}
    for value in table.cells["split"].unique() if "split" in table else ():
        matches = (name for name in SPLIT_NAMES if has_keyword(value, schema.FILE_KEYWORDS[name]))
        splits_by_value[value] = manifest.splits.get(normalize_label(value)) or next(matches, None)
    is_declared = manifest.splits or manifest.columns.get("split")
    # A column called `set` may mean something else, and one with a single value splits nothing.
    is_recognised = len(splits_by_value) > 1 and any(splits_by_value.values())
    if not splits_by_value or not (is_declared or is_recognised):
        table.headers.pop("split", None)
        return table if split == "train" else None
    if unknown := [value for value, name in splits_by_value.items() if name is None][:10]:
        message = (
            f"{table.name}: {table.headers['split']!r} splits the rows, but it is not known where "
            f"{unknown} belong. Give each as train, dev, test or {SKIP}."
        )
        default_split = SKIP if "train" in splits_by_value.values() else "train"
        fix = {"splits": dict.fromkeys(unknown, default_split)} if table.path else {}
        raise DataError(Problem(message, fix))
    mask = table.cells["split"].map(splits_by_value).eq(split)
    return table.select_rows(mask) if mask.any() else None


def _is_labelled(table: Table) -> bool:
    if "label" not in table:
        return False
    return not (table.cells["label"].str.lower().isin(_WITHHELD_LABELS) | is_skipped(table)).all()
