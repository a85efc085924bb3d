"""Detect a table's separator and header row from its first rows."""

import re
from collections import Counter
from typing import NamedTuple

from stance_sweep.data.readers.columns import find_columns, has_required_columns
from stance_sweep.data.readers.manifest import Manifest
from stance_sweep.data.readers.schema import (
    COLUMN_NAMES,
    EDGES,
    LABELS_ONLY,
    MISSING_VALUES,
    TableSchema,
    find_stance,
)

# The number of rows that are searched for a header, which may follow titles and comments.
HEADER_SEARCH_ROWS = 70
# If more rows than this above a candidate header are as wide as it, they are data, not titles.
MAX_WIDE_TITLES = 4
_NUMBER = r"-?[\d.,]+"


class Row(NamedTuple):
    line: int
    cells: list[str]

    @property
    def values(self) -> list[str]:
        """The non-empty cells, stripped."""
        return [cell.strip() for cell in self.cells if cell.strip()]

    @property
    def is_comment(self) -> bool:
        return bool(re.match(r"[#%]+(\s|$)", self.cells[0]))


class Header(NamedTuple):
    """If `is_missing`, `names` come from the schema's column order, or else are numbered."""

    names: list[str]
    separator: str
    data_line: int
    is_missing: bool = False


# A file's first non-empty rows, split by each candidate separator. For Excel, the only key is "".
type RowsBySeparator = dict[str, list[Row]]


def find_header(previews: RowsBySeparator, schema: TableSchema, manifest: Manifest) -> Header:
    """Return the row that names the required columns, or else the first of the modal width."""
    if schema is LABELS_ONLY and {len(row.cells) for row in previews.get("\t", [])} == {2}:
        # A submission. Its labels may be any words, such as "class 3", so no later row is a header.
        first_row = previews["\t"][0]
        if first_row.cells[0].isdigit():
            names = _get_default_names(first_row, schema, manifest)
            return Header(names, "\t", first_row.line, is_missing=True)
        previews = {"\t": previews["\t"]}
    if not manifest.header and (
        header := find_named_header(previews, schema, manifest)
        or _infer_missing_header(previews, schema, manifest)
    ):
        return header
    separator = max(
        previews, key=lambda key: _score_separator(previews[key], key, schema, manifest)
    )
    rows = [row for row in previews[separator] if not row.is_comment] or previews[separator]
    if not rows:
        return Header([], separator, 1)
    if manifest.header:
        return Header(list(manifest.header), separator, rows[0].line)
    [(modal_width, _)] = Counter(len(row.values) for row in rows).most_common(1)
    # A narrower row is a title, unless it starts with a number (a damaged data row) or with the
    # empty name of an index column.
    first_row = next(
        row
        for row in rows
        if len(row.values) + (row.cells[0] == "") >= modal_width or row.values[0].isdigit()
    )
    if not _is_data_row(first_row, rows, schema, manifest):
        return _make_header(first_row, separator)
    numbered_names = [f"column {index + 1}" for index in range(len(first_row.cells))]
    names = _get_default_names(first_row, schema, manifest) or numbered_names
    return Header(names, separator, first_row.line, is_missing=True)


def find_named_header(
    previews: RowsBySeparator, schema: TableSchema, manifest: Manifest
) -> Header | None:
    """Return the best of the rows that name the required columns, or None if there is none."""
    candidates = [
        (row, separator)
        for separator, rows in previews.items()
        for index, row in enumerate(rows)
        if has_required_columns(row.values, schema, manifest)
        and not (separator == " " and row.is_comment)
        and (index == 0 or "text" not in schema.required or _is_plausible_header(rows, index))
    ]
    # Spaces would split a name such as "Opinion towards", and so make the row look wider.
    delimited_lines = {
        row.line for row, separator in candidates if separator != " " and len(row.values) > 1
    }
    candidates = [
        (row, separator)
        for row, separator in candidates
        if separator != " " or row.line not in delimited_lines
    ]
    if not candidates:
        return None
    first_line = min(row.line for row, _ in candidates)
    # A title such as "Stance, tweets" must not outrank a header that has no label.
    scored_roles = [role for role in schema.roles if role != "label" or role in schema.required]

    def score_candidate(candidate: tuple[Row, str]) -> tuple[int, ...]:
        row, _ = candidate
        # A wider row outranks a title such as "Tweets", unless it is prose: "mind, body, soul".
        is_prose = row.line > first_line and any(cell.startswith(" ") for cell in row.cells)
        role_count = sum(
            bool(find_columns(row.values, role, schema, manifest)) for role in scored_roles
        )
        return role_count, 0 if is_prose else len(row.values), -row.line, len(row.cells)

    return _make_header(*max(candidates, key=score_candidate))


def _is_plausible_header(rows: list[Row], index: int) -> bool:
    """Return whether the rows above `index` can be titles, and most rows below have its width."""
    min_width = len(rows[index].values)
    max_width = len(rows[index].cells)
    wide_title_count = sum(
        len(row.values) >= min_width and not row.is_comment for row in rows[:index]
    )
    below = rows[index + 1 :]
    matching_count = sum(
        len(row.cells) >= min_width and not "".join(row.cells[max_width:]).strip() for row in below
    )
    return wide_title_count <= MAX_WIDE_TITLES and 2 * matching_count > len(below)


def _infer_missing_header(
    previews: RowsBySeparator, schema: TableSchema, manifest: Manifest
) -> Header | None:
    """Return the default header if, after any titles, the file starts with ids or a stance."""
    candidates = []
    for separator, rows in previews.items():
        for index, row in enumerate(rows):
            names = _get_default_names(row, schema, manifest)
            if schema is LABELS_ONLY:
                is_data = row.values[0].isdigit() or find_stance(row.values[-1]) is not None
            else:
                is_data = all(map(str.isdigit, row.values[:2]))
            if names and is_data:
                # An earlier row that is as wide as the data may be a header or a damaged row.
                titles = [title.values for title in rows[:index] if title.values[0][0] not in "#%"]
                if all(len(title) < len(names) and not title[0].isdigit() for title in titles):
                    candidates.append(Header(names, separator, row.line, is_missing=True))
                break
    # The space is the last resort: "1,None" is two cells, but "in favor" is one.
    return min(
        candidates,
        key=lambda header: (header.data_line, header.separator == " ", -len(header.names)),
        default=None,
    )


def _get_default_names(row: Row, schema: TableSchema, manifest: Manifest) -> list[str]:
    """Return the column names of the headerless order that is as wide as `row`, if there is one."""
    width = max(index + 1 for index, cell in enumerate(row.cells) if cell.strip())
    roles = next((order for order in schema.headerless_orders if len(order) == width), ())
    return [manifest.columns.get(role) or COLUMN_NAMES[role].split()[0] for role in roles]


def _make_header(row: Row, separator: str) -> Header:
    # In Excel, a newline inside a cell does not start another row.
    newline_count = "".join(row.cells).count("\n") if separator else 0
    return Header([cell.strip() for cell in row.cells], separator, row.line + 1 + newline_count)


def _score_separator(
    rows: list[Row], separator: str, schema: TableSchema, manifest: Manifest
) -> tuple[int, ...]:
    """Return a sort key that is highest for the separator that gives `rows` a consistent width."""
    width_counts = Counter(len(row.cells) for row in rows if not row.is_comment)
    split_counts = [count for width, count in width_counts.items() if width > 1]
    if manifest.header:
        matching_count = width_counts[len(manifest.header)]
    else:
        matching_count = max(split_counts, default=0)
    # Texts contain commas, so only an edge list may have rows of several widths.
    valid_count = sum(split_counts) if schema is EDGES else matching_count
    is_consistent = 2 * valid_count > width_counts.total()
    return is_consistent, separator != " ", matching_count if is_consistent else 0


def _is_data_row(first_row: Row, rows: list[Row], schema: TableSchema, manifest: Manifest) -> bool:
    """Return whether `first_row` has numbers, handles, stances, sentences or values that recur."""
    values = first_row.values
    if any(find_columns(values, role, schema, manifest) for role in (*schema.roles, "text")):
        return False
    other_rows = [row for row in rows if row.values != values]
    for index, cell in enumerate(map(str.strip, first_row.cells)):
        column = [row.cells[index].strip() for row in other_rows if index < len(row.cells)]
        column = [value for value in column if value not in MISSING_VALUES]
        is_numeric = len(column) > 1 and all(re.fullmatch(_NUMBER, value) for value in column)
        # A word above a numeric column is a name, even if other names also occur as values.
        if is_numeric and cell not in MISSING_VALUES and re.fullmatch(r"[^\W\d][\w .-]*", cell):
            return False
    other_values = {value for row in other_rows for value in row.values}
    is_single_text = len(first_row.cells) == 1 and not re.fullmatch(r"[\w.]{1,12}", values[0])
    return (
        schema is LABELS_ONLY
        or is_single_text
        or any(
            value in other_values
            or find_stance(value)
            or re.fullmatch(rf"{_NUMBER}|@\w+|(\S+ ){{4}}.*", value)
            for value in values
        )
    )
