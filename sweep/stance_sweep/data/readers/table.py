"""A table's columns as strings, keyed by role."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import pandas as pd

from stance_sweep.core.errors import UserError
from stance_sweep.data.corpus import SourceFile
from stance_sweep.data.readers import column_suggestions
from stance_sweep.data.readers.columns import find_columns
from stance_sweep.data.readers.full_text import restore_full_texts
from stance_sweep.data.readers.limits import require_within_limit
from stance_sweep.data.readers.manifest import Manifest
from stance_sweep.data.readers.problems import DataError, Problem, make_file_options, truncate_text
from stance_sweep.data.readers.raw_table import RawTable, to_strings
from stance_sweep.data.readers.schema import TableSchema, normalize_name

_SAMPLE_LENGTH = 48
_MIN_GROUP_COUNT = 10


@dataclass(frozen=True, eq=False)
class Table:
    """`cells` has the index of `raw`, a column for each role, and `row`, which counts from 1.

    `headers` maps each role to its column name in the file. An invalid optional column is dropped
    with a warning, unless its role is in `strict_roles`, where it is an error.
    """

    raw: RawTable
    cells: pd.DataFrame
    headers: dict[str, str]
    manifest: Manifest
    strict_roles: tuple[str, ...]
    warnings: list[Problem]

    @classmethod
    def from_raw(
        cls,
        raw: RawTable,
        schema: TableSchema,
        manifest: Manifest,
        warnings: list[Problem],
        strict_roles: tuple[str, ...] = (),
    ) -> Self:
        """Assign the roles of `schema` to the columns of `raw`, appending to `warnings`."""
        if not any(raw.header):
            raise UserError(f"{raw.name} is empty. It needs a header row, then the data.")
        require_within_limit(raw.name, len(raw.cells), schema.max_rows, "rows")
        role_indices = _assign_roles(raw, schema, manifest, warnings)
        headers = {role: raw.header[index] for role, index in role_indices.items()}
        cells = pd.DataFrame({role: raw.get_column(index) for role, index in role_indices.items()})
        if raw.drop_empty_rows:
            cells = _drop_non_data_rows(cells, raw, headers)
        if "text" in headers:
            cells["text"], text_headers = restore_full_texts(
                cells["text"], raw, expand_retweets=not manifest.verbatim
            )
            headers |= text_headers
        cells["row"] = range(1, len(cells) + 1)
        return cls(raw, cells, headers, manifest, strict_roles, warnings)

    def __contains__(self, role: str) -> bool:
        return role in self.headers

    @property
    def name(self) -> str:
        return self.raw.name

    @property
    def file_name(self) -> str:
        return self.raw.file_name

    @property
    def path(self) -> Path | None:
        return self.raw.path

    def select_rows(self, mask: pd.Series) -> Self:
        return replace(self, cells=self.cells[mask])

    def format_location(self, index: int) -> str:
        return f"{self.name}, {self.raw.index_name} {index}"

    def parse_optional_column(
        self, role: str, parser: Callable[[Table], pd.Series]
    ) -> pd.Series | None:
        """Return `parser(self)`, or None if the column for `role` is absent or invalid."""
        try:
            return parser(self) if role in self else None
        except DataError as error:
            if role in self.strict_roles:
                fix = make_file_options(self.path, columns={role: ""})
                raise DataError(Problem(f"{error} Or leave the column unread.", fix)) from None
            header = self.headers.pop(role)
            self.warnings.append(Problem(f"{error} Until then, {header} is not used."))
            return None

    def reject_invalid_cells(self, role: str, is_invalid: pd.Series, reason: str) -> None:
        """Raise a DataError that quotes the first cell of `role` in the `is_invalid` mask."""
        if is_invalid.any():
            raise DataError(self._describe_invalid_cell(role, is_invalid, reason))

    def warn_about_invalid_cells(self, role: str, is_invalid: pd.Series, reason: str) -> None:
        """Add a warning and keep the column, or raise if `role` is in `strict_roles`."""
        if role in self.strict_roles:
            self.reject_invalid_cells(role, is_invalid, reason)
        if is_invalid.any():
            self.warnings.append(self._describe_invalid_cell(role, is_invalid, reason))

    def to_source_file(self, file_role: str) -> SourceFile:
        samples = {
            name: truncate_text(values.iloc[0], _SAMPLE_LENGTH) if len(values) else ""
            for name, values in zip(self.raw.header, self.raw.samples, strict=True)
            if name or len(values)
        }
        return SourceFile(file_role, self.file_name, len(self.cells), self.headers, samples)

    def _describe_invalid_cell(self, role: str, is_invalid: pd.Series, reason: str) -> Problem:
        index = is_invalid.idxmax()
        value = truncate_text(self.cells.loc[index, role], 60)
        other_count = is_invalid.sum() - 1
        suffix = f" (and {other_count:,} more)" if other_count else ""
        location = self.format_location(index)
        return Problem(f"{location}: {self.headers[role]} {value!r}{suffix} {reason}")


def _assign_roles(
    raw: RawTable, schema: TableSchema, manifest: Manifest, warnings: list[Problem]
) -> dict[str, int]:
    """Return each role's column index. Raise if a required role has none, or is ambiguous."""
    matches = {
        role: indices
        for role in schema.roles
        if (indices := find_columns(raw.header, role, schema, manifest))
    }
    if "group" in matches and _is_categorical_group(raw, matches["group"][0], manifest):
        del matches["group"]
    role_indices = {role: indices[0] for role, indices in matches.items()}
    errors = list(column_suggestions.find_missing_columns(raw, role_indices, schema, manifest))
    for role, (best, *others) in matches.items():
        if not all(raw.get_column(best).equals(raw.get_column(other)) for other in others):
            problem = column_suggestions.describe_ambiguous_role(raw, role, matches[role], manifest)
            if role in schema.required:
                errors.append(problem)
            else:
                message = f"{problem.message} {raw.header[best]!r} is used."
                warnings.append(replace(problem, message=message))
    if errors:
        raise DataError(*errors)
    warnings += column_suggestions.find_suspect_columns(raw, role_indices, schema, manifest)
    return role_indices


def _is_categorical_group(raw: RawTable, index: int, manifest: Manifest) -> bool:
    """Return whether a column called `group` has so few values that it is a party or condition."""
    return (
        not manifest.columns.get("group")
        and normalize_name(raw.header[index]) in ("group", "groupid")
        and raw.get_column(index).nunique() < _MIN_GROUP_COUNT
    )


def _drop_non_data_rows(
    cells: pd.DataFrame, raw: RawTable, headers: dict[str, str]
) -> pd.DataFrame:
    """Drop empty rows, and the repeated header rows of concatenated files."""
    is_dropped = cells.eq("").all(axis=1)
    for _, column in raw.cells[is_dropped].items():
        is_dropped[column.index[to_strings(column).ne("")]] = False
    if len(headers) > 1:
        is_name = [cells[role].isin([name, f"\ufeff{name}"]) for role, name in headers.items()]
        is_dropped |= pd.concat(is_name, axis=1).all(axis=1)
    return cells[~is_dropped] if is_dropped.any() else cells
